"""Linear bases for profiles and fields, which account for their truncation error."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.emulator import Prediction
from fabneso_plus.uq.core.lazy_rows import LazyRows
from fabneso_plus.uq.core.reduced_basis import BlockwiseReduction
from fabneso_plus.uq.core.scale_groups import group_by_scale
from fabneso_plus.uq.gp.fitting import find_varying_columns

# The defaults of `fit_principal_components`.
_TOLERANCE, _MIN_SCALE = 1e-10, 1e-2


@dataclass(frozen=True)
class OutputBasis:
    """values = mean + scores @ basis + truncation error, where the scores have unit variance.

    Attributes:
        mean: Shape (values,), as is `truncation_variance`.
        basis: Shape (components, values), in the output's units.
        projection: Maps centred values to scores, shape (values, components).
    """

    mean: FloatArray
    basis: FloatArray
    projection: FloatArray
    truncation_variance: FloatArray

    def compute_scores(self, values: FloatArray) -> FloatArray:
        return (values - self.mean) @ self.projection

    def reconstruct_values(self, scores: FloatArray) -> FloatArray:
        return scores @ self.basis + self.mean

    def select_columns(self, columns: IntArray) -> OutputBasis:
        """Restrict the basis to some values. The result has no projection."""
        variance = self.truncation_variance[columns]
        return OutputBasis(self.mean[columns], self.basis[:, columns], np.empty((0, 0)), variance)

    def expand_prediction(self, scores: Prediction) -> Prediction:
        """Map a prediction of independent scores, (points, components), to (points, values)."""
        variance = scores.variance @ self.basis**2 + self.truncation_variance
        return Prediction(self.reconstruct_values(scores.mean), variance)


def fit_grouped_components(
    values: FloatArray, max_components: int
) -> tuple[OutputBasis, list[int]]:
    """Fit principal components to each scale group of (runs, values), and join them.

    Returns:
        The basis, and the number of its consecutive components that belong to each group.
    """
    groups = group_by_scale(values)
    if len(groups.all_groups) < 2:
        components = fit_principal_components(values, max_components)
        return components, [len(components.basis)]
    parts = [fit_principal_components(values[:, item], max_components) for item in groups.primary]
    if len(groups.minor):
        parts.append(fit_principal_components(values[:, groups.minor], max_components, min_scale=0))
    counts, value_count = [len(part.basis) for part in parts], values.shape[1]
    basis, projection = np.zeros((sum(counts), value_count)), np.zeros((value_count, sum(counts)))
    variance = np.zeros(value_count)
    for part, columns, stop in zip(parts, groups.all_groups, np.cumsum(counts), strict=True):
        rows = slice(stop - len(part.basis), stop)
        basis[rows, columns], projection[columns, rows] = part.basis, part.projection
        variance[columns] = part.truncation_variance
    return OutputBasis(values.mean(axis=0), basis, projection, variance), counts


def fit_blockwise_components(
    values: LazyRows, max_components: int
) -> tuple[OutputBasis, FloatArray, list[int]]:
    """As `fit_grouped_components`, also returning the scores. The basis has no projection."""
    groups = group_by_scale(cast(FloatArray, values))
    min_scales = [_MIN_SCALE] * len(groups.primary) + [0.0] * bool(len(groups.minor))
    reduction = BlockwiseReduction(max_components, _TOLERANCE)
    reduced = reduction.reduce_values(values, groups.all_groups, min_scales)
    variance = (
        reduced.residual_variance + (1e-13 * reduced.mean * reduced.loadings.any(axis=0)) ** 2
    )
    basis = OutputBasis(reduced.mean, reduced.loadings, np.empty((0, 0)), variance)
    return basis, reduced.scores, reduced.counts


def fit_principal_components(
    values: FloatArray,
    max_components: int,
    tolerance: float = _TOLERANCE,
    min_scale: float = _MIN_SCALE,
) -> OutputBasis:
    """Retain components of (runs, values) until the fraction `tolerance` of the variance remains.

    Columns are divided by their standard deviations, but by no less than `min_scale` times the
    largest, so that rounding noise is not amplified. A constant output has no components.
    """
    run_count, mean, is_varying = len(values), values.mean(axis=0), find_varying_columns(values)
    centred = np.where(is_varying, values - mean, 0.0)
    scales = centred.std(axis=0)
    scales = np.maximum(scales, min_scale * scales.max() or 1.0)
    # LAPACK is several times faster on a tall matrix.
    directions, singular_values, _ = np.linalg.svd((centred / scales).T, full_matrices=False)
    tail_sums = np.cumsum(singular_values[::-1] ** 2)[::-1]
    count = min(max_components, run_count - 1, int((tail_sums > tolerance * tail_sums[0]).sum()))
    directions = directions[:, :count] * is_varying[:, None]
    stds = singular_values[:count] / np.sqrt(run_count)
    basis, projection = (directions * stds).T * scales, directions / stds / scales[:, None]
    residuals = centred - (centred @ projection) @ basis
    variance = (residuals**2).sum(axis=0) / max(run_count - 1 - count, 1)
    return OutputBasis(mean, basis, projection, variance + _compute_rounding_variance(values))


def fit_identity_basis(values: FloatArray) -> OutputBasis:
    """Make each varying column of (runs, values) a component of its own."""
    is_varying, scales = find_varying_columns(values), values.std(axis=0)
    selection = np.eye(values.shape[1])[is_varying]
    basis, projection = selection * scales, selection.T / scales[is_varying]
    return OutputBasis(values.mean(axis=0), basis, projection, _compute_rounding_variance(values))


def _compute_rounding_variance(values: FloatArray) -> FloatArray:
    return np.where(find_varying_columns(values), 1e-13 * np.abs(values).max(axis=0), 0.0) ** 2
