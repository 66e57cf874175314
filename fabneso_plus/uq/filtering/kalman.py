"""The Kalman filter and the extended Kalman filter, with Jacobians by finite differences."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.filtering.base import Filter, Step
from fabneso_plus.uq.filtering.conditioning import ConditionalNoise, PrecisionLossError
from fabneso_plus.uq.filtering.estimates import Estimate, compute_nis, summarise_gaussian
from fabneso_plus.uq.filtering.model import StateSpaceModel

_MIN_VARIANCE_RATIO = 1e-14  # below this, an updated variance is only rounding error


class NonlinearModelError(MethodError):
    """The model fails the Kalman filter's test of linearity."""


class JacobianRunError(MethodError):
    """A run for a finite difference failed."""


@dataclass(frozen=True)
class Gaussian:
    """A mean and covariance, with the last Jacobian, which has a row for each input value."""

    mean: FloatArray
    covariance: FloatArray
    jacobian: FloatArray | None = None


@dataclass(frozen=True, kw_only=True)
class KalmanFilter(Filter[Gaussian]):
    """The exact filter of a linear model. A step runs the mean, and a test of linearity.

    Attributes:
        linearity_tolerance: The relative error of the Jacobian's prediction that passes the test.
        min_relative_step: The smallest scale of a finite difference, relative to the mean.
    """

    linearity_tolerance: float = 1e-3
    min_relative_step: float = 1e-6

    estimates_parameters = False
    needs_deterministic_model = forms_state_matrix = forms_sensor_matrix = True

    def count_concurrent_runs(self, model: StateSpaceModel) -> int:
        return model.dimension + 1

    def create_prior(
        self, model: StateSpaceModel, generator: np.random.Generator
    ) -> tuple[Gaussian, Estimate]:
        prior = Gaussian(model.initial_mean, model.initial.multiply_rows(np.eye(model.dimension)))
        return prior, _summarise_posterior(model, prior)

    def assimilate_step(self, posterior: Gaussian, step: Step) -> tuple[Gaussian, Estimate]:
        observation, operator = step.observation, step.observation.operator
        propagated = self._propagate_gaussian(posterior, step)
        forecast = propagated.covariance + step.model.noise_matrix
        misfit, cross = observation.compute_misfits(propagated.mean[None]), operator @ forecast
        conditional = ConditionalNoise(step.model.noise, observation, operator @ cross.T)
        gain = conditional.solve_columns(cross)
        covariance = forecast - gain.T @ cross
        # Joseph's form restores the digits that a precise sensor cancels, for observed values only.
        covariance -= ((operator @ covariance.T) - gain).T @ gain
        is_unobserved = abs(operator).sum(axis=0) == 0
        if np.any(is_unobserved & (np.diag(covariance) < _MIN_VARIANCE_RATIO * np.diag(forecast))):
            raise PrecisionLossError(
                f"Step {step.index} reduces the variance of an unobserved value by a factor of "
                f"over {1 / _MIN_VARIANCE_RATIO:g}, so that it is lost to rounding."
            )
        mean = propagated.mean + misfit[:, 0] @ gain
        posterior = Gaussian(mean, (covariance + covariance.T) / 2, propagated.jacobian)
        log_likelihood = float(conditional.compute_log_likelihoods(misfit)[0])
        nis = compute_nis(misfit[:, 0], np.diag(conditional.at_sensors))
        return posterior, _summarise_posterior(
            step.model, posterior, log_likelihood=log_likelihood, nis=nis
        )

    def _propagate_gaussian(self, state: Gaussian, step: Step) -> Gaussian:
        """Return the forecast before the state noise. The Jacobian is reused while it is valid."""
        scale, jacobian = self._compute_scale(state), state.jacobian
        probe = scale * step.generator.standard_normal(len(scale))
        mean, probed = _run_states(state.mean + np.array([0 * probe, probe]), step)

        def predicts_probe(jacobian: FloatArray) -> bool:
            tolerance = self.linearity_tolerance * scale @ np.abs(jacobian) + 1e-12 * np.abs(mean)
            return bool(np.all(np.abs(probed - mean - probe @ jacobian) <= tolerance))

        if jacobian is None or not predicts_probe(jacobian):
            jacobian = (_run_states(state.mean + np.diag(scale), step) - mean) / scale[:, None]
        if not predicts_probe(jacobian):
            raise NonlinearModelError(
                f"The model is not linear at step {step.index}, so the Kalman filter is not exact."
            )
        return Gaussian(mean, jacobian.T @ state.covariance @ jacobian, jacobian)

    def _compute_scale(self, state: Gaussian) -> FloatArray:
        std = np.sqrt(np.maximum(np.diag(state.covariance), 0))
        scale = np.maximum(std, self.min_relative_step * np.abs(state.mean))
        return np.where(scale > 0, scale, self.min_relative_step)


