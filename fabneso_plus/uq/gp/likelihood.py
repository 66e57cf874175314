"""The restricted marginal likelihood of a Gaussian process, for any parameterisation of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import minimize

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.gp.kernels import KERNELS, compute_correlation, compute_squared_distances
from fabneso_plus.uq.gp.process import GlsSolution

# The cost of a singular matrix is finite, so that a line search backtracks and continues.
_SINGULAR_COST = 1e10

type CostAndGradient = Callable[[FloatArray], tuple[float, FloatArray]]


class LikelihoodGradient(NamedTuple):
    """The cost and its derivatives, from which the chain rule gives any hyperparameter's.

    Attributes:
        features: Those at which it was evaluated, shape (runs, inputs).
        squared_distances: Half the derivative in each pair's, strictly lower (runs, runs).
        noise: The derivative in each run's noise, shape (runs,).
        log_variance: The derivative in a common log factor on the variances; 0 if profiled.
    """

    cost: float
    features: FloatArray
    squared_distances: FloatArray
    noise: FloatArray
    log_variance: float

    def compute_feature_gradient(self) -> FloatArray:
        """Return the derivative in the features, shape (runs, inputs)."""
        pairs = self.squared_distances + self.squared_distances.T
        return 4 * (pairs.sum(axis=1)[:, None] * self.features - pairs @ self.features)

    def compute_log_length_gradient(self) -> FloatArray:
        """Return the derivative in the log length scale that divides each feature, (inputs,)."""
        pairs, features = self.squared_distances, self.features
        margins = pairs.sum(axis=0) + pairs.sum(axis=1)
        return -4 * (margins @ features**2 - 2 * (features * (pairs @ features)).sum(axis=0))


@dataclass(frozen=True)
class MarginalLikelihood:
    """Minus the log restricted likelihood, up to a constant, of outputs that share a correlation.

    The methods take `features`, the centred inputs in units of length scales, (runs, inputs);
    `noise`, the noise variance over the process variance, a scalar or (runs,); and `variances`,
    (outputs,), which are profiled out if None. They raise LinAlgError for a singular matrix.

    Attributes:
        kernel: A key of `KERNELS`.
        trend_basis: The trend's terms at the runs, shape (runs, terms).
        values: Shape (runs, outputs).
        min_variance: Added to profiled variances, so that an exact trend has a finite cost.
    """

    kernel: str
    trend_basis: FloatArray
    values: FloatArray
    min_variance: float = 1e-26

    def estimate_variances(self, features: FloatArray, noise: FloatArray | float) -> FloatArray:
        """Return the process variances of maximum likelihood, shape (outputs,)."""
        matrix = compute_correlation(self.kernel, features, features)
        return self._evaluate(matrix, noise, None)[2]

    def compute_cost(
        self, features: FloatArray, noise: FloatArray | float, variances: FloatArray | None = None
    ) -> float:
        matrix = compute_correlation(self.kernel, features, features)
        return self._evaluate(matrix, noise, variances)[0]

    def compute_gradient(
        self, features: FloatArray, noise: FloatArray | float, variances: FloatArray | None = None
    ) -> LikelihoodGradient:
        squared = compute_squared_distances(features, features)
        matrix, kernel_derivative = KERNELS[self.kernel].compute_value_and_derivative(squared)
        cost, solution, variances = self._evaluate(matrix, noise, variances)
        output_count, residuals = len(variances), solution.residuals / np.sqrt(variances)
        factor = solution.unwhiten(np.hstack([np.sqrt(output_count) * solution.basis_q, residuals]))
        # Only the lower triangle is filled; the upper one stays zero.
        inverse = lapack.dpotri(solution.cholesky_factor, lower=True, overwrite_c=True)[0]
        pairs = blas.dsyrk(-0.5, factor, output_count / 2, inverse, lower=True, overwrite_c=True)
        diagonal = pairs.diagonal().copy()
        np.fill_diagonal(pairs, 0)
        pairs *= kernel_derivative.T
        log_variance = (output_count * self._degrees_of_freedom - (residuals**2).sum()) / 2
        return LikelihoodGradient(cost, features, pairs, diagonal, log_variance)

    @property
    def _degrees_of_freedom(self) -> int:
        return max(len(self.values) - self.trend_basis.shape[1], 1)

    def _evaluate(
        self, matrix: FloatArray, noise: FloatArray | float, variances: FloatArray | None
    ) -> tuple[float, GlsSolution, FloatArray]:
        np.fill_diagonal(matrix, 1 + noise)
        solution = GlsSolution.solve(matrix, self.trend_basis, self.values)
        if variances is None:
            squares = (solution.residuals**2).sum(axis=0)
            variances = squares / self._degrees_of_freedom + self.min_variance
        return solution.compute_cost(variances), solution, variances


@dataclass(frozen=True)
class LbfgsOptimiser:
    """Bounded L-BFGS for hyperparameters. The fields are SciPy's options.

    Attributes:
        max_evaluations: `maxfun`.
        cost_tolerance: `ftol`, the relative decrease at which to stop.
        gradient_tolerance: `gtol`, for the gradient in the scaled variables.
        max_line_search_steps: `maxls`.
        history_size: `maxcor`.
    """

    max_evaluations: int = 100
    cost_tolerance: float = 2e-5
    gradient_tolerance: float = 1e-2
    max_line_search_steps: int = 8
    history_size: int = 20

    def minimise(
        self, function: CostAndGradient, start: FloatArray, bounds: FloatArray, scales: FloatArray
    ) -> tuple[float, FloatArray]:
        """Return the minimum and its location. `function` may raise LinAlgError.

        Args:
            bounds: Shape (variables, 2).
            scales: The root of the expected curvature, (variables,), to size the first step.
        """

        def evaluate_scaled(scaled: FloatArray) -> tuple[float, FloatArray]:
            try:
                cost, gradient = function(scaled / scales)
            except np.linalg.LinAlgError:
                return _SINGULAR_COST, np.zeros_like(scaled)
            return cost, gradient / scales

        options = {
            "maxfun": self.max_evaluations,
            "ftol": self.cost_tolerance,
            "gtol": self.gradient_tolerance,
            "maxls": self.max_line_search_steps,
            "maxcor": self.history_size,
        }
        start, bounds = np.clip(start, *bounds.T) * scales, bounds * scales[:, None]
        result = minimize(
            evaluate_scaled, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        return float(result.fun), result.x / scales
