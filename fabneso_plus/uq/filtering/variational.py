"""Variational assimilation without an adjoint: 3D-Var, and 4D-Var in an ensemble's span."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray
from fabneso_plus.uq.filtering.base import EnsembleFilter, Filter, Step
from fabneso_plus.uq.filtering.conditioning import ConditionalNoise
from fabneso_plus.uq.filtering.covariances import Covariance, ProjectedCovariance
from fabneso_plus.uq.filtering.ensemble import mix_members, require_two_members
from fabneso_plus.uq.filtering.estimates import (
    Estimate,
    compute_nis,
    summarise_gaussian,
    summarise_members,
)
from fabneso_plus.uq.filtering.kernels import GaussianKernel
from fabneso_plus.uq.filtering.model import StateSpaceModel
from fabneso_plus.uq.filtering.transforms import (
    EnsembleTransform,
    TransformSolver,
    compute_innovation_log_density,
    split_mean,
)


@dataclass(frozen=True)
class ThreeDVarAnalysis:
    """The mean, and discounted sums of the forecast's variance at the sensors."""

    mean: FloatArray
    observed_variance: float = 0.0
    expected_variance: float = 0.0


@dataclass(frozen=True, kw_only=True)
class ThreeDVarFilter(Filter[ThreeDVarAnalysis]):
    """One run per step, with a static background covariance. The cost's minimum is exact.

    Attributes:
        background: By default the state noise if the sensors observe any, or else the initial
            covariance, scaled to fit the recent innovations.
        inflation: A factor on the background's standard deviations.
        discount: The weight of the past in that fit, below 1.
        min_variance: Without observed noise, the fitted variance is at least this fraction of the
            sensors' error variance. With it, the background is at least the noise.
    """

    background: Covariance | None = None
    inflation: float | None = None
    discount: float = 0.95
    min_variance: float = 0.1

    estimates_parameters = False
    forms_sensor_matrix = True

    def count_stored_states(self, model: StateSpaceModel) -> int:
        return len(model.error_std)

    def create_prior(
        self, model: StateSpaceModel, generator: np.random.Generator
    ) -> tuple[ThreeDVarAnalysis, Estimate]:
        at_sensors = np.diag(ProjectedCovariance(model.initial, model.operator).at_sensors)
        estimate = summarise_gaussian(
            model, model.initial_mean, model.initial.variances, at_sensors
        )
        return ThreeDVarAnalysis(model.initial_mean), estimate

    def assimilate_step(
        self, posterior: ThreeDVarAnalysis, step: Step
    ) -> tuple[ThreeDVarAnalysis, Estimate]:
        model, is_present = step.model, step.observation.is_present
        observes_noise = (abs(model.operator) @ model.noise.variances).any()
        background = self.background or (model.noise if observes_noise else model.initial)
        projection = model.project_covariance(background)
        forecast, _ = model.advance_members(posterior.mean[None], step.index)
        misfit = step.observation.compute_misfits(forecast)
        observed, expected = posterior.observed_variance, posterior.expected_variance
        if len(misfit):
            observed = self.discount * observed + float(np.sum(misfit**2 - 1))
            expected = self.discount * expected + np.diag(projection.at_sensors)[is_present].sum()
        scale = (self.inflation or 1) ** 2
        if self.background is None and expected:
            floor = self.min_variance * (len(is_present) / (1 - self.discount)) / expected
            scale *= max(observed / expected, 1.0 if observes_noise else floor)
        at_sensors = scale * projection.at_sensors
        conditional = ConditionalNoise.from_all_sensors(background, step.observation, at_sensors)
        mean = forecast[0] + scale * conditional.compute_means(misfit)[0]
        state_reduction, sensor_reduction = (
            (conditional.whiten_columns(rows) ** 2).sum(axis=0)
            for rows in (scale * projection.cross[is_present], at_sensors[is_present])
        )
        return ThreeDVarAnalysis(mean, observed, float(expected)), summarise_gaussian(
            model,
            mean,
            scale * background.variances - state_reduction,
            (np.diag(at_sensors) - sensor_reduction) * model.error_std**2,
            log_likelihood=float(conditional.compute_log_likelihoods(misfit)[0]),
            nis=compute_nis(misfit[:, 0], np.diag(conditional.at_sensors)),
        )


@dataclass(frozen=True)
class Window:
    """The state of 4D-Var within an assimilation window.

    Attributes:
        controls: The prior ensemble of the state at the window's start, then of each step's noise
            so far, shape (1 + steps, dimension, members).
        observations: Shape (steps, sensors).
        transform: Maps the prior ensemble to the current analysis; None at the start.
        predicted: The analysis's prediction of the observations present, shape (values, members).
        members: The analysis at the latest step, shape (members, dimension).
    """

    controls: FloatArray
    observations: FloatArray
    transform: EnsembleTransform | None
    predicted: FloatArray
    members: FloatArray


