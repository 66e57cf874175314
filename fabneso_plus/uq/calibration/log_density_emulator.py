"""An emulator of the log likelihood itself, which may be noisy (Jarvenpaa et al. 2021)."""

from collections.abc import Mapping

import numpy as np

from fabneso_plus.uq.calibration.full_metric_gp import KernelParameters
from fabneso_plus.uq.calibration.likelihood import Likelihood
from fabneso_plus.uq.calibration.output_emulator import EmulatorSettings, condition_covariance
from fabneso_plus.uq.core.arrays import FloatArray

_NORMAL_UPPER_QUARTILE = 0.6745
# The limit on the rows of a dense covariance matrix.
_MAX_COVARIANCE_SIZE = 300


class LogDensityEmulator:
    """A GP with a quadratic trend. Arguments and shapes are those of `OutputEmulator`."""

    def __init__(
        self,
        likelihood: Likelihood,
        positions: FloatArray,
        predictions: FloatArray,
        settings: EmulatorSettings,
        warm_starts: Mapping[str, KernelParameters],
    ) -> None:
        values = likelihood(predictions)
        misfits = 2 * (values.max() - values) + positions.shape[1]
        self._gp = settings.fitter.fit(
            positions, values[:, None], misfits / misfits.max(), warm_starts.get("log"), degree=2
        )
        # Far from the runs a quadratic trend can rise without bound, which no likelihood does.
        self._ceiling = values.max() + 10 * positions.shape[1]
        self.kernel_parameters = {"log": self._gp.parameters}

    def compute_log_likelihood(self, positions: FloatArray) -> FloatArray:
        """Return the log of the likelihood's median under the emulator."""
        return np.minimum(self._gp.predict_mean(positions)[:, 0], self._ceiling)

    compute_plugin_log_likelihood = compute_log_likelihood

    def cross_validate(self) -> FloatArray:
        return self._gp.process.cross_validate().mean[:, 0]

    def compute_exploration_density(self, positions: FloatArray, peak: float) -> FloatArray:
        """Return the log of the likelihood's upper quartile minus `peak`, capped at 0."""
        means, variances = self._gp.predict(positions)
        stds = np.sqrt(np.maximum(variances - self._gp.process.noise_variances, 0.0))
        return np.minimum(means + _NORMAL_UPPER_QUARTILE * stds - peak, 0.0)[:, 0]

    def estimate_uncertainty(self, samples: FloatArray) -> float:
        """An error common to all samples does not change the posterior, and is subtracted."""
        covariance = self._predict_covariance(samples[:_MAX_COVARIANCE_SIZE])
        return float(np.sqrt(max(covariance.diagonal().mean() - covariance.mean(), 0.0)) / 2)

    def select_batch(self, candidates: FloatArray, count: int) -> list[int]:
        """Greedily minimise the interquartile range integrated over `candidates` (IMIQR)."""
        covariance = self._predict_covariance(candidates)
        nugget = self._gp.process.noise_variances[0]
        before = _NORMAL_UPPER_QUARTILE * np.sqrt(covariance.diagonal().clip(0))[:, None]
        selected: list[int] = []
        for _ in range(count):
            variances = covariance.diagonal().clip(0)
            conditional = variances[:, None] - covariance**2 / (variances + nugget)
            after = np.minimum(_NORMAL_UPPER_QUARTILE * np.sqrt(conditional.clip(0)), before)
            ranges = (np.exp(after - before) - np.exp(-after - before)).sum(axis=0)
            ranges[selected] = np.inf
            selected.append(int(ranges.argmin()))
            condition_covariance(covariance, selected[-1], nugget)
        return selected

    def _predict_covariance(self, positions: FloatArray) -> FloatArray:
        return self._gp.process.variances[0] * self._gp.predict_covariance(positions)
