"""Coordinates, derived outputs, `outputs=`, and the survival of results, through the tasks."""

import h5py
import numpy as np
import pytest

import fabneso_plus
from fabneso_plus.errors import InputError, MethodError
from fabneso_plus.reporting import outcome
from fabneso_plus.reporting.result import Result

MODEL = """
    import numpy as np
    def simulate(rate, steps=0, end=1.0):
        t = np.linspace(0, end, int(steps or 150 + 1000 * rate % 97))
        return {"E": np.exp(rate * t), "t": t, "probe": np.sin(400 * rate)}
"""
SERIES = "E: {coordinate: t}"
GROWTH = 'growth: {expression: "growth_rate(E, 0.2, 0.8)"}'


@pytest.fixture
def write_case(workspace, monkeypatch):
    monkeypatch.setattr(outcome, "save_figures", lambda *_: [])

    def write_files(*outputs, extra=""):
        config = f"solver: {{python: 'model.py:simulate'}}\noutputs: {{{', '.join(outputs)}}}\n"
        workspace.write_files({"case/model.py": MODEL, "case/config.yml": config + extra})

    return write_files


def read_series(result, name="E"):
    with h5py.File(result.campaign / "results.h5") as file:
        return file[f"{name}_coordinate"][()], file[f"outputs/{name}"][()]


def test_different_time_steps_are_interpolated(write_case):
    write_case(SERIES, "last: {key: E, coordinate: t, index: -1}")
    result = fabneso_plus.ensemble("case", rate=1, steps="10:30:3")
    times, values = read_series(result)
    assert (result["runs"], len(times)) == (3, 30)
    np.testing.assert_allclose(values, np.tile(np.exp(times), (3, 1)), rtol=2e-3)
    assert max(result["outputs"]["E"]["std"]) < 3e-3


def test_early_end_is_short_unless_intended(write_case, workspace):
    write_case(SERIES)
    options = {"rate": 1, "steps": 41, "end": "0.5:1:2", "name": "a"}
    assert fabneso_plus.ensemble("case", **options)["failed"] == 1
    assert "ends at 0.5, and other runs at 1" in workspace.read_runs("a")[0]["reason"]
    write_case("E: {coordinate: t, stops_early: true}")
    result = fabneso_plus.ensemble("case", **options)
    times, values = read_series(result)
    assert (result["failed"], result["new_runs"], times[-1]) == (0, 0, 0.5)
    np.testing.assert_allclose(values[1], np.exp(times), rtol=1e-4)
    write_case('E: {coordinate: t, stops_early: true, resample: "0:0.8:5"}')
    result = fabneso_plus.ensemble("case", **options)
    assert "0.8 is outside its coordinate" in workspace.read_runs("a")[0]["reason"]
    assert result["outputs"]["E"]["mean"] == pytest.approx(np.exp(np.arange(5) / 5))


def test_new_expression_needs_no_run_and_outputs_limits_convergence(write_case, workspace):
    write_case(SERIES, "probe: {}")
    fabneso_plus.ensemble("case", rate="1:2", n=12, name="a")
    undefined = 'undefined: {expression: "log(-growth)"}'
    write_case(SERIES, "probe: {}", 'scaled: {expression: "growth / rate"}', GROWTH, undefined)
    result = fabneso_plus.pce_analysis("case", name="a", outputs="growth:scaled:E", tolerance=1e-3)
    assert result.sound
    assert result["runs"] < 40
    assert result["outputs"].keys() == {"growth", "scaled", "E"}
    assert result["outputs"]["growth"]["std"] == pytest.approx(12**-0.5, rel=1e-6)
    times = read_series(result)[0][1:]
    exact = (np.exp(2 * times) - np.exp(times)) / times
    assert result["outputs"]["E"]["mean"][1:] == pytest.approx(exact, rel=1e-3)
    assert float(workspace.read_runs("a")[0]["scaled"]) == pytest.approx(1)
    with pytest.raises(MethodError, match=r"log\(-growth\) is not finite"):
        fabneso_plus.pce_analysis(name="a", n=12)
    assert Result(result.campaign, "pce_analysis").summary == result.summary


@pytest.mark.parametrize("options", [{}, {"emulator": "gp"}])
def test_calibration_uses_each_runs_coordinate(write_case, options):
    observed = (
        f"E: {{value: {np.exp([0.75, 1.5]).tolist()}, coordinate: [0.5, 1], noise_std: 0.05}}"
    )
    extra = f"observations: {{{observed}, growth: {{value: 9, noise_std: 0.01}}}}"
    write_case(SERIES, GROWTH, extra=extra)
    result = fabneso_plus.gp_calibrate("case", rate="1:2", outputs="E", max_runs=30, **options)
    assert result["parameters"]["rate"]["mean"] == pytest.approx(1.5, abs=0.004)


@pytest.mark.parametrize(
    ("outputs", "options", "message"),
    [
        (['g: {expression: "max(EE)"}'], {}, "outputs.g.expression.*'EE' is unknown"),
        (['g: {expression: "h"}', 'h: {expression: "g"}'], {}, "uses itself"),
        (['g: {expression: "E", key: E}'], {}, "remove key"),
        (['g: {key: E, coordinate: t, resample: "0:1"}'], {}, "LO:HI:POINTS"),
        ([GROWTH], {"outputs": "grwth"}, "Did you mean 'growth'"),
    ],
)
def test_invalid_output_is_rejected_before_any_run(
    write_case, workspace, outputs, options, message
):
    write_case(SERIES, *outputs)
    with pytest.raises(InputError, match=message):
        fabneso_plus.pce_analysis("case", rate="1:2", **options)
    assert not (workspace.directory / "results").exists()


def test_observations_without_coordinates_are_not_paired_by_index(write_case):
    write_case(SERIES, extra="observations: {E: {value: [1, 2, 3], noise_std: 0.1}}")
    with pytest.raises(InputError, match="differ between runs"):
        fabneso_plus.history_match("case", rate="1:2")


def test_refused_request_keeps_result_and_small_campaign_is_not_extended(write_case, workspace):
    write_case()
    options = {"rate": "1:2", "steps": 5, "name": "a"}
    expected = fabneso_plus.ensemble("case", n=3, **options).summary
    with pytest.raises(InputError, match="no output 'Y2'"):
        fabneso_plus.ensemble("case", n=3, outputs="Y2", **options)
    assert workspace.read_summary("a", "ensemble") == expected
    for task in (fabneso_plus.emulate, fabneso_plus.pce_analysis):
        with pytest.raises(InputError, match="has 3 successful run"):
            task(name="a")
    assert len(workspace.read_runs("a")) == 3
