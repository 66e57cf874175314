"""The driver inside a job: the same task as on localhost, resubmitted at the time limit.

Usage, in the request's directory: python -m fabneso_plus.driver.job SHARD_INDEX CHAIN_POSITION
"""

import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.campaign.request import REQUEST_FILE, StoredRequest
from fabneso_plus.config.machines import Machine
from fabneso_plus.driver.local import execute_request, lock_campaign
from fabneso_plus.driver.process_exit import INTERRUPTED_EXIT_STATUS, run_and_exit
from fabneso_plus.driver.task_spec import get_study_method
from fabneso_plus.errors import FabNESOError, RemoteError
from fabneso_plus.execution import launcher
from fabneso_plus.execution.schedulers import get_scheduler
from fabneso_plus.runner import progress
from fabneso_plus.runner.dispatcher import OutOfTimeError
from fabneso_plus.runner.simulator import ShardDoneError

# The successor is submitted this long before the time limit, or a quarter of the limit if shorter.
_MAX_RESUBMISSION_LEAD_SECONDS = 120
# Reserved at the end of a job for recording interrupted runs.
_SHUTDOWN_SECONDS = 3


class JobResubmitter:
    """Submits a successor shortly before the time limit, so that most campaigns need one sbatch."""

    def __init__(
        self, machine: Machine, time_limit: float | None, shard_index: int, chain_position: int
    ) -> None:
        self._scheduler = get_scheduler(machine)
        self.end_time = self._scheduler.get_job_end_time(time_limit)
        self._machine, self._shard_index, self._position = machine, shard_index, chain_position
        # A restarted driver reads here the id of the successor that is already submitted.
        self._id_path = Path(f".successor-{self._scheduler.get_job_id()}")
        # Asks the login node for the successor, where a compute node may not submit jobs.
        self._unsubmitted_path = Path(f"unsubmitted-{shard_index}")
        self._lock = threading.Lock()
        if time_limit:
            lead_seconds = min(_MAX_RESUBMISSION_LEAD_SECONDS, time_limit / 4)
            timer = threading.Timer(self.end_time - lead_seconds - time.time(), self._try_submit)
            timer.daemon = True
            timer.start()

    def submit_successor(self) -> None:
        if self._position >= self._machine.max_chain:
            raise FabNESOError(
                f"{self._position} consecutive job(s) reached the time limit, which is max_chain. "
                "Finished runs are stored; the same command resumes."
            )
        with self._lock:
            if not self._id_path.exists():
                environment = launcher.build_solver_environment(self._machine, 1)
                arguments = [str(self._shard_index), str(self._position + 1)]
                script = Path("job.sh")
                try:
                    job_id = self._scheduler.submit_successor(script, arguments, environment)
                except RemoteError as error:
                    print(f"The successor needs the login node: {error}", file=sys.stderr)
                    self._unsubmitted_path.write_text(" ".join(arguments) + "\n")
                    return
                self._unsubmitted_path.unlink(missing_ok=True)
                self._id_path.write_text(job_id)
                with Path("jobs").open("a") as job_ids:
                    job_ids.write(f"{job_id}\n")

    def _try_submit(self) -> None:
        try:
            self.submit_successor()
        except FabNESOError as error:
            print(f"No successor: {error}", file=sys.stderr)

    def cancel_successor(self) -> None:
        # The lock is never released, so that the timer cannot submit afterwards.
        self._lock.acquire()
        self._unsubmitted_path.unlink(missing_ok=True)
        if self._id_path.exists():
            with suppress(RemoteError):
                self._scheduler.cancel_job(self._id_path.read_text())


def run_shard(stored: StoredRequest, index: int, count: int, end_time: float) -> int | None:
    """Return the task's exit status, or None if another shard's job is to finish the task."""
    campaign, method = Campaign(Path.cwd().parent.parent), get_study_method(stored.task)
    if count > 1:
        with lock_campaign(campaign, shared=True), suppress(ShardDoneError):
            execute_request(method, campaign, stored, (index, count), end_time, index)
        markers = [Path(f".part-{stored.call_id}-{shard}") for shard in range(count)]
        markers[index].touch()
        if not all(map(Path.exists, markers)):
            return None
        # Creating a symlink is atomic, so exactly one shard claims the final pass.
        claim = Path(f".last-{stored.call_id}")
        with suppress(FileExistsError):
            claim.symlink_to(str(index))
        if str(claim.readlink()) != str(index):
            return None
    with lock_campaign(campaign):
        return execute_request(method, campaign, stored, (0, 1), end_time, index).exit_status


def main(shard_index: int, chain_position: int) -> int:
    stored = StoredRequest.read(Path(REQUEST_FILE))
    machine, allocation = Machine.model_validate(stored.machine), stored.allocation
    resubmitter = JobResubmitter(machine, allocation.seconds, shard_index, chain_position)
    end_time = resubmitter.end_time - _SHUTDOWN_SECONDS
    try:
        try:
            exit_status = run_shard(stored, shard_index, allocation.shard_count, end_time)
        except OutOfTimeError:
            resubmitter.submit_successor()
            return 0
    except KeyboardInterrupt:
        return INTERRUPTED_EXIT_STATUS
    except FabNESOError as error:
        print(f"Error: {error}", file=sys.stderr)
        progress.record_failure(Path(f"status-{shard_index}.json"), stored.call_id, error)
        exit_status = error.exit_status
    except Exception:
        resubmitter.cancel_successor()
        raise
    resubmitter.cancel_successor()
    if exit_status is not None:
        Path(f"ended-{stored.call_id}").touch()
    return exit_status or 0


if __name__ == "__main__":
    run_and_exit(lambda: main(*map(int, sys.argv[1:])))
