"""Covariances of Gaussian noise, which can be used without being formed as a matrix."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.arrays import FloatArray

# An array, or a SciPy CSR array, of shape (sensors, dimension).
type Operator = Any
BLOCK_VALUES = 2**22  # bounds the size of temporary arrays


class Covariance(Protocol):
    @property
    def variances(self) -> FloatArray:
        """The diagonal, shape (dimension,)."""

    def draw_samples(self, generator: np.random.Generator, count: int) -> FloatArray:
        """Return a new array of zero-mean samples, shape (count, dimension)."""

    def multiply_rows(self, rows: FloatArray) -> FloatArray:
        """Multiply each row of (rows, dimension) by the covariance."""


@dataclass(frozen=True)
class DiagonalCovariance:
    """Independent values. `std` has shape (dimension,), and may contain zeros."""

    std: FloatArray

    @property
    def variances(self) -> FloatArray:
        return self.std**2

    def draw_samples(self, generator: np.random.Generator, count: int) -> FloatArray:
        if not self.std.any():
            return np.zeros((count, len(self.std)))
        # Samples lie along the fast axis: NumPy is slow to broadcast over a short last one.
        samples = generator.standard_normal((len(self.std), count))
        samples *= self.std[:, None]
        return samples.T

    def multiply_rows(self, rows: FloatArray) -> FloatArray:
        return rows * self.variances


@dataclass(frozen=True)
class DenseCovariance:
    """A symmetric positive semidefinite matrix, shape (dimension, dimension)."""

    matrix: FloatArray

    def __post_init__(self) -> None:
        scale = np.sqrt(np.abs(np.outer(self.variances, self.variances)))
        if np.any(np.abs(self.matrix - self.matrix.T) > 1e-8 * scale):
            raise InputError("the covariance is not symmetric.")
        if np.any(np.abs(self._root.T @ self._root - self.matrix) > 1e-6 * scale):
            raise InputError("the covariance has a negative eigenvalue.")

    @property
    def variances(self) -> FloatArray:
        return np.diag(self.matrix)

    def draw_samples(self, generator: np.random.Generator, count: int) -> FloatArray:
        return generator.standard_normal((count, len(self.matrix))) @ self._root

    def multiply_rows(self, rows: FloatArray) -> FloatArray:
        return rows @ self.matrix

    @cached_property
    def _root(self) -> FloatArray:
        return compute_square_root(self.matrix)


@dataclass(frozen=True)
class BlockDiagonalCovariance:
    """Independent parts of a state, concatenated."""

    blocks: tuple[Covariance, ...]

    @cached_property
    def variances(self) -> FloatArray:
        return np.concatenate([block.variances for block in self.blocks])

    def draw_samples(self, generator: np.random.Generator, count: int) -> FloatArray:
        return np.hstack([block.draw_samples(generator, count) for block in self.blocks])

    def multiply_rows(self, rows: FloatArray) -> FloatArray:
        offsets = np.cumsum([len(block.variances) for block in self.blocks])
        pairs = zip(self.blocks, np.split(rows, offsets[:-1], axis=1), strict=True)
        return np.hstack([block.multiply_rows(columns) for block, columns in pairs])


@dataclass(frozen=True)
class ProjectedCovariance:
    """The products of a covariance C with an observation operator H."""

    covariance: Covariance
    operator: Operator

    @cached_property
    def cross(self) -> FloatArray:
        """H C, shape (sensors, dimension)."""
        return np.vstack(list(self._iterate_blocks()))

    @cached_property
    def at_sensors(self) -> FloatArray:
        """H C H^T, shape (sensors, sensors), without forming `cross`."""
        return np.hstack([self.operator @ block.T for block in self._iterate_blocks()])

    def _iterate_blocks(self) -> Iterator[FloatArray]:
        size = max(1, BLOCK_VALUES // self.operator.shape[1])
        for start in range(0, self.operator.shape[0], size):
            rows = self.operator[start : start + size]
            yield self.covariance.multiply_rows(
                rows if isinstance(rows, np.ndarray) else rows.toarray()
            )


def compute_square_root(matrix: FloatArray) -> FloatArray:
    """Return a square matrix with ``root.T @ root == matrix``, whatever the units of each value.

    The symmetric root of the correlations is unique, so samples do not depend on the BLAS.
    """
    std = np.sqrt(np.maximum(np.diag(matrix), 0))
    scale = np.where(std > 0, std, 1)
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    return (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T * std
