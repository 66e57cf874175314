"""The current state of a dependency, as text that changes whenever the dependency does.

A dependency is named ``kind:name``. The names and states are stored, so they must not change.
"""

import glob
import os
import shutil
import stat
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path, PurePosixPath

from fabneso_plus.io.files import compute_digest, compute_file_digest

ABSENT = "absent"
# A larger file is identified by its size and modification time.
_MAX_HASHED_BYTES = 500_000_000
_DESCRIPTIONS = {
    "config": "the config's file {}",
    "exists": "whether the config has {}",
    "glob": "the set of files that match {}",
    "file": "the file {}",
    "program": "the program {}",
    "package": "the version of the Python package {}",
    "import": "the location of the Python module {}",
    "setting": "the machine's {}",
}

type FileSignature = tuple[int, int, int, int]


@dataclass(frozen=True)
class StateReader:
    """Reads the states of dependencies on this machine.

    Attributes:
        config_files: The digests of the config's files that runs see, by relative path.
        search_path: The solver's PATH.
        settings: The digests of the machine's settings that determine the solver's environment.
    """

    config_files: Mapping[str, str]
    search_path: str
    settings: Mapping[str, str]

    def read_state(self, dependency: str) -> str | None:
        """Return the state, or None if it is unknown because the software is not installed."""
        kind, _, name = dependency.partition(":")
        match kind:
            case "config":
                return self.config_files.get(name, ABSENT)
            case "exists":
                is_parent = (file.startswith(f"{name}/") for file in self.config_files)
                return "present" if name in self.config_files or any(is_parent) else ABSENT
            case "glob" if is_config_dependency(dependency):
                matches = (n for n in self.config_files if PurePosixPath(n).full_match(name))
                return compute_digest(sorted(matches))
            case "glob":
                paths = sorted(glob.glob(name, recursive=True))  # noqa: PTH207 - it is absolute
                return compute_digest(paths) if paths or Path(name).parent.is_dir() else None
            case "setting":
                return self.settings.get(name)
            case "package":
                return _read_package_version(name)
            case "import":
                return find_module_origin(name)
        path = self.find_file(dependency)
        return read_file_state(path) if path else None

    def find_file(self, dependency: str) -> str | None:
        """Return the file whose content is the state of `dependency`, if there is one."""
        kind, _, name = dependency.partition(":")
        if kind == "program":
            return shutil.which(Path(name).expanduser(), path=self.search_path)
        return name if kind == "file" else None


def is_config_dependency(dependency: str) -> bool:
    """Return whether a dependency is part of the config, and so the same on every machine."""
    return dependency.startswith(("config:", "exists:", "glob:")) and dependency[4:6] != ":/"


def describe_dependency(dependency: str) -> str:
    kind, _, name = dependency.partition(":")
    return _DESCRIPTIONS[kind].format(name)


def read_signature(path: str | Path) -> FileSignature | None:
    """Return a regular file's inode, size, mtime and ctime, or None if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116 - pathlib is slow on this hot path
    except OSError:
        return None
    signature = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return signature if stat.S_ISREG(status.st_mode) else None


def read_file_state(path: str) -> str | None:
    if (signature := read_signature(path)) is None:
        # A missing directory means another computer, or a project that was moved.
        return ABSENT if Path(path).parent.is_dir() else None
    if signature[1] > _MAX_HASHED_BYTES or not os.access(path, os.R_OK):
        return compute_digest(signature[1:3])
    return compute_cached_digest(Path(path))


def compute_cached_digest(path: Path) -> str:
    """Return a file's SHA-256, which is computed again only if its signature has changed."""
    return _compute_digest(path.resolve(), read_signature(path))


@lru_cache(maxsize=4096)
def _compute_digest(path: Path, _: FileSignature | None) -> str:
    return compute_file_digest(path)


def list_module_directories() -> list[str]:
    """Return the directories from which a Python solver's process imports modules."""
    entries = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), *sys.path[1:]]
    return list(dict.fromkeys(os.path.realpath(e) for e in entries if Path(e).is_absolute()))


def find_module_origin(name: str) -> str | None:
    spec = PathFinder.find_spec(name, list_module_directories())
    return spec.origin if spec else None


def _read_package_version(name: str) -> str | None:
    """`name` is an entry of a site-packages directory: absolute, or else on the module path."""
    directories = [Path(name).parent] if "/" in name else map(Path, list_module_directories())
    entry = Path(name).name
    for directory in directories:
        if (directory / entry).exists():
            return find_distribution(directory, entry)
    return None


def find_distribution(directory: Path, entry: str) -> str | None:
    """Return the names and versions of the distributions that installed `directory`/`entry`."""
    return _index_distributions(directory, directory.stat().st_mtime_ns).get(entry)


@lru_cache(maxsize=16)
def _index_distributions(directory: Path, _: int) -> dict[str, str]:
    versions: dict[str, str] = {}
    for record in sorted(directory.glob("*.dist-info/RECORD")):
        lines = record.read_text(errors="replace").splitlines()
        for entry in {line.partition("/")[0].partition(",")[0] for line in lines}:
            versions[entry] = f"{versions.get(entry, '')} {record.parent.stem}".lstrip()
    return versions
