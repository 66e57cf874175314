"""Multistart least squares, in which each step of all starts is one batch of evaluations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray

type ResidualFunction = Callable[[FloatArray], FloatArray]


class LocalMinima(NamedTuple):
    """The final positions (starts, d), and the Gauss-Newton Hessians J'J there (starts, d, d)."""

    positions: FloatArray
    hessians: FloatArray
    is_converged: BoolArray


@dataclass(frozen=True)
class LevenbergMarquardt:
    """Bounded least squares for positions of order 1. A step costs d + 1 evaluations.

    Attributes:
        max_steps: The limit on the steps from each start.
        difference_step: The step of the forward differences.
        tolerance: The predicted decrease of the sum of squares below which a start has converged.
        damping_range: The initial damping, and that at which a start is abandoned.
        damping_factors: The factors applied after an accepted step, and after a rejected one.
    """

    max_steps: int = 20
    difference_step: float = 1e-4
    tolerance: float = 0.01
    damping_range: tuple[float, float] = (0.1, 1e3)
    damping_factors: tuple[float, float] = (0.15, 5.0)

    def minimise(
        self, compute_residuals: ResidualFunction, starts: FloatArray, bounds: FloatArray
    ) -> LocalMinima:
        """Descend from starts (n, d) within bounds (2, d). NaN residuals (n, m) mark failures."""
        positions, damping = starts.copy(), np.full(len(starts), self.damping_range[0])
        costs, gradients, hessians = self._linearise(compute_residuals, positions, bounds)
        for remaining_steps in reversed(range(self.max_steps + 1)):
            is_free = np.where(gradients > 0, positions > bounds[0], positions < bounds[1])
            system = hessians * is_free[:, :, None] * is_free[:, None, :], gradients * is_free
            decreases = (_solve_step(*system, np.zeros(len(starts))) * gradients).sum(axis=1)
            is_converged = decreases < self.tolerance
            rows = np.flatnonzero(~is_converged & (damping < self.damping_range[1]))
            if not (remaining_steps and len(rows)):
                break
            proposals = np.clip(positions - _solve_step(*system, damping), *bounds)[rows]
            updates = proposals, *self._linearise(compute_residuals, proposals, bounds)
            is_accepted = updates[1] < costs[rows]
            for array, update in zip((positions, costs, gradients, hessians), updates, strict=True):
                array[rows[is_accepted]] = update[is_accepted]
            damping[rows] *= np.where(is_accepted, *self.damping_factors)
        return LocalMinima(positions, hessians, is_converged & hessians.any(axis=(1, 2)))

    def _linearise(
        self, compute_residuals: ResidualFunction, positions: FloatArray, bounds: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the sum of squares at each position, and half of its gradient and Hessian."""
        count, dimension = positions.shape
        steps = self.difference_step * np.where(positions + self.difference_step > bounds[1], -1, 1)
        stencils = positions[:, None] + steps[:, None] * np.eye(dimension + 1, dimension, -1)
        residuals = compute_residuals(stencils.reshape(-1, dimension))
        residuals = residuals.reshape(count, dimension + 1, -1)
        is_finite = (np.abs(residuals) < 1e100).all(axis=(1, 2))
        residuals[~is_finite] = 0
        jacobians = (residuals[:, 1:] - residuals[:, :1]) / steps[:, :, None]
        costs = np.where(is_finite, (residuals[:, 0] ** 2).sum(axis=1), np.inf)
        return costs, (jacobians * residuals[:, :1]).sum(axis=2), jacobians @ jacobians.mT


def _solve_step(hessians: FloatArray, gradients: FloatArray, damping: FloatArray) -> FloatArray:
    # The unit ridge limits the step in directions that the residuals do not constrain.
    dimension = gradients.shape[1]
    ridge = 1 + (damping + 1e-14) * np.einsum("nii->n", hessians) / dimension
    damped = hessians + ridge[:, None, None] * np.eye(dimension)
    return np.linalg.solve(damped, gradients[..., None])[..., 0]
