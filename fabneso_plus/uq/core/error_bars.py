"""The effect of a surrogate's error on the statistics that are computed from it.

The solver is the surrogate plus an error that holds a fraction `e` of the variance. That adds
between 0 and `e` to any partial variance. It also correlates with the surrogate by chance: the fit
removes that correlation at its `n` runs, which leaves a Monte Carlo error of order sqrt(e / n).
"""

from dataclasses import dataclass

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray


@dataclass(frozen=True)
class SurrogateError:
    """The validated error of a surrogate of one flattened output.

    Attributes:
        unexplained: The mean squared error over the variance, shape (values,).
        run_count: The successful runs behind the fit.
        normal_quantile: Of the two-sided intervals: 95%.
    """

    unexplained: FloatArray
    run_count: int
    normal_quantile: float = 1.96

    def compute_index_intervals(
        self, indices: FloatArray, sampling_error: FloatArray | float = 0.0
    ) -> FloatArray:
        """Return the limits of variance fractions, (..., values), as (2, ..., values).

        `sampling_error` is the standard error of the surrogate's own indices.
        """
        error = self._fractions
        variance = 4 * (np.abs(indices * (1 - indices)) + error) * error / self.run_count
        margin = self.normal_quantile * np.sqrt(variance + np.square(sampling_error))
        low, high = indices / (1 + error) - margin, (indices + error) / (1 + error) + margin
        return np.clip([low, high], 0, 1)

    def compute_mean_error(
        self, std: FloatArray, sampling_error: FloatArray | float = 0.0
    ) -> FloatArray:
        """Return the standard error of the mean, in the output's units, shape (values,)."""
        return np.hypot(std * np.sqrt(self._fractions / self.run_count), sampling_error)

    def compute_std_error(self, sampling_error: FloatArray | float = 0.0) -> FloatArray:
        """Return the relative standard error of the standard deviation, shape (values,)."""
        error = self._fractions
        return np.sqrt(error / self.run_count + (error / 2) ** 2 + np.square(sampling_error))

    @property
    def _fractions(self) -> FloatArray:
        return np.nan_to_num(self.unexplained).clip(0, 1)
