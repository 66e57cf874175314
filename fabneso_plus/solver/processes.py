"""Start, monitor and terminate solver processes."""

import errno
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from fabneso_plus.io.files import STEP_START_FILE, read_log_tail
from fabneso_plus.io.locks import is_lease_current, try_flock
from fabneso_plus.solver.process_groups import (
    GRACE_SECONDS,
    is_group_in_directory,
    terminate_groups,
    terminate_leftovers,
)
from fabneso_plus.solver.process_groups import PROCESS_REGISTRY as PROCESS_REGISTRY
from fabneso_plus.solver.protocol import FAILED, INTERRUPTED, OK, TIMED_OUT, LaunchSpec, RunOutcome

# Holds a run's start time, process group and exit status. The wrapper shell outlives a killed
# driver, so the exit status reaches the disk even if no process waits for it.
_STATUS_FILE = ".status"
# Without flock, this holds the host name of a run, and is touched for as long as the run lives.
_LEASE_FILE = ".lease"
# The LD_PRELOAD of the solver only, since preloading into the wrapper too would slow short runs.
PRELOAD_VARIABLE = "FABNESO_PRELOAD"
_WRAPPER = (
    f'[ -z "${PRELOAD_VARIABLE}" ] || export LD_PRELOAD="${PRELOAD_VARIABLE}"; '
    f'echo $$ >>{_STATUS_FILE}; "$@"; status=$?; echo $status >>{_STATUS_FILE}; exit $status'
)
_MIN_FREE_BYTES = 65536
# Slurm also prints "CANCELLED AT" when one rank fails, so only these causes are interruptions.
_INTERRUPTION = re.compile(
    r"\*\*\* (STEP|JOB) .* DUE TO (TIME LIMIT|PREEMPTION|NODE FAILURE|JOB REQUEUE)"
    r"|srun: .*(NODE_FAIL|[Nn]ode fail|completing)"
)
_SLURM_MESSAGE = re.compile(r"srun:|slurmstepd\S*:|\[[\d:.T-]+\] error: \*\*\* ")
_DISK_FULL = re.compile("No space left on device|Disk quota exceeded")
SIGNAL_REASON = "terminated by an external signal"


def build_python_environment(launch: LaunchSpec) -> dict[str, str]:
    """Return the environment variables for a solver that runs in this package's Python."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(launch.thread_count))
    return {**os.environ, **threads, **launch.device_variables, "PYTHONDONTWRITEBYTECODE": "1"}


def run_process(
    command: Sequence[str],
    directory: Path,
    environment: Mapping[str, str] | None,
    timeout_seconds: float | None,
) -> RunOutcome:
    """Run a command in `directory`, redirecting its output to the files stdout and stderr."""
    # In a script of several steps, the serial ones would never be timed.
    is_job_step = command[0].endswith("srun") and any(STEP_START_FILE in word for word in command)
    start_time = time.time()

    def get_run_seconds() -> float:
        """Exclude the time for which srun waited for free resources."""
        try:
            launch_time = (directory / STEP_START_FILE).stat().st_mtime if is_job_step else 0
        except FileNotFoundError:
            return 0.0
        return max(time.time() - max(launch_time, start_time), 0.0)

    if is_job_step:
        (directory / STEP_START_FILE).unlink(missing_ok=True)
    (directory / _STATUS_FILE).write_text(f"{start_time}\n")
    with (directory / "stdout").open("wb") as stdout, (directory / "stderr").open("wb") as stderr:
        lease = directory / _LEASE_FILE if try_flock(stdout.fileno()) is None else None
        if lease:
            lease.write_text(socket.gethostname())
        process = subprocess.Popen(
            ["/bin/sh", "-c", _WRAPPER, "run", *command],
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
    # A job step ends with its job, and its start time is not yet known.
    deadline = start_time + timeout_seconds if timeout_seconds and not is_job_step else None
    if deadline or lease:
        PROCESS_REGISTRY.register_with_watchdog(process.pid, deadline, lease)
    with PROCESS_REGISTRY.watch_group(process.pid, timeout_seconds, get_run_seconds) as timeout:
        status = process.wait()
    seconds = get_run_seconds() or time.time() - start_time
    terminate_leftovers(process.pid)
    if lease:
        lease.unlink(missing_ok=True)
    if timeout.is_set():
        return build_timeout_outcome(seconds, timeout_seconds)
    if status < 0:
        return RunOutcome(INTERRUPTED, SIGNAL_REASON, seconds)
    return _classify_exit(directory, status, seconds)


def build_timeout_outcome(seconds: float, timeout_seconds: float | None) -> RunOutcome:
    return RunOutcome(TIMED_OUT, f"exceeded its time limit of {timeout_seconds:g} s", seconds)


def adopt_run(directory: Path, timeout_seconds: float | None) -> RunOutcome | None:
    """Wait for a run that an earlier driver started. Return None if it must be executed again."""
    path = directory / _STATUS_FILE
    if not path.exists() or not (directory / "stdout").exists():
        return None
    with (directory / "stdout").open("ab") as stdout:
        while len(fields := path.read_text().split()) < 3:
            groups = [int(group) for group in fields[1:]]
            # The solver's processes hold this lock until the last of them exits.
            is_free = try_flock(stdout.fileno())
            if is_free or (is_free is None and not _holds_lease(directory, groups)):
                break
            is_late = (
                groups and timeout_seconds and time.time() - float(fields[0]) > timeout_seconds
            )
            is_stopping = PROCESS_REGISTRY.stop_event.wait(0.05 if is_free is False else 0.5)
            if is_late or is_stopping:
                # A run on another host is terminated by that host's watchdog or scheduler.
                terminate_groups(
                    local := [g for g in groups if is_group_in_directory(g, directory)]
                )
                if is_stopping:
                    return RunOutcome(INTERRUPTED, SIGNAL_REASON)
                if local and timeout_seconds:
                    return build_timeout_outcome(timeout_seconds, timeout_seconds)
    fields = path.read_text().split()
    if len(fields) < 3 or int(fields[2]) > 128:
        return None
    seconds = max(path.stat().st_mtime - float(fields[0]), 0)
    return _classify_exit(directory, int(fields[2]), seconds)


def _holds_lease(directory: Path, groups: Sequence[int]) -> bool:
    """Return whether a run's solver may be alive, on a file system without flock."""
    lease = directory / _LEASE_FILE
    with suppress(FileNotFoundError):
        if lease.read_text() != socket.gethostname():
            return is_lease_current(lease)
    return any(is_group_in_directory(group, directory) for group in groups)


