"""Store each run's dependencies before its result, and stop a task when one of them changes."""

import os
import threading
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from fabneso_plus.errors import FabNESOError
from fabneso_plus.solver.tracing import classification
from fabneso_plus.solver.tracing.events import FileAccesses
from fabneso_plus.solver.tracing.library import LOG_FILE, add_trace_variables
from fabneso_plus.solver.tracing.states import (
    ABSENT,
    FileSignature,
    StateReader,
    describe_dependency,
    read_signature,
)
from fabneso_plus.solver.tracing.store import WRITTEN, DependencyStore

# Runs may probe names that depend on their parameters, which would grow the record without limit.
_MAX_ABSENT_COUNT = 2000
# With more watched files than this, verifying them takes at most this fraction of the time.
_MAX_UNTHROTTLED_FILES, _MAX_VERIFICATION_FRACTION = 16, 0.01


class SolverChangedError(FabNESOError):
    """A dependency changed during a task, whose later runs would not match its earlier ones."""

    def __str__(self) -> str:
        return (
            f"The task stopped, because {self.args[0]} changed while it ran. Repeat the command to "
            "use the new version, or restore the old one to reuse the finished runs. If the file "
            "does not affect results, add its path to solver.ignore."
        )


@dataclass(frozen=True)
class DependencyRecorder:
    """Records what the runs of one task read, under `build`. It is picklable and thread-safe.

    Attributes:
        keyed_files: The config's files that are part of each run's key.
        presumed_files: The other files that a process which cannot be traced may have read.
        ignored: Patterns of absolute paths that are no dependencies.
        library: The library to preload, or None if the machine has none.
        campaign_directory: Resolved. Its files are immutable inputs, or belong to runs.
    """

    store: DependencyStore
    build: int
    reader: StateReader
    keyed_files: frozenset[str]
    presumed_files: tuple[str, ...]
    ignored: tuple[str, ...]
    library: Path | None
    campaign_directory: Path
    identifier: str = field(default_factory=lambda: uuid.uuid4().hex)

    def start_log(self, environment: dict[str, str], directory: Path) -> dict[str, str]:
        """Create the log in the resolved run `directory`, and return the run's environment."""
        (directory / LOG_FILE).touch()
        if self.library is None:
            return environment
        return add_trace_variables(environment, self.library, directory, self.campaign_directory)

    def record_accesses(self, accesses: FileAccesses | None, start_time: float) -> None:
        """Store any new dependencies. Raise `SolverChangedError` if a known one has changed."""
        with _MONITORS_LOCK:
            if self.identifier not in _MONITORS:
                _MONITORS[self.identifier] = _Monitor(self)
            monitor = _MONITORS[self.identifier]
            if accesses:
                monitor.add_accesses(accesses, start_time)
            monitor.verify_files()


class _Monitor:
    """One process's view of a recorder's dependencies."""

    def __init__(self, recorder: DependencyRecorder) -> None:
        self._recorder = recorder
        self._states = dict(recorder.store.read_states(recorder.build))
        names = recorder.reader.config_files
        self._config_paths = {*names, *(str(p) for name in names for p in Path(name).parents)}
        self._last_accesses: FileAccesses | None = None
        self._classified_paths: set[str] = set()
        self._files: dict[str, tuple[str, FileSignature | None]] = {}
        self._absent_count, self._next_verification = 0, 0.0
        self._watch_files(self._states)

    def add_accesses(self, accesses: FileAccesses, start_time: float) -> None:
        # Most runs use the same paths as the one before.
        if accesses == self._last_accesses:
            return
        recorder, reader = self._recorder, self._recorder.reader
        keyed, paths = recorder.keyed_files, self._config_paths
        dependencies = set(classification.list_config_dependencies(accesses, keyed, paths))
        if not accesses.is_complete:
            dependencies |= {f"config:{name}" for name in recorder.presumed_files}
        patterns = classification.list_external_patterns(accesses)
        dependencies |= {key for key in patterns if self._is_external(key.removeprefix("glob:"))}
        written = {f"file:{path}" for path in accesses.written} & self._states.keys()
        new_states = {key: WRITTEN for key in written if self._states[key] != WRITTEN}
        self._classified_paths |= {path for path in accesses.written if self._is_external(path)}
        for path in filter(self._is_external, accesses.read - self._classified_paths):
            keys = classification.classify_external_file(path, reader.search_path)
            if keys and not self._is_created_by_run(keys[0], start_time):
                dependencies.update(keys)
            self._classified_paths.add(path)
        for key in sorted(dependencies - self._states.keys()):
            state = reader.read_state(key)
            self._absent_count += state == ABSENT
            if state and (state != ABSENT or self._absent_count <= _MAX_ABSENT_COUNT):
                new_states[key] = state
        if new_states:
            recorder.store.add_states(recorder.build, new_states)
            self._states |= new_states
            self._watch_files(new_states)
        self._last_accesses = accesses

    def verify_files(self) -> None:
        start = time.monotonic()
        if start < self._next_verification:
            return
        for key, (path, known_signature) in self._files.items():
            if self._states[key] == WRITTEN or (signature := read_signature(path)) is None:
                continue
            if signature != known_signature:
                if self._recorder.reader.read_state(key) != self._states[key]:
                    raise SolverChangedError(describe_dependency(key))
                self._files[key] = path, signature
                start = time.monotonic()
        if len(self._files) > _MAX_UNTHROTTLED_FILES:
            seconds = time.monotonic() - start
            self._next_verification = start + min(seconds / _MAX_VERIFICATION_FRACTION, 1.0)

    def _watch_files(self, dependencies: Iterable[str]) -> None:
        paths = {key: self._recorder.reader.find_file(key) for key in dependencies}
        self._files |= {key: (path, None) for key, path in paths.items() if path}

    def _is_external(self, path: str) -> bool:
        recorder = self._recorder
        is_ignored = (fnmatch(path, pattern) for pattern in recorder.ignored)
        is_in_campaign = path.startswith(f"{recorder.campaign_directory}/")
        return path.startswith("/") and not is_in_campaign and not any(is_ignored)

    def _is_created_by_run(self, key: str, start_time: float) -> bool:
        """Return whether a file is newer than the run. For code, that means a changed solver."""
        path = self._recorder.reader.find_file(key)
        signature = read_signature(path) if path and key not in self._states else None
        if not (path and signature and start_time < signature[3] / 1e9 <= time.time()):
            return False
        if path.endswith((".py", ".so")) or os.access(path, os.X_OK):
            raise SolverChangedError(describe_dependency(key))
        return True


# By recorder, because a worker unpickles its recorder again with every batch of runs.
_MONITORS: dict[str, _Monitor] = {}
_MONITORS_LOCK = threading.Lock()
