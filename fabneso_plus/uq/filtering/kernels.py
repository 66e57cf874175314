"""Kernel moves, which separate copies of a member without a solver run.

Members have shape (members, dimension).
"""

import math
from dataclasses import dataclass

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray
from fabneso_plus.uq.filtering.covariances import compute_square_root
from fabneso_plus.uq.sampling.weights import ImportanceWeights, find_next_temperature


@dataclass(frozen=True)
class GaussianKernel:
    """Gaussian noise with the covariance of the weighted members.

    Attributes:
        max_growth: The largest relative increase of the covariance in one resampling.
        max_ess_fraction: Degenerate weights are tempered to an ESS of twice the dimension plus 2,
            up to this fraction of the members. One collapse would otherwise leave no spread.
    """

    max_growth: float = 0.15
    max_ess_fraction: float = 0.25

    def draw_noise(
        self,
        members: FloatArray,
        weights: ImportanceWeights,
        generator: np.random.Generator,
        count: int,
    ) -> FloatArray:
        """Return zero-mean samples, shape (count, dimension)."""
        fraction = min(2 * (members.shape[1] + 1) / len(members), self.max_ess_fraction)
        weights = ImportanceWeights(
            find_next_temperature(weights.log_weights, 0, fraction) * weights.log_weights
        )
        factors = weights.normalised / max(1 - 1 / weights.ess, 1e-10)
        root = (members - weights.normalised @ members) * np.sqrt(factors)[:, None]
        if len(root) > root.shape[1]:
            root = compute_square_root(root.T @ root)
        return generator.standard_normal((count, len(root))) @ root

    def resample_members(
        self,
        members: FloatArray,
        weights: ImportanceWeights,
        generator: np.random.Generator,
        noise_fraction: float = 0,
    ) -> FloatArray:
        """Resample from a kernel density with the members' moments (Liu and West 2001).

        The covariance grows by their sampling error, less the `noise_fraction` that the model adds.
        """
        count, dimension = members.shape
        bandwidth, mean = compute_bandwidth(dimension, weights), weights.normalised @ members
        copies = members[weights.draw_ancestors(generator)] - mean
        noise = self.draw_noise(members, weights, generator, count)
        anomalies = math.sqrt(1 - bandwidth**2) * copies + bandwidth * noise
        growth = (dimension < count) * min(
            dimension / weights.ess, self.max_growth
        ) - noise_fraction
        return mean + math.sqrt(1 + max(growth, 0)) * (anomalies - anomalies.mean(axis=0))

    def replace_failures(
        self, survivors: FloatArray, ok: BoolArray, generator: np.random.Generator
    ) -> FloatArray:
        """Append a sample of the survivors' Gaussian for each False of `ok`."""
        if ok.all():
            return survivors
        weights = ImportanceWeights.create_uniform(len(survivors))
        noise = self.draw_noise(survivors, weights, generator, int(np.sum(~ok)))
        return np.vstack([survivors, survivors.mean(axis=0) + noise])


def compute_bandwidth(dimension: int, weights: ImportanceWeights) -> float:
    """Return Silverman's bandwidth, as a fraction of the members' spread."""
    return float(min(1.0, (4 / (weights.ess * (dimension + 2))) ** (1 / (dimension + 4))))
