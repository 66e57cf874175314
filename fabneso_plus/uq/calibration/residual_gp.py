"""A second GP for the deterministic fine structure that the smooth emulator treats as noise.

Particles, limiters and adaptive meshes make a solver oscillate on scales finer than the posterior.
"""

from dataclasses import dataclass, field

import numpy as np

from fabneso_plus.uq.calibration.full_metric_gp import FullMetricFitter, FullMetricGP
from fabneso_plus.uq.core.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class ResidualGP:
    """A GP on positions over `scales` (d,), with the leave-one-out `errors` of the runs `rows`."""

    rows: IntArray
    scales: FloatArray
    gp: FullMetricGP
    errors: FloatArray

    def predict_mean(self, positions: FloatArray) -> FloatArray:
        return self.gp.predict_mean(positions / self.scales)[:, 0]


@dataclass(frozen=True)
class ResidualFitter:
    """Fits the emulator's errors in the log likelihood, near its peak.

    Attributes:
        log_window: Runs within this plus 2d of the peak are used.
        min_run_factor: This times d + 1 such runs are needed.
        min_error_std: Smaller errors do not change the posterior.
        max_unexplained_fraction: If leave-one-out leaves more of their std, they are noise.
        max_components: The limit on the output components that share the kernel, and so help to
            identify its length scales,
        min_component_ratio: and their smallest singular value, relative to the largest.
    """

    log_window: float = 8.0
    min_run_factor: int = 8
    min_error_std: float = 0.2
    max_unexplained_fraction: float = 0.8
    max_components: int = 6
    min_component_ratio: float = 0.1
    fitter: FullMetricFitter = field(default_factory=FullMetricFitter)

    def fit(
        self, positions: FloatArray, residuals: FloatArray, exact: FloatArray, emulated: FloatArray
    ) -> ResidualGP | None:
        """Take positions (runs, d), residuals (runs, values) and two log likelihoods (runs,)."""
        dimension = positions.shape[1]
        threshold = exact.max() - self.log_window - 2 * dimension
        rows = np.flatnonzero(np.minimum(exact, emulated) > threshold)
        targets = (exact - emulated)[rows]
        if len(rows) < self.min_run_factor * (dimension + 1) or targets.std() < self.min_error_std:
            return None
        scales = positions[rows].std(axis=0) + 1e-12
        scaled, ones = positions[rows] / scales, np.ones(len(rows))
        linear_basis = np.linalg.qr(np.column_stack([ones, scaled]))[0]
        detrended = residuals[rows] - linear_basis @ (linear_basis.T @ residuals[rows])
        components, norms, _ = np.linalg.svd(detrended, full_matrices=False)
        components = components[:, norms > self.min_component_ratio * norms[0]]
        values = np.column_stack([targets, components[:, : self.max_components]])
        gp = self.fitter.fit(scaled, values, ones)
        errors = gp.process.cross_validate().mean[:, 0] - targets
        is_predictable = errors.std() < self.max_unexplained_fraction * targets.std()
        return ResidualGP(rows, scales, gp, errors) if is_predictable else None
