"""Ensemble Kalman filters: the square-root filter, and its local form, the LETKF."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.filtering.base import EnsembleFilter, Step
from fabneso_plus.uq.filtering.covariances import BLOCK_VALUES
from fabneso_plus.uq.filtering.estimates import Estimate, compute_nis, summarise_members
from fabneso_plus.uq.filtering.kernels import GaussianKernel
from fabneso_plus.uq.filtering.model import StateSpaceModel
from fabneso_plus.uq.filtering.transforms import (
    TransformSolver,
    compute_innovation_log_density,
    rotate_members,
    split_mean,
)


@dataclass(frozen=True)
class Ensemble:
    """Equally weighted (members, dimension), and the correlations that give the learnt radius."""

    members: FloatArray
    correlations: FloatArray | None = None


@dataclass(frozen=True, kw_only=True)
class EnsembleKalmanFilter(EnsembleFilter[Ensemble]):
    """The ensemble transform Kalman filter, with the symmetric square root.

    Attributes:
        inflation: A factor on the forecast's spread, above 0. By default `solver` adapts it.
        kernel: Replaces the members whose runs fail.
    """

    inflation: float | None = None
    solver: TransformSolver = field(default_factory=TransformSolver)
    kernel: GaussianKernel = field(default_factory=GaussianKernel)

    def create_prior(
        self, model: StateSpaceModel, generator: np.random.Generator
    ) -> tuple[Ensemble, Estimate]:
        members = model.draw_initial_members(generator, self.member_count)
        return Ensemble(members), summarise_members(model, members)

    def assimilate_step(self, posterior: Ensemble, step: Step) -> tuple[Ensemble, Estimate]:
        advanced, ok = step.model.advance_members(posterior.members, step.index)
        require_two_members(ok, step.index)
        noise = step.model.noise.draw_samples(step.generator, int(ok.sum()))
        ensemble = replace(posterior, members=advanced[ok] + (noise - noise.mean(axis=0)))
        statistics = {"ess": ok.sum(), "distinct_count": len(ok)}
        if len(step.observation):
            innovation, misfits = split_mean(step.observation.compute_misfits(ensemble.members))
            ensemble, analysis = self._analyse_forecast(ensemble, innovation, misfits, step)
            statistics |= analysis | {"nis": compute_nis(innovation, misfits.var(axis=1, ddof=1))}
        estimate = summarise_members(step.model, ensemble.members, **statistics)
        members = self.kernel.replace_failures(ensemble.members, ok, step.generator)
        return replace(ensemble, members=members), estimate

    def _analyse_forecast(
        self, forecast: Ensemble, innovation: FloatArray, misfits: FloatArray, step: Step
    ) -> tuple[Ensemble, dict[str, Any]]:
        """Return the analysis and its statistics. `misfits` are anomalies about `innovation`."""
        mean, anomalies = split_mean(forecast.members.T)
        transform = self.solver.fit_transform(-misfits, innovation, self.inflation)
        members = mix_members(
            step.model, mean + transform.update_anomalies(anomalies).T, step.generator
        )
        log_density = compute_innovation_log_density(misfits, innovation)
        return Ensemble(members), {"log_likelihood": step.observation.log_constant + log_density}


@dataclass(frozen=True, kw_only=True)
class LocalEnsembleKalmanFilter(EnsembleKalmanFilter):
    """The LETKF: each point has its own transform, with distant sensors' errors inflated.

    Attributes:
        radius: The half-width of the taper, in the coordinates' units. By default it is learnt.
    """

    radius: float | None = None

    def _select_radius(
        self, forecast: Ensemble, model: StateSpaceModel
    ) -> tuple[float, FloatArray]:
        """Return this step's radius, and the updated correlations."""
        localization, members = model.localization, forecast.members
        predicted = model.operator @ members.T
        correlations = localization.update_correlations(forecast.correlations, members, predicted)
        return self.radius or localization.select_radius(correlations, len(members)), correlations

    def _analyse_forecast(
        self, forecast: Ensemble, innovation: FloatArray, misfits: FloatArray, step: Step
    ) -> tuple[Ensemble, dict[str, Any]]:
        model, localization, is_present = (
            step.model,
            step.model.localization,
            step.observation.is_present,
        )
        radius, correlations = self._select_radius(forecast, model)
        # A missing sensor keeps its row, as zeros, which have no effect.
        predicted, padded = np.zeros((len(is_present), misfits.shape[1])), np.zeros(len(is_present))
        predicted[is_present], padded[is_present] = -misfits, innovation
        mean, anomalies = split_mean(np.ascontiguousarray(forecast.members.T))
        # The full inflation also covers the error of localization.
        solver = replace(self.solver, half_inflation_shift=None)
        neighbours, tapers = localization.find_sensors(localization.sensor_points, radius)
        order = np.lexsort(localization.state_points.T)
        block_count = 1 + len(order) * neighbours.shape[1] * misfits.shape[1] // BLOCK_VALUES
        for block in np.array_split(order, block_count):
            points, rows = np.unique(localization.state_points[block], axis=0, return_inverse=True)
            sensors, weights = localization.find_sensors(points, radius)
            roots = np.sqrt(weights)
            local = solver.fit_transform(
                predicted[sensors] * roots[..., None], padded[sensors] * roots, self.inflation
            )
            anomalies[block] = local[rows.ravel()].update_anomalies(anomalies[block, None])[:, 0]
        if model.space.dimension:
            transform = self.solver.fit_transform(predicted, padded, self.inflation)
            anomalies[model.state_size :] = transform.update_anomalies(
                anomalies[model.state_size :]
            )
        log_density = self._compute_log_density(predicted, padded, neighbours, tapers)
        analysis = Ensemble(mix_members(model, mean + anomalies.T, step.generator), correlations)
        log_likelihood = step.observation.log_constant + log_density
        return analysis, {"log_likelihood": log_likelihood, "radius": radius}

    def _compute_log_density(
        self,
        predicted: FloatArray,
        innovation: FloatArray,
        neighbours: IntArray,
        tapers: FloatArray,
    ) -> float:
        """Sum each sensor's log density given its earlier neighbours (Vecchia 1988)."""
        roots = np.sqrt(tapers) * (neighbours < np.arange(len(neighbours))[:, None])
        total, block_count = 0.0, 1 + neighbours.size * predicted.shape[1] // BLOCK_VALUES
        for block in np.array_split(np.arange(len(neighbours)), block_count):
            sensors, root = neighbours[block], roots[block]
            tapered = predicted[sensors] * root[..., None], innovation[sensors] * root
            local = self.solver.fit_transform(*tapered, inflation=1)
            shifts, anomalies = split_mean(local.update_anomalies(predicted[block, None])[:, 0])
            variances = 1 + anomalies.var(axis=1, ddof=1)
            total -= np.sum((innovation[block] - shifts) ** 2 / variances + np.log(variances)) / 2
        return float(total)


def mix_members(
    model: StateSpaceModel, members: FloatArray, generator: np.random.Generator
) -> FloatArray:
    """Rotate (members, dimension), except for a large noisy state, whose fields stay intact."""
    is_skipped = model.is_noisy and model.dimension >= len(members)
    return members if is_skipped else rotate_members(members, generator)


def require_two_members(ok: BoolArray, step: int) -> None:
    if ok.sum() < 2:
        raise MethodError(f"Only 1 of {len(ok)} runs of step {step} succeeded; 2 are required.")
