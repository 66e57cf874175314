"""The points of a regression, and their importance weights."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs, Simulator
from fabneso_plus.uq.gp.kernels import find_nearest_indices
from fabneso_plus.uq.pce.basis import count_combinations, has_tails
from fabneso_plus.uq.sampling.designs import sample_random, sample_sobol


@dataclass(frozen=True)
class WeightedRuns:
    """Runs for a regression, with the (runs,) ratio of the prior's density to their design's."""

    runs: Runs
    weights: FloatArray


@dataclass(frozen=True)
class RegressionDesign:
    """A nested sequence of points, spread wider than the prior in parameters with tails.

    Attributes:
        max_sobol_dimension: Above it, a short Sobol sequence aliases terms at every run alike,
            which validation cannot detect, so the points are random.
        tail_shift: How many standard deviations the outermost runs move outwards. Terms of high
            degree have their variance in the tails.
        probe_count: Prior samples that measure the Voronoi cells of existing runs.
        uniform_weight: The part of their weights that is equal, since in many dimensions a few
            central points are nearest to most samples.
    """

    seed: int
    max_sobol_dimension: int = 20
    tail_shift: float = 0.9
    probe_count: int = 4096
    uniform_weight: float = 0.2

    def sample_points(self, space: ParameterSpace, count: int) -> tuple[FloatArray, FloatArray]:
        """Return (count, parameters) distinct points, or all that exist, and their weights."""
        design = sample_sobol if space.dimension <= self.max_sobol_dimension else sample_random
        count = draw_count = int(min(count, count_combinations(space)))
        while True:
            unit = design(draw_count, space.dimension, create_generator(self.seed, "chaos"))
            weights = self._widen_tails(space, unit)
            points = space.map_from_unit_cube(unit)
            rows = np.sort(np.unique(points, axis=0, return_index=True)[1])[:count]
            if len(rows) == count or draw_count > 64 * count:
                return points[rows], weights[rows]
            draw_count *= 2

    def extend_runs(self, sample: WeightedRuns, simulator: Simulator, count: int) -> WeightedRuns:
        """Run as many new points as bring `sample` to `count` runs."""
        if count <= len(sample.runs):
            return sample
        points, weights = self.sample_points(simulator.space, count)
        existing = set(map(tuple, sample.runs.points.tolist()))
        rows = [row for row, point in enumerate(points.tolist()) if tuple(point) not in existing]
        if not (rows := rows[: count - len(sample.runs)]):
            return sample
        runs = Runs.concatenate(sample.runs, simulator.evaluate_points(points[rows]))
        return WeightedRuns(runs, np.append(sample.weights, weights[rows]))

    def weigh_runs(self, space: ParameterSpace, runs: Runs) -> WeightedRuns:
        """Weight runs of unknown design by their Voronoi cells, so that clusters count less."""
        if not len(runs):
            return WeightedRuns(runs, np.zeros(0))
        probes = space.draw_samples(self.probe_count, create_generator(0, "cells"))
        cells = find_nearest_indices(*map(space.map_to_unit_cube, (probes, runs.points)))
        masses = np.bincount(cells, minlength=len(runs)) / self.probe_count
        weights = self.uniform_weight + (1 - self.uniform_weight) * len(runs) * masses
        return WeightedRuns(runs, weights)

    def _widen_tails(self, space: ParameterSpace, unit: FloatArray) -> FloatArray:
        """Move `unit` towards the tails in place, and return the density ratios."""
        columns = has_tails(space)
        shift = self.tail_shift / math.sqrt(max(columns.sum() / 2, 1))
        scores = ndtri(np.clip(unit[:, columns], 1e-9, 1 - 1e-9))
        shifted = scores + shift * np.tanh(scores)
        unit[:, columns] = ndtr(shifted)
        ratios = np.exp((scores**2 - shifted**2) / 2) * (1 + shift / np.cosh(scores) ** 2)
        return ratios.prod(axis=1)
