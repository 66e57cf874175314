"""Inverse problems for a random field of 100 cells, with reference posteriors.

It imports only NumPy, so that a peer's environment can run the same models.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

CENTRES = (np.arange(100) + 0.5) / 100
LENGTH = 0.1
COVARIANCE = np.exp(-np.abs(CENTRES[:, None] - CENTRES) / LENGTH)
FACTOR = np.linalg.cholesky(COVARIANCE)


def simulate_block_means(fields: NDArray) -> NDArray:
    return fields.reshape(len(fields), 20, 5).mean(axis=2)


def simulate_darcy(fields: NDArray) -> NDArray:
    resistances = np.cumsum(np.exp(-fields), axis=1)
    return resistances[:, 9:90:10] / resistances[:, -1:]


MODELS = {"linear": (simulate_block_means, 0.1), "darcy": (simulate_darcy, 0.01)}


@dataclass(frozen=True)
class FieldProblem:
    """`simulate` maps fields (n, 100) to predictions (n, values) of `data`."""

    simulate: Callable[[NDArray], NDArray]
    noise_std: float
    data: NDArray

    @classmethod
    def create(cls, model: str, truth_seed: int = 0) -> FieldProblem:
        """The truth is sin(2 pi s) + cos(6 pi s) / 2, or for a seed above 0 a draw of the prior."""
        (simulate, noise_std), generator = MODELS[model], np.random.default_rng(truth_seed)
        truth = np.sin(2 * np.pi * CENTRES) + np.cos(6 * np.pi * CENTRES) / 2
        exact = simulate((FACTOR @ generator.standard_normal(100) if truth_seed else truth)[None])[
            0
        ]
        return cls(simulate, noise_std, exact + noise_std * generator.standard_normal(len(exact)))

    def compute_reference(self, step_count: int = 800) -> tuple[NDArray, NDArray]:
        """Return the posterior mean and std: exact if linear, else from 200 Markov chains."""
        mode = np.zeros(100)
        for _ in range(20):
            residuals = self._compute_residuals(mode + 1e-6 * np.eye(101, 100, -1))
            jacobian = (residuals[1:] - residuals[0]) / 1e-6
            covariance = np.linalg.inv(np.eye(100) + jacobian @ jacobian.T)
            mode = mode - 0.7 * covariance @ (mode + jacobian @ residuals[0])
        root = np.linalg.cholesky(covariance)
        if self.simulate is simulate_block_means:
            return FACTOR @ mode, np.linalg.norm(FACTOR @ root, axis=1)

        def compute_log_ratio(normals: NDArray) -> NDArray:
            latents = mode + normals @ root.T
            misfit = np.sum(self._compute_residuals(latents) ** 2, axis=1)
            return (np.sum(normals**2 - latents**2, axis=1) - misfit) / 2

        # Crank-Nicolson proposals that leave the Laplace approximation invariant.
        generator, sums = np.random.default_rng(0), []
        states = generator.standard_normal((200, 100))
        log_ratios = compute_log_ratio(states)
        for _ in range(step_count):
            proposals = 0.9 * states + np.sqrt(0.19) * generator.standard_normal(states.shape)
            proposed = compute_log_ratio(proposals)
            is_accepted = np.log(generator.random(200)) < proposed - log_ratios
            states[is_accepted], log_ratios[is_accepted] = (
                proposals[is_accepted],
                proposed[is_accepted],
            )
            fields = (mode + states @ root.T) @ FACTOR.T
            sums.append([fields.mean(axis=0), np.mean(fields**2, axis=0)])
        mean, square = np.mean(sums[step_count // 4 :], axis=0)
        return mean, np.sqrt(square - mean**2)

    def _compute_residuals(self, latents: NDArray) -> NDArray:
        return (self.simulate(latents @ FACTOR.T) - self.data) / self.noise_std
