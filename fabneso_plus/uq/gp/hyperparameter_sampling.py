"""Propagates the posterior uncertainty of a Gaussian process's hyperparameters."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.emulator import Emulator, Prediction
from fabneso_plus.uq.gp.fitting import HyperparameterPosterior, Standardisation
from fabneso_plus.uq.gp.process import GaussianProcess


@dataclass(frozen=True)
class GaussianProcessMixture(Emulator):
    """An equally weighted mixture of processes with hyperparameters from their posterior."""

    processes: tuple[GaussianProcess, ...]

    def predict(self, points: FloatArray) -> Prediction:
        return mix_predictions([process.predict(points) for process in self.processes])

    def cross_validate(self) -> Prediction:
        return mix_predictions([process.cross_validate() for process in self.processes])

    def predict_mean_gradients(self, points: FloatArray) -> FloatArray:
        return np.mean(
            [process.predict_mean_gradients(points) for process in self.processes], axis=0
        )

    def describe(self) -> dict[str, Any]:
        lengths = [process.length_scales for process in self.processes]
        quantiles = np.quantile(lengths, [0.5, 0.05, 0.95], axis=0).tolist()
        keys = ("lengths", "lengths_q05", "lengths_q95")
        return {"kernel": self.processes[0].kernel, **dict(zip(keys, quantiles, strict=True))}


def mix_predictions(predictions: Sequence[Prediction]) -> Prediction:
    """Return the mean and variance of an equally weighted mixture."""
    means, variances = (np.array(arrays) for arrays in zip(*predictions, strict=True))
    return Prediction(means.mean(axis=0), variances.mean(axis=0) + means.var(axis=0))


@dataclass(frozen=True)
class HyperparameterSampler:
    """Random-walk Metropolis from the fitted optimum, preconditioned by the Hessian there.

    Attributes:
        sample_count: The number of processes in the mixture.
        steps_per_hyperparameter: The thinning interval over the number of hyperparameters.
        difference_step: Of the finite differences for the Hessian, in log units.
        min_curvature: Limits the step along flat directions to about the prior's width.
    """

    sample_count: int = 16
    steps_per_hyperparameter: int = 5
    difference_step: float = 0.1
    min_curvature: float = 0.1

    def sample_processes(
        self, process: GaussianProcess, degree: int, generator: np.random.Generator
    ) -> GaussianProcessMixture:
        standardisation = Standardisation(process.points, process.values, degree)
        posterior = replace(standardisation.posterior, kernel=process.kernel)
        lower, upper = posterior.bounds.T
        theta = np.clip(standardisation.extract_theta(process), lower, upper)
        # The optimal scaling of Roberts, Gelman and Gilks (1997).
        step_factor = self._compute_covariance_root(posterior, theta) * 2.38 / np.sqrt(len(theta))
        cost, processes = posterior.compute_cost(theta), []
        for _ in range(self.sample_count):
            for _ in range(self.steps_per_hyperparameter * len(theta)):
                proposal = theta + step_factor @ generator.standard_normal(len(theta))
                is_in_bounds = np.all((proposal >= lower) & (proposal <= upper))
                proposal_cost = posterior.compute_cost(proposal) if is_in_bounds else np.inf
                if proposal_cost < cost + generator.exponential():
                    theta, cost = proposal, proposal_cost
            processes.append(standardisation.build_process(process.kernel, theta))
        return GaussianProcessMixture(tuple(processes))

    def _compute_covariance_root(
        self, posterior: HyperparameterPosterior, theta: FloatArray
    ) -> FloatArray:
        stencil = [theta, *(theta + self.difference_step * np.eye(len(theta)))]
        gradients = np.zeros((len(stencil), len(theta)))
        for index, point in enumerate(stencil):
            with suppress(np.linalg.LinAlgError):
                gradients[index] = posterior.compute_cost_and_gradient(point)[1]
        hessian = (gradients[1:] - gradients[0]) / self.difference_step
        curvatures, directions = np.linalg.eigh((hessian + hessian.T) / 2)
        return directions / np.sqrt(np.maximum(curvatures, self.min_curvature))
