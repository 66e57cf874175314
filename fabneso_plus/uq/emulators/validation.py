"""Cross-validation of any emulator, and calibration of its prediction intervals."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtr

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.emulator import Emulator, FitFunction, Prediction, TrainingData
from fabneso_plus.uq.core.error_bars import SurrogateError
from fabneso_plus.uq.core.scale_groups import ScaleGroups, compute_scale_weights, group_by_scale
from fabneso_plus.uq.gp.fitting import find_varying_columns
from fabneso_plus.uq.gp.kernels import find_nearest_indices
from fabneso_plus.uq.gp.replicates import ReplicateGroups, split_folds

NORMAL_95 = 1.959964


@dataclass(frozen=True)
class CrossValidation:
    """Each run's values and their prediction from the other runs, all of shape (runs, values).

    Attributes:
        weights: The runs' Voronoi weights, shape (runs,), if the design is clustered.
        new_point_variance: The mean predictive variance at new points, summed over the values.
        max_variance_ratio: Of that to the held-out variance; above it, validation is optimistic.
        min_runs_to_narrow: With fewer runs, intervals are only ever widened.
        narrowed_coverage: The coverage that narrowed 95% intervals retain.
    """

    values: FloatArray
    mean: FloatArray
    variance: FloatArray
    weights: FloatArray | None = None
    new_point_variance: float = 0.0
    max_variance_ratio: ClassVar[float] = 4.0
    min_runs_to_narrow: ClassVar[int] = 300
    narrowed_coverage: ClassVar[float] = 0.97

    def __getitem__(self, index: Any) -> CrossValidation:
        return CrossValidation(self.values[index], self.mean[index], self.variance[index])

    @cached_property
    def is_constant(self) -> bool:
        return not find_varying_columns(self.values).any()

    @cached_property
    def is_optimistic(self) -> bool:
        """Whether held-out runs are much easier to predict than new points, as on a grid."""
        held_out_variance = self._average_runs(self.variance).sum()
        return self.new_point_variance > self.max_variance_ratio * held_out_variance

    @cached_property
    def nrmse(self) -> float:
        """The root-mean-square error over the runs' standard deviation; NaN for a constant.

        It is that of the worst primary scale group. If the validation is optimistic, the predicted
        error at new points is a lower bound.
        """
        if self.is_constant:
            return math.nan
        variances, errors = self._variances_and_errors
        predicted = self.new_point_variance * self.is_optimistic / (variances.sum() or 1.0)
        ratios = [errors[item].sum() / variances[item].sum() for item in self.scale_groups.primary]
        return math.sqrt(max([predicted, *ratios]))

    @cached_property
    def scale_groups(self) -> ScaleGroups:
        return group_by_scale(self.values)

    def estimate_surrogate_error(self) -> SurrogateError:
        """Return each value's unexplained fraction of the variance, for error bars."""
        variances, errors = self._variances_and_errors
        if self.is_optimistic:
            errors = np.maximum(errors, self.nrmse**2 * variances)
        return SurrogateError(errors / np.where(variances > 0, variances, np.inf), len(self.values))

    def find_inaccurate_minor_values(self, max_error: float) -> IntArray:
        """Return the columns that `nrmse` omits, and whose own error exceeds `max_error`."""
        (variances, errors), columns = self._variances_and_errors, self.scale_groups.minor
        return columns[errors[columns] > max_error**2 * variances[columns]]

    @cached_property
    def _variances_and_errors(self) -> tuple[FloatArray, FloatArray]:
        variances = self._average_runs((self.values - self._average_runs(self.values)) ** 2)
        return variances, self._average_runs((self.values - self.mean) ** 2)

    @cached_property
    def standardised_errors(self) -> FloatArray:
        """Errors over their predicted standard deviations, shape (runs, varying values)."""
        columns = find_varying_columns(self.values)
        values = self.values[:, columns]
        rounding = 1e-14 * np.abs(values).max(axis=0, initial=0.0)
        return (values - self.mean[:, columns]) / (np.sqrt(self.variance[:, columns]) + rounding)

    def compute_coverage(self, std_factor: float = 1.0) -> float:
        """Return the fraction of values inside their scaled 95% intervals; NaN for a constant."""
        is_covered = np.abs(self.standardised_errors) <= NORMAL_95 * std_factor
        return math.nan if self.is_constant else float(self._average_runs(is_covered).mean())

    @property
    def widening_factor(self) -> float:
        """The factor of at least 1 on the standard deviation that gives 95% coverage."""
        if self.is_constant:
            return 1.0
        # The term 1/runs is the finite-sample correction of conformal prediction.
        errors, level = np.abs(self.standardised_errors), 0.95 * (1 + 1 / len(self.values))
        limit = np.quantile(errors, min(level, 0.99))
        if self.weights is not None:
            weights = np.broadcast_to(self.weights[:, None], errors.shape)
            limit = max(limit, np.quantile(errors, 0.95, method="inverted_cdf", weights=weights))
        return max(float(limit) / NORMAL_95, 1.0)

    @property
    def narrowing_factor(self) -> float:
        """A factor of at most 1, for intervals that many runs show to be too wide."""
        if self.is_constant or self.is_optimistic or len(self.values) < self.min_runs_to_narrow:
            return 1.0
        return self.compute_narrowing_factor()

    def compute_narrowing_factor(self, max_error: float = 5.0, min_factor: float = 0.1) -> float:
        """Narrow to `narrowed_coverage`, but leave no standardised error above `max_error`."""
        errors = np.abs(self.standardised_errors)
        factor = np.quantile(errors, self.narrowed_coverage) / NORMAL_95
        return float(np.clip(max(factor, errors.max() / max_error), min_factor, 1))

    def compute_crps(self) -> FloatArray:
        """Return the CRPS (Gneiting and Raftery 2007) over the output's std, shape (runs,)."""
        factors = np.sqrt(compute_scale_weights(self.values))
        errors, std = factors * (self.values - self.mean), factors * np.sqrt(self.variance)
        output_std = np.sqrt(np.mean(factors**2 * self.values.var(axis=0)))
        standardised = errors / (std + 1e-12 * output_std)
        density = np.exp(-(standardised**2) / 2) / np.sqrt(2 * np.pi)
        scores = errors * (2 * ndtr(standardised) - 1) + std * (2 * density - 1 / np.sqrt(np.pi))
        return scores.mean(axis=1) / output_std

    def _average_runs(self, array: FloatArray) -> FloatArray:
        return np.average(array, axis=0, weights=self.weights)


