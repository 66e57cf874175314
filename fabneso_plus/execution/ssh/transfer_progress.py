"""Measures a transfer, to report its progress and to detect a stall."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

_REPORT_INTERVAL_SECONDS = 5.0
_MIN_REPORTED_BYTES = 2_000_000


def count_transferred_bytes(source: IO[bytes], sink: IO[bytes]) -> tuple[int, int]:
    """Return the bytes sent and received, by this process or a child that shares the files."""
    return os.lseek(source.fileno(), 0, os.SEEK_CUR), os.fstat(sink.fileno()).st_size


@contextmanager
def report_transfer_progress(source: IO[bytes], sink: IO[bytes]) -> Iterator[None]:
    finished, total = threading.Event(), os.fstat(source.fileno()).st_size

    def print_progress() -> None:
        previous = (0, 0)
        while not finished.wait(_REPORT_INTERVAL_SECONDS):
            sent, received = count_transferred_bytes(source, sink)
            if total > _MIN_REPORTED_BYTES and sent > previous[0]:
                print(f"Uploaded {sent / 1e6:.0f} of {total / 1e6:.0f} MB.", file=sys.stderr)
            if received > max(_MIN_REPORTED_BYTES, previous[1]):
                print(f"Fetched {received / 1e6:.0f} MB.", file=sys.stderr)
            previous = (sent, received)

    thread = threading.Thread(target=print_progress, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
