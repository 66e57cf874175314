"""Dependence between parameters, as a Gaussian mixture in their normal scores.

A normal score is ``ndtri(cdf(value))`` under the parameter's own distribution. A Gaussian copula
is the case of one component with zero mean and unit variances.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray

_MIN_PROBABILITY = 1e-15
_MAX_NEWTON_ITERATIONS = 60


def compute_normal_scores(probabilities: FloatArray) -> FloatArray:
    """Return finite standard normal quantiles, elementwise."""
    from scipy.special import ndtri

    return ndtri(np.clip(probabilities, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))


@dataclass(frozen=True, eq=False)
class ScoreMixture:
    """The joint distribution of some columns' normal scores.

    The methods take and return arrays of shape (n, columns).

    Attributes:
        columns: Indices into the parameter space, shape (columns,).
        weights: Shape (components,), with sum 1.
        means: Shape (components, columns).
        cholesky_factors: Of the covariances, shape (components, columns, columns).
    """

    columns: IntArray
    weights: FloatArray
    means: FloatArray
    cholesky_factors: FloatArray

    @classmethod
    def from_correlation(cls, columns: IntArray, correlation: FloatArray) -> ScoreMixture:
        """Return a Gaussian copula. `correlation` must be positive definite."""
        factor = np.linalg.cholesky(correlation)
        return cls(np.asarray(columns), np.ones(1), np.zeros((1, len(columns))), factor[None])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ScoreMixture) and all(
            np.array_equal(getattr(self, name), getattr(other, name))
            for name in ("columns", "weights", "means", "cholesky_factors")
        )

    def __hash__(self) -> int:
        return hash((self.columns.tobytes(), self.means.tobytes()))

    def compute_log_density(self, scores: FloatArray) -> FloatArray:
        """Return the log density of the scores, shape (n,)."""
        return np.logaddexp.reduce(self.compute_component_log_densities(scores), axis=0)

    def compute_component_log_densities(self, scores: FloatArray) -> FloatArray:
        """Return the log of each component's weight times its density, (components, n)."""
        diagonals = np.einsum("kii->ki", self.cholesky_factors)
        constants = np.log(self.weights) - np.log(diagonals).sum(axis=1)
        constants -= len(self.columns) / 2 * math.log(2 * math.pi)
        return constants[:, None] - (self._whiten_scores(scores) ** 2).sum(axis=2) / 2

    def compute_log_copula_density(self, scores: FloatArray) -> FloatArray:
        """Return the log ratio of this density to that of independent scores, shape (n,)."""
        independent = -((scores**2).sum(axis=1) + len(self.columns) * math.log(2 * math.pi)) / 2
        return self.compute_log_density(scores) - independent

    def map_to_unit_cube(self, scores: FloatArray) -> FloatArray:
        """Apply the Rosenblatt transform: each column's CDF given the columns before it."""
        from scipy.special import ndtr

        whitened = self._whiten_scores(scores)
        if len(self.weights) == 1:
            return ndtr(whitened[0])
        terms = -(whitened**2) / 2 - np.log(np.einsum("kii->ki", self.cholesky_factors))[:, None]
        log_weights = np.log(self.weights)[:, None, None] + np.cumsum(terms, axis=2) - terms
        return (_normalise_weights(log_weights) * ndtr(whitened)).sum(axis=0)

    def map_from_unit_cube(self, unit: FloatArray) -> FloatArray:
        """Invert `map_to_unit_cube`."""
        return _invert_rosenblatt(
            self.weights, self.means, self.cholesky_factors, unit[:, :0], unit
        )

    def sample_conditional(
        self, scores: FloatArray, is_fixed: BoolArray, unit: FloatArray
    ) -> FloatArray:
        """Keep the `is_fixed` columns of `scores`, and map the others from those of `unit`."""
        order = np.argsort(~is_fixed, kind="stable")
        rows = self.cholesky_factors[:, order]
        factors = np.linalg.cholesky(rows @ rows.transpose(0, 2, 1))
        result = _invert_rosenblatt(
            self.weights, self.means[:, order], factors, scores[:, is_fixed], unit[:, ~is_fixed]
        )
        return result[:, np.argsort(order)]

    @cached_property
    def _inverse_factors(self) -> FloatArray:
        return np.linalg.inv(self.cholesky_factors)

    def _whiten_scores(self, scores: FloatArray) -> FloatArray:
        return (scores - self.means[:, None]) @ self._inverse_factors.transpose(0, 2, 1)


def _normalise_weights(log_weights: FloatArray) -> FloatArray:
    weights = np.exp(log_weights - log_weights.max(axis=0))
    return weights / weights.sum(axis=0)


def _invert_rosenblatt(
    weights: FloatArray, means: FloatArray, factors: FloatArray, known: FloatArray, unit: FloatArray
) -> FloatArray:
    """Return scores whose first columns are `known`, and whose others follow from `unit`."""
    known_count, normals = known.shape[1], compute_normal_scores(unit)
    if len(weights) == 1:
        leading = factors[0, :known_count, :known_count]
        whitened = np.linalg.solve(leading, (known - means[0, :known_count]).T).T
        return means[0] + np.hstack([whitened, normals]) @ factors[0].T
    scores = np.hstack([known, normals])
    whitened = np.zeros((len(weights), *scores.shape))
    log_weights = np.repeat(np.log(weights)[:, None], len(scores), axis=1)
    for column in range(scores.shape[1]):
        shifts = whitened[:, :, :column] @ factors[:, column, :column, None]
        centres, stds = means[:, column, None] + shifts[..., 0], factors[:, column, column, None]
        if column >= known_count:
            scores[:, column] = _solve_mixture_quantiles(
                _normalise_weights(log_weights), centres, stds, scores[:, column]
            )
        whitened[:, :, column] = (scores[:, column] - centres) / stds
        log_weights -= whitened[:, :, column] ** 2 / 2 + np.log(stds)
    return scores


def _solve_mixture_quantiles(
    weights: FloatArray, centres: FloatArray, stds: FloatArray, normals: FloatArray
) -> FloatArray:
    """Return the quantiles (n,) at levels ``ndtr(normals)`` of n univariate mixtures.

    Newton's method works on the probit of the CDF, which is nearly linear, within a bracket.
    """
    from scipy.special import ndtr

    # Reflection keeps every probability below one half, where it has full precision.
    signs = np.where(normals > 0, -1.0, 1.0)
    centres, targets = signs * centres, signs * normals
    candidates = centres + stds * targets
    lower, upper = candidates.min(axis=0), candidates.max(axis=0)
    values, active = (weights * candidates).sum(axis=0), np.arange(len(normals))
    for _ in range(_MAX_NEWTON_ITERATIONS):
        current, masses = values[active], weights[:, active]
        offsets = (current - centres[:, active]) / stds
        probits = compute_normal_scores((masses * ndtr(offsets)).sum(axis=0))
        errors = probits - targets[active]
        slopes = (masses / stds * np.exp((probits**2 - offsets**2) / 2)).sum(axis=0)
        lower[active] = np.where(errors < 0, current, lower[active])
        upper[active] = np.where(errors > 0, current, upper[active])
        proposals = current - errors / np.maximum(slopes, 1e-100)
        is_bracketed = (proposals >= lower[active]) & (proposals <= upper[active])
        values[active] = np.where(is_bracketed, proposals, (lower[active] + upper[active]) / 2)
        if not len(active := active[np.abs(errors) > 1e-6]):
            break
    return signs * values
