"""Show why runs failed: their reasons, the tails of their logs, and the job's log.

Without a name, it shows the unfinished campaigns, or else the latest.
"""

import re
from dataclasses import replace
from functools import partial

from pydantic import Field

from fabneso_plus.config.options import resolve_machine
from fabneso_plus.driver.job_commands import JobOptions, JobResults, apply_to_jobs
from fabneso_plus.driver.job_handle import JobHandle, find_job_handles, find_latest_campaign
from fabneso_plus.driver.job_monitor import poll_job
from fabneso_plus.driver.task_spec import define_task
from fabneso_plus.execution.ssh.connection import Connection
from fabneso_plus.reporting.result import Message

_MAX_RUNS = 3
_CONTROL_CODES = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0b-\x1f\x7f]")


class Options(JobOptions):
    run: str | None = Field(
        default=None, pattern=r"^[0-9a-f]{1,16}$", description="One run's key, as in runs.csv"
    )
    lines: int = Field(default=15, ge=1, description="Lines to show from the end of each log")


def read_job_logs(options: Options, connection: Connection, handle: JobHandle) -> Message:
    state = poll_job(connection, handle, query_queue=False)
    failures = state.combined_status.get("failures", [])[:_MAX_RUNS]
    run_keys = [options.run] if options.run else [run_key for run_key, _, _ in failures]
    if handle.machine.runs_in_process:
        results_path = str(handle.campaign.directory.parent)
        machine = handle.machine.model_copy(update={"results_path": results_path})
        connection, handle = Connection(machine), replace(handle, machine=machine)
    reply = connection.run_script(
        "logs", job_handle=handle, run_keys=run_keys, max_runs=_MAX_RUNS, line_count=options.lines
    )
    title = f"{handle.campaign.name} ({handle.task})"
    lines = [title if "run" in reply else f"{title}: no run has failed."]
    lines += [f"{count} x {reason}" for _, count, reason in failures]
    return Message(_CONTROL_CODES.sub("", "\n".join([*lines, *reply.get("line", [])])))


def read_logs(options: Options) -> JobResults:
    machine = resolve_machine(options)
    if options.name is None and not find_job_handles(machine, None):
        options = options.model_copy(update={"name": find_latest_campaign(machine)})
    return apply_to_jobs(options, partial(read_job_logs, options))


logs = define_task(Options, read_logs)
