"""Put a config's unchanged files into a run directory, so that no run can alter another's.

A run gets private copies, up to a size limit, and symlinks beyond it, which the preloaded library
replaces by copies if they are opened for writing. Afterwards, each unmodified copy becomes a link,
so that finished runs share its storage.
"""

import fcntl
import os
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from fabneso_plus.errors import FabNESOError
from fabneso_plus.solver.tracing.states import FileSignature, read_signature

# The smallest files are copied first, until their total size reaches this.
_MAX_COPIED_BYTES = 32_000_000
_MAX_HARD_LINKED_BYTES = 100_000
# Fewer copies than this are not worth the system calls that would share them.
_MIN_SHARED_COUNT = 8
_LOG_FILES = ("stdout", "stderr")


@dataclass
class StagedFiles:
    """The files that were staged in `directory`, from `sources`, both by relative name.

    Attributes:
        copies: The signature of each private copy when it was made.
        links: The resolved target of each symlink, and the target's signature.
    """

    directory: Path
    sources: Mapping[str, Path]
    copies: dict[str, FileSignature | None] = field(default_factory=dict)
    links: dict[str, tuple[Path, FileSignature | None]] = field(default_factory=dict)

    @classmethod
    def create(cls, directory: Path, sources: Mapping[str, Path]) -> StagedFiles:
        staged, total_bytes = cls(directory, sources), 0
        for parent in {name.rpartition("/")[0] for name in sources} - {""}:
            (directory / parent).mkdir(parents=True, exist_ok=True)
        for size, name in sorted((path.stat().st_size, name) for name, path in sources.items()):
            total_bytes += size
            # Python resolves a script's imports from its real path, so scripts are never linked.
            if total_bytes <= _MAX_COPIED_BYTES or name.endswith(".py"):
                staged._copy_file(name)
            else:
                staged.link_file(name, sources[name])
        return staged

    @property
    def link_names(self) -> dict[str, str]:
        return {str(target): name for name, (target, _) in self.links.items()}

    def link_file(self, name: str, source: Path) -> None:
        (self.directory / name).symlink_to(source)
        self.links[name] = source.resolve(), read_signature(source)

    def verify_links(self) -> None:
        """Raise `FabNESOError` if a solver wrote through a symlink, and delete the damaged file."""
        for name, (target, signature) in self.links.items():
            if (actual := read_signature(target)) and signature and actual[1:3] != signature[1:3]:
                target.unlink(missing_ok=True)
            if not target.exists():
                raise FabNESOError(
                    f"A run modified the large input {name}, which all runs share. Copy it to "
                    "another name in a first step, and let the solver modify that copy."
                )

    def share_copies(self, pool: Path) -> None:
        """Replace each unmodified copy by a symlink if it is large, or else by a hard link.

        Hard links are to read-only files in `pool`. Symlinks are not fetched from a cluster.
        """
        large = {name for name, s in self.copies.items() if s and s[1] > _MAX_HARD_LINKED_BYTES}
        for name in filter(self._is_unmodified, large):
            (self.directory / name).unlink()
            (self.directory / name).symlink_to(self.sources[name])
        if len(self.copies) < _MIN_SHARED_COUNT:
            return
        temporary = self.directory / ".link"
        for name in filter(self._is_unmodified, self.copies.keys() - large):
            path, shared = self.directory / name, pool / name
            # A file system may lack hard links, or limit their number. The copy then remains.
            with suppress(OSError):
                try:
                    temporary.hardlink_to(shared)
                    temporary.replace(path)
                except FileNotFoundError:
                    shared.parent.mkdir(parents=True, exist_ok=True)
                    path.chmod(path.stat().st_mode & ~0o222)
                    shared.hardlink_to(path)

    def restore_files(self, retained: Collection[str]) -> None:
        """Undo a run's changes: delete all but the `retained` paths, and stage the files again."""
        for name in list_tree(self.directory)[::-1]:
            if name not in retained:
                remove_path(self.directory / name)
        for name in (name for name in self.copies if not self._is_unmodified(name)):
            self._clear_path(name)
            self._copy_file(name)
        for name in (name for name in self.links if not (self.directory / name).is_symlink()):
            self._clear_path(name)
            self.link_file(name, self.sources[name])

    def _clear_path(self, name: str) -> None:
        remove_path(path := self.directory / name)
        path.parent.mkdir(parents=True, exist_ok=True)

    def _is_unmodified(self, name: str) -> bool:
        return read_signature(self.directory / name) == self.copies[name]

    def _copy_file(self, name: str) -> None:
        source, target = self.sources[name], self.directory / name
        status = source.stat()
        (_copy_program if status.st_mode & 0o100 else shutil.copyfile)(source, target)
        target.chmod(status.st_mode | 0o200)
        # With the source's older mtime, even a write within one clock tick is detected.
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns - 1_000_000_000))
        self.copies[name] = read_signature(target)


def _copy_program(source: Path, target: Path) -> None:
    """Copy a file that will be executed, which fails while any process has it open for writing.

    A child that another thread forks during the copy holds the descriptor, and so its lock, until
    it calls exec.
    """
    with source.open("rb") as reader, target.open("wb") as writer:
        with suppress(OSError):
            fcntl.flock(writer, fcntl.LOCK_EX)
        shutil.copyfileobj(reader, writer)
    with target.open("rb") as reader, suppress(OSError):
        fcntl.flock(reader, fcntl.LOCK_SH)


def list_tree(directory: Path) -> list[str]:
    """Return the relative paths under `directory`, each parent first, without bytecode caches."""
    names, length = [], len(str(directory)) + 1
    for root, subdirectories, files in os.walk(directory):
        subdirectories[:] = [name for name in subdirectories if name != "__pycache__"]
        names += [f"{root}/{name}"[length:] for name in (*subdirectories, *files)]
    return names


def delete_unkept_files(directory: Path, patterns: Collection[str]) -> None:
    """Delete a run's files, except its logs and the paths that match one of `patterns`."""
    patterns = [*_LOG_FILES, *(pattern.rstrip("/") for pattern in patterns)]
    for name in list_tree(directory)[::-1]:
        if any(fnmatch(name, p) or fnmatch(name, f"{p}/*") for p in patterns):
            continue
        path = directory / name
        if path.is_symlink() or not path.is_dir() or not any(path.iterdir()):
            remove_path(path)


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
