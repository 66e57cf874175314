"""The stored results of every method must open, and predict the same values, in every release.

format_1_methods was written by release 0.2.0, and must never be regenerated. Its plots, pages and
run directories are omitted, its sample tables are cut to 200 rows, and its host name is replaced.
"""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray

import fabneso_plus
from fabneso_plus.campaign.records import load_record

FIXTURE = Path(__file__).with_name("format_1_methods")
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())
POINTS = np.array(EXPECTED["points"])


@pytest.fixture
def results(workspace):
    shutil.copytree(FIXTURE, Path.cwd(), dirs_exist_ok=True)
    return Path.cwd() / "results"


def write_table(path, names, rows):
    Path(path).write_text("".join(",".join(map(str, row)) + "\n" for row in [names, *rows]))


def test_fixture_covers_every_released_emulator_kind():
    kinds = {load_record(path).kind.partition(":")[0] for path in FIXTURE.glob("emulators/*.h5")}
    assert len(kinds) == 10


@pytest.mark.parametrize("label", EXPECTED["emulators"])
def test_stored_emulator_predicts_same_values_without_new_runs(results, label):
    expected = EXPECTED["emulators"][label]
    campaign = "chain" if label == "linked" else "plate"
    (results / campaign / "emulate").mkdir()
    path = shutil.copy(f"emulators/{label}.h5", results / campaign / "emulate" / "emulator.h5")
    predictions = load_record(path).predict(POINTS)
    write_table("points.csv", "ab", POINTS)
    result = fabneso_plus.predict(name=campaign, points="points.csv", outputs=":".join(expected))
    assert result["new_runs"] == 0
    with h5py.File(result.folder / "predictions.h5") as file:
        for name, values in expected.items():
            mean, variance = predictions[name]
            np.testing.assert_allclose(mean, values["mean"], rtol=1e-5, atol=1e-7)
            np.testing.assert_allclose(np.sqrt(variance), values["std"], rtol=0.02, atol=1e-5)
            np.testing.assert_allclose(file[f"{name}_mean"], mean, rtol=1e-9, atol=1e-12)


def test_stored_expansions_predict_same_values(results):
    expansions = load_record(results / "plate" / "pce_analysis" / "expansions.h5")
    assert expansions.keys() == EXPECTED["pce"].keys()
    for name, values in EXPECTED["pce"].items():
        np.testing.assert_allclose(expansions[name](POINTS), values, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(
    ("campaign", "config", "names"),
    [
        ("plate", "plate", ["a", "b"]),
        ("chain", "chain", ["a", "b"]),
        ("match", "plate", ["a", "b"]),
        ("calibration", "plate", ["a", "b"]),
        ("heat", "anisotropic_heat", ["theta", "k_perp", "power"]),
    ],
)
def test_stored_runs_are_reused(results, workspace, campaign, config, names):
    stored_runs = workspace.read_runs(campaign)
    write_table("design.csv", names, [[run[name] for name in names] for run in stored_runs])
    result = fabneso_plus.ensemble(config, name=campaign, design="design.csv")
    assert (result["runs"], result["new_runs"]) == (len(stored_runs), 0)
    assert workspace.read_runs(campaign) == stored_runs


def test_stored_two_stream_proxy_run_is_reused(results):
    result = fabneso_plus.run("two_stream_proxy", name="two_stream")
    assert (result["runs"], result["new_runs"]) == (1, 0)


def test_stored_history_match_narrows_later_tasks(results, workspace):
    nroy = np.loadtxt(results / "match/history_match/nroy.csv", delimiter=",", skiprows=1)
    result = fabneso_plus.emulate("plate", name="match", within="nroy", n=12, outputs="profile")
    lower, upper = load_record(result.folder / "emulator.h5").space.bounds
    assert np.all((lower <= nroy[:, :2].min(axis=0)) & (nroy[:, :2].max(axis=0) <= upper))
    assert np.prod(upper - lower) < 0.9
    assert "history_match" in result.report.read_text(encoding="utf-8")


def test_stored_calibration_opens_and_repeats_to_same_posterior(results, workspace):
    stored = workspace.read_summary("calibration", "gp_calibrate")["parameters"]
    with xarray.open_datatree(results / "calibration/gp_calibrate/posterior.nc") as tree:
        assert float(tree["posterior"]["a"].mean()) == pytest.approx(stored["a"]["mean"], abs=0.01)
    repeated = fabneso_plus.gp_calibrate("plate", name="calibration")
    for name, moments in stored.items():
        actual = repeated["parameters"][name]
        assert actual["mean"] == pytest.approx(moments["mean"], abs=0.15 * moments["std"])
        assert actual["std"] == pytest.approx(moments["std"], rel=0.1)
