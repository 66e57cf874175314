"""Runs of several steps, wrapper scripts under MPI, and `keep`."""

import re
import shutil

import numpy as np
import pytest
import yaml

import fabneso_plus
from fabneso_plus.errors import InputError
from fabneso_plus.io.files import SHIPPED_DIRECTORY
from testbed.workspace import require_component
from tests.integration.solver.test_restart import kill_during_run

OUTPUTS = "\noutputs: {y: {file: y.txt}}"


@pytest.fixture
def openfoam(monkeypatch):
    require_component(shutil.which("icoFoam"), "Debian's openfoam")
    monkeypatch.setenv("WM_PROJECT_DIR", "/usr/share/openfoam")
    tuning = ("MCA_rmaps_base_oversubscribe", "MCA_mpi_yield_when_idle")
    for name in ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", *tuning):
        monkeypatch.setenv(f"OMPI_{name}", "1")


def test_steps_share_directory_and_logs_and_name_the_failure(workspace):
    config = """
    solver:
      steps:
        - {executable: tee, arguments: [mesh], stdin: deck}
        - {executable: sh, arguments: [-c, "echo second; [ {{ x }} -lt 2 ]"]}
        - {executable: cp, arguments: [mesh, y.txt]}
      keep: ["*.txt"]
    outputs: {y: {file: y.txt}}
    """
    workspace.write_files({"case/config.yml": config, "case/deck.j2": "{{ 10 * x }}\n"})
    runs = fabneso_plus.ensemble("case", x="1:2:2", name="a").campaign / "RUNS"
    succeeded, failed = workspace.read_runs("a")
    assert float(succeeded["y"]) == 10
    assert failed["reason"].startswith("step 2 (sh): exit status 1")
    directory = runs / succeeded["run"]
    assert (directory / "stdout").read_text() == "10\nsecond\n"
    assert {path.name for path in directory.glob("[!.]*")} == {"stdout", "stderr", "y.txt"}
    assert (runs / failed["run"] / "mesh").exists()


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        ("{executable: cat, steps: [{executable: cat}]}", "in each step"),
        ("{executable: cat, stdin: dek}", "stdin: dek is not a file"),
        ("{steps: [{executable: cat}, {executable: missing}]}", "'missing' is not in"),
        ("{executable: cat, arguments: [], restart: true}", "needs a Nektar++ session"),
        ("{executable: cat, arguments: [], restart: {checkpoint: ../c}}", "inside the run"),
    ],
)
def test_invalid_solver_is_rejected(workspace, solver, message):
    workspace.write_files({"case/config.yml": f"solver: {solver}{OUTPUTS}"})
    with pytest.raises(InputError, match=re.escape(message)):
        fabneso_plus.run("case")


@pytest.mark.parametrize("script", ["echo 1 >>y.txt", "echo 1 >y.txt"])
def test_serial_wrapper_on_two_ranks_is_rejected(workspace, nektar_directory, script):
    config = f"solver: {{executable: go, arguments: []}}{OUTPUTS}"
    machines = f"localhost: {{run_command: {nektar_directory}/mpiexec}}"
    files = {"case/go": f"#!/bin/sh\n{script}\n", "machines_user.yml": machines}
    workspace.write_files(files | {"case/config.yml": config})
    with pytest.raises(InputError, match="go 2 times in one directory"):
        fabneso_plus.run("case", processes=2)
    workspace.write_files({"case/config.yml": config.replace("[]", "[], mpi: false")})
    assert fabneso_plus.run("case", processes=2)["outputs"]["y"] == 1


@pytest.mark.parametrize("prefix", ["echo once; $FABNESO_LAUNCHER", "exec"])
def test_mpi_wrapper_starts_one_job(workspace, nektar_directory, prefix):
    shutil.copytree(SHIPPED_DIRECTORY / "config_files/advection_diffusion", "case")
    machines = f"localhost: {{neso_bin_dir: {nektar_directory}}}"
    script = f'#!/bin/sh\n{prefix} ADRSolver "$@"\n'
    workspace.write_files({"case/go": script, "machines_user.yml": machines})
    result = fabneso_plus.run("case", solver="go", processes=2)
    (log,) = (path.read_text() for path in result.campaign.glob("RUNS/*/stdout"))
    assert (log.count("once"), log.count("EquationType")) == (prefix.count("once"), 1)


def test_openfoam_cavity_matches_reference_across_a_restart(workspace, openfoam):
    shutil.copytree(SHIPPED_DIRECTORY / "config_files/cavity", "case")
    kill_during_run(workspace, "run:case,nu=0.001,lid_speed=1,name=a", "processor1/0.5/U")
    result = fabneso_plus.run("case", nu=0.001, lid_speed=1, name="a")
    (log,) = (path.read_text() for path in result.campaign.glob("RUNS/*/stdout"))
    assert len(re.findall(r"Exec +: \S*blockMesh", log)) == 1
    assert len(re.findall(r"nProcs : 2", log)) == 2
    # At Re = 100, the converged minimum on the centreline is -0.21 times the lid's speed.
    assert np.min(result["outputs"]["u"]) == pytest.approx(-0.21, abs=0.025)


def test_init_finds_nested_templates_and_yaml_gets_floats(workspace):
    workspace.write_files({"case/system/input.yml.j2": "nu: {{ nu }}\n"})
    assert "Its parameters: nu." in fabneso_plus.init("case", solver="cat").text
    (path,) = fabneso_plus.run("case", nu=1e-5).campaign.glob("RUNS/*/stdout")
    assert yaml.safe_load(path.read_text()) == {"nu": 1e-5}
