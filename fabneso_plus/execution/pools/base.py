"""The pool interface, and the pool of threads."""

import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

type LauncherPrefix = tuple[str, ...]
type PoolTask = Callable[[LauncherPrefix], Any]


class WorkerLostError(Exception):
    """A worker died. Its task may have run fully, partly or not at all."""


class Pool(Protocol):
    """Slots that each call one task at a time, with the slot's launcher prefix.

    Attributes:
        max_in_flight: How many tasks to keep submitted, so that no slot waits for the driver.
        min_batch_seconds: The task duration below which dispatch overhead dominates.
    """

    slots: int
    max_in_flight: int
    min_batch_seconds: float

    def submit(self, task: PoolTask) -> Future[Any]: ...

    def close(self) -> None: ...


class ThreadPool:
    """One thread per slot, which only waits for its solver or launcher."""

    min_batch_seconds = 0.05

    def __init__(
        self, prefixes: Sequence[LauncherPrefix], cores_per_slot: int | None = None
    ) -> None:
        self.slots = len(prefixes)
        self.max_in_flight = 2 * self.slots
        self._prefixes = prefixes
        self._assigner = SlotAssigner(self.slots, cores_per_slot)
        self._executor = ThreadPoolExecutor(self.slots)

    def submit(self, task: PoolTask) -> Future[Any]:
        return self._executor.submit(lambda: task(self._prefixes[self._assigner.acquire_slot()]))

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


class SlotAssigner:
    """Assigns each thread a slot index, and pins it and its solvers to `cores_per_slot` cores."""

    def __init__(self, slot_count: int, cores_per_slot: int | None) -> None:
        self._indices = itertools.count()
        self._local = threading.local()
        self._cores_per_slot = cores_per_slot or 0
        cores = sorted(os.sched_getaffinity(0)) if cores_per_slot else []
        # If far more cores are visible than were allocated, other jobs may be using the first ones.
        allocated_count = slot_count * self._cores_per_slot
        can_pin = slot_count > 1 and allocated_count <= len(cores) <= 2 * allocated_count
        self._cores = cores if can_pin else []

    def acquire_slot(self) -> int:
        """Return the calling thread's slot index, assigning one on its first call."""
        if not hasattr(self._local, "index"):
            self._local.index = next(self._indices)
            start = self._local.index * self._cores_per_slot
            if cores := self._cores[start : start + self._cores_per_slot]:
                os.sched_setaffinity(0, cores)
        return int(self._local.index)
