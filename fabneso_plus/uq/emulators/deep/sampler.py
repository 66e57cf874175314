"""Impute the hidden layers of a deep Gaussian process by Hamiltonian Monte Carlo.

An interpolating last layer pins the hidden values so tightly that elliptical slice sampling,
which proposes from their prior, hardly moves. Trajectories scaled by the curvature do.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.emulators.deep.posterior import DeepPosterior


@dataclass(frozen=True)
class HmcSettings:
    """`metric_interval` is in trajectories. One is abandoned at an energy error of `divergence`."""

    leapfrog_steps: int = 10
    metric_interval: int = 4
    target_acceptance: float = 0.65
    adaptation_rate: float = 0.8
    initial_step: float = 0.1
    divergence: float = 200.0


class HmcChain:
    """One Markov chain. Its metric and step size adapt during warm-up, and are then fixed."""

    def __init__(
        self,
        posterior: DeepPosterior,
        state: FloatArray,
        generator: np.random.Generator,
        settings: HmcSettings,
    ) -> None:
        self.state = state
        self._settings = settings
        self._posterior = posterior
        self._generator = generator
        self._energy, self._gradient = posterior.compute_energy_and_gradient(state)
        self._step = settings.initial_step
        self._whitening = 1e-3 * np.eye(len(state))

    def warm_up(self, trajectory_count: int) -> list[FloatArray]:
        """Adapt over some trajectories, and return the state after each."""
        path = []
        for index in range(trajectory_count):
            if index % self._settings.metric_interval == 0:
                self._update_metric()
            excess = self._run_trajectory() - self._settings.target_acceptance
            self._step *= np.exp(self._settings.adaptation_rate * excess)
            path.append(self.state)
        return path

    def draw_states(self, draw_count: int, spacing: int) -> Iterator[FloatArray]:
        for _ in range(draw_count):
            for _ in range(spacing):
                self._run_trajectory()
            yield self.state

    def _update_metric(self) -> None:
        lower, failed = lapack.dpotrf(self._posterior.compute_curvature(self.state).T, lower=True)
        # Any metric leaves the posterior unchanged, so keep the previous one if this one fails.
        if not failed:
            self._whitening = lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]

    def _run_trajectory(self) -> float:
        """Accept or reject the end of one trajectory, and return the acceptance probability."""
        momentum = self._generator.standard_normal(len(self.state))
        step = self._step * self._generator.uniform(0.5, 1.3)
        initial_energy = self._energy + momentum @ momentum / 2
        state, force = self.state, self._whitening @ self._gradient
        for _ in range(self._settings.leapfrog_steps):
            momentum -= step / 2 * force
            state = state + step * (momentum @ self._whitening)
            energy, gradient = self._posterior.compute_energy_and_gradient(state)
            if not energy < initial_energy + self._settings.divergence:
                return 0.0
            force = self._whitening @ gradient
            momentum -= step / 2 * force
        acceptance = float(
            np.exp(np.minimum(0.0, initial_energy - energy - momentum @ momentum / 2))
        )
        if self._generator.random() < acceptance:
            self.state, self._energy, self._gradient = state, energy, gradient
        return acceptance
