"""Every release must open format 2, and migrate format 1 to it.

format_2 must never be regenerated. It lacks the tasks' results, and the recorded package versions,
which would outdate its runs.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fabneso_plus
from fabneso_plus.campaign.journal_migration import migrate_format_1_journal
from fabneso_plus.campaign.run_store import RunStore
from fabneso_plus.reporting import outcome


@pytest.fixture
def copy_fixture(workspace, monkeypatch):
    monkeypatch.setattr(outcome, "save_figures", lambda *_: [])
    return lambda name: shutil.copytree(Path(__file__).with_name(name), ".", dirs_exist_ok=True)


def test_binary_arrays_are_read_and_analysed(copy_fixture):
    copy_fixture("format_2")
    store = RunStore(Path("results/decay/journal"))
    assert len(store.records) == 5
    for key, record in store.records.items():
        values, times = (store.load_output(key, name).values for name in ("y", "t"))
        np.testing.assert_allclose(values, np.exp(-record.parameters["rate"] * times), rtol=1e-14)
    result = fabneso_plus.pce_analysis(name="decay", outputs="slope")
    assert (result["runs"], result["new_runs"]) == (5, 0)
    assert result["outputs"]["slope"]["mean"] == pytest.approx(-0.5)


def test_imported_runs_are_analysed(copy_fixture):
    copy_fixture("format_2")
    result = fabneso_plus.pce_analysis(name="imported")
    assert result["outputs"]["y"]["mean"] == pytest.approx(1 / 3, abs=1e-4)


def test_migrated_format_1_campaign_keeps_its_runs(copy_fixture, workspace):
    copy_fixture("format_1")
    expected = workspace.read_runs("decay")
    migrate_format_1_journal(Path("results/decay/journal"), min_bytes=0)
    assert all(path.name.endswith(".v2.jsonl") for path in Path("results/decay/journal").iterdir())
    assert fabneso_plus.pce_analysis(name="decay")["new_runs"] == 0
    assert workspace.read_runs("decay") == expected
    assert json.loads(Path("results/decay/campaign.json").read_text()) == {"format_version": 2}
