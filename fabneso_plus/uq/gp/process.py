"""A Gaussian process with fixed hyperparameters, conditioned on runs.

The trend coefficients have a flat prior and are integrated out (universal kriging; Rasmussen
and Williams 2006, sections 2.7 and 5.4.2).
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.emulator import Emulator, Prediction, iterate_blocks
from fabneso_plus.uq.gp.kernels import KERNELS, compute_correlation, compute_squared_distances
from fabneso_plus.uq.gp.replicates import ReplicateGroups
from fabneso_plus.uq.gp.trend import evaluate_monomial_gradients, evaluate_monomials

# Minimum nuggets, tried in turn until the Cholesky factorisation succeeds.
_JITTERS = (0.0, 1e-12, 1e-10, 1e-8, 1e-6)


class GlsSolution(NamedTuple):
    """Generalised least squares, where the correlation is L L' and L^-1 basis = Q R."""

    cholesky_factor: FloatArray
    basis_q: FloatArray
    basis_r: FloatArray
    coefficients: FloatArray
    residuals: FloatArray

    @classmethod
    def solve(cls, matrix: FloatArray, basis: FloatArray, values: FloatArray) -> GlsSolution:
        """Regress (runs, outputs) on (runs, terms). The (runs, runs) `matrix` is overwritten."""
        cholesky, status = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        if status:
            raise np.linalg.LinAlgError("The correlation matrix is not positive definite.")
        # For few runs, the input checks of numpy.linalg.qr would dominate the cost.
        packed, tau, *_ = lapack.dgeqrf(blas.dtrsm(1.0, cholesky, basis, lower=True))
        basis_r, basis_q = np.triu(packed[: len(tau)]), lapack.dorgqr(packed, tau)[0]
        whitened = blas.dtrsm(1.0, cholesky, values, lower=True)
        projected = basis_q.T @ whitened
        coefficients = blas.dtrsm(1.0, basis_r, projected)
        return cls(cholesky, basis_q, basis_r, coefficients, whitened - basis_q @ projected)

    def unwhiten(self, columns: FloatArray) -> FloatArray:
        """Return L'^-1 times (runs, columns)."""
        return blas.dtrsm(1.0, self.cholesky_factor, columns, lower=True, trans_a=True)

    def compute_cost(self, variances: FloatArray) -> float:
        """Return minus the log restricted likelihood for (outputs,) variances, without 2 pi."""
        pivots = np.concatenate([self.cholesky_factor.diagonal(), self.basis_r.diagonal()])
        deviance = (
            2 * len(variances) * np.log(np.abs(pivots)).sum()
            + max(len(self.residuals) - len(self.basis_r), 1) * np.log(variances).sum()
            + (self.residuals**2 / variances).sum()
        )
        return float(deviance / 2)


