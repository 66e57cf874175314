"""Estimates of the directions along which standardised values change, without their gradients."""

import numpy as np
from scipy import linalg

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.gp.kernels import compute_squared_distances


def estimate_kernel_directions(
    points: FloatArray,
    values: FloatArray,
    *,
    max_runs: int = 1200,
    feature_count: int = 5,
    ridge: float = 0.01,
) -> tuple[FloatArray, FloatArray]:
    """Return the (inputs,) eigenvalues in descending order, and their directions as columns.

    This is gradient-based kernel dimension reduction (Fukumizu and Leng 2014). A few Nystrom
    features stand for the kernel of the values, which spares an array of (runs, runs, inputs).
    """
    points, values = points[:max_runs], values[:max_runs]
    squares = compute_squared_distances(points, points)
    gram = np.exp(-squares / np.mean(squares))
    features = _compute_output_features(values, feature_count)
    weights = linalg.solve(gram + ridge * np.eye(len(gram)), features, assume_a="pos")
    matrix = np.zeros((points.shape[1],) * 2)
    for column in weights.T:
        gradients = gram @ (column[:, None] * points) - (gram @ column)[:, None] * points
        matrix += gradients.T @ gradients
    eigenvalues, directions = np.linalg.eigh(matrix)
    return eigenvalues[::-1].clip(0), directions[:, ::-1]


def _compute_output_features(values: FloatArray, feature_count: int) -> FloatArray:
    low, high = np.quantile(values, [0.02, 0.98])
    centres = np.linspace(low, high, feature_count)
    width = 2 * values.std() + 1e-300
    gram = np.exp(-0.5 * ((centres[:, None] - centres) / width) ** 2)
    lower = np.linalg.cholesky(gram + 1e-8 * np.eye(len(centres)))
    features = np.linalg.solve(lower, np.exp(-0.5 * ((centres[:, None] - values) / width) ** 2)).T
    return features - features.mean(axis=0)


def estimate_linear_direction(points: FloatArray, values: FloatArray) -> FloatArray:
    gram = points.T @ points
    return np.linalg.solve(gram + 0.1 * len(gram) * np.eye(len(gram)), points.T @ values)


def estimate_hessian_direction(points: FloatArray, values: FloatArray) -> FloatArray:
    """Return the principal Hessian direction (Li 1992), which finds effects without a slope.

    With many inputs the Hessian is mostly noise, so it is taken again among the leading inputs.
    """
    values = np.tanh(values - values.mean())
    hessian = points.T * (values - values.mean()) @ points
    strengths = np.abs(hessian.diagonal()) * 2 + np.linalg.norm(hessian, axis=1)
    leading = np.argsort(-strengths)[: max(len(points) // 25, 8)]
    eigenvalues, vectors = np.linalg.eigh(hessian[np.ix_(leading, leading)])
    direction = np.zeros(points.shape[1])
    direction[leading] = vectors[:, np.abs(eigenvalues).argmax()]
    return direction