def read_start_time(directory: Path) -> float:
    """Return the Unix time at which a run started, or 0 if another tool executed it."""
    path = directory / _STATUS_FILE
    return float(path.read_text().split()[0]) if path.exists() else 0.0


def write_start_time(directory: Path, start_time: float) -> None:
    """Replace the start time of a run that has ended."""
    if (path := directory / _STATUS_FILE).exists():
        path.write_text("\n".join([str(start_time), *path.read_text().split()[1:], ""]))


def _classify_exit(directory: Path, status: int, seconds: float) -> RunOutcome:
    log = read_log_tail(directory / "stderr") if status else ""
    if _DISK_FULL.search(log) or shutil.disk_usage(directory).free < _MIN_FREE_BYTES:
        # On a full disk, a solver can exit with status 0 and a truncated file.
        (directory / _STATUS_FILE).unlink()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(directory))
    if status == 0:
        return RunOutcome(OK, "", seconds)
    if _INTERRUPTION.search(log) or is_shutdown_signal(status - 128):
        (directory / _STATUS_FILE).unlink()
        return RunOutcome(INTERRUPTED, "cancelled by the scheduler", seconds)
    detail = _extract_error_line(log or read_log_tail(directory / "stdout"))
    return RunOutcome(FAILED, f"{describe_exit_status(status)}{detail}", seconds)


def is_shutdown_signal(signal_number: int) -> bool:
    """Return whether the whole job is ending; its signals can reach the solver before us."""
    can_end_job = signal_number in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT)
    return PROCESS_REGISTRY.stop_event.wait(GRACE_SECONDS / 2 if can_end_job else 0)


def describe_exit_status(status: int) -> str:
    with suppress(ValueError):
        hint = ", possibly out of memory" if status == 128 + signal.SIGKILL else ""
        return f"exit status {status} ({signal.Signals(status - 128).name}{hint})"
    return f"exit status {status}"


def _extract_error_line(log: str) -> str:
    lines = [line.strip() for line in log.splitlines() if line.strip(" =-")]
    lines = [line for line in lines if not _SLURM_MESSAGE.match(line)] or lines
    # Nektar++ prints the cause on the line after "Fatal".
    index = next((i + 1 for i, line in enumerate(lines[:-1]) if line.startswith("Fatal")), -1)
    return f": {lines[index][:200]}" if lines else ""
