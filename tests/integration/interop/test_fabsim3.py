"""Coexistence with FabSim3. The tests of the real one need a clone of it in FABSIM3_HOME."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from fabneso_plus.tasks import list_task_names
from testbed import neso
from testbed.fabsim3 import FabSim3
from testbed.workspace import FABNESO, wait_until
from tests.support.solvers import CountingSolver

OUR_FABSIM = Path(FABNESO).with_name("fabsim")
CLONE = os.environ.get("FABSIM3_HOME")
needs_clone = pytest.mark.skipif(not CLONE, reason="needs a clone of FabSim3 in FABSIM3_HOME")


def run_program(program, *arguments, directories=(), **variables):
    path = os.pathsep.join(map(str, [OUR_FABSIM.parent, *directories, os.defpath]))
    environment = {"PATH": path, **variables}
    return subprocess.run([program, *arguments], env=environment, capture_output=True, text=True)


def test_only_fabsim_executes_fabsim3(workspace):
    script = '#!/bin/sh\nprintf "<%s>" "$@"\nexit 7'
    workspace.write_files({"F/fabsim/bin/fabsim": script, "F/plugins/README.md": ""})
    home = workspace.directory / "F"
    for discovery in ({"directories": [home / "fabsim/bin"]}, {"FABSIM3_HOME": home}):
        process = run_program(OUR_FABSIM, "localhost", "a:b c", **discovery)
        assert (process.returncode, process.stdout) == (7, "<localhost><a:b c>")
        assert "register_plugin" in process.stderr
        assert run_program(FABNESO, "--version", **discovery).stdout.startswith("fabneso_plus")
    assert run_program(OUR_FABSIM, "--version").stdout.startswith("fabneso_plus")
    assert run_program(OUR_FABSIM, "--version", FABSIM3_HOME="nowhere").returncode == 2


def test_shim_does_not_cause_exec_loop(workspace):
    workspace.write_files({"shims/fabsim": f'#!/bin/sh\nexec {OUR_FABSIM} "$@"'})
    process = run_program(OUR_FABSIM, "--version", directories=[workspace.directory / "shims"])
    assert process.stdout.startswith("fabneso_plus")


def test_register_plugin_is_idempotent(workspace):
    workspace.write_files(
        {"F/fabsim/deploy/plugins.yml": "# comment\nFabNESO:\n    repository: x\n   "}
    )
    for _ in range(2):
        workspace.run_fabsim("localhost", "register_plugin:F")
    text = Path("F/fabsim/deploy/plugins.yml").read_text()
    assert (list(yaml.safe_load(text)), text.count("Plus:")) == (["FabNESO", "FabNESOPlus"], 1)
    assert Path("F/plugins/FabNESOPlus/FabNESOPlus.py").is_file()
    assert "not a FabSim3 clone" in workspace.run_fabsim("localhost", "register_plugin:.", status=2)


@pytest.fixture
def fabsim3(workspace, cluster, job_environment):
    copy = FabSim3.from_clone(CLONE, workspace.directory, cluster)
    overrides = {**neso.TEST_CLUSTER_OVERRIDES, "virtual_env_path": str(job_environment)}
    copy.configure(cluster.home, **overrides, poll_seconds=1)
    (workspace.directory / "machines_user.yml").unlink()
    cluster.home.mkdir()
    shutil.chown(cluster.home, job_environment.owner())
    return copy


@needs_clone
def test_plugin_uses_fabneso_configs_and_settings(workspace, fabsim3):
    fabsim3.run_command("localhost", "register_plugin", program=FABNESO)
    listing = fabsim3.run_command("-l", "tasks", program=OUR_FABSIM).partition(
        "FabNESOPlus Plugin"
    )[2]
    built_in = {"stat", "wait_complete", "fetch_results", "cancel_job"}
    listed = set(re.findall(r"\w+", listing.partition("FabSim3_API")[0]))
    assert listed >= set(list_task_names()) - built_in
    assert not listed & built_in
    assert "FabNESOPlus" in fabsim3.run_command("-l", "plugins")

    neso.install_solvers(workspace.directory / "solvers", sys.executable)
    plugin = "FabSim3/plugins/FabNESO"
    settings = f"localhost:\n  root: {workspace.directory}\n  neso_bin_dir: $root/solvers\n"
    files = {f"{plugin}/machines_FabNESO_user.yml": settings, f"{plugin}/FabNESO.py": ""}
    workspace.write_files(files | neso.build_legacy_config(f"{plugin}/config_files/hw"))
    fabsim3.run_command("localhost", "neso:hw,H3LAPD,processes=1,", "HW_alpha=max(1,2),name=x")
    fabsim3.run_command("localhost", "fetch_results:x")
    assert workspace.read_summary("x", "run")["outputs"]["E"] == [3, 5, 7]
    assert "Did you mean" in fabsim3.run_command("localhost", "neso:hw,H3LAPD,Te_V=1", status=2)


@needs_clone
def test_fabsim3_builtin_tasks_manage_jobs(workspace, cluster, fabsim3):
    fabsim3.run_command("localhost", "register_plugin", program=FABNESO)
    gate = cluster.directory / f"gate-{cluster.home.name}"
    solver = CountingSolver(
        workspace, cluster.directory, f"until [[ -e {gate} ]]; do sleep 0.1; done"
    )
    command = ("archer2", "ensemble:case,a=0:3:4,name=x")
    number = re.search(r"as job (\d+)", fabsim3.run_command(*command))[1]
    assert re.search(rf"\b{number} +standard fabneso", fabsim3.run_command("archer2", "stat"))
    wait_until(lambda: solver.start_count == 4)
    fabsim3.run_command("archer2", f"cancel_job:{number}")
    wait_until(lambda: not cluster.run_command("squeue", "-h"))
    assert "stopped" in fabsim3.run_command("archer2", "fabneso_stat")

    gate.touch()
    fabsim3.run_command(*command)
    wait_until(lambda: not cluster.run_command("squeue", "-h"))
    fabsim3.run_command("archer2", "fetch_results")
    assert workspace.read_summary("x", "ensemble")["outputs"]["y"]["mean"] == 1.5
    fabsim3.run_command("localhost", "neso_pce_analysis:case,x")
    assert workspace.read_summary("x", "pce_analysis")["outputs"]["y"]["mean"] == pytest.approx(1.5)


@needs_clone
def test_install_plugin_clones_working_plugin(fabsim3, monkeypatch):
    monkeypatch.setenv("PATH", f"{OUR_FABSIM.parent}{os.pathsep}{os.environ['PATH']}")
    repository = Path(__file__).parents[2]
    entry = (repository / "plugins.yml").read_text().replace("~/fabneso_plus", str(repository))
    with (fabsim3.home / "fabsim/deploy/plugins.yml").open("a") as listing:
        listing.write(f"\n{entry}")
    fabsim3.run_command("localhost", "install_plugin:FabNESOPlus")
    fabsim3.run_command("localhost", "run:ishigami,name=x,x1=0,x2=PI/2")
    summary = json.loads((fabsim3.results_directory / "x/run/summary.json").read_text())
    assert summary["outputs"]["y"] == pytest.approx(7)
