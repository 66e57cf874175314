"""Polling a request's jobs until they end."""

import json
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fabneso_plus.campaign.request import REQUEST_FILE, StoredRequest
from fabneso_plus.driver.fetch import fetch_campaign
from fabneso_plus.driver.job_handle import JobHandle
from fabneso_plus.errors import FabNESOError, InputError
from fabneso_plus.execution.schedulers import get_scheduler
from fabneso_plus.execution.ssh.connection import Connection
from fabneso_plus.execution.ssh.transports import ConnectionLostError
from fabneso_plus.interop.prepared_directories import copy_outputs_back
from fabneso_plus.reporting.result import Result
from fabneso_plus.runner import progress

QUEUED, RUNNING, FINISHED, STOPPED, UNKNOWN = "queued", "running", "finished", "stopped", "unknown"
PAUSED = "paused"

# A long poll checks this many times on the machine, 0.05 s apart, whether the job has ended.
_LONG_POLL_TICKS = 40
# A shared file system may show a job's last files some seconds after Slurm has dropped the job.
_GRACE_SECONDS = 3.0
_UNCERTAIN_STATE_TIMEOUT_SECONDS = 3600.0


@dataclass(frozen=True)
class JobState:
    """The state of a request. Only its own status file can mark it as finished.

    Attributes:
        detail: The scheduler's description of it.
        statuses: The status file of each of its jobs that has started.
        is_uncertain: The scheduler could not be queried, or reported an unrecognised state.
    """

    phase: str
    detail: str = ""
    statuses: list[dict[str, Any]] = field(default_factory=list)
    is_uncertain: bool = False

    @property
    def combined_status(self) -> dict[str, Any]:
        """The sum of the statuses; empty if no job has started."""
        # The job that finishes a sharded request has counted the other shards' runs too.
        shards = _filter_by_state(self.statuses, progress.FINISHED)[:1] or self.statuses
        if not shards:
            return {}
        return {
            **max(shards, key=lambda shard: shard["time"]),
            **{key: sum(shard[key] for shard in shards) for key in ("total", "done", "failed")},
            "failures": [failure for shard in shards for failure in shard["failures"]],
            "seconds_left": max(shard["seconds_left"] or 0 for shard in shards),
        }

    @property
    def has_ended(self) -> bool:
        return self.phase in (FINISHED, STOPPED)

    def __str__(self) -> str:
        text = f"{self.phase} ({self.detail})" if self.detail else self.phase
        status, is_active = self.combined_status, self.phase in (RUNNING, UNKNOWN)
        if status and not is_active:
            return f"{text}, {progress.format_progress(status | {'seconds_left': None})}"
        text += f", {progress.format_progress(status)}" if status.get("total") else ""
        return f"{text}. {status['message']}" if status.get("message") else text


def poll_job(
    connection: Connection, handle: JobHandle, *, query_queue: bool = True, wait_ticks: int = 0
) -> JobState:
    if handle.machine.runs_in_process:
        time.sleep(0.005 * wait_ticks)
        return _poll_local_process(handle)
    reply = connection.run_script(
        "state", job_handle=handle, query_queue=query_queue, wait_ticks=wait_ticks
    )
    if "absent" in reply:
        return JobState(STOPPED, "it was never submitted")
    statuses = [json.loads(text) for text in reply.get("status", [])]
    statuses = [status for status in statuses if [status["call"]] == reply["call"]]
    if _filter_by_state(statuses, progress.FINISHED):
        return JobState(FINISHED, "", statuses)
    if "queue" not in reply and query_queue:
        return JobState(UNKNOWN, "the queue could not be read", statuses, is_uncertain=True)
    if "queue" not in reply:
        return JobState(UNKNOWN, "a job has ended" if "ended" in reply else "", statuses)
    jobs = get_scheduler(handle.machine).parse_jobs(reply.get("job", []))
    if not (active_jobs := [job for job in jobs if job.is_active]):
        if "unsubmitted" in reply:
            detail = (
                "its job reached a limit, and a compute node could not submit the next; "
                f"'fabsim {handle.machine.name} wait_complete' or the same command submits it"
            )
            return JobState(PAUSED, detail, statuses)
        final_state = " ".join([job.state for job in jobs[:1]] or reply.get("fate", [])).strip()
        details = [final_state or "the job is not in the queue", *reply.get("log", [])[-1:]]
        return JobState(STOPPED, "; ".join(filter(None, details)), statuses)
    job = min(active_jobs, key=lambda job: job.is_pending)
    is_uncertain = not job.has_known_state
    detail = f"job {job.job_id}" + (f" is {job.state}" if is_uncertain else "")
    detail += f": {job.reason}" if job.is_pending and job.reason != "None" else ""
    return JobState(QUEUED if job.is_pending else RUNNING, detail, statuses, is_uncertain)


