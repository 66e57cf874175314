import pytest

import fabneso_plus
from fabneso_plus.errors import InputError
from fabneso_plus.uq.design.sequential import SequentialDesign

MODEL = {
    "model/config.yml": """
        solver: {python: model.py:simulate, vectorised: true}
        parameters: {a: "0:1", b: "0:1"}
    """,
    "model/model.py": """
        import numpy as np

        def simulate(a, b):
            return {"y": np.tanh(6 * (a - 0.5)) + b / 10}
    """,
}


def test_design_stops_at_tolerance_or_fails_at_budget(workspace):
    workspace.write_files(MODEL)
    result = fabneso_plus.sequential_design("model", emulator="gp", n=98, tolerance=0.02)
    assert (result.sound, result["stopped_because"]) == (True, "tolerance")
    assert result["runs"] < 98
    assert result["outputs"]["y"]["nrmse"] <= 0.02
    exhausted = fabneso_plus.sequential_design("model", emulator="gp", n=18, tolerance=1e-6)
    assert (exhausted.sound, exhausted["stopped_because"], exhausted["runs"]) == (
        False,
        "budget",
        18,
    )


def test_interrupted_design_resumes_to_same_result(workspace, monkeypatch):
    workspace.write_files(MODEL)
    options = {"emulator": "gp", "n": 34, "criterion": "gradient"}
    expected, advance_state = (
        fabneso_plus.sequential_design("model", name="expected", **options),
        SequentialDesign.advance_state,
    )

    def advance_or_interrupt(algorithm, problem, state):
        if len(state.runs) > 20:
            raise KeyboardInterrupt
        return advance_state(algorithm, problem, state)

    with monkeypatch.context() as patch:
        patch.setattr(SequentialDesign, "advance_state", advance_or_interrupt)
        with pytest.raises(KeyboardInterrupt):
            fabneso_plus.sequential_design("model", name="resumed", **options)
    resumed = fabneso_plus.sequential_design("model", name="resumed", **options)
    assert resumed["new_runs"] == 8
    assert {**resumed.summary, "new_runs": 34} == expected.summary
    assert (resumed.folder / "transitions.csv").exists()


def test_design_stops_when_integer_points_are_exhausted(workspace):
    workspace.write_files(MODEL)
    ranges = {"a": "integer:0:3", "b": "integer:0:3"}
    result = fabneso_plus.sequential_design("model", emulator="gp", n=40, **ranges)
    assert (result["stopped_because"], result["runs"]) == ("no_points_left", 16)


def test_unsupported_kind_is_rejected(workspace):
    with pytest.raises(InputError, match="cannot choose runs"):
        fabneso_plus.sequential_design("ishigami", emulator="treed_gp")
