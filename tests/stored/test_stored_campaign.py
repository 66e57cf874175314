"""Every release must open the campaigns of earlier ones.

format_1 was written by the first release, and is never to be made again: a new format gets a folder
of its own. It lacks the plots, the page and the runs' folders, and its host's name is replaced.
"""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import fabneso_plus
from fabneso_plus.campaign.records import load_record
from fabneso_plus.errors import InputError

TIMES = np.array([0, 0.25, 0.5, 0.75])


@pytest.fixture
def stored(workspace):
    shutil.copytree(Path(__file__).with_name("format_1"), workspace.directory, dirs_exist_ok=True)
    return workspace.directory / "results" / "decay"


def test_stored_runs_are_reused_including_failed_run(stored, workspace):
    before = workspace.read_runs("decay")
    rows = "".join(f"{run['size']},{run['rate']}\n" for run in before)
    workspace.write_files({"again.csv": f"size,rate\n{rows}"})
    result = fabneso_plus.ensemble("decay", name="decay", design="again.csv")
    assert (result["runs"], result["failed"], result["new_runs"]) == (13, 1, 0)
    assert workspace.read_runs("decay") == before
    assert [run["reason"] for run in before if run["reason"]] == ["exit status 3: too stiff"]
    with h5py.File(stored / "results.h5") as file:
        size, rate = (file[f"parameters/{name}"][:][:, None] for name in ("size", "rate"))
        exact = np.where(rate > 1.9, np.nan, size * np.exp(-rate * TIMES))
        np.testing.assert_allclose(file["outputs/y"], exact, rtol=1e-13)


def test_stored_campaign_is_analysed_without_config(stored):
    shutil.rmtree("decay")
    result = fabneso_plus.pce_analysis(name="decay")
    assert (result["runs"], result["new_runs"]) == (13, 0)
    assert result["outputs"]["last"]["mean"] == pytest.approx(1 - np.exp(-1.5), abs=0.01)
    assert "emulate" in result.report.read_text(encoding="utf-8")


def test_stored_emulator_predicts_same_values(stored, workspace):
    then = json.loads(Path("predicted.json").read_text())
    mean, variance = load_record(stored / "emulate" / "emulator.h5").predict(then["points"])["y"]
    np.testing.assert_allclose(mean, then["mean"], rtol=1e-6)
    np.testing.assert_allclose(np.sqrt(variance), then["std"], rtol=0.01)
    rows = "".join(f"{size},{rate}\n" for size, rate in then["points"])
    workspace.write_files({"cases.csv": f"size,rate\n{rows}"})
    result = fabneso_plus.predict(name="decay", points="cases.csv")
    assert result["new_runs"] == 0
    with h5py.File(result.folder / "predictions.h5") as file:
        np.testing.assert_allclose(file["y_mean"], mean, rtol=1e-12)


def test_newer_format_is_rejected(stored):
    (stored / "campaign.json").write_text('{"format_version": 999}')
    with pytest.raises(InputError, match="format 999"):
        fabneso_plus.pce_analysis(name="decay")
