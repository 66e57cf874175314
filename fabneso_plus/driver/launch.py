"""Dispatch of a resolved task to a dry run, to this process, or to a remote machine."""

from pathlib import Path

from fabneso_plus.driver.local import run_locally
from fabneso_plus.driver.resolution import ResolvedTask
from fabneso_plus.driver.resource_estimation import describe_dry_run
from fabneso_plus.interop.prepared_directories import copy_outputs_back
from fabneso_plus.reporting.result import Result


def launch_task(task: ResolvedTask) -> Result:
    request = task.request
    task.plan  # noqa: B018 - planning validates the request
    if request.options.dry_run:
        return Result(task.campaign.directory, request.task, pending=describe_dry_run(task))
    if request.machine.runs_in_process:
        result = run_locally(task)
    else:
        from fabneso_plus.driver.submit import submit_request

        result = submit_request(task)
    if request.prepared_directory and not result.pending:
        copy_outputs_back(result.folder, Path(request.prepared_directory))
    return result
