"""A large output of many runs, which is read in blocks of columns and never held whole."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fabneso_plus.uq.core.arrays import FloatArray

# An output with more values in each run is analysed in blocks, and reported in HDF5 only.
MAX_ORDINARY_VALUES = 50_000
_BLOCK_VALUES = 1 << 21


@dataclass(frozen=True, eq=False)
class LazyRows(NDArrayOperatorsMixin):
    """An array of shape (runs, *row_shape). Whatever it does not define itself loads all of it.

    Attributes:
        rows: For each run an array, None for NaN, or an object that has ``__array__`` and
            ``read_slice(start, stop)``, which returns a range of its flattened values.
    """

    rows: Sequence[Any]
    row_shape: tuple[int, ...]

    @classmethod
    def concatenate(cls, arrays: Sequence[Any]) -> LazyRows:
        parts = (array.rows if isinstance(array, cls) else array for array in arrays)
        return cls([row for part in parts for row in part], arrays[0].shape[1:])

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.row_shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self.rows)

    def flatten_rows(self) -> LazyRows:
        return LazyRows(self.rows, (math.prod(self.row_shape),))

    def __getitem__(self, index: Any) -> Any:
        """Select rows lazily. One row, or some columns of a matrix, are returned as an array."""
        if isinstance(index, tuple):
            if self.ndim == len(index) == 2 and isinstance(index[0], slice):
                return np.array([np.array(row[index[1]]) for row in self[index[0]]])
            return np.asarray(self)[index]
        indices = np.arange(len(self))[index]
        if indices.ndim:
            return LazyRows([self.rows[i] for i in indices], self.row_shape)
        row = self.rows[indices]
        return (
            np.full(self.row_shape, np.nan)
            if row is None
            else np.asarray(row).reshape(self.row_shape)
        )

    def __iter__(self) -> Iterator[FloatArray]:
        return map(self.__getitem__, range(len(self)))

    def min(self, axis: int | None = None) -> Any:
        return reduce(np.minimum, self) if axis == 0 else np.asarray(self).min(axis)

    def max(self, axis: int | None = None) -> Any:
        return reduce(np.maximum, self) if axis == 0 else np.asarray(self).max(axis)

    def read_columns(self, start: int, stop: int) -> FloatArray:
        """Return a range of the flattened rows, shape (runs, stop - start)."""
        block = np.empty((len(self), stop - start))
        for target, row in zip(block, self.rows, strict=True):
            if isinstance(row, np.ndarray):
                target[:] = row.ravel()[start:stop]
            else:
                target[:] = np.nan if row is None else row.read_slice(start, stop)
        return block

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        values = self.read_columns(0, math.prod(self.row_shape)).reshape(self.shape)
        return np.asarray(values, dtype=dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        arrays = [np.asarray(item) if isinstance(item, LazyRows) else item for item in operands]
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)


def iterate_column_blocks(values: Any) -> Iterator[tuple[slice, FloatArray]]:
    """Yield (columns, block) over the flattened rows of `values`. An array is one block."""
    count = math.prod(values.shape[1:])
    if not isinstance(values, LazyRows):
        yield slice(0, count), values.reshape(len(values), count)
        return
    step = max(_BLOCK_VALUES // max(len(values), 1), 1024)
    for start in range(0, count, step):
        stop = min(start + step, count)
        yield slice(start, stop), values.read_columns(start, stop)
