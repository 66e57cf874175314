import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fabneso_plus.campaign.run_store import RunRecord, RunStore, append_records
from fabneso_plus.solver.protocol import OutputValue


def build_record(key, attempt=1, status="ok", values=(1.0, 2.0)):
    sources = {"s": {"y": OutputValue(np.array(values), None, 3)}}
    return RunRecord(
        key, "in", "0", {"a": 0.1}, 4, 5, [6, 7], "c", attempt, 9.0, status, "", 0.5, sources
    )


def test_stored_keys_match_format_1(tmp_path):
    RunStore(tmp_path).append_records("w", [build_record("r", values=1.5)])
    (path,) = tmp_path.iterdir()
    entry = json.loads(path.read_text())
    assert entry == {
        "check": entry["check"], "run": "r", "setup": "in", "build": "0", "parameters": {"a": 0.1},
        "replica": 4, "seed": 5, "order": [6, 7], "call": "c", "attempt": 1, "time_limit": 9.0,
        "status": "ok", "reason": "", "seconds": 0.5, "sources": {"s": {"y": [1.5, None, 3]}},
    }  # fmt: skip


@given(st.lists(st.floats(), min_size=1) | st.floats())
def test_values_round_trip_exactly(tmp_path_factory, values):
    directory = tmp_path_factory.mktemp("journal")
    append_records(directory, "w", [build_record("r", values=values)])
    record = RunStore(directory).get_record("r")
    np.testing.assert_array_equal(record.sources["s"]["y"].values, values)


@given(st.integers(0, 1500), st.binary(max_size=20))
def test_torn_write_loses_only_its_line(tmp_path_factory, length, garbage):
    directory = tmp_path_factory.mktemp("journal")
    append_records(directory, "w", list(map(build_record, "abcde")))
    (path,) = directory.iterdir()
    prefix = path.read_bytes()[:length]
    path.write_bytes(prefix + garbage)
    store = RunStore(directory)
    append_records(directory, "w", [build_record("z")])
    store.refresh()
    intact_keys = set("abcde"[: prefix.count(b"\n")]) | {"z"}
    assert intact_keys <= store.records.keys() == RunStore(directory).records.keys() <= {*"abcdez"}


@given(
    st.permutations([(1, "interrupted"), (1, "failed"), (2, "interrupted"), (2, "ok"), (2, "ok")])
)
def test_latest_finished_attempt_wins_in_any_order(tmp_path_factory, attempts):
    directory = tmp_path_factory.mktemp("journal")
    for writer_index, (attempt, status) in enumerate(attempts):
        append_records(directory, str(writer_index), [build_record("r", attempt, status)])
    record = RunStore(directory).get_record("r")
    assert (record.attempt, record.status) == (2, "ok")


@given(st.integers(0, 10_000), st.integers(0, 255))
def test_corrupt_byte_invalidates_record(tmp_path_factory, index, byte):
    directory = tmp_path_factory.mktemp("journal")
    append_records(directory, "w", [build_record("r")])
    (path,) = directory.iterdir()
    line = bytearray(path.read_bytes())
    index %= len(line) - 1
    is_intact = line[index] == byte
    line[index] = byte
    path.write_bytes(line)
    assert bool(RunStore(directory).records) == is_intact
