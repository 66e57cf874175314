"""Every release must resume the filters that an earlier one left unfinished.

A filter's runs are in no journal: if its checkpoint is not found, they are all repeated.

format_1_filter was written by release 0.2.0, and must never be regenerated. Each campaign in it
was interrupted after `checkpoint_step`; "executable" and "function" also finished two runs of the
next step. expected.json holds that release's results without the interruption. The host name is
replaced, and results.h5 and runs.csv, which list no runs, are removed.
"""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from fabneso_plus import pf_assimilate
from fabneso_plus.reporting import outcome

FIXTURE = Path(__file__).with_name("format_1_filter")
CASES = json.loads((FIXTURE / "expected.json").read_text())


@pytest.fixture(autouse=True)
def stored_campaigns(workspace, monkeypatch):
    shutil.copytree(FIXTURE, workspace.directory, dirs_exist_ok=True)
    monkeypatch.setenv("SOLVER_LOG", str(workspace.directory / "solver.log"))
    monkeypatch.setattr(outcome, "save_figures", lambda *_: [])


def run_case(name, **overrides):
    return pf_assimilate(CASES[name]["config"], name=name, **CASES[name]["options"] | overrides)


def list_checkpoint_keys(root, name):
    return sorted(path.name for path in (root / "results" / name).glob("checkpoints/*/*"))


def assert_close(actual, expected):
    """Compare nested values, to the rounding of another CPU. `actual` may have further keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_close(actual[key], value)
    elif isinstance(expected, float | np.ndarray):
        assert actual == pytest.approx(expected, rel=1e-9, abs=1e-12)
    else:
        assert actual == expected


@pytest.mark.parametrize("name", CASES)
def test_interrupted_filter_resumes_with_same_results(name):
    case, result = CASES[name], run_case(name)
    assert list_checkpoint_keys(Path(), name) == list_checkpoint_keys(FIXTURE, name)
    assert_close(result.summary, case["summary"] | {"new_runs": case["remaining_runs"]})
    assert 0 < result["new_runs"] < result["runs"]
    with h5py.File(result.folder / "filter.h5") as file:
        for key in ("state_avg", "state_var"):
            assert_close(np.array([*file[key].values()]), np.array(case[key]))
    repeated = run_case(name)
    assert_close(repeated.summary, case["summary"] | {"new_runs": 0})


@pytest.mark.parametrize("name", ["executable", "function"])
def test_finished_runs_of_interrupted_step_are_reused(name):
    run_case(name)
    assert Path("solver.log").read_text().split() == ["2", "2"]


@pytest.mark.parametrize("overrides", [{"seed": 1}, {"jitter": 0.4}, {"particles": 9}])
def test_changed_option_ignores_stored_checkpoint(overrides):
    result = run_case("optimal", **overrides)
    assert result["new_runs"] == result["runs"]
    assert len(list_checkpoint_keys(Path(), "optimal")) == 2


def test_stored_segment_keys_are_unchanged():
    def read_keys(path):
        with h5py.File(path) as file:
            return set(json.loads(file["layout"][()])["mapping"])

    run_case("local")
    (old,), (new,) = (root.glob("results/local/*/*/*/estimates_*") for root in (FIXTURE, Path()))
    assert new.name != old.name
    assert read_keys(new) == read_keys(old)