@dataclass(frozen=True, kw_only=True)
class FourDVarFilter(EnsembleFilter[Window]):
    """Gauss-Newton on a window's cost, with the ensemble as the tangent linear model.

    This is the iterative ensemble Kalman smoother (Bocquet and Sakov 2014). The window grows one
    step at a time, from the last minimum, so no estimate depends on later observations.

    Attributes:
        window: Steps in each window, at least 1.
        constraint: If weak, each step's noise is a control (Sakov, Haussaire and Bocquet 2018).
            If strong, all of a window's noise is added at its start.
        tolerance: Iteration stops once the linearisation predicts the sensors to this fraction of
            their error, or after `max_iterations`.
        inflation, solver, kernel: As in `EnsembleKalmanFilter`.
    """

    window: int = 2
    constraint: Literal["weak", "strong"] = "weak"
    tolerance: float = 0.1
    max_iterations: int = 10
    inflation: float | None = None
    solver: TransformSolver = field(default_factory=TransformSolver)
    kernel: GaussianKernel = field(default_factory=GaussianKernel)

    needs_deterministic_model = True

    def count_stored_states(self, model: StateSpaceModel) -> int:
        return self.member_count * self.window

    def count_step_rounds(self) -> int:
        return self.max_iterations * self.window // 2

    def create_prior(
        self, model: StateSpaceModel, generator: np.random.Generator
    ) -> tuple[Window, Estimate]:
        members = model.draw_initial_members(generator, self.member_count)
        return self._open_window(model, members, generator), summarise_members(model, members)

    def assimilate_step(self, posterior: Window, step: Step) -> tuple[Window, Estimate]:
        (window, ok), statistics = self._extend_window(posterior, step), {}
        if len(observation := step.observation):
            innovation, misfits = split_mean(observation.compute_misfits(window.members[ok]))
            log_density = compute_innovation_log_density(misfits, innovation)
            statistics["log_likelihood"] = observation.log_constant + log_density
            statistics["nis"] = compute_nis(innovation, misfits.var(axis=1, ddof=1))
            window, ok, statistics["stage_count"] = self._minimise_cost(window, ok, step)
        statistics |= {"ess": ok.sum(), "distinct_count": len(ok)}
        estimate = summarise_members(step.model, window.members[ok], None, **statistics)
        if len(window.observations) == self.window or not ok.all():
            members = self.kernel.replace_failures(window.members[ok], ok, step.generator)
            window = self._open_window(step.model, members, step.generator)
        return window, estimate

    def _open_window(
        self, model: StateSpaceModel, members: FloatArray, generator: np.random.Generator
    ) -> Window:
        members = mix_members(model, members, generator)
        if self.constraint == "strong":
            members = members + math.sqrt(self.window) * self._draw_noise(model, generator).T
        observations, predicted = np.empty((0, len(model.error_std))), np.empty((0, len(members)))
        return Window(members.T[None], observations, None, predicted, members)

    def _draw_noise(self, model: StateSpaceModel, generator: np.random.Generator) -> FloatArray:
        return split_mean(model.noise.draw_samples(generator, self.member_count).T)[1]

    def _extend_window(self, window: Window, step: Step) -> tuple[Window, BoolArray]:
        """Advance the analysis by one step, with unconditional noise."""
        noise = self._draw_noise(step.model, step.generator) * (self.constraint == "weak")
        members, ok = _advance_members(step.model, window.members, step.index)
        members = members + noise.T
        if window.transform is not None:
            noise = window.transform.rescale_anomalies(noise, -1)
            noise = noise - noise @ window.transform.shift.T
        controls = np.concatenate([window.controls, noise[None]])
        observations = np.vstack([window.observations, step.values])
        predicted = np.vstack([window.predicted, step.observation.operator @ members.T])
        return Window(controls, observations, window.transform, predicted, members), ok

    def _minimise_cost(
        self, window: Window, ok: BoolArray, step: Step
    ) -> tuple[Window, BoolArray, int]:
        observations = map(step.model.build_observation, window.observations)
        values = np.concatenate([observation.values for observation in observations])
        for iteration in range(1, self.max_iterations + 1):
            linear = self._take_newton_step(window, values)
            if iteration == self.max_iterations or not ok.all():
                return linear, ok, iteration
            window, ok = _rerun_window(linear, step)
            errors = window.predicted.mean(axis=1) - linear.predicted.mean(axis=1)
            if np.sqrt(np.mean(errors**2)) < self.tolerance:
                break
        return self._take_newton_step(window, values), ok, iteration + 1

    def _take_newton_step(self, window: Window, values: FloatArray) -> Window:
        """Update the transform, and move the trajectory by the tangent linear model."""
        mean, anomalies = split_mean(np.vstack([window.predicted, window.members.T]))
        if window.transform is not None:
            anomalies = window.transform.rescale_anomalies(anomalies, -1)
            mean = mean - (anomalies @ window.transform.shift.T)[:, 0]
        size = len(values)
        transform = self.solver.fit_transform(
            anomalies[:size], values - mean[:size], self.inflation
        )
        rows = mean[:, None] + transform.update_anomalies(anomalies)
        return replace(window, transform=transform, predicted=rows[:size], members=rows[size:].T)


def _rerun_window(window: Window, step: Step) -> tuple[Window, BoolArray]:
    assert window.transform is not None
    mean, anomalies = split_mean(window.controls)
    start, *noises = mean[..., None] + window.transform.update_anomalies(anomalies)
    members, ok, predicted = start.T, np.ones(start.shape[1], dtype=bool), []
    pairs = zip(noises, window.observations, strict=True)
    for index, (noise, values) in enumerate(pairs, step.index - len(noises) + 1):
        members, succeeded = _advance_members(step.model, members, index)
        members, ok = members + noise.T, ok & succeeded
        predicted.append(step.model.build_observation(values).operator @ members.T)
    require_two_members(ok, step.index)
    return replace(window, predicted=np.vstack(predicted), members=members), ok


def _advance_members(
    model: StateSpaceModel, members: FloatArray, step: int
) -> tuple[FloatArray, BoolArray]:
    """Run the members. A failed one moves to the mean, where it does not affect the gradient."""
    advanced, ok = model.advance_members(members, step)
    require_two_members(ok, step)
    advanced[~ok] = advanced[ok].mean(axis=0)
    return advanced, ok
