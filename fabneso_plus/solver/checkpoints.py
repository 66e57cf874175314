"""Find the last complete checkpoint of an interrupted run."""

import glob
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from fabneso_plus.config.steps import CHECKPOINT_PLACEHOLDER

_NUMBER = r"(\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)"
# A checkpoint that was unmodified for this long before the run ended was no longer being written.
_MIN_IDLE_SECONDS = 5.0
_MIN_SIZE_RATIO = 0.9
_CHUNK_BYTES = 1 << 20


def list_checkpoints(directory: Path, template: str) -> list[list[Path]]:
    """Return the checkpoints in ascending order. With ``*``, each may consist of several paths."""
    parts = [part.split("*") for part in template.rstrip("/").split(CHECKPOINT_PLACEHOLDER)]
    pattern = re.compile(_NUMBER.join("[^/]*?".join(map(re.escape, part)) for part in parts))
    wildcard = re.sub(r"\*+", "*", "*".join(glob.escape(text) for p in parts for text in p))
    groups = defaultdict(list)
    for path in sorted(directory.glob(wildcard)):
        if match := pattern.fullmatch(path.relative_to(directory).as_posix()):
            groups[float(match[1]) if match.groups() else 0.0].append(path)
    return [groups[number] for number in sorted(groups)]


def list_files(paths: Sequence[Path]) -> list[Path]:
    nested = (sorted(path.rglob("*")) if path.is_dir() else [path] for path in paths)
    return [file for files in nested for file in files if file.is_file()]


def read_modification_time(paths: Sequence[Path]) -> float:
    return max((file.stat().st_mtime for file in list_files(paths)), default=0.0)


def is_complete(checkpoint: Sequence[Path], previous: Sequence[Path], end_time: float) -> bool:
    """Return whether a checkpoint of unknown format was fully written before `end_time`.

    It was if each file has the size, or the line count, that it has in the `previous` checkpoint.
    """
    files, references = list_files(checkpoint), list_files(previous)
    if len(files) == len(references) > 0 and all(
        map(_has_same_shape, files, references, strict=True)
    ):
        return True
    size, reference_size = (sum(f.stat().st_size for f in group) for group in (files, references))
    is_idle = end_time - read_modification_time(checkpoint) >= _MIN_IDLE_SECONDS
    return is_idle and size > _MIN_SIZE_RATIO * reference_size and len(files) >= len(references)


def _has_same_shape(file: Path, reference: Path) -> bool:
    shape, expected = _read_text_shape(file), _read_text_shape(reference)
    if expected and not expected[1].isalnum():
        return shape == expected
    return file.stat().st_size == reference.stat().st_size


def _read_text_shape(path: Path) -> tuple[int, bytes] | None:
    """Return a text file's line count and last byte, or None if it is binary."""
    line_count, last_byte = 0, b""
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            if not chunk.isascii() or b"\0" in chunk:
                return None
            line_count, last_byte = line_count + chunk.count(b"\n"), chunk[-1:]
    return line_count, last_byte
