"""Particle filters with one weight for the whole state: bootstrap, optimal and tempered."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.filtering.base import EnsembleFilter, Step
from fabneso_plus.uq.filtering.conditioning import ConditionalNoise
from fabneso_plus.uq.filtering.estimates import (
    Estimate,
    compute_moments,
    compute_nis,
    summarise_members,
)
from fabneso_plus.uq.filtering.kernels import GaussianKernel, compute_bandwidth
from fabneso_plus.uq.filtering.model import StateSpaceModel
from fabneso_plus.uq.sampling.weights import ImportanceWeights, find_next_temperature

# Members of shape (members, dimension), their weights, and fields of the step's `Estimate`.
type _Analysis = tuple[FloatArray, ImportanceWeights, dict[str, Any]]


@dataclass(frozen=True)
class Particles:
    """Distinct (parents, dimension), and each particle's parent index and log weight.

    `was_outlier` is whether the latest observation lay far outside the forecast.
    """

    parents: FloatArray
    parent_indices: IntArray
    log_weights: FloatArray
    was_outlier: bool = False

    @classmethod
    def from_members(cls, members: FloatArray, log_weights: FloatArray | None = None) -> Particles:
        log_weights = np.zeros(len(members)) if log_weights is None else log_weights
        return cls(members, np.arange(len(members)), log_weights)

    @classmethod
    def from_ancestors(cls, members: FloatArray, ancestors: IntArray) -> Particles:
        """Keep one copy of each of `ancestors`, which must be sorted."""
        is_first = np.diff(ancestors, prepend=-1) > 0
        parents = _take_rows(members, ancestors[np.flatnonzero(is_first)])
        return cls(parents, np.cumsum(is_first) - 1, np.zeros(len(ancestors)))

    @property
    def members(self) -> FloatArray:
        return _take_rows(self.parents, self.parent_indices)


@dataclass(frozen=True, kw_only=True)
class BootstrapFilter(EnsembleFilter[Particles]):
    """Proposes from the model, and weights by the likelihood (Gordon, Salmond and Smith 1993).

    Attributes:
        jitter: The noise added to resampled copies, as a fraction of the particles' spread. By
            default, `kernel` resamples wherever the model would not separate them.
        resample_below: The ESS fraction below which to resample. By default, resample at every
            step where copies share runs, and otherwise below `default_ess_fraction`.
    """

    jitter: float | None = None
    resample_below: float | None = None
    default_ess_fraction: float = 0.5
    kernel: GaussianKernel = field(default_factory=GaussianKernel)

    is_weighted = True

    def create_prior(
        self, model: StateSpaceModel, generator: np.random.Generator
    ) -> tuple[Particles, Estimate]:
        members = model.draw_initial_members(generator, self.member_count)
        prior = Particles.from_members(members)
        if not model.initial.variances.any():
            prior = Particles.from_ancestors(members, np.zeros(len(members), dtype=int))
        return prior, summarise_members(model, members, distinct_count=len(prior.parents))

    def assimilate_step(self, posterior: Particles, step: Step) -> tuple[Particles, Estimate]:
        analysis = self._analyse_forecast(*_forecast_particles(posterior, step), step)
        return self._finish_step(*analysis, step)

    def _finish_step(
        self,
        members: FloatArray,
        weights: ImportanceWeights,
        statistics: dict[str, Any],
        step: Step,
    ) -> tuple[Particles, Estimate]:
        particles = self._resample_particles(members, weights, step)
        statistics["distinct_count"] = len(particles.parents)
        return particles, summarise_members(step.model, members, weights.normalised, **statistics)

    def _analyse_forecast(
        self, centres: FloatArray, prior: ImportanceWeights, step: Step
    ) -> _Analysis:
        # Antithetic pairs keep the filter unbiased, with half as many random numbers.
        members, half = centres, len(centres) // 2
        noise = step.model.noise.draw_samples(step.generator, len(members) - half)
        members[:half] -= noise[:half]
        members[half:] += noise
        misfits = step.observation.compute_misfits(members)
        squares = np.einsum("ij,ij->j", misfits, misfits)
        weights = prior.multiply_by_log_factors(step.observation.log_constant - squares / 2)
        return members, weights, _summarise_weights(weights, nis=_compute_nis(misfits, prior))

    def _resample_particles(
        self, members: FloatArray, weights: ImportanceWeights, step: Step
    ) -> Particles:
        model, generator = step.model, step.generator
        fraction = self.resample_below or self._select_ess_fraction(model)
        if weights.ess >= fraction * len(members) and weights.log_weights.min() > -math.inf:
            return Particles.from_members(members, weights.log_weights - weights.log_mean)
        if self.jitter:
            ancestors = weights.draw_ancestors(generator)
            is_copy = np.diff(ancestors, prepend=-1) == 0
            noise = self.kernel.draw_noise(members, weights, generator, int(is_copy.sum()))
            members = members[ancestors]
            members[is_copy] += self.jitter * noise
            return Particles.from_members(members)
        if self._needs_kernel(model) or self._is_noise_weak(model, members, weights):
            fraction = _compute_noise_fractions(model, members, weights).mean() * model.is_noisy
            return Particles.from_members(
                self.kernel.resample_members(members, weights, generator, fraction)
            )
        return Particles.from_ancestors(members, weights.draw_ancestors(generator))

    def _select_ess_fraction(self, model: StateSpaceModel) -> float:
        return self.default_ess_fraction if self._needs_kernel(model) else 1 - 1e-9

    def _needs_kernel(self, model: StateSpaceModel) -> bool:
        """Whether copies would stay identical, in their state or their parameters."""
        if self.jitter is not None:
            return self.jitter > 0
        return bool(model.space.dimension) or not model.is_noisy

    def _is_noise_weak(
        self, model: StateSpaceModel, members: FloatArray, weights: ImportanceWeights
    ) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class OptimalProposalFilter(BootstrapFilter):
    """Draws the noise given the observation (Doucet, Godsill and Andrieu 2000)."""

    forms_sensor_matrix = True

    def _analyse_forecast(
        self, centres: FloatArray, prior: ImportanceWeights, step: Step
    ) -> _Analysis:
        noise, misfits = _condition_noise(step), step.observation.compute_misfits(centres)
        weights = prior.multiply_by_log_factors(noise.compute_log_likelihoods(misfits))
        nis = _compute_nis(misfits, prior, np.diag(noise.at_sensors))
        return (
            noise.draw_members(centres, step.generator),
            weights,
            _summarise_weights(weights, nis=nis),
        )


@dataclass(frozen=True, kw_only=True)
class TemperedFilter(BootstrapFilter):
    """Weights the forecasts with the noise integrated out, resamples, then draws the noise exactly.

    One stage is the fully adapted filter of Pitt and Shephard (1999). If its ESS is too low, the
    likelihood is tempered, with kernel moves that need no runs (Musso, Oudjane and Le Gland 2001).
    After two consecutive outliers, the particles are dispersed to reach the data again.

    Attributes:
        ess_factor: See `compute_target_ess`.
        stage_ess_fraction: The ESS fraction of each stage. The first aims lower, as it often
            suffices: at the target ESS, or `ess_per_dimension` times the dimension if that is more.
        max_stages: The last stage takes all that remains of the likelihood.
    """

    ess_factor: float = 3
    stage_ess_fraction: float = 0.5
    ess_per_dimension: float = 10
    max_stages: int = 100

    forms_sensor_matrix = True

    def assimilate_step(self, posterior: Particles, step: Step) -> tuple[Particles, Estimate]:
        centres, prior = _forecast_particles(posterior, step)
        noise, misfits = _condition_noise(step), step.observation.compute_misfits(centres)
        nis = _compute_nis(misfits, prior, np.diag(noise.at_sensors))
        is_outlier = nis > self.criteria.outlier_nis
        if is_outlier and posterior.was_outlier:
            centres = _disperse_members(centres, step)
            misfits = step.observation.compute_misfits(centres)
        weights = prior.multiply_by_log_factors(noise.compute_log_likelihoods(misfits))
        statistics = _summarise_weights(weights, stage_count=1)
        if len(misfits) and weights.ess < compute_target_ess(len(centres), self.ess_factor):
            centres, weights, statistics = self._temper_likelihood(centres, prior, noise, step)
        if step.model.has_state_noise:
            resampled = self._resample_particles(centres, weights, step)
            centres, weights = resampled.members, ImportanceWeights(resampled.log_weights)
        members = noise.draw_members(centres, step.generator)
        particles, estimate = self._finish_step(members, weights, statistics | {"nis": nis}, step)
        was_outlier = is_outlier if len(misfits) else posterior.was_outlier
        return replace(particles, was_outlier=was_outlier), estimate

    def _select_ess_fraction(self, model: StateSpaceModel) -> float:
        """Each copy gets its own noise before it runs, so resampling saves no runs."""
        return self.default_ess_fraction

    def _is_noise_weak(
        self, model: StateSpaceModel, members: FloatArray, weights: ImportanceWeights
    ) -> bool:
        """Whether the state noise would separate copies by less than the kernel's bandwidth."""
        fraction = _compute_noise_fractions(model, members, weights).min()
        return self.jitter is None and fraction < compute_bandwidth(model.dimension, weights) ** 2

    def _temper_likelihood(
        self, centres: FloatArray, prior: ImportanceWeights, noise: ConditionalNoise, step: Step
    ) -> _Analysis:
        count, temperature, stages = len(centres), 0.0, []
        centres = centres[prior.draw_ancestors(step.generator)]
        min_ess = self.ess_per_dimension * step.model.dimension
        first_ess = max(compute_target_ess(count, self.ess_factor), min_ess)
        fraction = min(self.stage_ess_fraction, first_ess / count)
        for stage in range(1, self.max_stages + 1):
            log_likelihoods = noise.compute_log_likelihoods(
                step.observation.compute_misfits(centres)
            )
            target = find_next_temperature(log_likelihoods, temperature, fraction)
            target = target if stage < self.max_stages else 1
            stages.append(ImportanceWeights((target - temperature) * log_likelihoods))
            if target == 1:
                break
            centres = self.kernel.resample_members(centres, stages[-1], step.generator)
            temperature, fraction = target, self.stage_ess_fraction
        total = sum(weights.log_mean for weights in (prior, *stages))
        worst = min(stages, key=lambda weights: weights.ess)
        return (
            centres,
            stages[-1],
            _summarise_weights(worst, log_likelihood=total, stage_count=stage),
        )