def cross_validate_emulator(
    emulator: Emulator, fit: FitFunction, training: TrainingData, generator: np.random.Generator
) -> CrossValidation:
    """Use the emulator's own cross-validation, or else refit it on folds."""
    held_out = emulator.cross_validate() or predict_by_folds(fit, training, generator)
    return CrossValidation(training.values, *held_out)


def sample_columns(values: FloatArray, count: int = 2048) -> IntArray:
    """Return up to `count` columns of (runs, values) on which to validate a large output.

    Half are evenly spaced. The others follow the variance, which may lie in a small region.
    """
    variances = np.cumsum(values.var(axis=0) * compute_scale_weights(values))
    levels = (np.arange(count // 2) + 0.5) / (count // 2)
    by_variance = np.searchsorted(variances, levels * variances[-1])
    return np.union1d((levels * len(variances)).astype(int), by_variance)


def compute_voronoi_weights(
    points: FloatArray, samples: FloatArray, max_inputs: int = 10, max_ess_fraction: float = 0.55
) -> FloatArray | None:
    """Return the fraction of (samples, inputs) nearest to each of (runs, inputs), shape (runs,).

    They remove the bias of clustered runs from an error. The result is None above `max_inputs`,
    where distances are uninformative, and above `max_ess_fraction`, which random designs exceed.
    """
    if points.shape[1] > max_inputs:
        return None
    groups = ReplicateGroups.from_points(points)
    nearest = find_nearest_indices(samples, groups.points)
    counts = 0.1 + np.bincount(nearest, minlength=len(groups.points))
    if counts.sum() ** 2 > max_ess_fraction * len(counts) * (counts**2).sum():
        return None
    return (counts / groups.counts)[groups.group_indices] / counts.sum()


def predict_by_folds(
    fit: FitFunction, training: TrainingData, generator: np.random.Generator
) -> Prediction:
    """Predict each fold by a fit to the others, shape (runs, values)."""
    mean, variance = np.empty_like(training.values), np.empty_like(training.values)
    for rows in split_folds(training.points, generator):
        mean[rows], variance[rows] = fit(training[~rows], generator).predict(training.points[rows])
    return Prediction(mean, variance)
