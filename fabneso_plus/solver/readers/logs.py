"""Scan a log for a regular expression, as a stream."""

import re
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fabneso_plus.errors import OutputError
from fabneso_plus.io.formats.text import open_text
from fabneso_plus.io.numbers import parse_float
from fabneso_plus.solver.protocol import OutputValue
from fabneso_plus.solver.readers.values import convert_to_array

_CHUNK_LENGTH = 8_000_000
# In a log of several chunks, a match and its context may span at most this many characters.
_OVERLAP_LENGTH = 100_000


def read_matches(path: Path, pattern: str) -> OutputValue:
    numbers = array("d")
    for text in _iterate_matches(path, re.compile(pattern, re.MULTILINE)):
        try:
            numbers.append(parse_float(text))
        except ValueError:
            raise OutputError(f"{text[:60]!r} in {path.name} is not a number") from None
    if not numbers:
        raise OutputError(f"nothing in {path.name} matches '{pattern}'")
    return OutputValue(convert_to_array(np.frombuffer(numbers)))


def _iterate_matches(path: Path, pattern: re.Pattern[str]) -> Iterator[str]:
    """Yield what `pattern.findall` would return for the whole file."""
    with open_text(path) as file:
        buffer, position = file.read(_CHUNK_LENGTH), 0
        while True:
            chunk = file.read(_CHUNK_LENGTH)
            # A match that starts in the overlap may continue in the next chunk.
            limit = len(buffer) - _OVERLAP_LENGTH if chunk else len(buffer) + 1
            for match in pattern.finditer(buffer, position):
                if match.start() >= limit:
                    break
                position = match.end()
                yield match[pattern.groups] or ""
            if not chunk:
                return
            position = max(position, limit)
            start = max(position - _OVERLAP_LENGTH, 0)
            buffer, position = buffer[start:] + chunk, position - start
