"""Execution of a stored request in this process. A job on a cluster runs the same code."""

import errno
import math
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.campaign.request import StoredRequest
from fabneso_plus.driver.resolution import ResolvedTask
from fabneso_plus.driver.resource_estimation import compute_signature, estimate_allocation
from fabneso_plus.driver.study_method import StudyMethod
from fabneso_plus.errors import FabNESOError, InputError
from fabneso_plus.execution.allocation import (
    Allocation,
    RunResources,
    count_local_cores,
    uses_launcher,
)
from fabneso_plus.io.files import read_json, write_json
from fabneso_plus.reporting.result import SUMMARY_FILE, Result
from fabneso_plus.runner.dispatcher import OutOfTimeError
from fabneso_plus.runner.progress import (
    FINISHED,
    HANDED_OVER,
    RUNNING,
    SHARD_DONE,
    STOPPED,
    Progress,
)
from fabneso_plus.runner.simulator import ShardDoneError
from fabneso_plus.solver.processes import PROCESS_REGISTRY
from fabneso_plus.workflows.study_execution import execute_study

# Holds the fingerprint of the campaign's last successful request.
_FINGERPRINT_FILE = "latest.json"


def run_locally(task: ResolvedTask) -> Result:
    request, campaign = task.request, task.campaign
    allocation = _choose_allocation(task)
    signature = compute_signature(request, allocation, task.runtime.build)
    with _report_full_disk(campaign):
        campaign.create()
        with lock_campaign(campaign):
            path = campaign.directory / _FINGERPRINT_FILE
            if path.exists() and read_json(path) == _compute_fingerprint(
                campaign, request.task, signature
            ):
                return Result(campaign.directory, request.task).mark_repeated()
            stored = request.save(campaign, allocation, signature)
            return execute_request(task.method, campaign, stored)


def _choose_allocation(task: ResolvedTask) -> Allocation:
    """Fall back to a read-only allocation, so that a laptop can analyse a cluster's runs."""
    request, reason = task.request, task.read_only_reason
    if reason is None:
        plan = task.plan
        try:
            allocation = estimate_allocation(task, request.machine)
            if plan.max_runs:
                task.runtime.require_programs(uses_launcher(request.machine, allocation.resources))
            return allocation
        except InputError as error:
            if not task.runtime.read_foreign_builds():
                raise
            reason = f"More runs are needed, and cannot be made here. {error}"
    processes = request.options.processes or request.config.resources.processes
    return Allocation(RunResources(processes), count_local_cores(), read_only_reason=reason)


def lock_campaign(campaign: Campaign, *, shared: bool = False) -> AbstractContextManager[None]:
    message = f"Another command is working on {campaign.name}. Waiting for its lock."
    return campaign.hold_lock(lambda: print(message, file=sys.stderr), shared=shared)


def execute_request(
    method: StudyMethod,
    campaign: Campaign,
    stored: StoredRequest,
    shard: tuple[int, int] = (0, 1),
    end_time: float = math.inf,
    job_index: int = 0,
) -> Result:
    """Execute a request, or its (index, count) shard. The caller holds the campaign's lock."""
    request, allocation = stored.restore(campaign, method.options_type), stored.allocation
    status_path = campaign.get_request_directory(stored.identity) / f"status-{job_index}.json"
    charged_nodes = allocation.nodes if allocation.seconds else 0
    progress = Progress(status_path, stored.call_id, allocation.slots, charged_nodes)
    fingerprint_path = campaign.directory / _FINGERPRINT_FILE
    fingerprint_path.unlink(missing_ok=True)
    with _record_early_exit(progress), _report_full_disk(campaign), _interrupt_on_signals():
        progress.save_status(RUNNING)
        result = execute_study(
            request,
            campaign,
            method.perform,
            allocation=allocation,
            progress=progress,
            request_time=stored.first_call_time,
            shard=shard,
            end_time=end_time,
            # A method that conditions on data gives a failed run zero likelihood.
            verifies_failures=method.uses_observations,
            uses_observations=method.uses_observations,
        )
        if result.sound:
            write_json(
                fingerprint_path, _compute_fingerprint(campaign, stored.task, stored.signature)
            )
        progress.save_status(FINISHED, {"exit_status": result.exit_status})
    return result


def _compute_fingerprint(campaign: Campaign, task: str, signature: str) -> dict[str, Any]:
    """Describe a finished request's files, so that a repeated call can detect any change."""
    root = campaign.directory
    journals = campaign.journal_directory.glob("*.jsonl")
    # A repeated call rewrites the summary, so only its presence is recorded.
    sizes = {
        str(path.relative_to(root)): path.name == SUMMARY_FILE or path.stat().st_size
        for path in (*journals, *(root / task).glob("*"), *root.glob("r*.*"))
    }
    return {"signature": signature, "sizes": sizes}


@contextmanager
def _record_early_exit(progress: Progress) -> Iterator[None]:
    try:
        yield
    except (ShardDoneError, OutOfTimeError) as error:
        progress.save_status(SHARD_DONE if isinstance(error, ShardDoneError) else HANDED_OVER)
        raise
    except KeyboardInterrupt:
        progress.save_status(STOPPED)
        raise
    except Exception as error:
        progress.save_failure(error)
        raise


@contextmanager
def _report_full_disk(campaign: Campaign) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise FabNESOError(
            f"There is no space left on the disk of {campaign.directory}, or its quota is "
            "exceeded. Finished runs are stored: free some space, and repeat the command."
        ) from error


@contextmanager
def _interrupt_on_signals() -> Iterator[None]:
    """Raise `KeyboardInterrupt` once on SIGINT, SIGTERM or SIGHUP, unless nohup ignores SIGHUP."""

    def handle_signal(*_: object) -> None:
        if not PROCESS_REGISTRY.stop_event.is_set():
            PROCESS_REGISTRY.stop_event.set()
            raise KeyboardInterrupt

    signals = []
    if threading.current_thread() is threading.main_thread():
        signals = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signals.append(signal.SIGHUP)
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signals}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        PROCESS_REGISTRY.stop_event.clear()
