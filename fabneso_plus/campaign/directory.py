"""A campaign's directory: its format version, lock, build digests and input snapshots."""

import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fabneso_plus.errors import InputError
from fabneso_plus.io.files import (
    compute_digest,
    read_json,
    replace_atomically,
    write_json,
    write_text,
)
from fabneso_plus.io.locks import hold_file_lock, is_file_locked

FORMAT_VERSION = 2
MARKER_FILE = "campaign.json"
# A larger file is stored once under files/, and linked from each snapshot.
_MAX_COPIED_BYTES = 200_000
_MAX_NAME_BYTES = 200


@dataclass(frozen=True)
class Campaign:
    """The paths of one campaign, which docs/formats.md describes."""

    directory: Path

    @classmethod
    def from_name(cls, root: Path, name: str) -> Campaign:
        is_too_long = len(name.encode(errors="replace")) > _MAX_NAME_BYTES
        if is_too_long or not name.isprintable() or re.search(r"^\.|[/\\]|^\s*$", name):
            raise InputError(
                f"name={name[:60]!r} must be a directory name: without slashes or a leading dot, "
                f"and at most {_MAX_NAME_BYTES} bytes long. For a path, use results_dir=."
            )
        return cls(root / name)

    @classmethod
    def find_all(cls, root: Path) -> list[Campaign]:
        return [cls(marker.parent) for marker in sorted(root.glob(f"*/{MARKER_FILE}"))]

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def journal_directory(self) -> Path:
        return self.directory / "journal"

    @property
    def runs_directory(self) -> Path:
        return self.directory / "RUNS"

    def get_request_directory(self, request_id: str) -> Path:
        return self.directory / "requests" / request_id

    def exists(self) -> bool:
        """Return whether the campaign exists. Raise `InputError` if its format is too new."""
        if not (marker := self.directory / MARKER_FILE).is_file():
            return False
        try:
            version = int(read_json(marker)["format_version"])
        except ValueError, KeyError, TypeError:
            raise InputError(f"{marker} is damaged. Delete it, and try again.") from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"The campaign {self.directory} has format {version}, and this version of "
                f"fabneso_plus reads up to {FORMAT_VERSION}. Upgrade fabneso_plus."
            )
        return True

    def create(self) -> None:
        """Create the campaign, or mark an older one so that older releases refuse to open it."""
        marker, content = self.directory / MARKER_FILE, {"format_version": FORMAT_VERSION}
        is_current = self.exists() and read_json(marker) == content
        self.journal_directory.mkdir(parents=True, exist_ok=True)
        if not is_current:
            write_json(marker, content)

    def read_requests(self) -> list[dict[str, Any]]:
        """Return the stored requests, the latest first."""
        requests = map(read_json, self.directory.glob("requests/*/request.json"))
        return sorted(requests, key=lambda request: -request["time"])

    def read_builds(self, machine_name: str) -> list[int]:
        """Return a machine's stored solver digests. The first is the one in its run keys."""
        path = self._get_builds_path(machine_name)
        return _read_digests(path) if path.exists() else []

    def read_foreign_builds(self, machine_name: str) -> list[int]:
        """Return the solver digest of every other machine that has made runs of the campaign."""
        own_path = self._get_builds_path(machine_name)
        paths = sorted(set(filter(Path.is_file, own_path.parent.glob("[!.]*"))) - {own_path})
        return [_read_digests(path)[0] for path in paths]

    def write_builds(self, machine_name: str, builds: Sequence[int]) -> None:
        write_text(self._get_builds_path(machine_name), "".join(f"{b:016x}\n" for b in builds))

    def _get_builds_path(self, machine_name: str) -> Path:
        return self.directory / "builds" / compute_digest(machine_name)

    @contextmanager
    def hold_lock(self, on_wait: Callable[[], None], *, shared: bool = False) -> Iterator[None]:
        """Exclude other drivers from the campaign. The lock is released if the process dies."""
        with hold_file_lock(self.directory / ".lock", on_wait, shared=shared):
            yield

    def is_locked(self) -> bool:
        return is_file_locked(self.directory / ".lock")

    def snapshot_config(self, sources: Mapping[str, Path], digests: Mapping[str, str]) -> Path:
        """Copy a config's files into the campaign, so that later edits cannot affect its runs."""
        snapshot = self.directory / "configs" / compute_digest(sorted(digests.items()))
        snapshot.mkdir(parents=True, exist_ok=True)
        for name, source in sources.items():
            if not (snapshot / name).exists():
                self._store_file(source, snapshot / name, digests[name])
        return snapshot

    def _store_file(self, source: Path, target: Path, digest: str) -> None:
        status = source.stat()
        # Python resolves a script's imports from its real path, so scripts are never linked.
        is_linked = status.st_size > _MAX_COPIED_BYTES and source.suffix != ".py"
        copy_path = self.directory / "files" / digest if is_linked else target
        if not copy_path.exists():
            with replace_atomically(copy_path) as temporary:
                shutil.copyfile(source, temporary)
                temporary.chmod(status.st_mode & 0o555 | 0o400)
        if is_linked:
            with replace_atomically(target) as temporary:
                temporary.symlink_to(copy_path.relative_to(target.parent, walk_up=True))


def _read_digests(path: Path) -> list[int]:
    return [int(line, 16) for line in path.read_text().split()]
