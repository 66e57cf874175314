"""Check a machine, and a config on it, with one small job, and report how to fix any fault.

It checks the login, the scheduler, the Python environment, the solver and the MPI launcher. The
solver is started on one rank and on two, for a minute at most.
"""

import uuid
from collections.abc import Iterator
from typing import ClassVar

from pydantic import Field

from fabneso_plus.config.options import TaskOptions, resolve_machine
from fabneso_plus.driver import submit
from fabneso_plus.driver.local import run_locally
from fabneso_plus.driver.resolution import ResolvedTask, resolve_task
from fabneso_plus.driver.task_spec import define_task, get_study_method
from fabneso_plus.errors import FabNESOError
from fabneso_plus.execution.installation import ensure_environment
from fabneso_plus.execution.schedulers import get_scheduler
from fabneso_plus.execution.ssh.connection import Connection
from fabneso_plus.reporting.result import Message
from fabneso_plus.tasks import _health_check

_DEFAULT_CONFIG = "ishigami"


class Options(TaskOptions):
    positional: ClassVar[tuple[str, ...]] = ("config",)

    config: str | None = Field(
        default=None, description="A config whose solver and outputs to try too"
    )
    solver: str | None = Field(default=None, description="An executable, in place of the config's")


def check_machine(options: Options) -> Message:
    job_options = _health_check.Options(
        machine=resolve_machine(options),
        config=options.config or _DEFAULT_CONFIG,
        solver=options.solver,
        name="doctor",
        processes=1,
        slots=2,
        wall_time="2",
        wait=True,
        nonce=uuid.uuid4().hex,
    )
    task = resolve_task(get_study_method("_health_check"), job_options)
    task.spec.validate_solver_inputs()
    checks = [("config", True, f"{options.config} is valid")] if options.config else []
    checks += _run_checks(task)
    lines = [f"{'ok' if passed else 'FAIL':<5}{name:<12}{text}" for name, passed, text in checks]
    return Message("\n".join(lines), exit_status=int(not all(passed for _, passed, _ in checks)))


def _run_checks(task: ResolvedTask) -> Iterator[tuple[str, bool, str]]:
    """Yield (name, passed, detail) per check. An error fails the check in progress."""
    machine, stage = task.request.machine, "solver"
    try:
        if machine.runs_in_process:
            yield from map(tuple, run_locally(task)["checks"])
            return
        with Connection(machine) as connection:
            stage = "login"
            reply = submit.probe_machine(connection, task)
            yield stage, True, f"reached {machine.remote}"
            stage = "scheduler"
            limits = get_scheduler(machine).apply_limits(machine, reply)
            size = f"{limits.max_nodes or 1} node(s) of {limits.corespernode} cores"
            yield stage, True, f"{machine.scheduler}: up to {size}"
            stage = "environment"
            ensure_environment(connection, reply)
            yield stage, True, machine.virtual_env_path
            stage = "solver"
            yield from map(tuple, submit.submit_over_connection(connection, task)["checks"])
    except FabNESOError as error:
        yield stage, False, str(error)


doctor = define_task(Options, check_machine)