def compute_centre_and_width(points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the midpoint and extent of each column of (points, inputs); a constant's is 1."""
    low, high = points.min(axis=0), points.max(axis=0)
    return (low + high) / 2, np.where(high > low, high - low, 1.0)


@dataclass(frozen=True)
class GaussianProcess(Emulator):
    """Outputs that share one correlation, each with its own trend and variance.

    `dataclasses.replace` with other points and values conditions on them without refitting.

    Attributes:
        points: Inputs in any units, shape (runs, inputs).
        values: Shape (runs, outputs).
        kernel: A key of `KERNELS`.
        length_scales: In the inputs' units, shape (inputs,).
        nugget: The noise variance of every run, relative to the process variance.
        variances: The process variances, shape (outputs,).
        trend_terms: The monomials of the trend, from `select_trend_terms`.
        noise: Additional relative noise variance of the training runs, a scalar or (runs,).
    """

    points: FloatArray
    values: FloatArray
    kernel: str
    length_scales: FloatArray
    nugget: float
    variances: FloatArray
    trend_terms: IntArray
    noise: FloatArray | float = 0.0

    @property
    def noise_variances(self) -> FloatArray:
        """The nugget in the outputs' units, shape (outputs,). `predict` includes it."""
        return self.nugget * self.variances

    def predict(self, points: FloatArray) -> Prediction:
        mean, relative = np.empty((len(points), self.values.shape[1])), np.empty(len(points))
        for rows in self._iterate_blocks(len(points)):
            cross, basis = self._evaluate_regressors(points[rows])
            mean[rows] = self._compute_mean(cross, basis)
            explained, trend = self._whiten(cross, basis)
            relative[rows] = 1 - _sum_column_squares(explained) + _sum_column_squares(trend)
        return Prediction(mean, np.outer(np.maximum(relative, 0) + self.nugget, self.variances))

    def predict_mean(self, points: FloatArray) -> FloatArray:
        mean = np.empty((len(points), self.values.shape[1]))
        for rows in self._iterate_blocks(len(points)):
            mean[rows] = self._compute_mean(*self._evaluate_regressors(points[rows]))
        return mean

    def predict_covariance(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """Return the noise-free posterior covariance, (left, right), relative to `variances`."""
        explained, trend = self._whiten(*self._evaluate_regressors(left))
        right_factor = np.vstack(self._whiten(*self._evaluate_regressors(right)))
        covariance = self.compute_prior_correlation(left, right)
        covariance -= np.vstack([explained, -trend]).T @ right_factor
        return covariance

    def compute_prior_correlation(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """Return the kernel between two arrays of points, shape (left, right)."""
        return compute_correlation(self.kernel, self._scale_points(left), self._scale_points(right))

    def cross_validate(self) -> Prediction:
        """Leave each point out in closed form (Dubrule 1983), keeping the hyperparameters."""
        # Comparing one column is faster than comparing rows, and usually rules out replicates.
        if len(np.unique(self.points[:, 0])) < len(self.points):
            groups = ReplicateGroups.from_points(self.points)
            if len(groups.points) < len(self.points):
                return self._cross_validate_groups(groups)
        trend = self.gls_solution.unwhiten(self.gls_solution.basis_q)
        precision = _sum_column_squares(self._inverse_cholesky) - _sum_column_squares(trend.T)
        # A run that alone determines a trend term has zero precision.
        precision = np.maximum(precision, 1e-12)[:, None]
        return Prediction(self.values - self.weights / precision, self.variances / precision)

    def _cross_validate_groups(self, groups: ReplicateGroups) -> Prediction:
        """Leave out each group's precision-weighted mean, which is a sufficient statistic."""
        noise = np.maximum(np.full(len(self.points), self.nugget) + self.noise, _JITTERS[1])
        pooled, indices = 1 / groups.compute_sums(1 / noise), groups.group_indices
        means = groups.compute_sums(self.values / noise[:, None]) * pooled[:, None]
        collapsed = replace(self, points=groups.points, values=means, nugget=0.0, noise=pooled)
        mean, variance = (array[indices] for array in collapsed.cross_validate())
        return Prediction(mean, variance + np.outer(noise - pooled[indices], self.variances))

    def predict_mean_gradients(self, points: FloatArray) -> FloatArray:
        """Return the gradient of the mean, shape (points, inputs, outputs)."""
        gradients = np.empty((*points.shape, self.values.shape[1]))
        for rows in iterate_blocks(len(points), self.points.size):
            cross, basis = self._differentiate_regressors(points[rows])
            gradients[rows] = cross @ self.weights + basis @ self.gls_solution.coefficients
        return gradients

    def predict_gradient_covariances(self, points: FloatArray) -> FloatArray:
        """Return the gradient's covariance, (points, inputs, inputs), relative to `variances`."""
        count = points.shape[1]
        derivative = KERNELS[self.kernel].compute_derivative(np.zeros(1))
        prior = np.diag(-2 * derivative / self.length_scales**2)
        covariances = np.empty((len(points), count, count))
        for rows in iterate_blocks(len(points), self.points.size):
            derivatives = self._differentiate_regressors(points[rows])
            factors = self._whiten(*(array.reshape(-1, array.shape[-1]) for array in derivatives))
            explained, trend = (factor.T.reshape(-1, count, len(factor)) for factor in factors)
            covariances[rows] = prior - explained @ explained.mT + trend @ trend.mT
        return covariances

    def compute_log_likelihood(self) -> float:
        """Return the log restricted likelihood of the outputs that are not constant."""
        is_fitted, solution = self.variances > 0, self.gls_solution
        solution = solution._replace(residuals=solution.residuals[:, is_fitted])
        size = (len(self.points) - len(self.trend_terms)) * is_fitted.sum()
        return -solution.compute_cost(self.variances[is_fitted]) - size * np.log(2 * np.pi) / 2

    def describe(self) -> dict[str, Any]:
        lengths = self.length_scales.tolist()
        return {"kernel": self.kernel, "lengths": lengths, "nugget": self.nugget}

    @cached_property
    def gls_solution(self) -> GlsSolution:
        """The solution for the centred values, so that a large offset loses no precision."""
        # A nugget that barely sufficed during the fit may fail here, where rounding differs.
        for jitter in _JITTERS[:-1]:
            with suppress(np.linalg.LinAlgError):
                return self._solve_gls(jitter)
        return self._solve_gls(_JITTERS[-1])

    def _solve_gls(self, min_nugget: float) -> GlsSolution:
        matrix, basis = self._evaluate_regressors(self.points)
        np.fill_diagonal(matrix, 1 + max(self.nugget, min_nugget) + self.noise)
        return GlsSolution.solve(matrix, basis, self.values - self._value_means)

    @cached_property
    def weights(self) -> FloatArray:
        """The mean's coefficients of the correlations with the runs, shape (runs, outputs)."""
        return self.gls_solution.unwhiten(self.gls_solution.residuals)

    @cached_property
    def _value_means(self) -> FloatArray:
        return self.values.mean(axis=0)

    @cached_property
    def _inverse_cholesky(self) -> FloatArray:
        return lapack.dtrtri(self.gls_solution.cholesky_factor, lower=True)[0]

    @cached_property
    def _inverse_basis_r(self) -> FloatArray:
        return solve_triangular(self.gls_solution.basis_r, np.eye(len(self.trend_terms)))

    @cached_property
    def _centre_and_width(self) -> tuple[FloatArray, FloatArray]:
        return compute_centre_and_width(self.points)

    @cached_property
    def _scaled_points(self) -> FloatArray:
        return self._scale_points(self.points)

    def _iterate_blocks(self, point_count: int) -> Iterator[slice]:
        # Small blocks stay in the cache, but large triangular products are faster on wide ones.
        width = len(self.points) if len(self.points) < 400 else 64
        return iterate_blocks(point_count, width, 1 << 15)

    def _scale_points(self, points: FloatArray) -> FloatArray:
        return (points - self._centre_and_width[0]) / self.length_scales

    def _evaluate_regressors(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the cross-correlation, (points, runs), and the trend basis, (points, terms)."""
        centre, width = self._centre_and_width
        cross = compute_correlation(self.kernel, self._scale_points(points), self._scaled_points)
        return cross, evaluate_monomials((points - centre) / width, self.trend_terms)

    def _differentiate_regressors(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return their gradients, (points, inputs, runs) and (points, inputs, terms)."""
        scaled, (centre, width) = self._scale_points(points), self._centre_and_width
        squared = compute_squared_distances(scaled, self._scaled_points)
        derivative = KERNELS[self.kernel].compute_derivative(squared)
        offsets = (scaled[:, :, None] - self._scaled_points.T) * (2 / self.length_scales[:, None])
        basis = evaluate_monomial_gradients((points - centre) / width, self.trend_terms)
        return offsets * derivative[:, None, :], basis / width[:, None]

    def _compute_mean(self, cross: FloatArray, basis: FloatArray) -> FloatArray:
        return cross @ self.weights + basis @ self.gls_solution.coefficients + self._value_means

    def _whiten(self, cross: FloatArray, basis: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return factors of the covariance that the runs explain and that the trend adds."""
        explained = blas.dtrmm(1.0, self._inverse_cholesky, cross.T, lower=True, overwrite_b=True)
        trend = (basis @ self._inverse_basis_r).T - self.gls_solution.basis_q.T @ explained
        return explained, trend


def _sum_column_squares(matrix: FloatArray) -> FloatArray:
    return np.einsum("ij,ij->j", matrix, matrix)
