"""Projections of the NROY space onto one or two parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.history_matching.waves import HistoryMatchState


@dataclass(frozen=True)
class Projections:
    """Histograms of equal prior probability per bin, over a window around the state's samples.

    Attributes:
        margin: The window's padding, relative to the range of the samples.
        probe_count: The perturbed samples at which the implausibility is minimised.
        max_perturbation: Of the square root of their relative displacement, which is clipped at 1.
        tail_probability: An unbounded prior is truncated here, or at the outermost sample.
    """

    state: HistoryMatchState
    bin_count: int = 20
    margin: float = 0.25
    probe_count: int = 20_000
    max_perturbation: float = 1.3
    tail_probability: float = 1e-3

    @cached_property
    def positions(self) -> FloatArray:
        return self.state.model.space.independent_space.map_to_unit_cube(self.state.samples)

    def compute_edges(self, index: int) -> FloatArray:
        """Return the bin edges of parameter `index` in its own units, shape (bins + 1,)."""
        space, edges = self.state.model.space, self._unit_edges[index]
        (lower, upper), column = space.bounds[:, index], self.positions[:, index]
        if space.is_integer[index]:
            return lower - 0.5 + edges * (upper - lower + 1)
        tail = min(column.min(), 1 - column.max(), self.tail_probability) * math.isinf(upper)
        positions = np.full((len(edges), space.dimension), 0.5)
        positions[:, index] = np.clip(edges, tail, 1 - tail)
        return space.independent_space.map_from_unit_cube(positions)[:, index]

    def compute_optical_depth(self, indices: Sequence[int]) -> FloatArray:
        """Return the NROY fraction of each bin, with an axis for each parameter in `indices`."""
        edges = [self._unit_edges[index] for index in indices]
        density = np.histogramdd(self.positions[:, indices], edges, density=True)[0]
        if not (prior := self.state.model.prior).is_independent:
            # The prior is not uniform over the bins.
            volumes = math.prod(np.ix_(*map(np.diff, edges)))
            counts = np.histogramdd(self._prior_positions[:, indices], edges)[0]
            prior_density = np.maximum(counts, 1) / len(self._prior_positions) / volumes
            density /= prior_density * prior.feasible_fraction
        return np.minimum(density * self.state.waves[-1].volume, 1.0)

    def compute_min_implausibility(self, first: int, second: int) -> FloatArray:
        """Return an upper bound on the minimum in each bin, shape (first's bins, second's bins)."""
        bins, implausibility = self._probes
        minima = np.full([len(self._unit_edges[index]) - 1 for index in (first, second)], np.inf)
        np.minimum.at(minima, (bins[first], bins[second]), implausibility)
        return minima

    @cached_property
    def _prior_positions(self) -> FloatArray:
        prior, generator = self.state.model.prior, create_generator(0, "projected prior")
        return prior.independent_space.map_to_unit_cube(
            prior.draw_samples(5 * self.probe_count, generator)
        )

    @cached_property
    def _window(self) -> FloatArray:
        lower, upper = self.positions.min(axis=0), self.positions.max(axis=0)
        padding = self.margin * (upper - lower) + 1e-9
        return np.clip([lower - padding, upper + padding], 0, 1)

    @cached_property
    def _unit_edges(self) -> list[FloatArray]:
        space, (lower, upper) = self.state.model.space, self._window
        edges = list(np.linspace(lower, upper, self.bin_count + 1).T)
        for index in np.flatnonzero(space.is_integer):
            count = np.ptp(space.bounds[:, index]) + 1
            inner, last = np.floor(edges[index] * count), np.ceil(upper[index] * count)
            edges[index] = np.union1d(inner, last) / count
        return edges

    @cached_property
    def _probes(self) -> tuple[list[IntArray], FloatArray]:
        generator, (lower, upper) = create_generator(0, "projections"), self._window
        starts = self.positions[generator.integers(len(self.positions), size=self.probe_count)]
        offsets = generator.uniform(lower, upper, starts.shape) - starts
        scales = np.minimum(generator.uniform(0, self.max_perturbation, (len(starts), 1)) ** 2, 1)
        positions = np.vstack([self.positions, starts + scales * offsets])
        pairs = zip(self._unit_edges, positions.T, strict=True)
        bins = [np.searchsorted(edges[1:-1], column) for edges, column in pairs]
        points = self.state.model.space.independent_space.map_from_unit_cube(positions)
        return bins, self.state.model.compute_implausibility(points)
