import csv
import json
import shutil

import numpy as np
import pytest
from scipy import stats

import fabneso_plus
from fabneso_plus.errors import InputError

MODEL = """
    import numpy as np

    def simulate(a, b):
        x = np.linspace(0, 1, 21)
        return {"y": a + b**2, "curve": np.outer(a, x) + b[:, None], "x": np.tile(x, (len(a), 1))}
"""


def write_model(workspace, observations):
    config = f"""
        solver: {{python: model.py:simulate, vectorised: true}}
        parameters: {{a: "0:1", b: "0:1"}}
        observations: {observations}
    """
    workspace.write_files({"model/config.yml": config, "model/model.py": MODEL})
    return "model"


def read_table(path):
    return np.genfromtxt(path, delimiter=",", names=True)


def test_observe_match_and_emulate_within_nroy(workspace):
    model = write_model(workspace, "{curve: {file: data.csv, coordinate: x, noise_std: 0.02}}")
    observed = fabneso_plus.observe(model, a=0.3, b=0.6, name="x")
    data = read_table(observed.folder / "data.csv")
    assert json.loads((observed.folder / "truth.json").read_text())["parameters"] == {
        "a": 0.3,
        "b": 0.6,
    }
    chi_square = np.sum((data["curve"] - 0.3 * data["x"] - 0.6) ** 2) / 0.02**2
    assert 0.005 < stats.chi2.cdf(chi_square, len(data)) < 0.995

    shutil.copy(observed.folder / "data.csv", model)
    result = fabneso_plus.history_match(model, name="x")
    nroy = read_table(result.folder / "nroy.csv")
    assert (result.sound, result["stopped_because"]) == (True, "converged")
    assert result["runs"] == sum(wave["runs"] for wave in result["waves"])
    assert result["nroy_fraction"] < 0.03
    assert np.hypot(nroy["a"] - 0.3, nroy["b"] - 0.6).min() < 0.005
    assert {"lattice", "volume", "runs"} <= {path.stem for path in result.folder.glob("*.png")}

    emulation = fabneso_plus.emulate(name="x", within="nroy", outputs="y")
    assert emulation["new_runs"] == 0
    assert emulation["outputs"]["y"]["mean"] == pytest.approx(
        np.mean(nroy["a"] + nroy["b"] ** 2), 0.01
    )


def test_interval_result_is_independent_of_slot_count(workspace):
    model = write_model(workspace, "{y: {interval: [0, 0.25]}}")
    serial, parallel = (
        fabneso_plus.history_match(model, name=f"x{n}", slots=n, waves=2) for n in (1, 2)
    )
    nroy = read_table(serial.folder / "nroy.csv")
    assert serial["nroy_fraction"] == parallel["nroy_fraction"] == pytest.approx(1 / 12, rel=0.05)
    assert nroy["b"].mean() == pytest.approx(3 / 16, abs=0.01)
    assert len(np.unique(nroy)) == 5000


def test_empty_space_is_sound_only_when_confirmed(workspace):
    model = write_model(workspace, "{y: {value: 3, noise_std: 0.1}}")
    result = fabneso_plus.history_match(model, name="x")
    assert (result.sound, result["stopped_because"], result["nroy_fraction"]) == (True, "empty", 0)
    assert result["blame"][0]["output"] == "y"
    assert result["closest_implausibility"] == pytest.approx(10, rel=0.01)
    assert not fabneso_plus.history_match(model, waves=1).sound
    with pytest.raises(InputError, match=r"nroy\.csv"):
        fabneso_plus.emulate(name="x", within="nroy")


@pytest.mark.parametrize(
    ("observations", "options", "message"),
    [
        ("{}", {}, "no observations"),
        ("{y: {value: 1}}", {}, "zero volume"),
        ("{y: {value: 1, noise_std: 1}}", {"nth": 2}, "nth=2"),
        ("{y: {value: 1, noise_std: 1}}", {"emulator": "kriging"}, "no emulator"),
        ("{y: {value: 1, noise_std: 1}}", {"within": "nroy"}, "finished history_match"),
    ],
)
def test_invalid_request_is_rejected_before_any_run(workspace, observations, options, message):
    with pytest.raises(InputError, match=message):
        fabneso_plus.history_match(write_model(workspace, observations), **options)
    assert not (workspace.directory / "results").exists()


def test_observe_preserves_coordinates_gaps_and_noise(workspace):
    model = write_model(workspace, "{curve: {file: d.csv, coordinate: x, column: T, noise_std: s}}")
    workspace.write_files({"model/d.csv": "x,T,s\n0.33,1,1e-9\n0.5,,1\n0.9,1,1\n"})
    result = fabneso_plus.observe(model, seed=3)
    with (result.folder / "d.csv").open() as file:
        exact, missing, noisy = csv.DictReader(file)
    a, b = result["truth"].values()
    assert float(exact["T"]) == pytest.approx(0.33 * a + b, abs=1e-7)
    assert (missing["T"], noisy["s"]) == ("", "1.0")


def test_observe_requires_noise_std(workspace):
    with pytest.raises(InputError, match="noise_std="):
        fabneso_plus.observe(write_model(workspace, "{}"))
