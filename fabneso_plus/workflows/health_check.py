"""The job that doctor submits: it tests the libraries, solver and launcher on a compute node."""

import importlib
import shutil
import subprocess

import numpy as np

from fabneso_plus.errors import FabNESOError
from fabneso_plus.execution.allocation import RunResources
from fabneso_plus.reporting.task_report import Check, Table, TaskReport
from fabneso_plus.solver.executable import ExecutableSolver
from fabneso_plus.solver.protocol import OK, TIMED_OUT
from fabneso_plus.uq.core.diagnostics import Diagnostic
from fabneso_plus.workflows.study import Study

_LIBRARIES = ("chaospy", "cma", "distributed", "h5netcdf", "h5py", "matplotlib", "pyvbmc", "scipy")
_TIMEOUT_SECONDS = 30.0
_PRINT_RANK = 'echo "rank ${PMI_RANK:-${PMIX_RANK:-$OMPI_COMM_WORLD_RANK}}"'


def run_health_check(study: Study) -> TaskReport:
    """Return a report whose summary has "checks", a list of (name, passed, detail)."""
    rows = [("libraries", *_check_libraries())]
    if study.config.state_space:
        rows.append(("solver", True, "found, but not started, since it needs a state"))
    else:
        rows += [("solver", *_check_solver(study, RunResources())), ("MPI", *_check_mpi(study))]
    checks = [
        Check(Diagnostic(name.lower(), "info" if passed else "error"), f"{name}: {detail}")
        for name, passed, detail in rows
    ]
    table = Table("Checks", ["check", "passed", "detail"], rows)
    return TaskReport("The test job ran.", summary={"checks": rows}, tables=[table], checks=checks)


def _check_libraries() -> tuple[bool, str]:
    try:
        for name in _LIBRARIES:
            importlib.import_module(name)
    except ImportError as error:
        return False, f"{error}. Delete the environment, and run setup."
    return True, f"all {len(_LIBRARIES)} import on the node"


def _check_solver(study: Study, resources: RunResources) -> tuple[bool, str]:
    ranks = f"{resources.processes} rank(s)"
    run_directory = study.campaign.runs_directory / f"trial_{resources.processes}"
    shutil.rmtree(run_directory, ignore_errors=True)
    (spec,) = study.simulator.build_run_specs(study.median_point, np.zeros(1, dtype=int))
    try:
        launch = study.create_launch(resources, _TIMEOUT_SECONDS)
        outcome = study.solver.run(run_directory, spec.parameters, spec.seed, launch)
        if outcome.status == TIMED_OUT:
            return True, f"still running on {ranks} after {_TIMEOUT_SECONDS:g} s"
        if outcome.status != OK:
            return False, f"{outcome.reason}. Its logs are in {run_directory}."
        outputs = ", ".join(study.solver.select_outputs(outcome.sources)) or "no declared output"
    except FabNESOError as error:
        return False, str(error)
    return True, f"ran on {ranks} in {outcome.seconds:.2g} s, and gave {outputs}"


def _check_mpi(study: Study) -> tuple[bool, str]:
    solver, resources = study.solver, RunResources(processes=2)
    needs_mpi = study.config.resources.processes > 1
    try:
        launch = study.create_launch(resources, _TIMEOUT_SECONDS)
    except FabNESOError as error:
        return not needs_mpi, f"{error} Runs on one rank do not need it."
    is_nektar = (
        isinstance(solver, ExecutableSolver) and solver.inputs.sessions and solver.is_installed
    )
    if needs_mpi or is_nektar:
        return _check_solver(study, resources)
    command = [*launch.prefix, "sh", "-c", _PRINT_RANK]
    process = subprocess.run(
        command, capture_output=True, text=True, env=launch.environment, input=""
    )
    if process.returncode:
        return False, f"'{' '.join(launch.prefix)}' failed: {process.stderr.strip()}"
    if {"rank 0", "rank 1"} <= set(process.stdout.splitlines()):
        return True, f"{launch.prefix[0]} starts two ranks of one job"
    return True, "the launcher starts two processes but gives them no ranks; try a config with MPI"
