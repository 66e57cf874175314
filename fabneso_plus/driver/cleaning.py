"""Deleting the run directories of a campaign that no task is working on."""

from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.config.machines import Machine
from fabneso_plus.driver.job_handle import find_job_handles
from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.execution.ssh.connection import Connection
from fabneso_plus.solver.staging import remove_path


def delete_run_directories(machine: Machine, name: str) -> tuple[int, int]:
    """Return the number of run directories that were deleted, and their size in bytes."""
    in_use = InputError(f"A task is working on {name}. Wait for it, or end it with cancel_job.")
    if not machine.runs_in_process:
        handle = find_job_handles(machine, name)[-1]
        with Connection(machine) as connection:
            reply = connection.run_script("clean", job_handle=handle)
        if "running" in reply:
            raise in_use
        return int(reply.get("count", ["0"])[0]), 1024 * int(reply.get("kilobytes", ["0"])[0])
    campaign = Campaign.from_name(machine.results_root, name)
    if not campaign.exists():
        hint = suggest_name(name, (other.name for other in Campaign.find_all(machine.results_root)))
        raise InputError(f"There is no campaign '{name}' in {machine.results_root}. {hint}")

    def reject_campaign() -> None:
        raise in_use

    with campaign.hold_lock(reject_campaign):
        runs, shared = campaign.runs_directory, campaign.directory.glob("configs/.*-shared")
        directories = [path for path in (runs.resolve(), *shared) if path.is_dir()]
        statuses = (path.lstat() for directory in directories for path in directory.rglob("*"))
        sizes = {status.st_ino: 512 * status.st_blocks for status in statuses}
        run_count = len(list(runs.glob("[!.]*")))
        for path in (path for directory in directories for path in directory.iterdir()):
            remove_path(path)
    return run_count, sum(sizes.values())
