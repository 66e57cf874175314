"""Designs that put a chosen fraction of their runs where some inequalities hold.

This is the physics-aware sampling of the AQUIFER report, section 5.4. The region and its
complement each get their own space-filling design.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.arrays import BoolArray, FloatArray
from fabneso_plus.uq.core.constraints import evaluate_inequalities
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.sampling.designs import select_farthest_points

# Limits the time spent searching for a very small region.
_MAX_DRAWN_VALUES = 2**26


@dataclass(frozen=True)
class Region:
    """Inequalities in varied and `fixed` parameters, joined by `and` (or `;`) and then by `or`."""

    text: str
    space: ParameterSpace
    fixed: Mapping[str, float]

    def contains(self, points: FloatArray) -> BoolArray:
        """Return whether each of (points, parameters) lies in the region, shape (points,)."""
        variables = {**self.fixed, **self.space.build_variables(points)}
        return np.broadcast_to(evaluate_inequalities(self.text, variables), len(points))


@dataclass(frozen=True)
class RegionSampler:
    """Selects design points from Sobol candidates, and improves them by Lloyd's (1982) iteration.

    Attributes:
        candidates_per_point: Candidates for each point, and at least `min_candidate_count`.
        max_relaxed_points: A larger design takes the Sobol sequence unchanged.
        max_relaxed_dimension: In more dimensions, centroids cluster at the centre of each range.
        iteration_count: Lloyd iterations. The last `stratified_iteration_count` of them space each
            coordinate as a Latin hypercube does, since centroids align and avoid the bounds.
    """

    candidates_per_point: int = 40
    min_candidate_count: int = 4000
    max_relaxed_points: int = 2000
    max_relaxed_dimension: int = 4
    iteration_count: int = 24
    stratified_iteration_count: int = 8

    def sample_design(
        self, region: Region, point_count: int, fraction: float, generator: np.random.Generator
    ) -> FloatArray:
        """Return (point_count, parameters) values, of which `fraction` lie in the region."""
        inside_count = max(round(fraction * point_count), 1)
        counts = inside_count, point_count - inside_count
        inside, outside = self._draw_candidates(region, counts, generator)
        if len(inside) < inside_count:
            raise InputError(
                f"The region '{region.text}' is empty, or too small for {inside_count} distinct "
                f"runs: a search of the ranges found {len(inside)}. Check it, or narrow the ranges."
            )
        # If the complement is too small, the region takes the remaining runs.
        outside_count = min(counts[1], len(outside))
        first = self._select_points(inside, point_count - outside_count, inside[:0])
        second = self._select_points(outside, outside_count, first)
        return region.space.map_from_unit_cube(np.vstack([first, second]))

    def _draw_candidates(
        self, region: Region, counts: tuple[int, int], generator: np.random.Generator
    ) -> list[FloatArray]:
        """Return distinct points of the unit cube inside the region, and outside it."""
        from scipy.stats import qmc

        space = region.space
        sequence = qmc.Sobol(space.dimension, rng=generator)
        sizes = [
            max(count * self.candidates_per_point, self.min_candidate_count)
            if count <= self.max_relaxed_points
            else count
            for count in counts
        ]
        max_draws = max(_MAX_DRAWN_VALUES // max(space.dimension, 16), 20 * counts[0])
        sides: list[list[FloatArray]] = [[], []]
        while sequence.num_generated < max_draws:
            missing = [size - sum(map(len, side)) for size, side in zip(sizes, sides, strict=True)]
            if max(missing) <= 0:
                break
            unit = sequence.random(2**16)
            is_inside = region.contains(space.map_from_unit_cube(unit))
            sides[0].append(unit[is_inside][: missing[0]])
            sides[1].append(unit[~is_inside][: missing[1]])
        return [_drop_duplicates(space, np.vstack(side)) for side in sides]

    def _select_points(self, pool: FloatArray, count: int, existing: FloatArray) -> FloatArray:
        if count > self.max_relaxed_points or not count:
            return pool[:count]
        if pool.shape[1] > self.max_relaxed_dimension:
            # The farthest of many candidates would all lie in the corners.
            return pool[select_farthest_points(pool[: 2 * count], count, existing)]
        rows = select_farthest_points(pool, count, existing)
        levels = np.quantile(pool, (np.arange(len(rows)) + 0.5) / len(rows), axis=0)
        for iteration in range(self.iteration_count):
            cells = KDTree(np.vstack([pool[rows], existing])).query(pool)[1]
            members = np.flatnonzero(cells < len(rows))
            cells = cells[members]
            sums = np.column_stack([np.bincount(cells, axis) for axis in pool[members].T])
            centroids = sums / np.bincount(cells)[:, None]
            if iteration >= self.iteration_count - self.stratified_iteration_count:
                centroids = np.take_along_axis(levels, centroids.argsort(0).argsort(0), axis=0)
            # The centroid of a curved cell may lie outside the region: take the nearest member.
            order = np.lexsort([np.linalg.norm(pool[members] - centroids[cells], axis=1), cells])
            rows = members[order[np.searchsorted(cells[order], np.arange(len(rows)))]]
        return pool[rows]


def _drop_duplicates(space: ParameterSpace, unit: FloatArray) -> FloatArray:
    unit = np.where(space.is_integer, space.map_to_unit_cube(space.map_from_unit_cube(unit)), unit)
    return unit[np.sort(np.unique(unit, axis=0, return_index=True)[1])]


sample_region_design = RegionSampler().sample_design
