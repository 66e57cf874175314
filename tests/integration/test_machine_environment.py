"""GPUs, modules and FabSim3's stock settings, on localhost and in dry runs."""

import json

import pytest

import fabneso_plus
from fabneso_plus.config.fabsim3_settings import FABSIM3_SETTINGS_VARIABLE
from fabneso_plus.config.machines import load_machine
from fabneso_plus.errors import InputError
from fabneso_plus.execution.gpus import DEVICE_VARIABLES, reserve_gpus

# Each run holds a lock file named by its devices, which fails if another run has them.
GPU_MODEL = """
import os, pathlib, time
def simulate(x):
    devices = os.environ["CUDA_VISIBLE_DEVICES"]
    lock = pathlib.Path(os.environ["LOCK_DIRECTORY"], devices)
    lock.touch(exist_ok=False)
    time.sleep(0.1)
    lock.unlink()
    return float(devices.replace(",", "."))
"""
SCRIPT_CASE = {
    "case/solver": '#!/bin/sh\necho "$CUDA_VISIBLE_DEVICES$FACTOR" >y.txt\n',
    "case/config.yml": "solver: {executable: solver, arguments: []}\noutputs: {y: {file: y.txt}}",
}


@pytest.fixture(autouse=True)
def hidden_gpus(monkeypatch):
    for name in DEVICE_VARIABLES:
        monkeypatch.delenv(name, raising=False)


def test_concurrent_runs_share_no_gpu(workspace, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,3,4,7,8")
    monkeypatch.setenv("LOCK_DIRECTORY", str(workspace.directory))
    workspace.write_files({"m/model.py": GPU_MODEL})
    fabneso_plus.ensemble("m/model.py:simulate", x="0:1:8", gpus=2, slots=8, name="x")
    assert {row["y"] for row in workspace.read_runs("x")} == {"1.3", "4.7"}


def test_gpu_count_is_checked_and_can_be_declared(workspace, monkeypatch):
    workspace.write_files(SCRIPT_CASE)
    with monkeypatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        with pytest.raises(InputError, match="no GPU was found"):
            fabneso_plus.run("case", gpus=1)
    workspace.write_files({"machines_user.yml": "localhost: {gpus_per_node: 1}"})
    assert fabneso_plus.run("case", gpus=1)["outputs"]["y"] == 0


def test_gpus_option_does_not_capture_solver_parameter(workspace):
    workspace.write_files({"model.py": "def simulate(gpus=1):\n    return gpus"})
    with pytest.raises(InputError, match=r"set\.gpus="):
        fabneso_plus.run("model.py:simulate", gpus=2)


def test_only_one_of_two_nested_device_variables_is_narrowed():
    environment = {"CUDA_VISIBLE_DEVICES": "0,1", "ROCR_VISIBLE_DEVICES": "0,1"}
    with reserve_gpus(1, 2, environment) as variables:
        assert variables.keys() == {"CUDA_VISIBLE_DEVICES"}


def test_job_size_counts_gpus(workspace):
    machine = "hpc: {import: slurm, remote: localhost, corespernode: 64, gpus_per_node: 4}"
    workspace.write_files(SCRIPT_CASE | {"machines_user.yml": machine})
    options = {"machine": "hpc", "replicas": 6, "slots": 6, "dry_run": True}
    script = fabneso_plus.ensemble("case", gpus=2, **options).pending
    assert all(f"--{option}\n" in script for option in ("nodes=3", "gres=gpu:4"))
    script = fabneso_plus.ensemble("case", gpus=8, processes=8, **options).pending
    assert all(f"--{option}\n" in script for option in ("nodes=12", "gres=gpu:4"))


@pytest.mark.parametrize(
    "settings", ["modules: [gcc]", "run_prefix_commands: [module load gcc, 'true']"]
)
def test_failed_module_load_stops_task(workspace, monkeypatch, settings):
    monkeypatch.setenv("BASH_FUNC_module%%", "() { export FACTOR=2; [[ -z $IS_MISSING ]]; }")
    workspace.write_files(SCRIPT_CASE | {"machines_user.yml": f"localhost: {{{settings}}}"})
    assert fabneso_plus.run("case")["outputs"]["y"] == 2
    monkeypatch.setenv("IS_MISSING", "yes")
    with pytest.raises(InputError, match=r"'module load gcc' failed|Entry 1"):
        fabneso_plus.run("case")


@pytest.mark.parametrize(("user_file", "expected"), [("", 288), ("cirrus: {corespernode: 36}", 36)])
def test_profile_overrides_fabsim3_stock_entry(workspace, monkeypatch, user_file, expected):
    merged = {"fabsim_root": str(workspace.directory), "corespernode": 36}
    merged |= {"username": "me", "project": "e01", "home_path_template": "/work", "fabric_dir": "F"}
    files = {"deploy/machines.yml": "cirrus: {corespernode: 36}", "merged.json": json.dumps(merged)}
    workspace.write_files(files | {"deploy/machines_user.yml": user_file})
    monkeypatch.setenv(FABSIM3_SETTINGS_VARIABLE, "merged.json")
    assert load_machine("cirrus").corespernode == expected
