"""Weighted posterior samples, the Monte Carlo errors of their moments, and the checks on those.

Moments have shape (2, d): the means, then the standard deviations. Errors and shifts are in
standard deviations unless stated otherwise.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, check_upper_limit
from fabneso_plus.uq.sampling.weights import ImportanceWeights

# An integer that is almost certain has a std near 0, which no sample estimates to a relative error.
_MIN_INTEGER_STD = 0.1


@dataclass(frozen=True)
class WeightedSample:
    """Parameter values (n, d) with unnormalised log weights (n,).

    Attributes:
        groups: Shape (n,). Rows of one group, such as a chain, may be correlated. Even and odd
            groups form two independent halves.
        variance_factor: Multiplies the Monte Carlo variance, for correlation between groups.
    """

    points: FloatArray
    log_weights: FloatArray
    groups: IntArray
    variance_factor: float = 1.0

    @classmethod
    def create_uniform(cls, points: FloatArray) -> WeightedSample:
        return cls(points, np.zeros(len(points)), np.arange(len(points)))

    @cached_property
    def weights(self) -> ImportanceWeights:
        return ImportanceWeights(self.log_weights)

    @property
    def log_total(self) -> float:
        """The log of the sum of the weights."""
        return self.weights.log_mean + float(np.log(len(self.points)))

    @cached_property
    def moments(self) -> FloatArray:
        means = self.weights.normalised @ self.points
        stds = np.sqrt(self.weights.normalised @ (self.points - means) ** 2)
        # The floor exceeds the rounding error of a parameter that takes one value.
        is_integer = (self.points == self.points.round()).all(axis=0)
        floors = np.where(is_integer, _MIN_INTEGER_STD, 1e-12 * np.abs(means) + 1e-100)
        return np.array([means, np.maximum(stds, floors)])

    @cached_property
    def scores(self) -> FloatArray:
        return (self.points - self.moments[0]) / self.moments[1]

    @cached_property
    def influences(self) -> FloatArray:
        """Each group's first-order contribution to the moments, shape (groups, 2, d)."""
        weights, squares = self.weights.normalised, self.scores**2
        totals = np.zeros((self.groups.max() + 1, *self.moments.shape))
        terms = np.stack([self.scores, (squares - weights @ squares) / 2], axis=1)
        np.add.at(totals, self.groups, weights[:, None, None] * terms)
        return totals

    @property
    def errors(self) -> FloatArray:
        """The standard errors of the moments, by the delta method."""
        return np.sqrt(self.variance_factor * (self.influences**2).sum(axis=0))

    @property
    def effective_size(self) -> float:
        """The number of independent samples that would give the largest error of a mean."""
        return float(self.errors[0].max(initial=1 / len(self.points) ** 0.5) ** -2)

    def reweight(self, log_factors: FloatArray) -> WeightedSample:
        return replace(self, log_weights=self.log_weights + log_factors)

    def compute_shift(self, other: WeightedSample) -> float:
        """Return the largest difference between a moment of this sample and of `other`."""
        return float((np.abs(other.moments - self.moments) / self.moments[1]).max())

    def draw_rows(self, count: int, generator: np.random.Generator) -> IntArray:
        """Return `count` shuffled rows of equal weight, stratified by distance from the mean."""
        order = np.argsort((self.scores**2).max(axis=1))
        ranks = ImportanceWeights(self.log_weights[order]).draw_ancestors(generator, count)
        return generator.permutation(order[ranks])


@dataclass(frozen=True)
class PrecisionCriteria:
    """The limits on a sample's Monte Carlo error, and on the difference between its halves."""

    max_error: float = 0.07
    max_half_difference: float = 0.3
    min_ess: float = 50.0

    def check_sample(self, sample: WeightedSample) -> tuple[Diagnostic, ...]:
        if sample.weights.ess < self.min_ess:
            return (Diagnostic("sample_size", "error", sample.weights.ess, self.min_ess),)
        # To first order, a half's moments differ from the whole's by twice its total influence.
        difference = 4 * np.abs(sample.influences[::2].sum(axis=0)).max()
        return (
            check_upper_limit("monte_carlo_error", sample.errors.max(), self.max_error),
            check_upper_limit("half_difference", difference, self.max_half_difference),
        )


def compute_mixture_log_weights(
    log_target: FloatArray, log_densities: list[FloatArray], counts: list[int]
) -> FloatArray:
    """Weight the pooled draws (n,) of several normalised densities (Veach and Guibas 1995).

    `counts` are the draws from each density. The weights sum to the integral of the target.
    """
    terms = np.array(log_densities) + np.log(counts)[:, None]
    with np.errstate(invalid="ignore"):
        log_weights = log_target - np.logaddexp.reduce(terms, axis=0)
    return np.where(np.isfinite(log_weights), log_weights, -np.inf)
