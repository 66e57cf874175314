"""A covariance over runs and locations that is a Kronecker product, plus white noise.

Over the locations it is a Matern covariance with reflecting ends, whose eigenvectors are cosines.
So profiles are rotated by a fast cosine transform, and only the runs' factor is ever decomposed.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.gp.kernels import KERNELS, compute_correlation, compute_squared_distances

_JITTER = 1e-10


@dataclass(frozen=True)
class SeparableCovariance:
    """Correlation over the runs, times a spectrum over the locations' cosines, plus noise.

    Attributes:
        points: Centred, and of about unit extent: (runs, inputs).
        log_parameters: Logs of each input's length scale, and of the locations' length scale,
            the power at which their spectrum decays, and the noise.
    """

    points: FloatArray
    location_count: int
    kernel: str
    log_parameters: FloatArray

    @property
    def length_scales(self) -> FloatArray:
        return np.exp(self.log_parameters[:-3])

    @property
    def noise(self) -> float:
        return float(np.exp(self.log_parameters[-1]))

    @cached_property
    def spectrum(self) -> FloatArray:
        return (1 + self._frequencies_squared) ** -np.exp(self.log_parameters[-2])

    @property
    def rotation(self) -> FloatArray:
        """The eigenvectors over the runs, as columns."""
        return self._decomposition[1]

    @cached_property
    def eigenvalues(self) -> FloatArray:
        """Those of the whole covariance: (runs, locations)."""
        return np.outer(self._decomposition[0], self.spectrum) + self.noise

    def compute_cross_correlation(self, points: FloatArray) -> FloatArray:
        """Return the correlation of centred points with each eigenvector over the runs."""
        return (
            compute_correlation(self.kernel, points / self.length_scales, self._scaled)
            @ self.rotation
        )

    def compute_loo_errors(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return leave-one-out errors and variances, given rotated values over the eigenvalues."""
        variances = 1 / (self.rotation**2 @ (1 / self.eigenvalues))
        return self.rotation @ weights * variances, variances

    def compute_cost_and_gradient(self, cosines: FloatArray) -> tuple[float, FloatArray]:
        """Return minus the log likelihood for each value, with the variance profiled out."""
        rotated, precisions = self.rotation.T @ cosines, 1 / self.eigenvalues
        weights = rotated * precisions
        variance = np.vdot(rotated, weights) / cosines.size
        weights /= np.sqrt(variance)
        by_eigenvalue = precisions - weights**2
        by_log_spectrum = (self._decomposition[0] @ by_eigenvalue) * self.spectrum
        squares, power = self._frequencies_squared, np.exp(self.log_parameters[-2])
        by_runs = np.diag(precisions @ self.spectrum) - (weights * self.spectrum) @ weights.T
        by_runs = self.rotation @ by_runs @ self.rotation.T
        by_runs *= KERNELS[self.kernel].compute_derivative(
            compute_squared_distances(self._scaled, self._scaled)
        )
        input_gradient = by_runs.sum(axis=1)[:, None] * self._scaled - by_runs @ self._scaled
        gradient = [
            *(-4 * (input_gradient * self._scaled).sum(axis=0)),
            -2 * power * by_log_spectrum @ (squares / (1 + squares)),
            -power * by_log_spectrum @ np.log1p(squares),
            self.noise * by_eigenvalue.sum(),
        ]
        cost = np.log(variance) + np.log(self.eigenvalues).mean()
        return float(cost / 2), np.array(gradient) / (2 * cosines.size)

    @cached_property
    def _scaled(self) -> FloatArray:
        return self.points / self.length_scales

    @cached_property
    def _frequencies_squared(self) -> FloatArray:
        return (np.pi * np.exp(self.log_parameters[-3]) * np.arange(self.location_count)) ** 2

    @cached_property
    def _decomposition(self) -> tuple[FloatArray, FloatArray]:
        values, vectors = np.linalg.eigh(
            compute_correlation(self.kernel, self._scaled, self._scaled)
        )
        return np.maximum(values, 0) + _JITTER, vectors


@dataclass(frozen=True)
class SeparableFitter:
    """Fits to ever fewer cosines compete, by their leave-one-out error over all.

    Attributes:
        omitted_fractions: Of the profiles' variance, in the cosines that each fit omits.
        max_error_ratio: A later fit must reduce the error to this fraction.
    """

    kernels: tuple[str, ...] = ("matern52", "squared_exponential")
    omitted_fractions: tuple[float, ...] = (1e-12, 1e-4, 1e-2, 1e-1)
    min_cosines: int = 4
    max_cosines: int = 1024
    max_error_ratio: float = 0.95

    def fit_covariance(self, points: FloatArray, cosines: FloatArray) -> SeparableCovariance:
        """Fit profiles given by their cosine transforms, (runs, locations).

        The likelihood weights all cosines equally. Where a sharp feature moves, the many faint fine
        ones change fastest, and would choose lengths far too short for those that matter.
        """
        location_count = cosines.shape[1]
        tail = np.cumsum((cosines**2).sum(axis=0)[::-1])[::-1]
        counts = {
            max(int((tail > fraction * tail[0]).sum()), self.min_cosines)
            for fraction in self.omitted_fractions
        }
        best, best_error = None, np.inf
        for count in sorted(counts, reverse=True):
            for kernel in self.kernels:
                log_parameters = _maximise_likelihood(
                    points, cosines[:, : min(count, self.max_cosines)], kernel
                )
                covariance = SeparableCovariance(points, location_count, kernel, log_parameters)
                weights = covariance.rotation.T @ cosines / covariance.eigenvalues
                error = float(np.linalg.norm(covariance.compute_loo_errors(weights)[0]))
                if error < self.max_error_ratio * best_error:
                    best, best_error = covariance, error
        assert best is not None
        return best


def _maximise_likelihood(points: FloatArray, cosines: FloatArray, kernel: str) -> FloatArray:
    input_count, location_count = points.shape[1], cosines.shape[1]

    def objective(log_parameters: FloatArray) -> tuple[float, FloatArray]:
        return SeparableCovariance(
            points, location_count, kernel, log_parameters
        ).compute_cost_and_gradient(cosines)

    start = np.log([*[0.2 * np.sqrt(input_count)] * input_count, 0.1, 1.5, 1e-5])
    bounds = np.log([*[(0.01, 100.0)] * input_count, (1e-4, 10.0), (0.5, 8.0), (1e-14, 10.0)])
    options = {"maxfun": 80, "ftol": 1e-6}
    return minimize(objective, start, jac=True, bounds=bounds, options=options).x
