"""Replaying a request on a CPU whose rounding differs from that of its earlier calls."""

from collections.abc import Container, Iterable
from functools import cached_property

import numpy as np

from fabneso_plus.campaign.run_store import RunRecord
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace

# Optimisers amplify rounding errors. A stored value matches within this fraction of the prior's
# interquartile range, and of the value itself, which matters under a log-uniform prior.
_TOLERANCE, _RELATIVE_TOLERANCE = 1e-5, 1e-2
# Every other point must be this many times further away, or it may be a finite-difference step.
_MIN_SEPARATION = 100


class ReplayIndex:
    """The points of `records`, which replace requested points that differ only by rounding.

    Args:
        used_keys: The runs that this call has already used. Their points replace no other.
    """

    def __init__(
        self, space: ParameterSpace, records: Iterable[RunRecord], used_keys: Container[str]
    ) -> None:
        rows = ((tuple(map(r.parameters.get, space.names)), r.key) for r in records)
        self._keys = {row: key for row, key in rows if all(isinstance(v, int | float) for v in row)}
        self._space, self._used_keys = space, used_keys
        self._replacements: dict[tuple[float, ...], FloatArray] = {}

    def snap_points(self, points: FloatArray) -> FloatArray:
        """Return `points`, shape (runs, parameters), with stored points in place of near ones."""
        if not self._keys or not points.size:
            return points
        snapped = points.copy()
        for index, row in enumerate(map(tuple, points.tolist())):
            if row not in self._keys:
                if row not in self._replacements:
                    self._replacements[row] = self._find_replacement(points[index], points)
                snapped[index] = self._replacements[row]
        return snapped

    @cached_property
    def _sorted_points(self) -> FloatArray:
        return np.array(sorted(self._keys), dtype=float, order="F")

    @cached_property
    def _widths(self) -> FloatArray:
        levels = np.repeat([[0.25], [0.75]], self._space.dimension, axis=1)
        return np.maximum(np.ptp(self._space.map_from_unit_cube(levels), axis=0), 1e-100)

    def _find_replacement(self, point: FloatArray, batch: FloatArray) -> FloatArray:
        stored, widths = self._sorted_points, self._widths
        tolerances = np.minimum(_TOLERANCE * widths, _RELATIVE_TOLERANCE * np.abs(point))

        def select_neighbours(radius: float) -> FloatArray:
            """Return the stored points whose first value is within `radius`."""
            start = np.searchsorted(stored[:, 0], point[0] - radius, "left")
            return stored[start : np.searchsorted(stored[:, 0], point[0] + radius, "right")]

        def compute_distances(others: FloatArray) -> FloatArray:
            return np.asarray((np.abs(others - point) / widths).max(axis=1))

        matches = select_neighbours(tolerances[0])
        matches = matches[(np.abs(matches - point) <= tolerances).all(axis=1)]
        if not len(matches):
            return point
        match = matches[compute_distances(matches).argmin()]
        radius = _MIN_SEPARATION * compute_distances(matches).min()
        distances = compute_distances(np.vstack([select_neighbours(radius * widths[0]), batch]))
        is_isolated = np.sum((distances > 0) & (distances < radius)) == 1
        is_used = self._keys[tuple(match.tolist())] in self._used_keys
        return match if is_isolated and not is_used else point
