import re
import tracemalloc

import pytest

from fabneso_plus.solver.readers import logs


@pytest.mark.parametrize(
    "pattern", [r"^E = (\S+)", r"step \d+\nE = (\S+)$", r"\d+\.\d+", r"(\d+)\s*\Z"]
)
@pytest.mark.parametrize("chunk_length", [7, 61, 500])
def test_chunks_give_matches_of_whole_file(tmp_path, monkeypatch, pattern, chunk_length):
    text = "".join(f"step {i}\nE = {i * 1.25}\nnot E = 7\n" for i in range(200))
    (tmp_path / "stdout").write_text(text)
    monkeypatch.setattr(logs, "_CHUNK_LENGTH", chunk_length)
    monkeypatch.setattr(logs, "_OVERLAP_LENGTH", 30)
    expected = list(map(float, re.findall(pattern, text, re.MULTILINE)))
    assert logs.read_matches(tmp_path / "stdout", pattern).values.ravel().tolist() == expected


def test_memory_is_bounded_by_chunk_length(tmp_path, monkeypatch):
    (tmp_path / "stdout").write_text("iteration converged\n" * 1_000_000 + "E = 3\n")
    monkeypatch.setattr(logs, "_CHUNK_LENGTH", 200_000)
    tracemalloc.start()
    output = logs.read_matches(tmp_path / "stdout", r"E = (\S+)")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert output.values == 3
    assert peak_bytes < 4_000_000
