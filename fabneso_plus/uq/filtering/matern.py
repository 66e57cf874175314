"""Matern random fields at any points, from Fourier transforms on an enclosing lattice.

The correlation at distance r is ``2^(1-v) / Gamma(v) * (r/l)^v * K_v(r/l)``, for length l and
smoothness v. Along a periodic axis the lattice has the same period; along another it is padded
until its ends are uncorrelated.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import fft, sparse, special

from fabneso_plus.uq.core.arrays import FloatArray

_BLOCK_VALUES = 2**21  # bounds the size of temporary arrays
_STENCIL = np.arange(-1, 3)  # of cubic interpolation


@dataclass(frozen=True)
class MaternCovariance:
    """A stationary field at points of shape (points, axes).

    Attributes:
        period: The length of each axis, or 0 where it is not periodic.
        wall_distances: Each point's distance from a boundary where the field is prescribed.
            The noise decays to zero there, with the variance given by the method of images.
        cutoff: The correlation below which the lattice's ends count as uncorrelated.
        max_aliases: The aliases of the spectrum to sum along each axis.
        nodes_per_length: Over the squared smoothness (up to 4), the nodes per correlation length.
        max_nodes, max_nodes_per_point: The larger of the two bounds the lattice's size.
        min_axis_nodes: The minimum nodes along an axis whose points are unevenly spaced.
    """

    std: FloatArray | float
    length: float
    smoothness: float
    points: FloatArray
    period: FloatArray
    wall_distances: FloatArray | None = None
    cutoff: float = 1e-3
    max_aliases: int = 40
    nodes_per_length: float = 8
    max_nodes: int = 2**18
    max_nodes_per_point: int = 16
    min_axis_nodes: int = 16

    @cached_property
    def variances(self) -> FloatArray:
        variances = np.ones(len(self.points)) * self.std**2
        if self.wall_distances is not None:
            variances *= np.maximum(1 - self.compute_correlations(2 * self.wall_distances), 0)
        return variances

    def compute_correlations(self, distances: FloatArray) -> FloatArray:
        order, ratio = self.smoothness, np.maximum(distances / self.length, 1e-300)
        log = (1 - order) * math.log(2) - special.gammaln(order) + order * np.log(ratio)
        return np.minimum(np.exp(log - ratio + np.log(special.kve(order, ratio))), 1)

    def draw_samples(self, generator: np.random.Generator, count: int) -> FloatArray:
        shape, _ = self._lattice
        root = np.sqrt(self._spectrum)
        blocks = (
            generator.standard_normal((len(rows), *shape)) for rows in self._split_rows(count)
        )
        return np.vstack([self._filter_fields(white, root) for white in blocks])

    def multiply_rows(self, vectors: FloatArray) -> FloatArray:
        blocks = (vectors[rows] @ self._interpolation for rows in self._split_rows(len(vectors)))
        return np.vstack([self._filter_fields(block, self._spectrum) for block in blocks])

    def _split_rows(self, row_count: int) -> list[FloatArray]:
        block_count = min(row_count, 1 + row_count * math.prod(self._lattice[0]) // _BLOCK_VALUES)
        return np.array_split(np.arange(row_count), block_count)

    def _filter_fields(self, fields: FloatArray, gains: FloatArray) -> FloatArray:
        shape = self._lattice[0]
        fields, axes = fields.reshape(-1, *shape), range(1, 1 + len(shape))
        fields = fft.irfftn(fft.rfftn(fields, axes=axes) * gains, shape, axes=axes)
        return fields.reshape(len(fields), -1) @ self._interpolation.T

    @cached_property
    def _lattice(self) -> tuple[tuple[int, ...], FloatArray]:
        """The number of nodes along each axis, and their spacing."""
        distances = self.length * np.arange(1, 200) / 2
        padding = distances[np.argmax(self.compute_correlations(distances) < self.cutoff)]
        spans = np.where(self.period > 0, self.period, np.ptp(self.points, axis=0) + padding)
        max_nodes = max(self.max_nodes, self.max_nodes_per_point * len(self.points))
        # Rough fields need a fine lattice for accurate interpolation.
        target = self.length * min(self.smoothness, 2) ** 2 / self.nodes_per_length
        target = max(target, (spans.prod() / max_nodes) ** (1 / len(spans)))
        spacing = np.array(
            [self._select_spacing(axis, span, target) for axis, span in enumerate(spans)]
        )
        counts = np.ceil(spans / spacing - 1e-6).astype(int)
        padded = [fft.next_fast_len(count, real=True) for count in counts]
        return tuple(np.where(self.period > 0, counts, padded).tolist()), spacing

    def _select_spacing(self, axis: int, span: float, target: float) -> float:
        """Use the points' spacing if it is even: they then need no interpolation."""
        offsets = self.points[:, axis] - self.points[:, axis].min()
        positive = offsets[offsets > 1e-9 * span]
        step = positive.min() if positive.size else span
        cells = np.append(offsets, self.period[axis]) / step
        if step > target / 4 and np.allclose(cells, cells.round(), rtol=0, atol=1e-6):
            return float(step)
        return span / max(math.ceil(span / target), self.min_axis_nodes)

    @cached_property
    def _spectrum(self) -> FloatArray:
        """The eigenvalues of the correlation on the lattice, laid out as by a real transform."""
        shape, spacing = self._lattice
        axis_count, order = len(shape), self.smoothness
        wavenumbers = [
            2 * np.pi * self.length * fft.fftfreq(*axis)
            for axis in zip(shape, spacing, strict=True)
        ]
        cell = 2 * np.pi * self.length / spacing
        density = np.zeros(shape)
        # Aliases are summed out to about the same wavenumber along each axis.
        alias_counts = np.minimum(np.round(2 * cell.max() / cell), self.max_aliases).astype(int)
        for alias in itertools.product(*(range(-n, n + 1) for n in alias_counts)):
            squares = [(k + shift) ** 2 for k, shift in zip(wavenumbers, alias * cell, strict=True)]
            density += (1 + reduce(np.add.outer, squares)) ** -(order + axis_count / 2)
        # The density is a Student's t. The tail beyond the summed aliases is white noise.
        density *= cell.prod() * special.poch(order, axis_count / 2) / np.pi ** (axis_count / 2)
        volume = np.prod(cell * (2 * alias_counts + 1))
        radius_squared = (volume * math.gamma(axis_count / 2 + 1)) ** (2 / axis_count) / np.pi
        density += special.betainc(order, axis_count / 2, 1 / (1 + radius_squared))
        return (density / density.mean())[..., : shape[-1] // 2 + 1]

    @cached_property
    def _interpolation(self) -> Any:
        """Cubic interpolation from the lattice, scaled to give each point its exact variance."""
        shape, spacing = self._lattice
        position = (self.points - self.points.min(axis=0)) / spacing
        position = np.where(np.abs(position - position.round()) < 1e-6, position.round(), position)
        stencil = _STENCIL if np.any(position % 1) else np.zeros(1, dtype=int)
        offsets = np.array(list(itertools.product(stencil, repeat=len(shape))))
        weights = np.ones((len(position), len(offsets)))
        for axis, node in itertools.product(range(len(shape)), stencil):
            is_other = offsets[:, axis] != node
            weights[:, is_other] *= (position[:, [axis]] % 1 - node) / (
                offsets[is_other, axis] - node
            )
        lags = tuple(((offsets[:, None] - offsets) % shape).T)
        correlations = fft.irfftn(self._spectrum, shape)[lags]
        weights *= np.sqrt(self.variances / (weights @ correlations * weights).sum(axis=1))[:, None]
        nodes = np.floor(position).astype(int)[:, None] + offsets
        columns = np.ravel_multi_index(tuple(np.moveaxis(nodes, -1, 0)), shape, mode="wrap")
        rows = np.repeat(np.arange(len(position)), len(offsets))
        size = (len(position), math.prod(shape))
        return sparse.csr_array((weights.ravel(), (rows, columns.ravel())), shape=size)
