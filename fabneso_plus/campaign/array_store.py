"""The journal's arrays: append-only files of little-endian doubles, which are read on demand."""

import hashlib
import math
import os
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from fabneso_plus.errors import FabNESOError

ARRAY_FILE_SUFFIX = ".bin"
_DTYPE = np.dtype("<f8")


@dataclass(frozen=True, eq=False)
class StoredArray(NDArrayOperatorsMixin):
    """A read-only array that holds no values: every use but that of its shape reads its file.

    Attributes:
        offset: In bytes.
        digest: Equal for arrays with equal values, so that they are stored and compared once.
        checksum: The CRC-32 of its bytes, which is verified on every read.
    """

    path: Path
    offset: int
    shape: tuple[int, ...]
    digest: str
    checksum: int
    is_finite: bool

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def end_offset(self) -> int:
        return self.offset + self.size * _DTYPE.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        values = np.fromfile(self.path, _DTYPE, self.size, offset=self.offset)
        if zlib.crc32(values.data) != self.checksum:
            raise FabNESOError(
                f"{self.path} is corrupt from byte {self.offset}. Restore it from a copy, or "
                "delete it so that the runs whose outputs it holds are made again."
            )
        return np.asarray(values.reshape(self.shape), dtype=dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        arrays = [np.asarray(item) if isinstance(item, StoredArray) else item for item in operands]
        return getattr(ufunc, method)(*arrays, **options)

    def __getitem__(self, index: Any) -> Any:
        # A view would keep the whole array in memory.
        return np.asarray(self)[index].copy()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    @cached_property
    def _verified_size(self) -> int:
        """A slice has no checksum, so the whole array is verified before the first is read."""
        return np.asarray(self).size

    def read_slice(self, start: int, stop: int) -> NDArray[np.float64]:
        """Return the flattened values from `start` to `stop`."""
        count = min(stop, self._verified_size) - start
        return np.fromfile(self.path, _DTYPE, count, offset=self.offset + start * _DTYPE.itemsize)

    def to_reference(self) -> dict[str, Any]:
        """Return the journal's entry for the array. Its keys are part of the format."""
        return {
            "file": self.path.name, "offset": self.offset, "shape": self.shape,
            "digest": self.digest, "crc32": self.checksum, "finite": self.is_finite,
        }  # fmt: skip

    @classmethod
    def from_reference(cls, directory: Path, entry: dict[str, Any]) -> StoredArray:
        path, shape = directory / Path(entry["file"]).name, tuple(entry["shape"])
        return cls(path, entry["offset"], shape, entry["digest"], entry["crc32"], entry["finite"])


class ArrayWriter:
    """Appends arrays to the file `path`, each distinct one once. It is not thread-safe."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._arrays: dict[str, StoredArray] = {}

    def append_array(self, array: Any, *, sync: bool = False) -> StoredArray:
        values = np.ascontiguousarray(array, dtype=_DTYPE)
        checksum = hashlib.sha256(values.data)
        checksum.update(str(values.shape).encode())
        digest = checksum.hexdigest()[:24]
        with self.path.open("ab") as file:
            offset = file.tell()
            if not offset:
                self._arrays.clear()
            if digest in self._arrays:
                return self._arrays[digest]
            file.write(values.data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        fields = values.shape, digest, zlib.crc32(values.data), bool(np.isfinite(values).all())
        return self._arrays.setdefault(digest, StoredArray(self.path, offset, *fields))


def is_finite(array: Any) -> bool:
    """Return whether all values are finite, without reading a `StoredArray`."""
    if isinstance(array, StoredArray):
        return array.is_finite
    return bool(np.isfinite(array).all()) if array.ndim else math.isfinite(array)
