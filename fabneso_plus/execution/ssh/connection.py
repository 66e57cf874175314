"""One login to a machine, which runs scripts and transfers archives."""

import shutil
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from fabneso_plus.config.machines import Machine
from fabneso_plus.errors import RemoteError
from fabneso_plus.execution.scripts import render_script
from fabneso_plus.execution.ssh.transfer_progress import report_transfer_progress
from fabneso_plus.execution.ssh.transports import ConnectionLostError, Transport, open_transport
from fabneso_plus.io.files import replace_atomically

# Login scripts may print anything, so each script's output starts with this marker.
_OUTPUT_MARKER = b"--fabneso-output--\n"
_RETRY_DELAYS_SECONDS = (0.5, 2, 5)
_IDLE_TIMEOUT_SECONDS = 300.0

type ScriptReply = dict[str, list[str]]


class Connection:
    """Logs in on first use. Scripts must be idempotent: a lost connection reruns them."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._transport: Transport | None = None

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def is_open(self) -> bool:
        return self._transport is not None

    def close(self) -> None:
        if self._transport:
            self._transport.close()
        self._transport = None

    def run_script(
        self,
        template: str,
        upload: Mapping[str, Path] | None = None,
        idle_timeout: float = _IDLE_TIMEOUT_SECONDS,
        **variables: Any,
    ) -> ScriptReply:
        """Run a script that prints lines of ``key value``, and return each key's values.

        Args:
            upload: Files and directories, by their names in an archive on the script's stdin.
        """
        with self._execute_script(template, variables, upload, idle_timeout) as output:
            reply: ScriptReply = {}
            for line in output.read().decode(errors="replace").splitlines():
                key, _, value = line.partition(" ")
                reply.setdefault(key, []).append(value)
            return reply

    def download_archive(self, template: str, directory: Path, **variables: Any) -> None:
        """Run a script that prints an archive, and unpack that into `directory`."""
        with self._execute_script(template, variables, None, _IDLE_TIMEOUT_SECONDS) as output:
            unpack_archive(output, directory)

    @contextmanager
    def _execute_script(
        self,
        template: str,
        variables: Mapping[str, Any],
        upload: Mapping[str, Path] | None,
        idle_timeout: float,
    ) -> Iterator[IO[bytes]]:
        script = render_script(template, machine=self.machine, **variables)
        with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as sink:
            # The shell reads the whole group before it runs any of it, and leaves the rest unread.
            # The subshell keeps the script's shell options from affecting the user's logout script.
            source.write(b"{ (\necho; echo %b%b\n)\nexit\n}\n" % (_OUTPUT_MARKER, script.encode()))
            if upload:
                pack_archive(upload, source)
            status, stderr = self._run_with_retries(source, sink, idle_timeout)
            if status:
                last_lines = "\n".join(stderr.strip().splitlines()[-8:])
                raise RemoteError(f"On {self.machine.name}, '{template}' failed:\n{last_lines}")
            sink.seek(0)
            if _OUTPUT_MARKER not in sink:
                raise RemoteError(f"The login shell of {self.machine.name} exited during login.")
            yield sink

    def _run_with_retries(
        self, source: IO[bytes], sink: IO[bytes], idle_timeout: float
    ) -> tuple[int, str]:
        for delay_seconds in _RETRY_DELAYS_SECONDS:
            try:
                return self._run_once(source, sink, idle_timeout)
            except ConnectionLostError as error:
                print(
                    f"{self.machine.name}: {str(error).rstrip('.')}. Trying again.", file=sys.stderr
                )
                self.close()
                time.sleep(delay_seconds)
        return self._run_once(source, sink, idle_timeout)

    def _run_once(self, source: IO[bytes], sink: IO[bytes], idle_timeout: float) -> tuple[int, str]:
        self._transport = self._transport or open_transport(self.machine)
        with (
            open(source.fileno(), "rb", buffering=0, closefd=False) as unbuffered_source,
            open(sink.fileno(), "wb", buffering=0, closefd=False) as unbuffered_sink,
        ):
            source.flush()
            unbuffered_source.seek(0)
            unbuffered_sink.seek(0)
            unbuffered_sink.truncate()
            with report_transfer_progress(source, sink):
                return self._transport.run(unbuffered_source, unbuffered_sink, idle_timeout)


def pack_archive(members: Mapping[str, Path], archive: IO[bytes]) -> None:
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
        for name, path in members.items():
            tar.add(
                path, name, filter=lambda member: None if "__pycache__" in member.name else member
            )


def unpack_archive(archive: IO[bytes], directory: Path) -> None:
    """Write an archive's regular files, each atomically, and none outside `directory`."""
    with tarfile.open(fileobj=archive, mode="r|gz") as tar:
        for member in filter(tarfile.TarInfo.isreg, tar):
            target = directory / PurePosixPath(member.name)
            if (
                not target.parent.resolve().is_relative_to(directory.resolve())
                or target.name == ".."
            ):
                raise RemoteError(f"The fetched archive holds {member.name}, outside {directory}.")
            content = tar.extractfile(member)
            assert content is not None
            with replace_atomically(target) as temporary:
                # A file that is private on the machine, such as job.sh, stays private.
                temporary.touch(mode=0o666 if member.mode & 0o077 else 0o600)
                with temporary.open("wb") as file:
                    shutil.copyfileobj(content, file)
