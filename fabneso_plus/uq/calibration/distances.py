"""Distances from simulated values (replicas, values) to observed ones (values,), by output.

The moment and KL distances treat the values as an unordered sample (Hadjidoukas et al. 2015).
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.observations import Observations

type OutputValues = Mapping[str, FloatArray]
type Distance = Callable[[OutputValues, OutputValues], float]

# The quadrature of the KL divergence: its nodes, and its range beyond the data in bandwidths.
_NODE_COUNT, _PADDING = 64, 3


class EuclideanDistance:
    """Of the replicas' mean, in `scales`: the stated errors, or else each output's RMS value."""

    def __init__(self, observations: Observations) -> None:
        self.scales = np.sqrt(observations.noise_variance + observations.discrepancy_variance)
        for columns in observations.slices.values():
            scales = self.scales[columns]
            scales[scales == 0] = np.sqrt(np.mean(observations.values[columns] ** 2)) or 1.0

    def __call__(self, simulated: OutputValues, observed: OutputValues) -> float:
        errors = [simulated[name].mean(axis=0) - data for name, data in observed.items()]
        return float(np.sqrt(((np.concatenate(errors) / self.scales) ** 2).sum()))

    def compute_log_ball_volume(self, radius: float) -> float:
        """Return the log volume of the data within `radius`, or 0 if that is 0 or infinite."""
        if not 0 < radius < math.inf:
            return 0.0
        half, log_scale = len(self.scales) / 2, np.log(self.scales).sum()
        return half * math.log(math.pi * radius**2) - math.lgamma(half + 1) + log_scale


def compute_moment_distance(simulated: OutputValues, observed: OutputValues) -> float:
    """Return the norm of the errors in the mean, over max(|mean|, std), and in the std, over it."""
    total = 0.0
    for name, data in observed.items():
        mean, std = data.mean(), data.std(ddof=1) or 1e-300
        draws = _thin_sample(simulated[name], len(data))
        total += ((draws.mean() - mean) / max(abs(mean), std)) ** 2
        total += (draws.std(ddof=min(1, len(draws) - 1)) / std - 1) ** 2
    return float(np.sqrt(total))


def compute_kl_divergence(simulated: OutputValues, observed: OutputValues) -> float:
    """Return KL(observed || simulated) of Gaussian kernel estimates with Silverman's bandwidth."""
    total = 0.0
    for name, data in observed.items():
        bandwidth = 1.06 * (data.std() or 1e-300) * len(data) ** -0.2
        data, draws = data / bandwidth, _thin_sample(simulated[name], len(data)) / bandwidth
        lower, upper = data.min() - _PADDING, data.max() + _PADDING
        nodes, spacing = np.linspace(lower, upper, _NODE_COUNT, retstep=True)
        log_p, log_q = _estimate_log_density(nodes, data), _estimate_log_density(nodes, draws)
        total += spacing * np.exp(log_p) @ (log_p - log_q)
    return float(total)


def _thin_sample(values: FloatArray, max_size: int) -> FloatArray:
    """A simulated sample larger than the data would understate the data's sampling error."""
    size = min(values.size, max_size)
    return values.ravel()[np.arange(size) * values.size // size]


def _estimate_log_density(nodes: FloatArray, values: FloatArray) -> FloatArray:
    # In log space, so that the distance has a gradient where the densities do not overlap.
    exponents = -((nodes[:, None] - values) ** 2) / 2
    maxima = exponents.max(axis=1, keepdims=True)
    means = np.exp(np.maximum(exponents - maxima, -60.0)).mean(axis=1)
    return maxima[:, 0] + np.log(means / np.sqrt(2 * np.pi))
