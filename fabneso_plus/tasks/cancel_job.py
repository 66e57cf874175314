"""Cancel campaigns' jobs. Finished runs stay stored, and repeating the command resumes."""

import os
import signal
import socket

from fabneso_plus.driver.job_commands import JobOptions, JobResults, apply_to_jobs
from fabneso_plus.driver.job_handle import JobHandle
from fabneso_plus.driver.job_monitor import RUNNING, JobState, poll_job
from fabneso_plus.driver.task_spec import define_task
from fabneso_plus.execution.ssh.connection import Connection
from fabneso_plus.reporting.result import Message


def cancel_request(connection: Connection, handle: JobHandle) -> Message:
    if handle.machine.runs_in_process:
        job_ids = _terminate_local_process(poll_job(connection, handle))
    else:
        job_ids = connection.run_script("cancel", job_handle=handle).get("cancelled", [])
    name = handle.campaign.name
    if not job_ids:
        return Message(f"{name} has no job to cancel.")
    return Message(f"Cancelled job {', '.join(job_ids)} of {name}. Its finished runs are stored.")


def _terminate_local_process(state: JobState) -> list[str]:
    status = state.combined_status
    if state.phase != RUNNING or status.get("host") != socket.gethostname():
        return []
    os.kill(status["process"], signal.SIGTERM)
    return [str(status["process"])]


def cancel_jobs(options: JobOptions) -> JobResults:
    return apply_to_jobs(options, cancel_request)


cancel_job = define_task(JobOptions, cancel_jobs)
