"""Moments of an emulator's mean over the prior, computed from component scores if possible."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.emulator import iterate_blocks
from fabneso_plus.uq.emulators.component_emulator import ComponentEmulator
from fabneso_plus.uq.emulators.surrogate import FittedOutput, Surrogate


class CentredPredictor:
    """Predicts means minus `centre`, (values,), as `width` columns: scores or the values."""

    def __init__(self, fitted: FittedOutput) -> None:
        self._emulator, self._basis = fitted.emulator, None
        self.centre = fitted.example_values.mean(axis=0)
        if isinstance(emulator := fitted.emulator, ComponentEmulator):
            self.centre, self._basis = emulator.components.mean, emulator.components.basis
        self.width = len(self.centre if self._basis is None else self._basis)

    def predict(self, features: FloatArray) -> FloatArray:
        if isinstance(self._emulator, ComponentEmulator):
            return self._emulator.predict_scores(features)
        return self._emulator.predict_mean(features) - self.centre

    def sum_values(self, centred: FloatArray) -> FloatArray:
        """Sum predictions, (points, width), over the points, to (values,)."""
        return centred.sum(axis=0) if self._basis is None else centred.sum(axis=0) @ self._basis

    def sum_products(self, first: FloatArray, second: FloatArray) -> FloatArray:
        """Sum the valuewise products of two predictions over the points, to (values,)."""
        if self._basis is None:
            return np.einsum("ij,ij->j", first, second)
        return np.einsum("ij,ij->j", first.T @ second @ self._basis, self._basis)


class Moments(NamedTuple):
    """In the output's shape. `std_error` is the relative sampling error of the pooled `std`.

    `mean_error` is the standard error of `mean`, from the sampling and the emulator's error.
    """

    mean: FloatArray
    std: FloatArray
    std_error: float
    mean_error: FloatArray


@dataclass(frozen=True)
class MomentEstimator:
    """Increases the sample size until the standard deviation is accurate or the cost too high.

    Attributes:
        sample_sizes: Tried in turn.
        batch_count: The number of batches whose scatter gives the sampling error.
        tolerance: For `Moments.std_error`.
        max_cost: Of a further size, in array elements.
    """

    sample_sizes: tuple[int, ...] = (1 << 12, 1 << 15, 1 << 18)
    batch_count: int = 4
    tolerance: float = 0.005
    max_cost: int = 1 << 25

    def estimate_moments(
        self, surrogate: Surrogate, name: str, sample_prior: Callable[[int], FloatArray]
    ) -> Moments:
        predictor, shape = CentredPredictor(surrogate.outputs[name]), surrogate.outputs[name].shape
        cost = max(predictor.width, len(surrogate.points), 16 * surrogate.space.dimension)
        first_size, *sizes = self.sample_sizes
        for size in [first_size, *(size for size in sizes if size * cost <= self.max_cost)]:
            batches = np.array_split(surrogate.scale_inputs(sample_prior(size)), self.batch_count)
            raw = np.array([_average_powers(predictor, batch) for batch in batches if len(batch)])
            first, second = raw.mean(axis=0)
            variances = (raw[:, 1] - 2 * first * raw[:, 0] + first**2).sum(axis=1)
            scatter = variances.std() / (variances.mean() + 1e-300)
            if (error := float(scatter / np.sqrt(self.batch_count - 1) / 2)) <= self.tolerance:
                break
        mean, std = predictor.centre + first, np.sqrt(np.maximum(second - first**2, 0.0))
        sampling_error = raw[:, 0].std(axis=0) / np.sqrt(self.batch_count - 1)
        surrogate_error = surrogate.outputs[name].estimate_surrogate_error()
        mean_error = surrogate_error.compute_mean_error(std, sampling_error)
        return Moments(mean.reshape(shape), std.reshape(shape), error, mean_error.reshape(shape))


def estimate_quantiles(
    fitted: FittedOutput, levels: Sequence[float], features: FloatArray
) -> FloatArray:
    """Return quantiles of the mean over prior samples, (samples, inputs), as (levels, values)."""
    columns = np.arange(math.prod(fitted.shape))
    emulators = (
        fitted.emulator.select_columns(columns[block])
        for block in iterate_blocks(len(columns), len(features), 1 << 24)
    )
    return np.hstack([np.quantile(item.predict_mean(features), levels, 0) for item in emulators])


def _average_powers(predictor: CentredPredictor, features: FloatArray) -> FloatArray:
    """Return the first and second moments about the centre, shape (2, values)."""
    sums = np.zeros((2, len(predictor.centre)))
    for rows in iterate_blocks(len(features), predictor.width, 1 << 20):
        centred = predictor.predict(features[rows])
        sums += predictor.sum_values(centred), predictor.sum_products(centred, centred)
    return sums / len(features)