@dataclass(frozen=True, kw_only=True)
class ExtendedKalmanFilter(KalmanFilter):
    """Linearises about the mean at every step, with one run for each value of the state.

    Attributes:
        inflation: A factor on the forecast's spread. By default, it is adaptive where the Jacobian
            changes and no noise covers the linearisation error, and otherwise 1.
        inflation_iterations: Fixed-point iterations for the adaptive inflation.
        inflation_damping: Times the dimension less 2, divides the squared shift that it follows.
        difference_step: In standard deviations; well above the rounding of a state file.
    """

    inflation: float | None = None
    inflation_iterations: int = 8
    inflation_damping: float = 0.75
    difference_step: float = 0.01

    estimates_parameters = True

    def _propagate_gaussian(self, state: Gaussian, step: Step) -> Gaussian:
        model, scale = step.model, self._compute_scale(state)
        differences = self.difference_step * scale
        advanced = _run_states(np.vstack([state.mean, state.mean + np.diag(differences)]), step)
        mean, jacobian = advanced[0], (advanced[1:] - advanced[0]) / differences[:, None]
        covariance = jacobian.T @ state.covariance @ jacobian
        is_adaptive = len(step.observation) and not (model.has_state_noise or model.space.dimension)
        if self.inflation:
            covariance *= self.inflation**2
        elif is_adaptive and state.jacobian is not None:
            change = scale @ np.abs(jacobian - state.jacobian)
            if np.any(change > self.linearity_tolerance * scale @ np.abs(jacobian)):
                covariance *= self._estimate_inflation(mean, covariance, step)
        return Gaussian(mean, covariance, jacobian)

    def _estimate_inflation(self, mean: FloatArray, covariance: FloatArray, step: Step) -> float:
        """Return a factor on `covariance`, which grows with the shift that the data would cause."""
        operator, misfit = step.observation.operator, step.observation.compute_misfits(mean[None])
        values, vectors = np.linalg.eigh(operator @ (operator @ covariance).T)
        values, projection, factor = np.maximum(values, 0), misfit[:, 0] @ vectors, 1.0
        for _ in range(self.inflation_iterations):
            squared_shift = np.sum(values * (factor * projection / (1 + factor * values)) ** 2)
            factor = 1 + squared_shift / max(1, self.inflation_damping * (len(covariance) - 2))
        return factor


def _run_states(states: FloatArray, step: Step) -> FloatArray:
    advanced, ok = step.model.advance_members(states, step.index)
    if not ok.all():
        raise JacobianRunError(
            f"{np.sum(~ok)} run(s) of step {step.index} failed, and the Jacobian needs them all."
        )
    return advanced


def _summarise_posterior(model: StateSpaceModel, state: Gaussian, **statistics: Any) -> Estimate:
    at_sensors = (model.operator * (model.operator @ state.covariance)).sum(axis=1)
    return summarise_gaussian(
        model, state.mean, np.diag(state.covariance), at_sensors, **statistics
    )
