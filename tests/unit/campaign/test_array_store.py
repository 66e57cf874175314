import base64
import json
import pickle
import zlib

import numpy as np
import pytest

from fabneso_plus.campaign import run_store
from fabneso_plus.campaign.array_store import StoredArray
from fabneso_plus.campaign.journal_migration import migrate_format_1_journal
from fabneso_plus.campaign.run_store import JournalIndex, RunRecord, RunStore, append_records
from fabneso_plus.errors import FabNESOError
from fabneso_plus.solver.protocol import OutputValue

GRID = np.linspace(0, 1, 1000)


def build_record(index):
    sources = {"s": {"y": OutputValue(GRID * index + 2, GRID)}}
    fields = (f"r{index}", "in", "0", {"a": index}, 0, 0, [0, index], "c", 1)
    return RunRecord(*fields, status="ok", sources=sources)


@pytest.fixture
def journal(tmp_path):
    (directory := tmp_path / "journal").mkdir()
    append_records(directory, "w", [build_record(index) for index in range(3)])
    return directory


def test_shared_coordinate_is_stored_once_and_read_lazily(journal):
    (path,) = journal.glob("*.bin")
    assert path.stat().st_size == 4 * GRID.nbytes
    store = RunStore(journal)
    assert len(pickle.dumps(store.records["r2"])) < GRID.nbytes / 4
    values, coordinate, _ = store.load_output("r2", "y")
    np.testing.assert_array_equal([values, coordinate], [GRID * 2 + 2, GRID])
    with pytest.raises(KeyError, match="no output 'z'"):
        store.load_output("r2", "z")


def test_truncated_array_file_loses_only_its_last_run(journal):
    (path,) = journal.glob("*.bin")
    path.write_bytes(path.read_bytes()[:-1])
    assert list(RunStore(journal).records) == ["r0", "r1"]


def test_corrupt_array_is_detected(journal):
    (path,) = journal.glob("*.bin")
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    with pytest.raises(FabNESOError, match="is corrupt"):
        RunStore(journal).load_output("r2", "y")


def test_index_decodes_only_requested_run_and_copy_is_independent(journal, tmp_path, monkeypatch):
    decoded_lines, decode = [], run_store.decode_record
    monkeypatch.setattr(
        run_store, "decode_record", lambda *args: decoded_lines.append(args) or decode(*args)
    )
    index = JournalIndex(journal)
    record = index.load_record("r1")
    assert (index.load_record("r9"), len(decoded_lines)) == (None, 1)
    append_records(tmp_path, "copy", [record])
    next(journal.glob("*.bin")).unlink()
    np.testing.assert_array_equal(RunStore(tmp_path).load_output("r1", "y").values, GRID + 2)


def test_migration_preserves_values_and_is_idempotent(tmp_path):
    (directory := tmp_path / "journal").mkdir()
    array = [[1000], base64.b64encode(GRID.tobytes()).decode()]
    entry = dict.fromkeys(["setup", "build", "call", "reason"], "0") | {
        "run": "r", "parameters": {}, "replica": 0, "seed": 0, "order": [0, 0], "attempt": 1,
        "time_limit": None, "status": "ok", "seconds": 1, "sources": {"s": {"y": [array, None, 7]}},
    }  # fmt: skip
    body = json.dumps(entry).encode()[1:]
    for _ in range(2):
        # A fetch can bring the format-1 file back.
        (directory / "w.jsonl").write_bytes(
            b'{"check": "%08x", %b\ntorn' % (zlib.crc32(body), body)
        )
        migrate_format_1_journal(directory, min_bytes=0)
        assert sorted(path.suffix for path in directory.iterdir()) == [".bin", ".jsonl"]
    values, _, end = RunStore(directory).records["r"].sources["s"]["y"]
    assert isinstance(values, StoredArray)
    assert end == 7
    np.testing.assert_array_equal(values, GRID)
