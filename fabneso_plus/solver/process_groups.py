"""Track and terminate the process groups of solvers, so that none is left as an orphan."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

GRACE_SECONDS = 2.0


class ProcessRegistry:
    """The process groups that this process started, so that a signal can terminate them all."""

    def __init__(self) -> None:
        self.stop_event = threading.Event()
        self._groups: set[int] = set()
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._watchdog_lock = threading.Lock()

    @contextmanager
    def watch_group(
        self,
        group: int,
        timeout_seconds: float | None,
        get_run_seconds: Callable[[], float] | None = None,
    ) -> Iterator[threading.Event]:
        """Register a group, and yield an event that is set if it is terminated at its timeout.

        Args:
            get_run_seconds: The time that counts towards the timeout; by default all of it.
        """
        timeout_event, exit_event = threading.Event(), threading.Event()

        def enforce_timeout(limit: float) -> None:
            remaining = limit
            while remaining > 0:
                if exit_event.wait(remaining):
                    return
                remaining = limit - get_run_seconds() if get_run_seconds else 0
            timeout_event.set()
            terminate_groups([group])

        self._groups.add(group)
        try:
            if self.stop_event.is_set():
                terminate_groups([group])
            if timeout_seconds:
                threading.Thread(target=enforce_timeout, args=[timeout_seconds]).start()
            yield timeout_event
        finally:
            self._groups.discard(group)
            exit_event.set()

    def register_with_watchdog(
        self, group: int, deadline: float | None, lease: Path | None
    ) -> None:
        """Have `group` terminated at `deadline`, and `lease` renewed, even if this process dies."""
        with self._watchdog_lock, suppress(BrokenPipeError):
            if self._watchdog is None or self._watchdog.poll() is not None:
                self._watchdog = subprocess.Popen(
                    [sys.executable, "-I", "-S", str(Path(__file__).with_name("watchdog.py"))],
                    cwd="/",
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    start_new_session=True,
                )
            assert self._watchdog.stdin
            entry = [group, deadline, lease and str(lease.absolute())]
            self._watchdog.stdin.write(f"{json.dumps(entry)}\n".encode())

    def terminate_all(self) -> bool:
        """Terminate all groups, and return whether there were any."""
        self.stop_event.set()
        terminate_groups(groups := list(self._groups))
        return bool(groups)


# A singleton, because signals are delivered to the whole process.
PROCESS_REGISTRY = ProcessRegistry()


def terminate_groups(groups: Sequence[int]) -> None:
    """Send SIGTERM, so that launchers can clean up, and SIGKILL after a grace period.

    The groups that their descendants have created, as `setsid` and `timeout` do, are included.
    """
    all_groups = {*groups, *_list_descendant_groups(groups)} if groups else set()
    for group in _wait_for_groups([g for g in all_groups if send_signal(g, signal.SIGTERM)]):
        send_signal(group, signal.SIGKILL)


def terminate_leftovers(group: int) -> None:
    """Terminate what a finished solver left running. A filter such as tee has time to finish."""
    terminate_groups(_wait_for_groups([group]))


def is_group_in_directory(group: int, directory: Path) -> bool:
    """Return whether `group` has a live process on this host that works in `directory`.

    A stored group ID may belong to another host, or have been reused by an unrelated process.
    """
    import psutil

    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            is_member = os.getpgid(pid) == group
            if is_member and Path(psutil.Process(pid).cwd()).is_relative_to(directory.resolve()):
                return True
    return False


def send_signal(group: int, signal_number: int) -> bool:
    try:
        os.killpg(group, signal_number)
    except ProcessLookupError, PermissionError:
        return False
    return True


def _wait_for_groups(groups: list[int]) -> list[int]:
    """Return the groups that still exist after the grace period."""
    deadline = time.monotonic() + GRACE_SECONDS
    while (groups := [g for g in groups if send_signal(g, 0)]) and time.monotonic() < deadline:
        time.sleep(0.01)
    return groups


def _list_descendant_groups(leaders: Sequence[int]) -> set[int]:
    """Return the groups of the processes in the sessions of `leaders`, and of their descendants."""
    import psutil

    children, pending, groups = defaultdict(list), [], set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            children[psutil.Process(pid).ppid()].append(pid)
            pending += [pid] if pid and os.getsid(pid) in leaders else []
    while pending:
        pending += children.pop(pid := pending.pop(), [])
        with suppress(OSError):
            groups.add(os.getpgid(pid))
    return groups - {os.getpgrp()}
