"""Submitting work to a pool: longest first, short runs batched, none that would overrun the job."""

import math
import queue
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from fabneso_plus.execution.pools.base import Pool, WorkerLostError
from fabneso_plus.runner.duration_model import DurationModel
from fabneso_plus.runner.outages import Deferral
from fabneso_plus.runner.run_executor import Executor, execute_in_slot
from fabneso_plus.solver.protocol import LaunchSpec

_MAX_BATCH_SIZE = 1000
# The queue is sorted again whenever the number of finished runs has grown by this factor.
_RESORT_FACTOR = 1.1
# In units of the pool's min_batch_seconds: shorter runs are not sorted, longer ones not prefetched.
_MIN_SORTED_DURATION, _MAX_PREFETCHED_DURATION = 0.2, 100


class OutOfTimeError(Exception):
    """This job can start no more runs, and a successor job must continue."""


@dataclass(slots=True)
class WorkItem:
    """A queued payload for an executor.

    Attributes:
        point: The values from which its duration is predicted.
        batch_index: Lower indices start first, so that no item starves.
        is_batch: Whether `payload` is a sequence of payloads that must execute together.
        scenario: Each scenario's durations are modelled separately.
        launch: Replaces the dispatcher's own launch settings.
    """

    executor: Executor
    payload: Any
    point: Sequence[float] = ()
    batch_index: int = 0
    is_batch: bool = False
    expected_seconds: float = 0.0
    scenario: str = ""
    launch: LaunchSpec | None = None


@dataclass(frozen=True)
class SlotTask:
    """A batch of payloads, which a pool calls with a slot's launcher prefix."""

    executor: Executor
    payloads: Sequence[Any]
    launch: LaunchSpec

    def __call__(self, prefix: tuple[str, ...]) -> list[Any]:
        return execute_in_slot(self.executor, self.payloads, self.launch, prefix)


@dataclass(frozen=True)
class JobLimits:
    """The job's end as a Unix time, and the number of runs that it may start."""

    end_time: float = math.inf
    max_runs: float = math.inf


class Dispatcher:
    """The queue of work in front of a pool. It is not thread-safe."""

    def __init__(self, pool: Pool, launch: LaunchSpec, limits: JobLimits) -> None:
        self.pool, self._launch, self._limits = pool, launch, limits
        self._durations: defaultdict[str, DurationModel] = defaultdict(DurationModel)
        self._queued: deque[WorkItem] = deque()
        self._finished: queue.SimpleQueue[tuple[list[WorkItem], Future[Any]]] = queue.SimpleQueue()
        # When each unfinished batch was submitted, oldest first.
        self._submission_times: dict[Future[Any], float] = {}
        self._started_count = 0
        self._next_sort_count = 1.0

    @property
    def is_busy(self) -> bool:
        return self._in_flight_count > 0

    @property
    def oldest_submission_time(self) -> float:
        """Of the unfinished work, by `time.monotonic`; infinity if there is none."""
        return next(iter(self._submission_times.values()), math.inf)

    @property
    def _in_flight_count(self) -> int:
        return len(self._submission_times)

    def add_items(self, items: Sequence[WorkItem], *, is_urgent: bool = False) -> None:
        if is_urgent:
            self._queued.extendleft(items)
        else:
            self._queued.extend(self._sort_items(items))
        self._fill_pool()

    def wait_for_results(self, timeout_seconds: float) -> list[tuple[Any, Any]]:
        """Return (payload, result) for the work that has ended; None means it was interrupted."""
        self._fill_pool()
        if not self._in_flight_count and self._queued:
            raise OutOfTimeError
        ended: list[tuple[Any, Any]] = []
        while self._in_flight_count and not (ended and self._finished.empty()):
            try:
                batch, future = self._finished.get(timeout=timeout_seconds)
            except queue.Empty:
                break
            del self._submission_times[future]
            ended += self._collect_batch(batch, future)
        self._fill_pool()
        return ended

    def _collect_batch(self, batch: list[WorkItem], future: Future[Any]) -> list[tuple[Any, Any]]:
        try:
            results = future.result()
        except WorkerLostError:
            return [(payload, None) for payload in _get_payloads(batch)]
        for item, result in zip(batch, results, strict=False):
            if result is not None and not isinstance(result, Deferral):
                outcome = result[0] if isinstance(result, tuple) else result
                self._durations[item.scenario].add_sample(item.point, outcome.seconds)
        return list(zip(_get_payloads(batch), results, strict=True))

    def _fill_pool(self) -> None:
        sample_count = sum(model.sample_count for model in self._durations.values())
        if sample_count >= self._next_sort_count and self._queued:
            self._next_sort_count = sample_count * _RESORT_FACTOR
            self._queued = deque(self._sort_items(self._queued))
        while self._queued and self._can_start(self._queued[0]):
            self._submit_batch(self._pop_batch())

    def _submit_batch(self, batch: list[WorkItem]) -> None:
        task = SlotTask(batch[0].executor, _get_payloads(batch), batch[0].launch or self._launch)
        self._started_count += len(batch)
        future = self.pool.submit(task)
        self._submission_times[future] = time.monotonic()
        future.add_done_callback(lambda _: self._finished.put((batch, future)))

    def _can_start(self, item: WorkItem) -> bool:
        pool, limits = self.pool, self._limits
        mean_seconds = self._durations[item.scenario].mean_seconds
        # Work that waits inside the pool cannot be withheld when the job's end approaches.
        is_long = (mean_seconds or math.inf) > _MAX_PREFETCHED_DURATION * pool.min_batch_seconds
        capacity = pool.slots if is_long and limits.end_time < math.inf else pool.max_in_flight
        if self._in_flight_count >= capacity or self._started_count >= limits.max_runs:
            return False
        seconds = item.expected_seconds or mean_seconds
        return seconds is None or time.time() + seconds < limits.end_time

    def _pop_batch(self) -> list[WorkItem]:
        batch = [self._queued.popleft()]
        durations = self._durations[batch[0].scenario]
        mean_seconds = durations.mean_seconds
        if mean_seconds is None or batch[0].is_batch:
            return batch
        size = min(
            self.pool.min_batch_seconds / max(mean_seconds, batch[0].expected_seconds, 1e-6),
            len(self._queued) / self.pool.max_in_flight,
            self._limits.max_runs - self._started_count,
            # The first runs may be atypical, so batches grow with the number of timings.
            durations.sample_count,
            _MAX_BATCH_SIZE,
        )
        while len(batch) + 1 <= size and self._queued[0].executor is batch[0].executor:
            batch.append(self._queued.popleft())
        return batch

    def _sort_items(self, items: Sequence[WorkItem]) -> Sequence[WorkItem]:
        min_seconds = _MIN_SORTED_DURATION * self.pool.min_batch_seconds
        models = {k: m for k, m in self._durations.items() if (m.mean_seconds or 0) > min_seconds}
        if len(items) < 2 or not models:
            return items
        for scenario, model in models.items():
            if own_items := [item for item in items if item.scenario == scenario]:
                predictions = model.predict_seconds([item.point for item in own_items])
                for item, seconds in zip(own_items, predictions.tolist(), strict=True):
                    item.expected_seconds = seconds
        return sorted(items, key=lambda item: (item.batch_index, -item.expected_seconds))


def _get_payloads(batch: list[WorkItem]) -> list[Any]:
    return batch[0].payload if batch[0].is_batch else [item.payload for item in batch]