def compute_target_ess(member_count: int, factor: float) -> float:
    """Return the ESS to maintain. As a fraction it tends to 0, which keeps a filter consistent."""
    return min(member_count / 2, factor * math.sqrt(member_count))


def _forecast_particles(particles: Particles, step: Step) -> tuple[FloatArray, ImportanceWeights]:
    """Run each parent once. The weights have a mean of 1, less those of failed runs."""
    if step.model.is_stochastic:
        particles = Particles.from_members(particles.members, particles.log_weights)
    advanced, ok = step.model.advance_members(particles.parents, step.index)
    indices, log_weights = particles.parent_indices, particles.log_weights
    log_weights = log_weights if ok.all() else np.where(ok[indices], log_weights, -np.inf)
    return _take_rows(advanced, indices), ImportanceWeights(log_weights)


def _condition_noise(step: Step) -> ConditionalNoise:
    at_sensors = step.model.project_covariance(step.model.noise).at_sensors
    return ConditionalNoise.from_all_sensors(step.model.noise, step.observation, at_sensors)


def _disperse_members(members: FloatArray, step: Step) -> FloatArray:
    """Add noise as large as each sensor's misfit to the values that it observes, and no others."""
    operator, variances = step.observation.operator, members.var(axis=0)
    misfits = step.observation.compute_misfits(members).mean(axis=1)
    at_sensors = (operator * operator) @ variances
    scales = misfits / np.where(at_sensors > 0, at_sensors, np.inf)
    noise = step.generator.standard_normal((len(misfits), len(members))) * scales[:, None]
    return members + (operator.T @ noise).T * variances


