"""The append-only journal of runs, from which everything else in a campaign can be rebuilt.

Each process appends to its own file, since appends from several nodes would interleave on a
cluster file system. A line is one attempt at one run. Its large arrays are in a binary file
beside the journal file, and are read on demand.
"""

import base64
import json
import os
import re
import socket
import threading
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.campaign.array_store import ARRAY_FILE_SUFFIX, ArrayWriter, StoredArray
from fabneso_plus.solver.protocol import INTERRUPTED, OutputValue, SourceResults

FORMAT_2_SUFFIX = ".v2.jsonl"
# An array of up to this many values is stored in its journal line.
MAX_INLINE_VALUES = 256
# fsync takes milliseconds and matters only if the host crashes, so cheaper runs skip it.
_MIN_SYNCED_SECONDS = 1.0
_APPEND_LOCK = threading.Lock()
# The stored key of each field of RunRecord except `sources`. The keys are part of the format.
_STORED_KEYS = {
    "key": "run", "setup_digest": "setup", "build_digest": "build", "parameters": "parameters",
    "replica": "replica", "seed": "seed", "order": "order", "call_id": "call",
    "attempt": "attempt", "timeout_seconds": "time_limit", "status": "status",
    "reason": "reason", "seconds": "seconds",
}  # fmt: skip
_LINE_START = re.compile(rb'\{"check": "\w{8}", "run": "(\w+)"')


@dataclass(slots=True)
class RunRecord:
    """One attempt at a run.

    Attributes:
        key: A digest of all that determines the result, and the name of the run's directory.
        setup_digest: Of the input files, before any parameter is set.
        build_digest: Of the installed solver.
        order: The time of its request's first call, and the run's index in that request.
        call_id: The call of a task that made the run.
        status: How the solver ended. Its outputs are validated separately.
        sources: Once journalled, each large array in it is a `StoredArray`.
    """

    key: str
    setup_digest: str
    build_digest: str
    parameters: dict[str, Any]
    replica: int
    seed: int
    order: list[float]
    call_id: str
    attempt: int
    timeout_seconds: float | None = None
    status: str = INTERRUPTED
    reason: str = ""
    seconds: float = 0.0
    sources: SourceResults | None = None


class RunStore:
    """The journal files in `directory`, indexed as `records`: the latest attempt by run key."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.records: dict[str, RunRecord] = {}
        self._offsets: dict[Path, int] = {}
        self.refresh()

    def get_record(self, key: str) -> RunRecord | None:
        return self.records.get(key)

    def load_output(self, key: str, name: str, source_digest: str | None = None) -> OutputValue:
        """Read one output of one run into memory, or raise `KeyError`.

        Without `source_digest`, it is that of the reader that was journalled last.
        """
        for digest, outputs in reversed((self.records[key].sources or {}).items()):
            if source_digest in (None, digest) and not isinstance(outputs, str) and name in outputs:
                return _map_arrays(np.asarray, outputs[name])
        raise KeyError(f"Run {key} has no output '{name}'.")

    def append_records(self, writer_id: str, records: Sequence[RunRecord]) -> None:
        append_records(self.directory, writer_id, records)
        for record in records:
            self.merge_record(record)

    def refresh(self) -> None:
        """Read the lines appended since the last refresh, skipping torn or corrupt ones."""
        for path in sorted(self.directory.glob("*.jsonl")):
            with path.open("rb") as file:
                offset = file.seek(self._offsets.get(path, 0))
                for line in file:
                    offset += len(line) if line.endswith(b"\n") else 0
                    if record := decode_record(line, self.directory):
                        self.merge_record(record)
                self._offsets[path] = offset

    def merge_record(self, record: RunRecord) -> RunRecord:
        """Index a record, idempotently and in any order, and return the run's latest attempt."""
        record = self.records[record.key] = _merge_attempts(self.records.get(record.key), record)
        return record


class JournalIndex:
    """The position of each line in a journal, for looking up runs without decoding the others."""

    def __init__(self, directory: Path) -> None:
        self._positions: dict[str, list[tuple[Path, int]]] = {}
        for path in sorted(directory.glob("*.jsonl")):
            with path.open("rb") as file:
                offset = 0
                for line in file:
                    if match := _LINE_START.match(line):
                        self._positions.setdefault(match[1].decode(), []).append((path, offset))
                    offset += len(line)

    def load_record(self, key: str) -> RunRecord | None:
        """Return the run's latest attempt, or None if the journal has none."""
        latest = None
        for path, offset in self._positions.get(key, ()):
            # The journal's own campaign may have migrated the file since it was indexed.
            with suppress(FileNotFoundError), path.open("rb") as file:
                file.seek(offset)
                if record := decode_record(file.readline(), path.parent):
                    latest = _merge_attempts(latest, record)
        return latest


