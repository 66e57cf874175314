"""A probit transform of uniformly distributed parameters that the data barely constrain.

With many of those, almost every mixture proposal violates some bound. In probit space they are
unbounded and close to normal.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.sampling.mcmc import TargetDensity


@dataclass(frozen=True)
class ProbitTransform:
    """The prior and `Evaluator` of `target`, for arrays (..., d) with `columns` in probit space."""

    columns: IntArray
    target: TargetDensity

    def map_to_probits(self, positions: FloatArray) -> FloatArray:
        probits = positions.copy()
        probits[:, self.columns] = ndtri(np.clip(positions[:, self.columns], 1e-15, 1 - 1e-15))
        return probits

    def map_to_positions(self, probits: FloatArray) -> FloatArray:
        positions = probits.copy()
        positions[..., self.columns] = ndtr(probits[..., self.columns])
        return positions

    def compute_log_prior(self, probits: FloatArray) -> FloatArray:
        log_jacobian = -(probits[:, self.columns] ** 2 + np.log(2 * np.pi)).sum(axis=1) / 2
        return self.target.log_prior(self.map_to_positions(probits)) + log_jacobian

    def submit_positions(self, positions: FloatArray, labels: IntArray, depth: int = 0) -> None:
        self.target.evaluator.submit_positions(self.map_to_positions(positions), labels, depth)

    def collect_values(self) -> tuple[IntArray, FloatArray]:
        return self.target.evaluator.collect_values()
