"""The options and the loop common to the tasks that manage jobs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from pydantic import Field

from fabneso_plus.config.options import TaskOptions, resolve_machine
from fabneso_plus.driver.job_handle import JobHandle, find_job_handles
from fabneso_plus.errors import FabNESOError
from fabneso_plus.execution.ssh.connection import Connection
from fabneso_plus.reporting.result import Message, Result


class JobOptions(TaskOptions):
    positional: ClassVar[tuple[str, ...]] = ("name",)

    name: str | None = Field(default=None, description="The campaign; by default all unfinished")


@dataclass(frozen=True)
class JobResults:
    """One `Message` or `Result` per request."""

    results: list[Message | Result]

    @property
    def exit_status(self) -> int:
        return max(result.exit_status for result in self.results)

    def show(self) -> None:
        for result in self.results:
            result.show()


def apply_to_jobs(
    options: JobOptions, action: Callable[[Connection, JobHandle], Message | Result]
) -> JobResults:
    """Apply `action` to each request over one login. An error in one does not skip the others."""
    machine = resolve_machine(options)
    results: list[Message | Result] = []
    with Connection(machine) as connection:
        for handle in find_job_handles(machine, options.name):
            try:
                results.append(action(connection, handle))
            except FabNESOError as error:
                results.append(Message(f"Error: {error}", error.exit_status))
                if not connection.is_open and not machine.runs_in_process:
                    break
    no_jobs = Message(f"No unfinished campaigns on {machine.name} in {machine.results_root}.")
    return JobResults(results or [no_jobs])
