"""The package's own files, digests, atomic writes, locks and log tails."""

import hashlib
import json
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

PACKAGE_DIRECTORY = Path(__file__).parents[1]
SHIPPED_DIRECTORY = PACKAGE_DIRECTORY / "shipped"
# The ranks of a job step create this file in their run directory when they start.
STEP_START_FILE = ".launched"


def compute_digest(*values: Any) -> str:
    """Return 16 hexadecimal digits that identify `values`, by their JSON or else their str()."""
    return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()[:16]


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def compute_code_digest() -> str:
    """Return a digest of the installed package, which distinguishes its versions."""
    content = b"".join(path.read_bytes() for path in list_package_files().values())
    return hashlib.sha256(content).hexdigest()[:16]


def list_package_files() -> dict[str, Path]:
    """Return the package files that a job needs, by path relative to the package's parent."""
    subpackages = set(PACKAGE_DIRECTORY.glob("[!_]*/")) - {SHIPPED_DIRECTORY}
    paths = [path for subpackage in subpackages for path in subpackage.rglob("*.py")]
    paths += [*PACKAGE_DIRECTORY.glob("*.py"), SHIPPED_DIRECTORY / "machines.yml"]
    paths += (SHIPPED_DIRECTORY / "templates").iterdir()
    return {str(path).removeprefix(f"{PACKAGE_DIRECTORY.parent}/"): path for path in sorted(paths)}


def is_inside_directory(name: str) -> bool:
    """Return whether the path `name` is relative and has no ``..`` component."""
    return not Path(name).is_absolute() and ".." not in Path(name).parts


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.getpid()}-{threading.get_ident()}-{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replace_atomically(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_private_text(path: Path, text: str) -> None:
    """Write a file that only its owner can read, at any time."""
    with replace_atomically(path) as temporary:
        temporary.touch(mode=0o600)
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_log_tail(path: Path, byte_count: int = 4000) -> str:
    """Return the last `byte_count` bytes of a log as text, without ANSI colour codes."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - byte_count, 0))
        return re.sub(r"\x1b\[[\d;]*m", "", file.read().decode(errors="replace"))
