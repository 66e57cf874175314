"""The Kalman update in ensemble space (Hunt, Kostelich and Szunyogh 2007).

Arrays may have leading axes, for many local updates at once. Members lie along the last axis.
"""

from dataclasses import dataclass

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class EnsembleTransform:
    """Maps anomalies about the forecast mean to anomalies of the analysis about that mean.

    Attributes:
        shift: The combination of members that moves the mean, shape (..., 1, members).
        directions: Orthonormal combinations that were observed, shape (..., rank, members).
        scales: The factor on the spread along each of them, shape (..., 1, rank).
        inflation: The factor along all others, shape (..., 1, 1).
    """

    shift: FloatArray
    directions: FloatArray
    scales: FloatArray
    inflation: FloatArray

    def __getitem__(self, indices: IntArray) -> EnsembleTransform:
        return EnsembleTransform(*(array[indices] for array in vars(self).values()))

    def update_anomalies(self, anomalies: FloatArray) -> FloatArray:
        """Rescale and shift anomalies of shape (..., values, members)."""
        return self.rescale_anomalies(anomalies) + anomalies @ self.shift.mT

    def rescale_anomalies(self, anomalies: FloatArray, power: float = 1) -> FloatArray:
        """Rescale anomalies of shape (..., values, members). A `power` of -1 is the inverse."""
        observed = anomalies @ self.directions.mT * (self.scales**power - self.inflation**power)
        return anomalies * self.inflation**power + observed @ self.directions


@dataclass(frozen=True)
class TransformSolver:
    """Fits transforms, by default with finite-size inflation (Bocquet, Raanes and Hannart 2015).

    Attributes:
        iteration_count: Fixed-point iterations for the inflation.
        half_inflation_shift: The squared shift, in ensemble space, at which half of the inflation
            applies: all of it suits only a strongly nonlinear model. None always applies all.
    """

    iteration_count: int = 8
    half_inflation_shift: float | None = 0.15

    def fit_transform(
        self, anomalies: FloatArray, innovation: FloatArray, inflation: float | None
    ) -> EnsembleTransform:
        """Fit to (..., values, members) and (..., values), in units of the sensors' errors."""
        degrees, half = anomalies.shape[-1] - 1, self.half_inflation_shift
        left, singular, directions = np.linalg.svd(anomalies, full_matrices=False)
        singular = singular[..., None, :]
        gradient = singular * (innovation[..., None, :] @ left)
        precision = np.full((*gradient.shape[:-1], 1), degrees / (inflation or 1) ** 2)
        for _ in range(0 if inflation else self.iteration_count):
            squares = ((gradient / (precision + singular**2)) ** 2).sum(axis=-1, keepdims=True)
            precision = degrees / (1 + (squares**2 / (squares + half) if half else squares))
        shift = gradient / (precision + singular**2) @ directions
        scales = np.sqrt(degrees / (precision + singular**2))
        return EnsembleTransform(shift, directions, scales, np.sqrt(degrees / precision))


def split_mean(rows: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean of (..., members) over its last axis, and the anomalies about it."""
    mean = rows.sum(axis=-1) / rows.shape[-1]
    return mean, rows - mean[..., None]


def compute_innovation_log_density(anomalies: FloatArray, innovation: FloatArray) -> float:
    """Return the log density of (values,) under (values, members), less the errors' constant."""
    left, singular, _ = np.linalg.svd(anomalies, full_matrices=False)
    variances = singular**2 / (anomalies.shape[1] - 1)
    projection = innovation @ left
    residual = innovation - left @ projection
    in_span = np.sum(projection**2 / (1 + variances) + np.log1p(variances))
    return -float(residual @ residual + in_span) / 2


def rotate_members(members: FloatArray, generator: np.random.Generator) -> FloatArray:
    """Rotate (members, dimension) at random, keeping mean and covariance (Sakov and Oke 2008).

    Without that or noise, a square-root filter degenerates to a tight cluster and a few outliers.
    """
    count, mean = len(members), members.mean(axis=0)
    if members.shape[1] < count - 1:
        root = _compute_centred_qr(members)[1]
    else:
        root = _compute_centred_qr(np.eye(count)[:, 1:])[0].T @ (members - mean)
    return mean + _compute_centred_qr(generator.standard_normal((count, len(root))))[0] @ root


def _compute_centred_qr(matrix: FloatArray) -> tuple[FloatArray, FloatArray]:
    orthogonal, triangular = np.linalg.qr(matrix - matrix.mean(axis=0))
    signs = np.where(np.diag(triangular) < 0, -1, 1)
    return orthogonal * signs, triangular * signs[:, None]
