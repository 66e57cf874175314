"""Groups of an output's values by magnitude, such as densities of 1e19 beside temperatures of 10.

A sum of squares over a whole array sees only its largest values. So each group is fitted and
validated by itself.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray

# The square of a smaller range underflows.
_MIN_RANGE = 1e-150


class ScaleGroups(NamedTuple):
    """Column indices of a flattened output. A column that is in no group is constant.

    Attributes:
        primary: Groups that must each be accurate, the largest values first.
        minor: Far tails and possible rounding noise. They are fitted, but decide no verdict.
    """

    primary: tuple[IntArray, ...]
    minor: IntArray

    @property
    def all_groups(self) -> tuple[IntArray, ...]:
        return (*self.primary, self.minor) if len(self.minor) else self.primary

    def compute_weights(self, variances: FloatArray) -> FloatArray:
        """Return factors on (values,) variances that make every primary group's sum the same.

        They are 1 in the first group, and outside the primary groups.
        """
        weights = np.ones(len(variances))
        for columns in self.primary[1:]:
            weights[columns] = variances[self.primary[0]].sum() / (variances[columns].sum() or 1.0)
        return weights


@dataclass(frozen=True)
class ScaleGrouping:
    """Sorts columns by their range over the runs, and splits them at large gaps.

    Attributes:
        rounding: A column whose range is below this fraction of its own size is constant.
        min_gap: The ratio of consecutive ranges at which a group starts, if it is also
            `min_separation` below the start of the previous group.
        negligible_fraction: Of its group's largest range, below which a column is minor.
        noise_level: A group that scatters around zero is minor if its size is below this, both
            absolutely and relative to the first group.
        min_quartile_fraction: A group is minor if its interquartile range is less than this
            fraction of its range, as ahead of a pulse that only a few runs reach.
        max_groups: Further groups are minor.
        probe_count: The columns of a group on which those two tests are made.
    """

    rounding: float = 1e-13
    min_gap: float = 30.0
    min_separation: float = 100.0
    negligible_fraction: float = 1e-6
    noise_level: float = 1e-6
    min_quartile_fraction: float = 0.01
    max_groups: int = 8
    probe_count: int = 64

    def group_columns(self, values: FloatArray) -> ScaleGroups:
        """Group the columns of (runs, values)."""
        low, high = values.min(axis=0), values.max(axis=0)
        ranges, sizes = high - low, np.maximum(np.abs(low), np.abs(high))
        varying = np.flatnonzero(ranges > np.maximum(self.rounding * sizes, _MIN_RANGE))
        order = varying[np.argsort(-ranges[varying], kind="stable")]
        primary: list[IntArray] = []
        is_minor = np.zeros(len(ranges), dtype=bool)
        is_minor[varying] = True
        for columns in self._split_at_gaps(order, ranges[order]):
            columns = columns[ranges[columns] >= self.negligible_fraction * ranges[columns[0]]]
            probes = values[:, columns[: self.probe_count]]
            if not primary or (
                len(primary) < self.max_groups and self._is_quantity(probes, sizes[order[0]])
            ):
                primary.append(np.sort(columns))
                is_minor[columns] = False
        return ScaleGroups(tuple(primary), np.flatnonzero(is_minor))

    def _split_at_gaps(self, order: IntArray, ranges: FloatArray) -> list[IntArray]:
        starts = [0]
        for index in 1 + np.flatnonzero(ranges[:-1] > self.min_gap * ranges[1:]):
            if ranges[starts[-1]] > self.min_separation * ranges[index]:
                starts.append(int(index))
        return np.split(order, starts[1:]) if len(order) else []

    def _is_quantity(self, values: FloatArray, largest_size: float) -> bool:
        """Return whether (runs, columns) look like neither a far tail nor rounding noise."""
        low, first, third, high = np.quantile(values, [0, 0.25, 0.75, 1], axis=0)
        is_tail = np.median((third - first) / (high - low)) < self.min_quartile_fraction
        is_tiny = np.abs(values).max() < self.noise_level * min(largest_size, 1.0)
        return not (is_tail or (is_tiny and np.mean((low <= 0) & (high >= 0)) >= 0.5))


def group_by_scale(values: FloatArray) -> ScaleGroups:
    """Group the columns of (runs, values) with the default thresholds."""
    return ScaleGrouping().group_columns(values)


def compute_scale_weights(values: FloatArray) -> FloatArray:
    """Return `ScaleGroups.compute_weights` for the columns of (runs, values), shape (values,)."""
    groups = group_by_scale(values)
    if len(groups.primary) < 2:
        return np.ones(values.shape[1])
    return groups.compute_weights(values.var(axis=0))