def append_records(directory: Path, writer_id: str, records: Sequence[RunRecord]) -> None:
    """Append to this process's journal file without reading the others, as a worker must.

    The large arrays in each record's `sources` are replaced by their `StoredArray`.
    """
    path = f"{directory}/{writer_id}-{socket.gethostname()}-{os.getpid()}{FORMAT_2_SUFFIX}"
    sync = sum(record.seconds for record in records) > _MIN_SYNCED_SECONDS
    with _APPEND_LOCK:
        writer = _get_array_writer(path)
        lines = b"".join(encode_record(record, writer, sync=sync) for record in records)
        with open(path, "a+b") as file:  # noqa: PTH123 - pathlib is slow on this hot path
            size = file.tell()
            is_torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write(b"\n" + lines if is_torn else lines)
            if sync:
                file.flush()
                os.fsync(file.fileno())


@lru_cache(maxsize=8)
def _get_array_writer(journal_path: str) -> ArrayWriter:
    return ArrayWriter(Path(journal_path).with_suffix(ARRAY_FILE_SUFFIX))


def _merge_attempts(existing: RunRecord | None, record: RunRecord) -> RunRecord:
    if existing is None or _get_precedence(existing) < _get_precedence(record):
        return record
    if _get_precedence(existing) > _get_precedence(record):
        return existing
    sources = existing.sources or {}
    readable = {digest: s for digest, s in sources.items() if not isinstance(s, str)}
    return replace(existing, sources=sources | (record.sources or {}) | readable)


def _get_precedence(record: RunRecord) -> tuple[int, bool]:
    return record.attempt, record.status != INTERRUPTED


def encode_record(record: RunRecord, writer: ArrayWriter, *, sync: bool = False) -> bytes:
    """Return a record's line, after moving its large arrays from `sources` to `writer`."""

    def store_array(array: Any) -> Any:
        is_stored = isinstance(array, StoredArray) and array.path.parent == writer.path.parent
        is_inline = array.size <= MAX_INLINE_VALUES
        return array if is_stored or is_inline else writer.append_array(array, sync=sync)

    if record.sources:
        record.sources = _map_outputs(record.sources, partial(_map_arrays, store_array))
    entry = {key: getattr(record, name) for name, key in _STORED_KEYS.items()}
    entry["sources"] = _map_outputs(record.sources or {}, partial(_map_arrays, _encode_array))
    return _prepend_checksum(json.dumps(entry).encode()[1:]) + b"\n"


def decode_record(line: bytes, directory: Path) -> RunRecord | None:
    """Return None if the line is corrupt, or if `directory` lacks any part of its arrays."""
    body = line.rstrip(b"\r\n")[len(_prepend_checksum(b"")) :]
    if not body or not line.startswith(_prepend_checksum(body)):
        return None
    entry = json.loads(b"{" + body)
    fields = {name: entry[key] for name, key in _STORED_KEYS.items()}
    decode_output = partial(_map_arrays, partial(_decode_array, directory))
    try:
        return RunRecord(**fields, sources=_map_outputs(entry["sources"], decode_output))
    except FileNotFoundError, EOFError:
        return None


def _prepend_checksum(body: bytes) -> bytes:
    return b'{"check": "%08x", %b' % (zlib.crc32(body), body)


def _map_outputs(sources: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    return {
        digest: result if isinstance(result, str) else {k: convert(v) for k, v in result.items()}
        for digest, result in sources.items()
    }


def _map_arrays(convert: Callable[[Any], Any], output: Sequence[Any]) -> OutputValue:
    values, coordinate, end = output
    return OutputValue(convert(values), None if coordinate is None else convert(coordinate), end)


def _encode_array(array: Any) -> Any:
    if isinstance(array, StoredArray):
        return array.to_reference()
    if array.ndim == 0:
        return float(array)
    return [array.shape, base64.b64encode(array.astype("<f8").tobytes()).decode()]


def _decode_array(directory: Path, encoded: Any) -> Any:
    if isinstance(encoded, dict):
        array = StoredArray.from_reference(directory, encoded)
        if array.path.stat().st_size < array.end_offset:
            raise EOFError(array.path)
        return array
    if not isinstance(encoded, list):
        return np.array(encoded)
    shape, text = encoded
    return np.frombuffer(base64.b64decode(text), "<f8").reshape(shape)
