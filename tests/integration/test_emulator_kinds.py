"""Each kind of emulator, through the tasks that take one."""

import csv

import numpy as np
import pytest

import fabneso_plus
from fabneso_plus.errors import InputError

CASE = {
    "case/model.py": """
        import numpy as np

        def first(a, b):
            return {"profile": a + b / 2 * np.linspace(0, 2, 9)}

        def second(profile):
            return {"y": 3 * profile.mean()}
    """,
    "case/config.yml": """
        solver:
          - {python: "model.py:first", outputs: {profile: {}}}
          - {python: "model.py:second"}
        parameters: {a: "0:1", b: "0:1"}
        observations:
          y: {value: 0.75, noise_std: 0.1}
    """,
    "points.csv": "a,b\n0.3,0.6\n",
}
KINDS = ["outer_product", "linked", "deep_gp", "treed_gp", "heteroscedastic", "auto"]


def build_predictions(result):
    with (result.folder / "predictions.csv").open(encoding="utf-8") as file:
        return [
            {key: float(row[key]) for key in row if "_" in key and row[key][0].isdigit()}
            for row in csv.DictReader(file)
        ]


@pytest.mark.parametrize("kind", KINDS)
def test_kind_is_saved_and_serves_every_task(workspace, kind):
    workspace.write_files(CASE)
    request = {"name": "x", "emulator": kind}
    fabneso_plus.emulate("case", n=20, **request)
    (row,) = build_predictions(fabneso_plus.predict("case", name="x", points="points.csv"))
    assert row["y_mean"] == pytest.approx(1.8, abs=0.01)
    indices = fabneso_plus.sensitivity("case", outputs="y", **request)["outputs"]["y"]
    assert indices["sobol_first"]["a"] == pytest.approx(0.8, abs=0.02)
    # 0.15 < a + b / 2 < 0.35 on a tenth of the square.
    matched = fabneso_plus.history_match("case", waves=1, n=20, **request)
    assert matched["nroy_fraction"] == pytest.approx(0.1, abs=0.02)


def test_blanket_noise_is_separate_from_emulator_variance(workspace):
    workspace.write_files({"points.csv": "enrichment,thickness\n60,4\n60,60\n"})
    fabneso_plus.emulate("toy_blanket", name="x", emulator="heteroscedastic", n=60, outputs="tbr")
    thin, thick = build_predictions(
        fabneso_plus.predict("toy_blanket", name="x", points="points.csv")
    )
    assert thin["tbr_noise_std"] < 0.7 * thick["tbr_noise_std"]
    parts = np.hypot(thick["tbr_noise_std"], thick["tbr_emulator_std"])
    assert thick["tbr_std"] == pytest.approx(parts)


def test_auto_reports_comparison(workspace):
    command = "emulate:lorenz_nusselt,emulator=auto,n=20,steps=2000,rayleigh=2:10"
    assert "treed_gp" in workspace.run_fabsim("localhost", command)


def test_linked_rejects_single_solver_before_any_run(workspace):
    with pytest.raises(InputError, match="needs a chain of solvers"):
        fabneso_plus.emulate("lorenz_nusselt", emulator="linked")
    assert not list(workspace.directory.rglob("runs.csv"))


@pytest.mark.parametrize(("rayleigh", "nusselt"), [(0.5, 1.0), (5.0, 3 - 2 / 5)])
def test_nusselt_number_of_conduction_and_steady_convection(workspace, rayleigh, nusselt):
    fabneso_plus.run("lorenz_nusselt", name="x", rayleigh=rayleigh, prandtl=10, steps=40_000)
    assert float(workspace.read_runs("x")[0]["nusselt"]) == pytest.approx(nusselt, abs=1e-4)
