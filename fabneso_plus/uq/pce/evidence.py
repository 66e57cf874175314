"""Bayesian regression on a fixed set of terms, with the prior that maximises the evidence."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.pce.prior import CoefficientPrior, EffectScales
from fabneso_plus.uq.pce.ridge import JITTER, RidgeSolution, build_ridge_solver

# The lower bound keeps denormal numbers, which are very slow, out of the products.
_MIN_LOG_VARIANCE, _MAX_LOG_VARIANCE = -80.0, 5.0


class BayesianFit(NamedTuple):
    """A fit to columns of values that share one prior. The first term is the constant.

    Attributes:
        effects: The noise's effect, then the prior's shared effects.
        cost: The negative log posterior density of the effects.
        loo_errors: Leave-one-out errors with the prior held fixed, shape (runs, columns).
    """

    terms: IntArray
    effects: FloatArray
    ridge: RidgeSolution
    cost: float
    loo_errors: FloatArray

    @property
    def posterior_variance(self) -> float:
        """Averaged over the prior. Unlike a validation error, it includes regions without runs."""
        return self.ridge.variances @ np.maximum(1 - self.ridge.term_dofs, 0)


class _Iterate(NamedTuple):
    """`dofs` and `scaled_squares` hold the noise's entry, then those of the non-constant terms."""

    effects: FloatArray
    ridge: RidgeSolution
    dofs: FloatArray
    scaled_squares: FloatArray
    cost: float


@dataclass(frozen=True)
class EvidenceOptimiser:
    """MacKay's (1992) fixed-point iteration, with momentum.

    Attributes:
        log_noise_mean, log_noise_std: The prior of the log noise variance.
        min_gain, min_gain_per_run: It stops when the log evidence improves by less than either.
    """

    scales: EffectScales = field(default_factory=EffectScales)
    log_noise_mean: float = -7.0
    log_noise_std: float = 5.0
    max_iterations: int = 40
    momentum: float = 0.5
    min_gain: float = 0.2
    min_gain_per_run: float = 0.003

    def fit_coefficients(
        self, terms: IntArray, matrix: FloatArray, values: FloatArray, start: FloatArray
    ) -> BayesianFit:
        """Fit (runs, columns) values of variance about 1 on the basis `matrix`, (runs, terms).

        The iteration begins at `start`, which is laid out as `BayesianFit.effects`.
        """
        prior, solve = CoefficientPrior(terms[1:], self.scales), build_ridge_solver(matrix, values)

        def evaluate_effects(effects: FloatArray) -> _Iterate:
            logs = prior.compute_log_variances(effects[1:])
            variances = np.exp(np.append(0.0, logs.clip(_MIN_LOG_VARIANCE, _MAX_LOG_VARIANCE)))
            log_noise = self.log_noise_mean + self.log_noise_std * effects[0]
            noise = math.exp(min(log_noise, _MAX_LOG_VARIANCE)) + JITTER
            return _score_solution(effects, solve(variances, noise))

        best = evaluate_effects(np.append(start[0], prior.embed_shared(start[1:])))
        velocity = np.zeros_like(best.effects)
        for _ in range(self.max_iterations):
            step = self._update_effects(prior, best) - best.effects
            steps = [step + self.momentum * velocity] * bool(velocity.any()) + [step, step / 3]
            previous = best
            trials = (evaluate_effects(previous.effects + step) for step in steps)
            best = next((trial for trial in trials if trial.cost < previous.cost), previous)
            velocity = best.effects - previous.effects
            if previous.cost - best.cost < max(self.min_gain, self.min_gain_per_run * len(values)):
                break
        effects = np.append(best.effects[0], prior.extract_shared(best.effects[1:]))
        loo_errors = best.ridge.dual_weights / best.ridge.compute_precisions()[:, None]
        return BayesianFit(terms, effects, best.ridge, best.cost, loo_errors)

    def _update_effects(self, prior: CoefficientPrior, current: _Iterate) -> FloatArray:
        """Project the fixed-point step onto the effects, weighted by the evidence's gradient."""
        dofs = np.maximum(current.dofs, 1e-12)
        steps = np.log(np.maximum(current.scaled_squares / dofs, 1e-3))
        precisions = dofs * exprel(steps) / 2
        weight = precisions[0] * (1 - JITTER / current.ridge.noise) * self.log_noise_std**2
        noise_effect = (current.effects[0] + steps[0] / self.log_noise_std) * weight / (1 + weight)
        targets = np.log(current.ridge.variances[1:]) + steps[1:]
        return np.append(noise_effect, prior.estimate_effects(targets, precisions[1:]))


def _score_solution(effects: FloatArray, ridge: RidgeSolution) -> _Iterate:
    column_count = ridge.coefficients.shape[1]
    squares = np.einsum("ij,ij->i", ridge.coefficients, ridge.coefficients) / ridge.variances
    noise_square = ridge.noise * np.vdot(ridge.dual_weights, ridge.dual_weights)
    misfit = (squares.sum() + noise_square) / column_count
    cost = (ridge.log_determinant + misfit + effects @ effects) / 2
    dofs = np.append(ridge.noise_dof, ridge.term_dofs[1:])
    return _Iterate(effects, ridge, dofs, np.append(noise_square, squares[1:]) / column_count, cost)
