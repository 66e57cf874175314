"""The migration of a journal from format 1, whose lines hold all arrays as base64, to format 2."""

import os
import tempfile
from pathlib import Path

from fabneso_plus.campaign.array_store import ARRAY_FILE_SUFFIX, ArrayWriter
from fabneso_plus.campaign.run_store import FORMAT_2_SUFFIX, decode_record, encode_record

# A format-1 line is valid in format 2, so a file is converted only if that saves memory.
MIN_MIGRATED_BYTES = 1_000_000


def migrate_format_1_journal(directory: Path, min_bytes: int = MIN_MIGRATED_BYTES) -> None:
    """Convert the large format-1 files in `directory`. The caller holds the exclusive lock.

    An interruption loses nothing: a file is deleted only when its conversion is on the disk.
    """
    for path in sorted(directory.glob("*.jsonl")):
        if not path.name.endswith(FORMAT_2_SUFFIX) and (size := path.stat().st_size) >= min_bytes:
            _convert_file(path, get_migrated_path(path, size))
            path.unlink()


def get_migrated_path(path: Path, size: int) -> Path:
    """Name a conversion by its source's size, so that every machine gives it the same name."""
    return path.with_name(f"{path.stem}-{size}{FORMAT_2_SUFFIX}")


def _convert_file(source: Path, target: Path) -> None:
    with tempfile.TemporaryDirectory(prefix=".migration-", dir=source.parent.parent) as staging:
        journal_path = Path(staging, target.name)
        writer = ArrayWriter(journal_path.with_suffix(ARRAY_FILE_SUFFIX))
        with source.open("rb") as lines, journal_path.open("wb") as file:
            for line in lines:
                if record := decode_record(line, source.parent):
                    file.write(encode_record(record, writer))
        for path in filter(Path.exists, (writer.path, journal_path)):
            with path.open("r+b") as file:
                os.fsync(file.fileno())
            path.replace(target.with_name(path.name))
