"""Keeps one long-lived worker process on each node of a job."""

import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress

from fabneso_plus.execution.allocation import Allocation
from fabneso_plus.execution.schedulers.base import Scheduler

_MAX_RESTARTS = 3


class WorkerSupervisor:
    """Starts ``<program> <thread count> <cores per slot>`` on each node, and restarts it."""

    def __init__(
        self, allocation: Allocation, scheduler: Scheduler, program: Sequence[str]
    ) -> None:
        self._message = b""
        self._has_message = threading.Event()
        self._closing = threading.Event()
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._threads = []
        hosts, cores_per_slot = scheduler.get_job_hosts(), allocation.resources.cpus_per_process
        for index, host in enumerate(hosts):
            slot_count = len(range(index, allocation.slots, len(hosts)))
            command = scheduler.build_worker_command(host, slot_count * cores_per_slot)
            command += [*program, str(slot_count), str(cores_per_slot)]
            thread = threading.Thread(target=self._run_worker, args=(host, command), daemon=True)
            self._threads.append(thread)
            thread.start()

    def broadcast_line(self, line: str) -> None:
        """Write `line` to each worker's stdin, which unlike a file or an argument is private."""
        self._message = f"{line}\n".encode()
        self._has_message.set()

    def wait(self) -> None:
        """Block until every worker has exited for the last time."""
        for thread in self._threads:
            thread.join()

    def close(self) -> None:
        self._closing.set()
        for process in list(self._processes.values()):
            process.terminate()

    def _run_worker(self, host: str, command: list[str]) -> None:
        for _ in range(1 + _MAX_RESTARTS):
            process = self._processes[host] = subprocess.Popen(command, stdin=subprocess.PIPE)
            self._has_message.wait()
            with suppress(BrokenPipeError):
                process.communicate(self._message)
            if self._closing.wait(1):
                return
