"""Download campaigns' results from their machine: summaries, plots, tables and the journal."""

from pydantic import Field

from fabneso_plus.campaign.request import read_requests
from fabneso_plus.driver.fetch import fetch_campaign
from fabneso_plus.driver.job_commands import JobOptions, JobResults, apply_to_jobs
from fabneso_plus.driver.job_handle import JobHandle
from fabneso_plus.driver.job_monitor import load_job_result, poll_job
from fabneso_plus.driver.task_spec import define_task
from fabneso_plus.execution.ssh.connection import Connection
from fabneso_plus.reporting.result import Message, Result


class Options(JobOptions):
    raw: bool = Field(default=False, description="Also download RUNS, the solver's files and logs")


def _has_later_result(handle: JobHandle) -> bool:
    requests = read_requests(handle.campaign)
    latest = next(request for request in requests if request.task == handle.task)
    return bool(latest.machine["name"] != handle.machine.name)


def fetch_jobs(options: Options) -> JobResults:
    def fetch_job(connection: Connection, handle: JobHandle) -> Message | Result:
        name, state = handle.campaign.name, poll_job(connection, handle)
        if state.statuses:
            fetch_campaign(connection, handle, raw=options.raw)
        if not state.has_ended:
            return Message(f"{name} has no result yet: {state}. wait_complete waits for it.")
        if not handle.is_unfinished and _has_later_result(handle):
            return Message(f"Fetched {name}. Its later {handle.task} on this computer is kept.")
        handle.mark_fetched()
        return load_job_result(handle, state)

    return apply_to_jobs(options, fetch_job)


fetch_results = define_task(Options, fetch_jobs)
