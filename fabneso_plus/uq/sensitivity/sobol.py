"""Sobol indices of an emulator's mean, by quasi-Monte Carlo (Saltelli et al. 2010)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.emulator import iterate_blocks
from fabneso_plus.uq.emulators.moments import CentredPredictor
from fabneso_plus.uq.emulators.surrogate import Surrogate
from fabneso_plus.uq.gp.fitting import find_varying_columns
from fabneso_plus.uq.sampling.designs import sample_sobol

# Beyond this normal score, the cumulative probability is within 1e-12 of 0 or 1.
_MAX_NORMAL_SCORE = 7.0


@dataclass(frozen=True)
class SobolIndices:
    """Of the flattened output. An index is NaN where the output is constant.

    Attributes:
        mean: Shape (values,), as is `variance`.
        first: Shape (parameters, values), as is `total`.
        sampling_errors: The standard error of each parameter's indices, pooled over the values.
        mean_error: The sampling error of `mean`; `std_error` is the relative one of the pooled std.
    """

    mean: FloatArray
    variance: FloatArray
    first: FloatArray
    total: FloatArray
    sampling_errors: FloatArray
    mean_error: FloatArray
    std_error: float


@dataclass(frozen=True)
class SobolEstimator:
    """Increases the sample size for the parameters whose indices are still inaccurate.

    Attributes:
        sample_sizes: Per replicate, tried in turn.
        replicate_count: The number of independent scramblings, which give the standard error.
        tolerance: For the standard error of an index.
        heavy_tail_error: A larger error switches unbounded parameters to importance sampling.
        tail_inflation: Their normal scores grow by this fraction over the root of their count.
        max_predictions: The limit for a further size, as is `max_elements` in array elements.
    """

    sample_sizes: tuple[int, ...] = (1 << 9, 1 << 11, 1 << 13, 1 << 15)
    replicate_count: int = 4
    tolerance: float = 1e-3
    heavy_tail_error: float = 0.02
    tail_inflation: float = 0.7
    max_predictions: int = 1 << 21
    max_elements: int = 1 << 27

    def estimate_indices(
        self, surrogate: Surrogate, name: str, generator: np.random.Generator
    ) -> SobolIndices:
        predictor, dimension = CentredPredictor(surrogate.outputs[name]), surrogate.space.dimension
        is_varying = find_varying_columns(surrogate.outputs[name].example_values)
        budget = min(self.max_predictions, self.max_elements // max(predictor.width, 1))
        indices, errors = np.empty((2, dimension, len(is_varying))), np.full(dimension, np.inf)
        has_tails, count = False, self.replicate_count
        for level, size in enumerate(self.sample_sizes):
            columns = np.flatnonzero(errors > self.tolerance)
            if not len(columns) or (level and size * count * (len(columns) + 2) > budget):
                break
            has_tails |= level > 0 and errors.max() > self.heavy_tail_error
            masks = surrogate.space.feature_columns == columns[:, None]
            arguments = surrogate, columns, size, has_tails, generator
            pairs = (self._sample_pair(*arguments) for _ in range(count))
            replicates = np.array([_estimate_variances(predictor, masks, *pair) for pair in pairs])
            mean, variance, *partial_variances = replicates.mean(axis=0)
            variance = np.where(is_varying, variance, 0.0)
            fractions = np.array(partial_variances) / np.where(variance > 0, variance, np.nan)
            indices[:, columns] = np.split(fractions, 2)
            weights = surrogate.outputs[name].scale_groups.compute_weights(variance)
            pooled = replicates @ (weights * is_varying)
            stds = (pooled[:, 2:] / (pooled[:, 1:2] + 1e-300)).std(axis=0, ddof=1)
            errors[columns] = stds.reshape(2, -1).max(axis=0) / np.sqrt(count)
        total = indices[1].clip(0, 1)
        mean_error = replicates[:, 0].std(axis=0, ddof=1) / np.sqrt(count)
        std_error = pooled[:, 1].std(ddof=1) / (pooled[:, 1].mean() + 1e-300) / np.sqrt(count) / 2
        first = indices[0].clip(0, total)
        return SobolIndices(mean, variance, first, total, errors, mean_error, float(std_error))

    def _sample_pair(
        self,
        surrogate: Surrogate,
        columns: IntArray,
        size: int,
        has_tails: bool,
        generator: np.random.Generator,
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return two independent samples of features, (size, inputs), and weights, (size,)."""
        space, weights = surrogate.space, np.ones(size)
        # `columns` take the first dimensions of the Sobol sequence, which are the most uniform.
        order = np.argsort(np.append(columns, np.setdiff1d(np.arange(space.dimension), columns)))
        unit = sample_sobol(size, 2 * space.dimension, generator).reshape(size, -1, 2)[:, order]
        unbounded = np.intersect1d(columns, np.flatnonzero(~np.isfinite(space.bounds).all(axis=0)))
        if has_tails and len(unbounded):
            factor = 1 + self.tail_inflation / np.sqrt(len(unbounded))
            scores = ndtri(unit[:, unbounded])
            unit[:, unbounded] = ndtr((factor * scores).clip(-_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE))
            weights = np.exp((1 - factor**2) / 2 * (scores**2).sum(axis=(1, 2)))
        left, right = (
            space.encode_features(space.map_from_unit_cube(unit[..., i])) for i in (0, 1)
        )
        return left, right, weights / weights.sum()


def _estimate_variances(
    predictor: CentredPredictor,
    masks: BoolArray,
    left: FloatArray,
    right: FloatArray,
    weights: FloatArray,
) -> FloatArray:
    """Return rows of the mean, the variance, and first-order and total variances.

    Each row of `masks`, (parameters, features), selects the features of one parameter.
    """
    sums = np.zeros((2 + 2 * len(masks), len(predictor.centre)))
    for rows in iterate_blocks(len(left), predictor.width, 1 << 21):
        left_values, right_values = predictor.predict(left[rows]), predictor.predict(right[rows])
        for values in (left_values, right_values):
            sums[0] += predictor.sum_values(weights[rows, None] * values) / 2
            sums[1] += predictor.sum_products(weights[rows, None] * values, values) / 2
        for index, mask in enumerate(masks, start=2):
            mixed = np.where(mask, right[rows], left[rows])
            difference = predictor.predict(mixed) - left_values
            weighted = weights[rows, None] * difference
            sums[index] += predictor.sum_products(weighted, right_values)
            sums[index + len(masks)] += predictor.sum_products(weighted, difference) / 2
    sums[1] -= sums[0] ** 2
    sums[0] += predictor.centre
    return sums
