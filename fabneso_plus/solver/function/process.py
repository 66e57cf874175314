"""The parent's handle on the child process in which a Python solver runs."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fabneso_plus.errors import InputError
from fabneso_plus.io.files import read_log_tail
from fabneso_plus.solver import processes
from fabneso_plus.solver.process_groups import send_signal
from fabneso_plus.solver.protocol import FAILED, INTERRUPTED, OK, LaunchSpec, RunOutcome
from fabneso_plus.solver.staging import StagedFiles, list_tree
from fabneso_plus.solver.tracing.events import parse_accesses
from fabneso_plus.solver.tracing.library import LOG_FILE
from fabneso_plus.solver.tracing.recorder import DependencyRecorder


@dataclass(frozen=True)
class ConfigFiles:
    """The files and the empty directories of a config that a function sees, by relative path."""

    directory: Path
    names: tuple[str, ...]
    directories: tuple[str, ...]


class FunctionProcess:
    """A process that has imported a function, and calls it on request.

    It works in a private copy of the config, which is restored after a call has changed it.
    """

    def __init__(
        self,
        files: ConfigFiles,
        path: Path,
        name: str,
        launch: LaunchSpec,
        recorder: DependencyRecorder | None,
    ) -> None:
        scratch = tempfile.TemporaryDirectory(prefix="fabneso-", ignore_cleanup_errors=True)
        self._directory = directory = Path(scratch.name).resolve()
        self._staged = StagedFiles.create(directory, {n: files.directory / n for n in files.names})
        for subdirectory in files.directories:
            (directory / subdirectory).mkdir(parents=True, exist_ok=True)
        self._log_path, self._reads_path = directory / ".log", directory / LOG_FILE
        self._reads_path.touch()
        self._recorder, self._reads_offset, self._is_writer = recorder, 0, False
        self._retained: set[str] | None = None
        environment = processes.build_python_environment(launch)
        environment = recorder.start_log(environment, directory) if recorder else environment
        with self._log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, str(Path(__file__).with_name("child.py")), str(self._reads_path)],
                cwd=directory,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        threading.Thread(target=_kill_group_on_exit, args=[self.process], daemon=True).start()
        weakref.finalize(self, _kill_child, self.process, scratch)
        copy = directory / path.relative_to(files.directory)
        outcome, _ = self.send_request(((str(copy), name), {}), None)
        if outcome.status == FAILED:
            raise InputError(f"{path.name}:{name} cannot be loaded: {outcome.reason}")
        # What the import has created belongs to every run.
        self._retained, self._directory_time = set(list_tree(directory)), directory.stat().st_mtime

    def send_request(self, request: Any, timeout_seconds: float | None) -> tuple[RunOutcome, Any]:
        """Send (args, kwargs). Return the outcome, and the value or else the error log."""
        start_time = time.time()
        reply = self._exchange_messages(request, timeout_seconds)
        accesses = None
        if self._reads_path.exists() and self._reads_path.stat().st_size > self._reads_offset:
            with self._reads_path.open("rb") as file:
                file.seek(self._reads_offset)
                log = file.read()
            self._reads_offset += len(log)
            accesses = parse_accesses(log, str(self._directory), self._staged.link_names)
            accesses.is_complete &= bool(self._recorder and self._recorder.library)
            # Each access is logged only once, so any later call may write too.
            self._is_writer |= accesses.may_have_modified or bool(accesses.written)
        if self._recorder:
            self._recorder.record_accesses(accesses, start_time)
        if self._retained is not None and (
            self._is_writer or self._directory.stat().st_mtime != self._directory_time
        ):
            self._is_writer = True
            self._staged.verify_links()
            self._staged.restore_files(self._retained)
        return reply

    def _exchange_messages(
        self, request: Any, timeout_seconds: float | None
    ) -> tuple[RunOutcome, Any]:
        assert self.process.stdin and self.process.stdout  # noqa: PT018
        start = time.perf_counter()
        with processes.PROCESS_REGISTRY.watch_group(self.process.pid, timeout_seconds) as timeout:
            try:
                # Unbuffered, so that nothing remains to be flushed if the child has died.
                message = memoryview(pickle.dumps(request))
                while message:
                    message = message[os.write(self.process.stdin.fileno(), message) :]
                error, value = pickle.load(self.process.stdout)
                seconds = time.perf_counter() - start
                return RunOutcome(FAILED if error else OK, error, seconds), value
            except EOFError, BrokenPipeError, pickle.UnpicklingError:
                status = self.process.wait()
        seconds = time.perf_counter() - start
        if timeout.is_set():
            return processes.build_timeout_outcome(seconds, timeout_seconds), None
        if processes.is_shutdown_signal(-status):
            return RunOutcome(INTERRUPTED, processes.SIGNAL_REASON, seconds), None
        reason = processes.describe_exit_status(status if status >= 0 else 128 - status)
        return RunOutcome(FAILED, reason, seconds), read_log_tail(self._log_path)


def _kill_group_on_exit(process: subprocess.Popen[bytes]) -> None:
    """Kill the workers of a child that has died, which may hold its pipes open."""
    process.wait()
    send_signal(process.pid, signal.SIGKILL)


def _kill_child(process: subprocess.Popen[bytes], scratch: tempfile.TemporaryDirectory) -> None:
    if process.poll() is None:
        send_signal(process.pid, signal.SIGKILL)
    process.communicate()
    scratch.cleanup()
