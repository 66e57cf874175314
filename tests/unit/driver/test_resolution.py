"""Resolution of requests, and their stored form."""

import json

import pytest

import fabneso_plus
from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.campaign.request import read_requests
from fabneso_plus.driver.resolution import resolve_task
from fabneso_plus.driver.task_spec import get_study_method, load_task
from fabneso_plus.tasks import list_task_names

FORMAT_1_KEYS = {
    *("identity", "task", "command", "call", "time", "first_time", "origin", "is_named"),
    *("options", "paths", "config", "snapshot", "prepared_folder", "files", "digests"),
    *("machine", "allocation", "signature"),
}
INFERENCE_TASKS = [
    name for name in list_task_names() if name.endswith(("_calibrate", "_match", "_assimilate"))
]


@pytest.fixture
def campaign(workspace):
    workspace.write_files({"model.py": "def simulate(a):\n    return {'y': 2 * a}\n"})
    return Campaign(fabneso_plus.ensemble("model.py:simulate", a="0:1", n=2, name="x").campaign)


def resolve_parameters(task_name):
    options = load_task(task_name).parse([], {"name": "x"})
    return resolve_task(get_study_method(task_name), options).request.options.parameters


def test_stored_request_keeps_format_1_keys(campaign):
    (path,) = campaign.directory.glob("requests/*/request.json")
    values = json.loads(path.read_text())
    assert values.keys() == FORMAT_1_KEYS | {"exports_parameters"}
    format_1_groups = {"inputs", "extractor", "prepared", "stale"}
    assert values["files"].keys() == format_1_groups | {"directories", "unkeyed"}
    (stored,) = read_requests(campaign)
    restored = stored.restore(campaign, get_study_method("ensemble").options_type)
    assert (restored.identity, restored.call_id) == (path.parent.name, values["call"])


@pytest.mark.parametrize("is_legacy", [False, True])
def test_synthetic_observation_parameters_are_not_inherited(campaign, is_legacy):
    fabneso_plus.observe("model.py:simulate", a="0.2:0.4", noise_std=0.1, name="x")
    if is_legacy:
        for path in campaign.directory.glob("requests/*/request.json"):
            values = json.loads(path.read_text())
            path.write_text(json.dumps({key: values[key] for key in FORMAT_1_KEYS}))
    assert resolve_parameters("pce_analysis") == {"a": "0:1"}
    assert resolve_parameters("ensemble") == {}


@pytest.mark.parametrize("name", INFERENCE_TASKS)
def test_inference_task_declares_observations(name):
    assert get_study_method(name).uses_observations
