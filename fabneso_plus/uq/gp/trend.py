"""The polynomial trend of a Gaussian process."""

import numpy as np
import scipy.linalg

from fabneso_plus.uq.core.arrays import FloatArray, IntArray


def select_trend_terms(points: FloatArray, degree: int) -> IntArray:
    """Return the monomials up to degree 0, 1 or 2 that are independent on centred (runs, inputs).

    A term is the product of two columns of [1, points], so the shape is (terms, 2). The degree is
    lowered until half of the runs remain to estimate the variance.
    """
    terms = np.column_stack(np.triu_indices(points.shape[1] + 1))
    terms = terms[(terms > 0).sum(axis=1) <= degree]
    if degree == 0:
        return terms
    if 2 * len(terms) > len(points):
        return select_trend_terms(points, degree - 1)
    factor, order = scipy.linalg.qr(evaluate_monomials(points, terms), mode="r", pivoting=True)
    pivots = np.abs(np.diag(factor))
    return terms[np.sort(order[pivots > 1e-7 * pivots[0]])]


def evaluate_monomials(points: FloatArray, terms: IntArray) -> FloatArray:
    """Return each term at each of (points, inputs), shape (points, terms)."""
    # Indexing rows is faster than indexing columns.
    padded = np.vstack([np.ones(len(points)), points.T])
    return (padded[terms[:, 0]] * padded[terms[:, 1]]).T


def evaluate_monomial_gradients(points: FloatArray, terms: IntArray) -> FloatArray:
    """Return the gradient of each term at each point, shape (points, inputs, terms)."""
    padded = np.column_stack([np.ones(len(points)), points])[:, None, :]
    derivative, (first, second) = np.eye(points.shape[1] + 1)[1:], terms.T
    return derivative[:, first] * padded[..., second] + derivative[:, second] * padded[..., first]
