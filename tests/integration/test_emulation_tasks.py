import csv

import h5py
import numpy as np
import pytest

import fabneso_plus
from fabneso_plus.campaign.records import load_record
from fabneso_plus.errors import InputError

MODEL = {
    "model/config.yml": """
        solver: {python: model.py:simulate, vectorised: true}
        parameters: {a: "0:1", b: "loguniform:1:100"}
    """,
    "model/model.py": """
        import numpy as np

        def simulate(a, b, c=1.0):
            y = np.where(a > 0.95, np.nan, c * np.sin(3 * a) + np.log10(b))
            return {"y": y, "profile": np.outer(y, np.arange(7)), "constant": 0 * a + 2}
    """,
}


@pytest.fixture
def model(workspace):
    workspace.write_files(MODEL)
    return "model"


def test_emulate_saves_loadable_validated_emulator(model):
    result = fabneso_plus.emulate(model, n=30, name="x")
    outputs = result["outputs"]
    assert (result.sound, result["new_runs"], result["rounds"]) == (True, 30, 1)
    assert result["failed"] >= 1
    assert outputs["y"]["nrmse"] < 0.01
    assert outputs["y"]["coverage"] >= 0.9
    assert outputs["y"]["mean"] == pytest.approx((1 - np.cos(3)) / 3 + 1, rel=0.01)
    assert outputs["constant"]["nrmse"] is None
    assert (result.folder / "validation_profile.png").exists()
    prediction = load_record(result.folder / "emulator.h5").predict(np.array([[0.5, 10.0]]))
    np.testing.assert_allclose(prediction["profile"].mean, [np.arange(7) * (np.sin(1.5) + 1)], 0.01)
    assert fabneso_plus.emulate(name="x", n=36, outputs="y:constant")["new_runs"] == 6
    assert "outputs=y:constant" in result.report.read_text()


def test_std_of_heavy_tailed_output_is_within_sampling_error(workspace):
    workspace.write_files({"m.py": "def f(a, b):\n    return {'y': (a * b) ** 1.5}"})
    moments = fabneso_plus.emulate("m.py:f", a="lognormal:0:0.5", b="lognormal:0:0.5")["outputs"][
        "y"
    ]
    assert moments["mean"] == pytest.approx(np.exp(1.125 / 2), rel=0.005)
    assert moments["std_error"] < 0.03
    assert moments["std"] == pytest.approx(np.sqrt(np.exp(1.125) * np.expm1(1.125)), rel=0.04)


def test_predict_reuses_emulator_and_flags_extrapolation(model, workspace):
    workspace.write_files({"points.csv": "label,b,a\nnear,10,0.5\nfar,10,1.5\n"})
    fabneso_plus.emulate(model, n=24, name="x", emulator="gp:kernel=matern52")
    result = fabneso_plus.predict(name="x", points="points.csv")
    with (result.folder / "predictions.csv").open() as file:
        near, far = csv.DictReader(file)
    assert (result["new_runs"], result["emulator"]) == (0, "gp:kernel=matern52")
    assert float(near["y_mean"]) == pytest.approx(np.sin(1.5) + 1, abs=0.01)
    assert float(far["y_std"]) > 10 * float(near["y_std"])
    assert [near["outside_training_range"], far["outside_training_range"]] == ["0", "1"]
    with h5py.File(result.folder / "predictions.h5") as file:
        assert file["profile_mean"].shape == file["profile_std"].shape == (2, 7)


def test_predict_refits_after_input_change(model, workspace):
    workspace.write_files({"points.csv": "a,b\n0.5,10\n"})
    fabneso_plus.emulate(model, name="x", outputs="y")
    workspace.write_files({"model/model.py": MODEL["model/model.py"].replace("c=1.0", "c=2.0")})
    result = fabneso_plus.predict(model, name="x", points="points.csv", outputs="y")
    with h5py.File(result.folder / "predictions.h5") as file:
        assert file["y_mean"][0] == pytest.approx(2 * np.sin(1.5) + 1, abs=0.01)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("a\n0.5\n", "no column 'b'"),
        ("a,b\n0.5,\n", "line 2: b has no finite value"),
        ("a,b\n0.5,-1\n", "logarithmic"),
        ("a,b,c\n0.5,2,3\n", "fixed at 1.0"),
        ("0.5,2\n", "needs a header"),
    ],
)
def test_invalid_points_table_is_rejected_before_runs(model, workspace, table, message):
    workspace.write_files({"points.csv": table})
    with pytest.raises(InputError, match=message):
        fabneso_plus.predict(model, points="points.csv", c=1.0)
    assert not (workspace.directory / "results").exists()


def test_sensitivity_doubles_design_until_accurate(workspace):
    result = fabneso_plus.sensitivity("ishigami")
    indices = result["outputs"]["y"]
    assert result.sound
    assert result["rounds"] > 1
    assert list(indices["sobol_first"].values()) == pytest.approx([0.314, 0.442, 0], abs=0.02)
    assert list(indices["sobol_total"].values()) == pytest.approx([0.558, 0.442, 0.244], abs=0.02)


def test_sensitivity_fails_with_too_few_runs(workspace):
    assert fabneso_plus.sensitivity("ishigami", n=20).exit_status == 1


def test_sensitivity_fails_with_large_failure_region(model, workspace):
    result = fabneso_plus.sensitivity(model, a="0:1.7", n=40, outputs="y", name="x")
    assert result["failing_share"] == pytest.approx(0.75 / 1.7, abs=0.08)
    assert result.exit_status == 1


def test_excess_existing_runs_are_rejected_or_subsampled(model, monkeypatch):
    fabneso_plus.ensemble(model, a="0:0.9", design="sobol", n=128, name="x")
    monkeypatch.setattr("fabneso_plus.uq.emulators.kinds.simplex.MAX_RUNS", 100)
    with pytest.raises(InputError, match="at most 100 runs, not 128"):
        fabneso_plus.emulate(name="x", emulator="simplex", outputs="y")
    result = fabneso_plus.emulate(name="x", emulator="simplex", outputs="y", n=30)
    assert result["new_runs"] == 0
    assert len(load_record(result.folder / "emulator.h5").points) == 30


def test_derivative_indices_match_closed_form(model):
    result = fabneso_plus.sensitivity(model, method="derivative", n=30, outputs="y")
    expected = {"a": 4.5 * (1 + np.sin(6) / 6), "b": 4.0}
    assert result["outputs"]["y"]["derivative_index"] == pytest.approx(expected, rel=0.03)
