"""Delete a campaign's run directories, on this computer or on its machine. Results are kept.

Stored outputs stay usable. An output that is added later can no longer be read from those runs,
and an interrupted run loses its checkpoints.
"""

from typing import ClassVar

from pydantic import Field

from fabneso_plus.config.options import TaskOptions, resolve_machine
from fabneso_plus.driver.cleaning import delete_run_directories
from fabneso_plus.driver.task_spec import define_task
from fabneso_plus.reporting.result import Message


class Options(TaskOptions):
    positional: ClassVar[tuple[str, ...]] = ("name",)

    name: str = Field(description="The campaign")


def clean_campaign(options: Options) -> Message:
    machine = resolve_machine(options)
    run_count, byte_count = delete_run_directories(machine, options.name)
    return Message(
        f"Deleted {run_count} run directories of {options.name} on {machine.name}, which took "
        f"{byte_count / 1e6:.1f} MB. Its results are kept."
    )


clean = define_task(Options, clean_campaign)
