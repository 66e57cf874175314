"""Comparing the coordinates of runs, and interpolating their outputs to a common one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fabneso_plus.campaign.array_store import StoredArray
from fabneso_plus.io.series import is_same_coordinate, select_covered
from fabneso_plus.runner.derived_outputs import load_series
from fabneso_plus.solver.protocol import OutputValue
from fabneso_plus.uq.core.arrays import FloatArray

# The rounding of a printed coordinate, as a fraction of its last step.
_STEP_TOLERANCE = 0.01


class Extent(NamedTuple):
    """The last two values of a coordinate, multiplied by `direction` so that they ascend."""

    penultimate: float
    last: float
    direction: int = 1

    @classmethod
    def from_coordinate(cls, coordinate: FloatArray) -> Extent:
        is_descending = coordinate[-1] < coordinate[0] and (np.diff(coordinate) <= 0).all()
        ascending = -coordinate if is_descending else coordinate
        last = float(ascending.max())
        earlier = ascending[ascending < last]
        return cls(float(earlier.max()) if len(earlier) else last, last, -1 if is_descending else 1)

    def is_short_of(self, furthest: Extent) -> bool:
        """Return whether another run continued for a whole step, both its own and this run's.

        Less is what different steps leave between runs with the same end time or domain.
        """
        step = self.last - self.penultimate
        margin = _STEP_TOLERANCE * min(step, furthest.last - furthest.penultimate)
        return (
            self.last < furthest.last - margin
            and self.last <= furthest.penultimate + margin
            and self.last + step <= furthest.last + margin
        )


@dataclass(frozen=True)
class CommonCoordinate:
    """The `points` (points,) along an output's first axis at which all its runs are compared.

    Attributes:
        digest: That of a stored coordinate that equals `points`, which then need not be read.
    """

    points: FloatArray
    digest: str | None = None

    @classmethod
    def from_finest(cls, coordinates: Sequence[Any]) -> CommonCoordinate:
        """Take the coordinate with the most points, the first of them on a tie."""
        finest = max(coordinates, key=len)
        return cls(np.asarray(finest), finest.digest if isinstance(finest, StoredArray) else None)

    def is_equal_to(self, coordinate: Any) -> bool:
        if isinstance(coordinate, StoredArray) and coordinate.digest == self.digest:
            return True
        return is_same_coordinate(self.points, coordinate)

    def restrict_to(self, coordinates: Sequence[Any]) -> CommonCoordinate:
        """Drop the points that any of `coordinates` would have to be extrapolated to."""
        is_covered = np.ones(len(self.points), dtype=bool)
        for coordinate in map(np.asarray, coordinates):
            is_covered &= select_covered(self.points, coordinate.min(), coordinate.max())
        return self if is_covered.all() else CommonCoordinate(self.points[is_covered])

    def align_values(self, output: OutputValue, *, allows_gaps: bool = False) -> Any:
        """Return the output at `points`. Outside its range: NaN if `allows_gaps`, else raise."""
        if self.is_equal_to(output.coordinate):
            return output.values
        series = load_series(output)
        if not allows_gaps:
            return series.interpolate_values(self.points)
        assert series.coordinate is not None
        is_covered = select_covered(self.points, series.coordinate.min(), series.coordinate.max())
        values = np.full((len(self.points), *series.values.shape[1:]), np.nan)
        if is_covered.any():
            values[is_covered] = series.interpolate_values(self.points[is_covered])
        return values
