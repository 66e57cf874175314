"""The locations of state values and sensors, and the radius of a sensor's influence."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray

_BLOCK_VALUES = 2**18  # bounds the size of temporary arrays


@dataclass(frozen=True)
class Localization:
    """Neighbour queries, and a radius learnt from the ensemble's correlations.

    Attributes:
        state_points, sensor_points: Shape (state values, axes) and (sensors, axes).
        period: The length of each axis, or 0 where it is not periodic.
        sampled_sensors, sampled_ranks: The numbers of sensors and distances to correlate.
        discount: The weight of the past in the running mean of squared correlations.
        candidate_count: The number of radii to compare.
        max_neighbours: Bounds the sensors in range of a learnt radius, and so an update's cost.
    """

    state_points: FloatArray
    sensor_points: FloatArray
    period: FloatArray
    sampled_sensors: int = 64
    sampled_ranks: int = 48
    discount: float = 0.9
    candidate_count: int = 120
    max_neighbours: int = 300

    def iterate_neighbourhoods(
        self, sensors: IntArray, *radii: float
    ) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield the state values in range of each sensor, with tapers of shape (radii, values)."""
        size = max(1, _BLOCK_VALUES // len(self.state_points))
        for start in range(0, len(sensors), size):
            centres = self._wrap_points(self.sensor_points[sensors[start : start + size]])
            matches = self._state_tree.query_ball_point(centres, 2 * max(radii), return_sorted=True)
            counts = list(map(len, matches))
            indices, ends = np.concatenate(matches).astype(int), np.cumsum(counts)[:-1]
            distances = self._measure_distances(indices, np.repeat(centres, counts, axis=0))
            tapers = compute_taper(distances / np.array(radii)[:, None])
            yield from zip(np.split(indices, ends), np.split(tapers, ends, axis=1), strict=True)

    def find_sensors(self, points: FloatArray, radius: float) -> tuple[IntArray, FloatArray]:
        """Return the sensors nearest to (points, axes) and their tapers, both (points, count)."""
        points, tree = self._wrap_points(points), self._sensor_tree
        count = max(1, tree.query_ball_point(points, 2 * radius, return_length=True).max())
        distances, sensors = tree.query(points, k=range(1, count + 1))
        return sensors, compute_taper(distances / radius)

    def update_correlations(
        self, previous: FloatArray | None, members: FloatArray, predicted: FloatArray
    ) -> FloatArray:
        """Return the mean squared correlation of sensors with state values, shape (distances,).

        `members` has shape (members, dimension), and `predicted` (sensors, members).
        """
        sensors, values, rows, _, _ = self._sampled_pairs
        state = _normalise_rows(members.T[values])[rows]
        squares = ((state @ _normalise_rows(predicted[sensors])[..., None])[..., 0] ** 2).mean(
            axis=0
        )
        return (
            squares
            if previous is None
            else self.discount * previous + (1 - self.discount) * squares
        )

    def select_radius(self, correlations: FloatArray, member_count: float) -> float:
        """Return the radius whose tapered covariances have the minimum expected error.

        The best taper is the fraction of the squared correlation that is not sampling noise
        (Ménétrier, Montmerle, Michel and Berre 2015).
        """
        (radii, tapers), counts = self._candidates, self._sampled_pairs[-1]
        signal = correlations - (1 - correlations) ** 2 / (member_count - 1)
        return float(radii[np.argmin((tapers**2 * correlations - 2 * tapers * signal) @ counts)])

    def _measure_distances(self, values: IntArray | slice, points: FloatArray) -> FloatArray:
        offsets = self.state_points[values] - points
        offsets -= self.period * np.rint(offsets / np.where(self.period > 0, self.period, 1))
        return np.sqrt((offsets**2).sum(axis=-1))

    @cached_property
    def _sampled_pairs(self) -> tuple[IntArray, IntArray, IntArray, FloatArray, IntArray]:
        """Sensors; state values; (sensors, ranks) indices of those; rank distances and sizes."""
        points, size = self.sensor_points, len(self.state_points)
        sensors = np.unique(np.linspace(0, len(points) - 1, self.sampled_sensors).astype(int))
        ranks = np.unique(np.geomspace(1, size, self.sampled_ranks).round()).astype(int) - 1
        all_distances = (self._measure_distances(slice(None), point) for point in points[sensors])
        pairs = np.array([np.argsort(row, kind="stable")[ranks] for row in all_distances])
        distances = self._measure_distances(pairs, points[sensors, None]).mean(axis=0)
        values, rows = np.unique(pairs, return_inverse=True)
        return sensors, values, rows.reshape(pairs.shape), distances, np.diff(ranks, prepend=-1)

    @cached_property
    def _candidates(self) -> tuple[FloatArray, FloatArray]:
        sensors, _, _, distances, _ = self._sampled_pairs
        positive = distances[distances > 0] if distances.any() else np.ones(1)
        points = self._wrap_points(self.sensor_points[sensors])
        limits, _ = self._sensor_tree.query(points, [self.max_neighbours])
        # At 100 times the largest distance, the taper is 1 in effect.
        max_radius = np.clip(np.median(limits) / 2, positive.min(), 100 * positive.max())
        radii = np.geomspace(positive.min(), max_radius, self.candidate_count)
        return radii, compute_taper(distances / radii[:, None])

    @cached_property
    def _state_tree(self) -> Any:
        return self._build_tree(self.state_points)

    @cached_property
    def _sensor_tree(self) -> Any:
        return self._build_tree(self.sensor_points)

    def _build_tree(self, points: FloatArray) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self._wrap_points(points), boxsize=self.period if self.period.any() else None)

    def _wrap_points(self, points: FloatArray) -> FloatArray:
        length = np.where(self.period > 0, self.period, 1)
        # Twice, as the remainder of a tiny negative number is the period itself.
        return np.where(self.period > 0, points % length % length, points)


def compute_taper(ratio: FloatArray) -> FloatArray:
    """Return Gaspari and Cohn's (1999) function of distance over radius: 1 at 0, and 0 from 2."""
    near, far = np.minimum(ratio, 1), np.clip(ratio, 1, 2)
    inner = 1 + near**2 * (-5 / 3 + near * (5 / 8 + near * (1 / 2 - near / 4)))
    outer = (2 - far) ** 4 * (far**2 + 2 * far - 1 / 2) / (12 * far)
    return np.where(ratio <= 1, inner, outer)


def _normalise_rows(rows: FloatArray) -> FloatArray:
    centred = rows - rows.mean(axis=-1, keepdims=True)
    norms = np.linalg.norm(centred, axis=-1, keepdims=True)
    return centred / np.where(norms > 0, norms, 1)
