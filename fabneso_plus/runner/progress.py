"""A call's progress, shown on the terminal and saved in the status file that `stat` reads."""

import os
import socket
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from fabneso_plus.errors import FabNESOError
from fabneso_plus.io.durations import format_duration
from fabneso_plus.io.files import read_json, write_json

# The values of "state" in a status file.
RUNNING = "running"
HANDED_OVER = "handed over"
SHARD_DONE = "part done"
STOPPED = "interrupted"
FINISHED = "finished"

_SAVE_SECONDS, _REDRAW_SECONDS, _PRINT_SECONDS = 2.0, 0.1, 10.0
_MAX_FAILURE_REASONS = 5
_BAR_WIDTH = 24
_USAGE_KEYS = ("busy_seconds", "slot_seconds", "node_hours")


class Progress:
    """Run counts and resource usage. A successor job adds the usage of its predecessor's file."""

    def __init__(self, path: Path, call_id: str, slots: int, nodes: int) -> None:
        self._path, self._call_id, self._slots, self._nodes = path, call_id, slots, nodes
        status = read_json(path) if path.exists() else {}
        self.previous_status = status if status.get("call") == call_id else {}
        self.failure_counts: Counter[str] = Counter()
        self._first_failed_keys: dict[str, str] = {}
        self._total_count = self._done_count = self._cached_count = 0
        self._start_time = self._save_time = self._show_time = time.monotonic()
        self._first_run_time = self._last_run_time = self._busy_seconds = 0.0
        self._message, self._display = "", ProgressDisplay()

    def add_requested_runs(self, run_count: int, cached_count: int) -> None:
        self._total_count += run_count
        self._cached_count += cached_count
        if run_count > cached_count and not self._first_run_time:
            self._first_run_time = time.monotonic()

    def record_run(self, key: str, seconds: float, failure_reason: str | None) -> None:
        self._done_count += 1
        self._busy_seconds += seconds
        self._last_run_time = time.monotonic() if seconds else self._last_run_time
        if failure_reason:
            self.failure_counts[failure_reason] += 1
            self._first_failed_keys.setdefault(failure_reason, key)

    def record_inline_runs(self, run_count: int) -> None:
        self.add_requested_runs(run_count, 0)
        self._done_count += run_count
        self.refresh()

    def log_message(self, message: str) -> None:
        self._message = message
        self._display.print_above(message)

    def refresh(self) -> None:
        """Save and show the status, if the interval of each has elapsed."""
        now = time.monotonic()
        if now - self._save_time > _SAVE_SECONDS:
            self.save_status(RUNNING)
        interval = _REDRAW_SECONDS if self._display.is_terminal else _PRINT_SECONDS
        if now - self._show_time > interval:
            self._show_time = now
            self._display.show_status(self.build_status(RUNNING))

    def save_status(self, state: str, overrides: dict[str, Any] | None = None) -> None:
        self._save_time = time.monotonic()
        # On a full disk, this error must not mask the one that stopped the task.
        with suppress(OSError):
            write_json(self._path, self.build_status(state) | (overrides or {}))

    def save_failure(self, error: Exception) -> None:
        self.save_status(FINISHED, _describe_error(error))

    def close_display(self) -> None:
        if self._total_count:
            self._display.show_status(self.build_status(FINISHED))
        self._display.close()

    def build_status(self, state: str) -> dict[str, Any]:
        now, executed_count = time.monotonic(), self._done_count - self._cached_count
        slot_seconds = self._slots * max(self._last_run_time - self._first_run_time, 0)
        usage = self._busy_seconds, slot_seconds, self._nodes * (now - self._start_time) / 3600
        pace = (now - self._first_run_time) / executed_count if executed_count > 0 else None
        failures = self.failure_counts.most_common(_MAX_FAILURE_REASONS)
        return {
            "call": self._call_id,
            "state": state,
            "time": time.time(),
            "host": socket.gethostname(),
            "process": os.getpid(),
            "total": self._total_count,
            "done": self._done_count,
            "failed": self.failure_counts.total(),
            "failures": [[self._first_failed_keys[text], count, text] for text, count in failures],
            "seconds_left": pace and pace * (self._total_count - self._done_count),
            "message": self._message,
        } | {k: v + self.previous_status.get(k, 0) for k, v in zip(_USAGE_KEYS, usage, strict=True)}

    def sum_usage(self) -> dict[str, Any]:
        """Return the resources that this call has used in all of its jobs, as in outcome.json."""
        self.save_status(RUNNING)
        statuses = map(read_json, self._path.parent.glob("status-*.json"))
        own_statuses = [status for status in statuses if status["call"] == self._call_id]
        busy, allocated, node_hours = (sum(s[key] for s in own_statuses) for key in _USAGE_KEYS)
        efficiency = min(busy / allocated, 1.0) if allocated else None
        return {"busy_seconds": busy, "slot_efficiency": efficiency, "node_hours": node_hours}


def record_failure(path: Path, call_id: str, error: Exception) -> None:
    """Finish a call's status file with an error that was raised outside its task."""
    progress = Progress(path, call_id, slots=0, nodes=0)
    overrides = progress.previous_status | {"state": FINISHED} | _describe_error(error)
    progress.save_status(FINISHED, overrides)


def _describe_error(error: Exception) -> dict[str, Any]:
    if isinstance(error, FabNESOError):
        return {"exit_status": error.exit_status, "error": str(error)}
    return {"exit_status": 1, "error": repr(error)}


def format_progress(status: dict[str, Any]) -> str:
    parts = [f"{status['done']}/{status['total']} runs"]
    parts += [f"{status['failed']} failed"] if status["failed"] else []
    if status["seconds_left"] and status["state"] == RUNNING:
        # An iterative method has not requested all of its runs yet.
        parts.append(f"about {format_duration(status['seconds_left'])} left for these")
    return ", ".join(parts)


class ProgressDisplay:
    """A progress bar on stderr if that is a terminal, and otherwise plain lines."""

    def __init__(self) -> None:
        # Jupyter's streams are no terminals, but they redraw a line after a carriage return.
        self.is_terminal = sys.stderr.isatty() or type(sys.stderr).__module__.startswith(
            "ipykernel"
        )
        self._text = ""

    def show_status(self, status: dict[str, Any]) -> None:
        filled_width = _BAR_WIDTH * status["done"] // max(status["total"], 1)
        bar = f"[{'#' * filled_width:<{_BAR_WIDTH}}] " if self.is_terminal else ""
        self.show_text(bar + format_progress(status))

    def show_text(self, text: str) -> None:
        if text != self._text:
            self._text = text
            sys.stderr.write(f"\r\x1b[K{text}" if self.is_terminal else f"{text}\n")
            sys.stderr.flush()

    def print_above(self, message: str) -> None:
        sys.stderr.write(f"\r\x1b[K{message}\n{self._text}" if self.is_terminal else f"{message}\n")
        sys.stderr.flush()

    def close(self) -> None:
        if self.is_terminal and self._text:
            sys.stderr.write("\n")
        self._text = ""
