"""Show the progress of campaigns: their jobs, failed runs with reasons, and the remaining time."""

from fabneso_plus.driver.job_commands import JobOptions, JobResults, apply_to_jobs
from fabneso_plus.driver.job_handle import JobHandle
from fabneso_plus.driver.job_monitor import FINISHED, STOPPED, poll_job
from fabneso_plus.driver.task_spec import define_task
from fabneso_plus.execution.ssh.connection import Connection
from fabneso_plus.reporting.result import Message


def describe_job(connection: Connection, handle: JobHandle) -> Message:
    state = poll_job(connection, handle)
    status = state.combined_status
    lines = [f"{handle.campaign.name} ({handle.task}): {state}"]
    for run_key, count, reason in status.get("failures", []):
        lines.append(f"  {count} x {reason} (such as {run_key})")
    if "error" in status:
        lines.append(f"  Error: {status['error']}")
    if state.phase == STOPPED:
        lines.append("  It has no result yet. The same command resumes it.")
    if state.phase == FINISHED and handle.is_unfinished:
        lines.append(f"  'fabsim {handle.machine.name} fetch_results' downloads its results.")
    return Message("\n".join(lines))


def describe_jobs(options: JobOptions) -> JobResults:
    return apply_to_jobs(options, describe_job)


stat = define_task(JobOptions, describe_jobs)
