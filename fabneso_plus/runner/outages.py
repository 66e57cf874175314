"""Distinguishing a failure that a run's parameters cause from one that the machine causes.

A failed run is retried directly after a control run in the same slot. The control repeats a run
that has succeeded, so it can fail only through an outage or a bad node. In that case the retry is
deferred, and uses no attempt.
"""

import shutil
import time
import uuid
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, Self

from fabneso_plus.campaign.run_store import RunRecord
from fabneso_plus.errors import FabNESOError
from fabneso_plus.runner.output_validation import validate_record
from fabneso_plus.runner.run_executor import Executor, MapFunction
from fabneso_plus.solver.process_groups import PROCESS_REGISTRY
from fabneso_plus.solver.protocol import (
    FAILED,
    INTERRUPTED,
    OK,
    TIMED_OUT,
    LaunchSpec,
    RunOutcome,
    Solver,
)

# A control is healthy once it has outlived the failed run by this factor and margin.
_CONTROL_TIME_FACTOR, _CONTROL_MARGIN_SECONDS = 2.0, 10.0
# The delay before a control is this fraction of the outage's duration, within these bounds.
_BACKOFF_FRACTION, _MIN_DELAY_SECONDS, _MAX_DELAY_SECONDS = 0.2, 0.05, 60.0
# By default an outage may last this many run times, within these bounds.
_TIMEOUT_RUN_COUNT, _MIN_TIMEOUT_SECONDS, _MAX_TIMEOUT_SECONDS = 10, 60.0, 900.0


class OutageError(FabNESOError):
    """Runs that succeeded before have kept failing, so no failure says anything of parameters."""


@dataclass(frozen=True)
class Control:
    """Repeats a successful run, which took `seconds`. `execute` must be picklable."""

    execute: Callable[[LaunchSpec], RunOutcome]
    seconds: float


@dataclass(frozen=True)
class Deferral:
    """The result of a retry that was not attempted, because its control failed for `reason`."""

    reason: str


@dataclass(frozen=True)
class GatedExecutor:
    """Waits `delay_seconds`, runs `control`, and calls `executor` only if that is healthy."""

    executor: Executor
    control: Control
    failure_seconds: float
    delay_seconds: float

    def __call__(self, payloads: Sequence[Any], launch: LaunchSpec) -> list[Any]:
        if PROCESS_REGISTRY.stop_event.wait(self.delay_seconds):
            return [None] * len(payloads)
        limit = _CONTROL_TIME_FACTOR * self.failure_seconds + _CONTROL_MARGIN_SECONDS
        is_shortened = launch.timeout_seconds is None or limit < launch.timeout_seconds
        outcome = self.control.execute(
            replace(launch, timeout_seconds=limit) if is_shortened else launch
        )
        if outcome.status == OK or (outcome.status == TIMED_OUT and is_shortened):
            return self.executor(payloads, launch)
        return [None if outcome.status == INTERRUPTED else Deferral(outcome.reason)] * len(payloads)


def repeat_run(
    solver: Solver, record: RunRecord, runs_directory: Path, launch: LaunchSpec
) -> RunOutcome:
    """Execute the run of `record` again in a temporary directory, without journalling it."""
    directory = runs_directory / f".control-{uuid.uuid4().hex[:8]}"
    try:
        outcome = solver.run(directory, record.parameters, record.seed, launch)
        if outcome.status != OK:
            return outcome
        result = validate_record(solver, replace(record, sources=outcome.sources))
        return RunOutcome(FAILED, result) if isinstance(result, str) else outcome
    finally:
        shutil.rmtree(directory, ignore_errors=True)


class MapItem(Protocol):
    def create_duplicate(self) -> Self:
        """Return an item that makes the same run, but finds no stored result of this one."""


def repeat_item(function: MapFunction, item: MapItem, launch: LaunchSpec) -> RunOutcome:
    return function(item.create_duplicate(), launch)[0]


def may_be_transient(status: str, reason: str, *, has_own_timeout: bool) -> bool:
    """Return whether a failure may be the machine's.

    A solver that wrote NaN did run. One that used a whole job could not follow a control in one.
    """
    return has_own_timeout if status == TIMED_OUT else not reason.endswith("is not finite")


@dataclass
class OutageMonitor:
    """The driver's view of the controls: how long to back off, and when to stop.

    Attributes:
        timeout_seconds: How long an outage may last; by default it follows the run time.
    """

    timeout_seconds: float | None
    log_message: Callable[[str], None]
    _start_time: float | None = None
    _next_log_time: float = 0.0
    _deferral_times: dict[Hashable, float] = field(default_factory=dict)

    def gate_executor(
        self, executor: Executor, key: Hashable, control: Control, failure_seconds: float
    ) -> GatedExecutor:
        """Return the executor of the retry of the run `key`, which failed after some seconds."""
        now, delay = time.monotonic(), 0.0
        if key in self._deferral_times:
            elapsed = now - min(self._deferral_times[key], self._start_time or now)
            delay = min(max(_BACKOFF_FRACTION * elapsed, _MIN_DELAY_SECONDS), _MAX_DELAY_SECONDS)
        return GatedExecutor(executor, control, failure_seconds, delay)

    def record_health(self, key: Hashable) -> None:
        """Note that the run `key`, or its control, has succeeded."""
        self._start_time = None
        self._deferral_times.pop(key, None)

    def record_deferral(
        self, key: Hashable, deferral: Deferral, control: Control, oldest_start_time: float
    ) -> None:
        """Note a failed control, and raise `OutageError` if the outage has lasted too long.

        Args:
            oldest_start_time: When the oldest unfinished work was submitted, by `time.monotonic`.
                While work from before the deadline is running, only some nodes may be bad.
        """
        now = time.monotonic()
        default = max(_TIMEOUT_RUN_COUNT * control.seconds, _MIN_TIMEOUT_SECONDS)
        timeout = self.timeout_seconds or min(default, _MAX_TIMEOUT_SECONDS)
        if now > self._next_log_time:
            self._next_log_time = now + _MAX_DELAY_SECONDS
            self.log_message(
                f"A run that succeeded before now fails ({deferral.reason}), so the cause is the "
                f"machine and not the parameters. Retrying for up to {timeout:.0f} s."
            )
        self._deferral_times.setdefault(key, now)
        self._start_time = self._start_time or now
        if min(now, oldest_start_time) > self._start_time + timeout:
            raise OutageError(
                f"Runs that succeeded before have been failing for {now - self._start_time:.0f} s: "
                f"{deferral.reason}. Check the licence server, nodes and file systems, then repeat "
                "the command, which resumes. The machine's outage_timeout sets how long to wait."
            )