def _filter_by_state(statuses: list[dict[str, Any]], state: str) -> list[dict[str, Any]]:
    return [status for status in statuses if status["state"] == state]


def _poll_local_process(handle: JobHandle) -> JobState:
    is_locked, statuses = handle.campaign.is_locked(), handle.read_local_statuses()
    if _filter_by_state(statuses, progress.FINISHED):
        return JobState(FINISHED, "", statuses)
    is_running = is_locked and _filter_by_state(statuses, progress.RUNNING) == statuses
    return JobState(RUNNING if is_running else STOPPED, "", statuses)


def wait_for_job(connection: Connection, handle: JobHandle) -> JobState:
    """Wait for a request to end, querying the scheduler at most once per `poll_seconds`."""
    display, machine = progress.ProgressDisplay(), handle.machine
    scheduler_state, last_certain_time = JobState(UNKNOWN), time.monotonic()
    next_query_time = time.monotonic() + 2
    while True:
        if query_queue := time.monotonic() >= next_query_time:
            next_query_time = time.monotonic() + machine.poll_seconds
        state = _poll_with_reconnect(connection, handle, query_queue)
        if state.phase == STOPPED:
            time.sleep(0 if machine.runs_in_process else _GRACE_SECONDS)
            state = poll_job(connection, handle)
        if state.phase == PAUSED:
            for job_id in connection.run_script("resubmit", job_handle=handle).get("submitted", []):
                display.print_above(f"Submitted the successor, job {job_id}, from the login node.")
            state = JobState(QUEUED, "", state.statuses)
        if state.has_ended:
            display.close()
            return state
        if state.phase != UNKNOWN or state.is_uncertain:
            scheduler_state = state
        elif state.detail:
            time.sleep(1)
        if not scheduler_state.is_uncertain:
            last_certain_time = time.monotonic()
        elif time.monotonic() - last_certain_time > _UNCERTAIN_STATE_TIMEOUT_SECONDS:
            raise FabNESOError(
                f"The state of {handle.campaign.name} has been uncertain for an hour: "
                f"{scheduler_state}. Its jobs have not been cancelled."
            )
        if display.is_terminal or query_queue or machine.runs_in_process:
            has_started = _filter_by_state(state.statuses, progress.RUNNING)
            phase = RUNNING if has_started else scheduler_state.phase
            display.show_text(str(JobState(phase, scheduler_state.detail, state.statuses)))


def _poll_with_reconnect(connection: Connection, handle: JobHandle, query: bool) -> JobState:
    try:
        return poll_job(connection, handle, query_queue=query, wait_ticks=_LONG_POLL_TICKS)
    except ConnectionLostError as error:
        connection.close()
        time.sleep(handle.machine.poll_seconds)
        return JobState(UNKNOWN, str(error), is_uncertain=True)


def wait_and_fetch(connection: Connection, handle: JobHandle, message: str) -> Result:
    """Print `message`, wait for the request, fetch it, and return or raise its outcome."""
    progress.ProgressDisplay().print_above(message)
    try:
        state = wait_for_job(connection, handle)
    except KeyboardInterrupt:
        raise FabNESOError("Stopped waiting. The job continues; cancel_job stops it.") from None
    if state.statuses:
        fetch_campaign(connection, handle)
    handle.mark_fetched()
    return load_job_result(handle, state)


def load_job_result(handle: JobHandle, state: JobState) -> Result:
    name, status = handle.campaign.name, state.combined_status
    if state.phase == STOPPED:
        raise FabNESOError(
            f"{handle.task} of {name} has no result: {state}. Finished runs are stored, and the "
            f"same command resumes. 'fabsim {handle.machine.name} logs:name={name}' shows the logs."
        )
    if "error" in status:
        is_input_error = status["exit_status"] == InputError.exit_status
        raise (InputError if is_input_error else FabNESOError)(status["error"])
    result = Result(handle.campaign.directory, handle.task)
    if not result.matches_request(handle.request_id):
        raise FabNESOError(
            f"A later {handle.task} of {name} has replaced this request's result. Its runs are "
            "stored: repeat its command, or pass a different name= for each request."
        )
    if prepared := StoredRequest.read(handle.directory / REQUEST_FILE).prepared_directory:
        copy_outputs_back(result.folder, Path(prepared))
    return result
