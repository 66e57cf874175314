"""Helpers that the readers of text formats share."""

import gzip
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from fabneso_plus.errors import InputError
from fabneso_plus.io.table import Table

# A format's signature must lie within this many bytes of the start of a file.
_HEAD_BYTE_COUNT = 65_536

# A line without its line break, and before it the 1-based line number.
type NumberedLine = tuple[int, str]


def open_binary(path: Path) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def open_text(path: Path) -> IO[str]:
    if path.suffix == ".gz":
        return gzip.open(path, "rt", encoding="utf-8-sig", errors="replace")
    return path.open(encoding="utf-8-sig", errors="replace")


def read_head(path: Path) -> bytes:
    with open_binary(path) as file:
        return file.read(_HEAD_BYTE_COUNT)


def iterate_lines(path: Path) -> Iterator[NumberedLine]:
    """Yield the lines that are not blank, stripped, one at a time."""
    with open_text(path) as file:
        for number, line in enumerate(file, start=1):
            if text := line.strip():
                yield number, text


def split_comments(path: Path, prefixes: str = "#") -> tuple[list[str], list[NumberedLine]]:
    """Return the lines that start with a character of `prefixes`, and the other lines."""
    comments, lines = list[str](), list[NumberedLine]()
    for number, text in iterate_lines(path):
        if text[0] in prefixes:
            comments.append(text)
        else:
            lines.append((number, text))
    return comments, lines


def build_table(path: Path, names: Sequence[str], lines: Sequence[NumberedLine]) -> Table:
    """Return a table of the whitespace-separated `lines`. `names` may be empty."""
    if not lines:
        raise InputError(f"{path} has a header but no rows of numbers.")
    column_count, line_numbers = len(names) or len(lines[0][1].split()), [n for n, _ in lines]
    with suppress(ValueError):
        values = np.loadtxt([text for _, text in lines], comments=None, ndmin=2)
        if values.shape == (len(lines), column_count):
            return Table(path, tuple(names), [], values, line_numbers)
    rows = [text.split() for _, text in lines]
    for number, row in zip(line_numbers, rows, strict=True):
        if len(row) != column_count:
            raise InputError(
                f"{path}, line {number}: {len(row)} values where the table has {column_count} "
                "columns. The file may be truncated."
            )
    return Table(path, tuple(names), rows, np.empty((0, column_count)), line_numbers)


def find_time_blocks(times: NDArray[np.float64]) -> NDArray[np.int64] | None:
    """Return each row's block of equal `times` (rows,), or None if no time is repeated."""
    is_new = np.diff(times, prepend=np.nan) != 0
    return None if is_new.all() else np.cumsum(is_new) - 1
