"""Importance weights in log space, systematic resampling and adaptive tempering steps."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.core.arrays import FloatArray, IntArray

# Bisecting the log of a step in [_MIN_STEP, 1] this often reaches double precision.
_BISECTION_COUNT, _MIN_STEP = 60, 1e-300


@dataclass(frozen=True)
class ImportanceWeights:
    """Unnormalised log weights, shape (samples,). Minus infinity is a weight of zero.

    NaN is rejected: only the caller knows whether it marks a failed run.
    """

    log_weights: FloatArray

    def __post_init__(self) -> None:
        sample_count = len(self.log_weights)
        if self._max_log_weight == -math.inf:
            raise MethodError(
                f"All {sample_count} samples have weight zero: "
                "every run failed or has zero likelihood."
            )
        if invalid_count := np.count_nonzero(~(self.log_weights < math.inf)):
            raise MethodError(f"{invalid_count} of {sample_count} log weights are NaN or +inf.")

    @classmethod
    def create_uniform(cls, sample_count: int) -> ImportanceWeights:
        return cls(np.zeros(sample_count))

    @cached_property
    def normalised(self) -> FloatArray:
        """The weights scaled to a sum of 1, shape (samples,)."""
        return self._scaled / self._scaled.sum()

    @cached_property
    def ess(self) -> float:
        """The effective sample size, from 1 to the number of samples."""
        return float(self._scaled.sum() ** 2 / (self._scaled @ self._scaled))

    @property
    def log_mean(self) -> float:
        """The log of the mean weight, zeros included: one stage's factor of the evidence."""
        return self._max_log_weight + math.log(self._scaled.mean())

    def multiply_by_log_factors(self, log_factors: FloatArray) -> ImportanceWeights:
        """Return the weights times exp(`log_factors`), which has shape (samples,)."""
        return ImportanceWeights(self.log_weights + log_factors)

    def draw_ancestors(self, generator: np.random.Generator, count: int | None = None) -> IntArray:
        """Return `count` ascending indices, by systematic resampling (Kitagawa 1996).

        Each sample is drawn its expected number of times, rounded up or down.
        """
        count = len(self.log_weights) if count is None else count
        cumulative = np.cumsum(self._scaled)
        # Dividing first makes the last entry exactly 1, so trailing zero weights are never drawn.
        cumulative_counts = np.ceil(cumulative / cumulative[-1] * count - generator.random())
        return np.cumsum(np.bincount(cumulative_counts.astype(int), minlength=count + 1)[:count])

    @cached_property
    def _max_log_weight(self) -> float:
        return float(np.max(self.log_weights, initial=-math.inf))

    @cached_property
    def _scaled(self) -> FloatArray:
        return np.exp(self.log_weights - self._max_log_weight)


def find_next_temperature(
    log_likelihoods: FloatArray, temperature: float, ess_fraction: float
) -> float:
    """Return the highest likelihood exponent, at most 1, that retains `ess_fraction` of the ESS.

    `log_likelihoods`, shape (samples,), belong to equally weighted samples at `temperature`.
    The fraction counts only samples of nonzero likelihood; 0.5 is Ching and Chen's (2007) rule.
    """
    relative = log_likelihoods - ImportanceWeights(log_likelihoods).log_weights.max()
    relative = relative[relative > -math.inf]

    def retains_ess(step: float) -> bool:
        scaled = np.exp(step * relative)
        return bool(scaled.sum() ** 2 / (scaled @ scaled) >= ess_fraction * len(relative))

    lower, upper = _MIN_STEP, 1.0 - temperature
    if retains_ess(upper):
        return 1.0
    # Bisection in log space, since a sharp likelihood can need a first step of 1e-20.
    for _ in range(_BISECTION_COUNT):
        middle = math.sqrt(lower) * math.sqrt(upper)
        lower, upper = (middle, upper) if retains_ess(middle) else (lower, middle)
    return max(temperature + lower, math.nextafter(temperature, 1.0))