def _compute_noise_fractions(
    model: StateSpaceModel, members: FloatArray, weights: ImportanceWeights
) -> FloatArray:
    """Return each state value's noise variance as a fraction of its variance, up to 1."""
    _, variances = compute_moments(members[:, : model.state_size].T, weights.normalised)
    noise = model.noise.variances[: model.state_size]
    is_saturated = (noise >= variances) | model.is_stochastic
    return np.divide(noise, variances, out=np.ones(len(noise)), where=~is_saturated)


def _summarise_weights(weights: ImportanceWeights, **statistics: Any) -> dict[str, Any]:
    defaults = {"log_likelihood": weights.log_mean, "ess": weights.ess}
    return defaults | {"weights": weights.normalised} | statistics


def _compute_nis(misfits: FloatArray, prior: ImportanceWeights, noise_variance: Any = 0.0) -> float:
    mean, variance = compute_moments(misfits, prior.normalised)
    return compute_nis(mean, variance + noise_variance)


def _take_rows(members: FloatArray, indices: IntArray) -> FloatArray:
    """Return the rows in Fortran order: NumPy is slow to sum over a short last axis."""
    if members.flags.f_contiguous:
        return np.take(members.T, indices, axis=1).T
    return np.asfortranarray(np.take(members, indices, axis=0))
