"""Linear regression with a normal prior on each coefficient, by the smaller of its two systems."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from fabneso_plus.uq.core.arrays import FloatArray

JITTER = 1e-13


class RidgeSolution(NamedTuple):
    """A regression of columns of values, each with the covariance that the prior gives the runs.

    Attributes:
        variances: The prior variance of each term's coefficient; `noise` is that of each run.
        coefficients: Their posterior means, shape (terms, columns).
        dual_weights: The inverse covariance times the values, shape (runs, columns).
        term_dofs: The fraction of each term's prior variance that the runs remove.
        noise_dof: The residual degrees of freedom.
        log_determinant: Of the covariance.
        compute_precisions: Returns the diagonal of the inverse covariance.
    """

    variances: FloatArray
    noise: float
    coefficients: FloatArray
    dual_weights: FloatArray
    term_dofs: FloatArray
    noise_dof: float
    log_determinant: float
    compute_precisions: Callable[[], FloatArray]


def build_ridge_solver(
    matrix: FloatArray, values: FloatArray
) -> Callable[[FloatArray, float], RidgeSolution]:
    """Return the regression on a matrix, (runs, terms), as a function of variances and noise."""
    if len(matrix) <= matrix.shape[1]:
        return partial(_solve_dual, matrix, values)
    return partial(_solve_primal, matrix, values, matrix.T @ matrix)


def _solve_dual(
    matrix: FloatArray, values: FloatArray, variances: FloatArray, noise: float
) -> RidgeSolution:
    scaled = matrix * np.sqrt(variances)
    whitening, log_determinant = _invert_cholesky(scaled @ scaled.T, noise)
    dual_weights = whitening.T @ (whitening @ values)
    coefficients = variances[:, None] * (matrix.T @ dual_weights)
    term_dofs = _sum_column_squares(blas.dtrmm(1.0, whitening, scaled, lower=1, overwrite_b=1))
    precisions = _sum_column_squares(whitening)
    noise_dof = noise * precisions.sum()
    return RidgeSolution(
        variances,
        noise,
        coefficients,
        dual_weights,
        term_dofs,
        noise_dof,
        log_determinant,
        precisions.copy,
    )


def _solve_primal(
    matrix: FloatArray, values: FloatArray, gram: FloatArray, variances: FloatArray, noise: float
) -> RidgeSolution:
    penalties = noise / variances
    whitening, log_determinant = _invert_cholesky(gram.copy(), penalties)
    log_determinant += len(matrix) * math.log(noise) - np.log(penalties).sum()
    coefficients = whitening.T @ (whitening @ (matrix.T @ values))
    dual_weights = (values - matrix @ coefficients) / noise
    term_dofs = 1 - penalties * _sum_column_squares(whitening)

    def compute_precisions() -> FloatArray:
        whitened = blas.dtrmm(1.0, whitening, matrix, side=1, lower=1, trans_a=1)
        return np.maximum(1 - _sum_column_squares(whitened.T), JITTER) / noise

    noise_dof = len(matrix) - term_dofs.sum()
    return RidgeSolution(
        variances,
        noise,
        coefficients,
        dual_weights,
        term_dofs,
        noise_dof,
        log_determinant,
        compute_precisions,
    )


def _invert_cholesky(matrix: FloatArray, diagonal: FloatArray | float) -> tuple[FloatArray, float]:
    """Add to the diagonal, in place. Return the inverse Cholesky factor and log determinant."""
    matrix.flat[:: len(matrix) + 1] = matrix.diagonal() * (1 + 10 * JITTER) + diagonal
    lower = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    log_determinant = 2 * np.log(lower.diagonal()).sum()
    return lapack.dtrtri(lower, lower=1, overwrite_c=1)[0], log_determinant


def _sum_column_squares(matrix: FloatArray) -> FloatArray:
    return np.einsum("ij,ij->j", matrix, matrix)
