"""An expansion with its error, and estimates of the truncation error on a grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.scale_groups import ScaleGroups
from fabneso_plus.uq.pce.basis import count_distinct_values
from fabneso_plus.uq.pce.expansion import Expansion, is_varying
from fabneso_plus.uq.pce.polynomials import get_family

# A series whose odd or even terms hold less than this fraction is taken to have none of them.
_ZERO_PARITY_FRACTION = 1e-3
# A value with less than this fraction of the largest variance is scored at that floor.
_MIN_VARIANCE_FRACTION = 0.05


@dataclass(frozen=True)
class ValidatedExpansion:
    """An expansion, and its error relative to the solver.

    Attributes:
        squared_errors: The mean squared error of each value, shape (values,).
        run_errors: The squared error, summed over values, at each run that was left out. It is
            empty where the error is estimated from the decay of the coefficients alone.
        scale_groups: Those of the runs' values.
    """

    expansion: Expansion
    squared_errors: FloatArray
    run_errors: FloatArray
    scale_groups: ScaleGroups

    @property
    def errors(self) -> FloatArray:
        """The unexplained fraction of each value's variance, shape (values,); NaN if constant."""
        return self.squared_errors / np.where(self.expansion.is_varying, self._variances, np.nan)

    @cached_property
    def error(self) -> float:
        """The unexplained fraction of the worst primary scale group's variance; 0 if constant."""
        errors, variances = self.squared_errors, self._variances
        ratios = (errors[group].sum() / variances[group].sum() for group in self._counted_groups)
        return float(max(ratios, default=0.0))

    @cached_property
    def max_error(self) -> float:
        """The largest error of any value, with small variances floored; 0 if constant."""
        errors = [self.error]
        for group in self._counted_groups:
            variances = self._variances[group]
            floored = np.maximum(variances, _MIN_VARIANCE_FRACTION * variances.max())
            errors.append(np.max(self.squared_errors[group] / floored))
        return float(max(errors))

    @cached_property
    def _variances(self) -> FloatArray:
        # A fit that explains nothing has no variance of its own, and misses all there is.
        return np.maximum(self.expansion.variance, self.squared_errors)

    @cached_property
    def _counted_groups(self) -> list[IntArray]:
        is_counted = is_varying(self.expansion.mean, np.sqrt(self._variances))
        groups = (columns[is_counted[columns]] for columns in self.scale_groups.primary)
        return [columns for columns in groups if len(columns)]


def estimate_truncation(
    expansion: Expansion, level_counts: IntArray, *, is_conservative: bool = False
) -> FloatArray:
    """Estimate the variance in degrees too high for the few values that each parameter took.

    Cross-validation on a grid cannot reveal it, since the other runs share its values. Three nodes
    cannot distinguish a line from any odd function; only `is_conservative` allows for that.
    """
    truncation = np.zeros(len(expansion.mean))
    for degrees, level_count, distribution in zip(
        expansion.terms.T, level_counts, expansion.space.distributions, strict=True
    ):
        if (
            degrees.max() < max(level_count - 2, 1)
            or level_count < 2
            or level_count > get_family(distribution).max_degree
        ):
            continue
        by_degree = np.zeros((max(level_count, degrees.max() + 1), len(truncation)))
        by_degree[: degrees.max() + 1] = expansion.sum_variance_by_label(degrees)
        series = by_degree[1:level_count]
        truncation += extrapolate_series(series)
        if len(series) >= (2 if is_conservative else 3):
            has_one_parity = series[::-2].sum(axis=0) < _ZERO_PARITY_FRACTION * series.sum(axis=0)
            truncation += has_one_parity * extrapolate_series(series[-2::-2][::-1])
    return truncation


def estimate_level_truncation(expansion: Expansion, points: FloatArray) -> FloatArray:
    """Return `estimate_truncation` for the parameters whose values repeat from run to run."""
    counts = count_distinct_values(points)
    return estimate_truncation(expansion, np.where(2 * counts <= len(points), counts, 2**20))


def extrapolate_series(series: FloatArray) -> FloatArray:
    """Continue a decaying series of variances, (steps, values), by the ratio of its last two."""
    if len(series) < 2:
        return series[-1]
    return series[-1] * (series[-1] / np.maximum(series[-2:].max(axis=0), np.finfo(float).tiny))
