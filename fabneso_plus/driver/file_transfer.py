"""Downloading a campaign's files in batches, so that an interruption loses at most one batch."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class RemoteFile(NamedTuple):
    """`name` is relative to the campaign, and `modification_time` is by the machine's clock."""

    name: str
    size: int
    modification_time: float

    def is_copied_to(self, root: Path) -> bool:
        """Return whether `root` has this version, by its size and modification time."""
        if not (path := root / self.name).is_file():
            return False
        status = path.stat()
        return status.st_size == self.size and abs(status.st_mtime - self.modification_time) < 1e-3


class ByteRange(NamedTuple):
    """A part of the file `name`. It is not sent if its SHA-256 is `digest`."""

    name: str
    offset: int
    size: int
    digest: str = ""


@dataclass(frozen=True)
class FileTransfer:
    """Downloads with ``download(template, directory, **variables)``, unpacking under `staging`.

    Attributes:
        chunk_bytes: A larger file is sent in ranges, and only in those that have changed.
        batch_bytes, batch_count: The limits of one round trip.
    """

    download: Callable[..., None]
    staging: Path
    chunk_bytes: int = 4 << 20
    batch_bytes: int = 64 << 20
    batch_count: int = 2000

    def append_files(self, files: Iterable[RemoteFile], root: Path) -> None:
        """Extend the copies in `root` of append-only files, by the bytes that they lack."""
        ranges: list[ByteRange] = []
        for file in files:
            start = path.stat().st_size if (path := root / file.name).exists() else 0
            ranges += self._split_file(file, start)
        for batch in self._batch_items(ranges):
            self._download_batch([], batch, root)

    def stage_files(self, files: Iterable[RemoteFile], earlier_root: Path) -> None:
        """Copy files to `staging`, reusing what it has and the equal parts in `earlier_root`."""
        missing = [file for file in files if not file.is_copied_to(self.staging)]
        for batch in self._batch_items(f for f in missing if f.size <= self.chunk_bytes):
            self._download_batch(batch, [], self.staging)
        for file in (file for file in missing if file.size > self.chunk_bytes):
            target, earlier = self.staging / file.name, earlier_root / file.name
            target.parent.mkdir(parents=True, exist_ok=True)
            if not target.exists() and earlier.is_file():
                shutil.copyfile(earlier, target)
            target.touch()
            ranges = (_add_digest(item, target) for item in self._split_file(file, 0))
            if all(
                self._download_batch([], batch, self.staging) for batch in self._batch_items(ranges)
            ):
                os.truncate(target, file.size)
                os.utime(target, (file.modification_time,) * 2)

    def _split_file(self, file: RemoteFile, start: int) -> list[ByteRange]:
        offsets = range(start, file.size, self.chunk_bytes)
        return [ByteRange(file.name, i, min(self.chunk_bytes, file.size - i)) for i in offsets]

    def _batch_items[Item: (RemoteFile, ByteRange)](
        self, items: Iterable[Item]
    ) -> Iterator[list[Item]]:
        batch: list[Item] = []
        size = 0
        for item in items:
            batch.append(item)
            size += item.size
            if size >= self.batch_bytes or len(batch) >= self.batch_count:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _download_batch(self, files: list[RemoteFile], ranges: list[ByteRange], root: Path) -> bool:
        """Write whole `files` and `ranges` into `root`. Return whether every range still exists."""
        with tempfile.TemporaryDirectory(prefix=".batch-", dir=self.staging) as name:
            directory = Path(name)
            self.download("fetch", directory, names=[file.name for file in files], ranges=ranges)
            for file in files:
                if (source := directory / file.name).is_file():
                    os.utime(source, (file.modification_time,) * 2)
                    (root / file.name).parent.mkdir(parents=True, exist_ok=True)
                    source.replace(root / file.name)
            sources = [directory / ".ranges" / str(index) for index in range(len(ranges))]
            for item, source in zip(ranges, sources, strict=True):
                if source.exists():
                    (target := root / item.name).touch()
                    with target.open("r+b") as output:
                        output.seek(item.offset)
                        output.write(source.read_bytes())
            return all(map(Path.exists, sources))


def _add_digest(item: ByteRange, path: Path) -> ByteRange:
    with path.open("rb") as file:
        file.seek(item.offset)
        return item._replace(digest=hashlib.sha256(file.read(item.size)).hexdigest())
