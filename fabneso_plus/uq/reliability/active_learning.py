"""Refine an emulator of a failure event in batches, until its probability is accurate."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, check_upper_limit
from fabneso_plus.uq.core.emulator import Prediction
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.emulators.response_surface import (
    RESPONSES,
    ResponseProblem,
    fit_response_surface,
    get_responses,
)
from fabneso_plus.uq.reliability.estimation import (
    MIN_PROBABILITY,
    ImportanceSample,
    ProbabilityEstimate,
    RareEventSampler,
    compute_covariances,
)
from fabneso_plus.uq.reliability.event import (
    Clauses,
    EmulatedEvent,
    combine_margins,
    map_normals_to_points,
    map_points_to_normals,
)
from fabneso_plus.uq.sampling.designs import select_farthest_points


@dataclass(frozen=True)
class ReliabilityRound:
    run_count: int
    probability: float
    lower: float
    upper: float


@dataclass(frozen=True)
class ReliabilityState:
    """`next_points`, shape (batch, parameters), is empty once no more runs are to be made."""

    runs: Runs
    event: EmulatedEvent
    next_points: FloatArray
    history: tuple[ReliabilityRound, ...]


class ReliabilityResult(NamedTuple):
    """If no run reached the event, the estimate's probability is its upper bound."""

    state: ReliabilityState
    estimate: ProbabilityEstimate
    sample: ImportanceSample
    event_run_count: int
    crash_probability: float
    diagnostics: list[Diagnostic]

    @property
    def is_upper_bound(self) -> bool:
        return self.diagnostics[0].code == "upper_bound"


@dataclass(frozen=True)
class ReliabilityAnalysis:
    """An `Algorithm` over a `ResponseProblem`.

    Each batch most reduces the emulator's variance where the event may be misclassified. Some of
    its runs go instead where no run has been, because an emulator is overconfident there.

    Attributes:
        tolerance: The largest relative half-width of the 95% interval, and relative change over
            the last batch, at which it stops.
        counts_crashes: Whether the upper bound includes the region where the solver crashes.
        initial_radius: Of the sphere in normal space that holds the first runs.
        exploration_fraction: Of each batch after the first.
        negligible_fraction: Exploration reaches the radius at which a half-space would hold this
            fraction of the probability.
        negligible_probability: An upper bound below it ends the search for an event.
        max_batch_factor: The limit on widening the emulator by its errors on the last batch.
        sample_count, final_sample_count: Importance samples in each round, and for the result.
    """

    seed: int
    clauses: Clauses
    max_runs: int
    batch_size: int
    tolerance: float = 0.1
    counts_crashes: bool = True
    sampler: RareEventSampler = field(default_factory=RareEventSampler)
    initial_radius: float = 4.0
    exploration_fraction: float = 0.2
    negligible_fraction: float = 0.05
    negligible_probability: float = 1e-10
    max_batch_factor: float = 3.0
    sample_count: int = 2**13
    final_sample_count: int = 2**17

    def create_state(self, problem: ResponseProblem) -> ReliabilityState:
        space, runs = problem.space, problem.existing_runs
        generator = create_generator(self.seed, "reliability")
        count = min(count_initial_runs(space.dimension), self.max_runs - len(runs))
        if count > 0:
            centre = np.zeros((1, space.dimension))
            existing = np.vstack([centre, map_points_to_normals(space, runs.points)])
            sphere = _fill_sphere(existing, self.initial_radius, count - 1, generator)
            runs = problem.extend_runs(
                runs, map_normals_to_points(space, np.vstack([centre, sphere]))
            )
        return self._fit_state(problem, runs, (), np.ones(1))

    def advance_state(self, problem: ResponseProblem, state: ReliabilityState) -> ReliabilityState:
        runs = problem.extend_runs(state.runs, state.next_points)
        batch, factors = runs[len(state.runs) :].successful, np.ones(1)
        if len(batch):
            # Unlike leave-one-out errors, these did not influence the hyperparameters.
            factors = _compute_rms_errors(
                batch.outputs[RESPONSES], state.event.surface.predict(batch.points)
            )
        return self._fit_state(problem, runs, state.history, factors)

    def is_finished(self, state: ReliabilityState) -> bool:
        return not len(state.next_points)

    def build_result(self, problem: ResponseProblem, state: ReliabilityState) -> ReliabilityResult:
        event, generator = state.event, create_generator(self.seed, "probability")
        sample = self.sampler.draw_sample(event, self.final_sample_count, generator)
        estimate = self.sampler.estimate_probability(event, sample, generator)
        event_run_count = self._count_event_runs(state.runs)
        points = problem.space.draw_samples(2**14, generator)
        is_unknown = event.surface.is_in_crash_region(points)
        is_unknown &= combine_margins(self.clauses, event.surface.predict_mean(points)) >= 0
        crash_probability = float(is_unknown.mean())
        if not event.surface.crash_region.is_empty:
            # A region in the tails is resolved only by the importance sample.
            is_unknown = event.surface.is_in_crash_region(
                map_normals_to_points(problem.space, sample.normals)
            )
            is_unknown &= combine_margins(self.clauses, sample.mean) >= 0
            is_unknown &= problem.space.is_feasible(
                map_normals_to_points(problem.space.unconstrained_space, sample.normals)
            )
            crash_probability = max(crash_probability, float(sample.weights @ is_unknown))
        upper = min(estimate.upper + self.counts_crashes * crash_probability, 1.0)
        estimate = estimate._replace(upper=max(upper, MIN_PROBABILITY))
        if not (event_run_count and estimate.probability):
            bound = max(estimate.upper, self.negligible_probability)
            estimate = estimate._replace(probability=bound, lower=0.0, upper=bound)
            diagnostics = [check_upper_limit("upper_bound", bound, self.negligible_probability)]
        else:
            diagnostics = [
                check_upper_limit(
                    "interval_width", _compute_half_width(*estimate[:3]), self.tolerance
                )
            ]
            diagnostics.append(
                check_upper_limit("last_change", _compute_change(state.history), self.tolerance)
            )
        if not state.runs.ok.all():
            details = {"count": int((~state.runs.ok).sum()), "is_counted": self.counts_crashes}
            diagnostics.append(
                Diagnostic("crashed_runs", "warning", crash_probability, details=details)
            )
        return ReliabilityResult(
            state, estimate, sample, event_run_count, crash_probability, diagnostics
        )

    def _fit_state(
        self,
        problem: ResponseProblem,
        runs: Runs,
        history: tuple[ReliabilityRound, ...],
        batch_errors: FloatArray,
    ) -> ReliabilityState:
        generator = create_generator(self.seed, "reliability", len(runs))
        surface = fit_response_surface(problem.space, runs, generator)
        errors = [_compute_rms_errors(gp.values, gp.cross_validate()) for gp in surface.processes]
        factors = np.maximum(np.concatenate(errors), batch_errors.clip(1, self.max_batch_factor))
        event = EmulatedEvent(surface, self.clauses, factors)
        sample = self.sampler.draw_sample(event, self.sample_count, generator)
        estimate = self.sampler.estimate_probability(event, sample, generator)
        is_exhausted = bool(history) and history[-1].run_count == len(runs)
        history += (ReliabilityRound(len(runs), *estimate[:3]),)
        count = min(self.batch_size, self.max_runs - len(runs))
        points = runs.points[:0]
        if count > 0 and not is_exhausted and not self._has_converged(runs, history):
            normals = self._select_batch(event, sample, runs, estimate, count, generator)
            points = map_normals_to_points(problem.space, normals)
        return ReliabilityState(runs, event, points, history)

    def _has_converged(self, runs: Runs, history: tuple[ReliabilityRound, ...]) -> bool:
        if len(history) < 3:
            return False
        last = history[-1]
        if not self._count_event_runs(runs):
            return max(previous.upper for previous in history[-3:]) <= self.negligible_probability
        width = _compute_half_width(last.probability, last.lower, last.upper)
        # The margin allows for the noise of this round's estimate of the width.
        return max(width / 0.8, _compute_change(history)) <= self.tolerance

    def _count_event_runs(self, runs: Runs) -> int:
        return int((combine_margins(self.clauses, get_responses(runs)) < 0).sum())

    def _select_batch(
        self,
        event: EmulatedEvent,
        sample: ImportanceSample,
        runs: Runs,
        estimate: ProbabilityEstimate,
        count: int,
        generator: np.random.Generator,
    ) -> FloatArray:
        """Return (count, parameters) points in normal space."""
        space = event.surface.space
        exploration_count = int(self.exploration_fraction * count + generator.random())
        rows, weights = self.sampler.select_reference_points(event, sample, generator)
        is_valid = ~event.surface.is_in_crash_region(
            map_normals_to_points(space, sample.normals[rows])
        )
        rows, weights = rows[is_valid], weights[is_valid]
        selected = []
        if len(rows):
            chance = event.compute_probabilities(sample.mean[rows], sample.std[rows])
            masses = weights * np.minimum(chance, 1 - chance)
            signs = ndtr(-np.abs(sample.mean[rows] / sample.std[rows])) + 1e-300
            masses = masses[:, None] * signs / signs.sum(axis=1, keepdims=True)
            covariances = compute_covariances(event, sample.normals[rows])
            noises = event.surface.noise_variances * event.std_factors**2
            selected = _reduce_variance(covariances, noises, masses.T, count - exploration_count)
        batch = sample.normals[rows[selected]]
        existing = np.vstack([map_points_to_normals(space, runs.points), batch])
        radius = -ndtri(
            self.negligible_fraction * max(estimate.probability, self.negligible_probability)
        )
        return np.vstack([batch, _fill_sphere(existing, radius, count - len(batch), generator)])


def count_initial_runs(dimension: int) -> int:
    return max(2 * dimension, 10) + 1


def _fill_sphere(
    existing: FloatArray, radius: float, count: int, generator: np.random.Generator
) -> FloatArray:
    """Return `count` points at `radius`, each as far as possible from the others and `existing`."""
    directions = generator.standard_normal((40 * count + 500, existing.shape[1]))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    # In one dimension a sphere has only two points, so the interval is filled.
    radii = radius if existing.shape[1] > 1 else radius * generator.random((len(directions), 1))
    candidates = radii * directions
    return candidates[select_farthest_points(candidates, count, existing)]


def _reduce_variance(
    covariances: list[FloatArray], noises: FloatArray, masses: FloatArray, count: int
) -> list[int]:
    """Greedily select the points that most reduce the mass-weighted standard deviations.

    `masses` has shape (responses, n). Each of the (n, n) `covariances` is updated in place.
    """
    initial = [np.maximum(covariance.diagonal(), 1e-300) for covariance in covariances]
    selected: list[int] = []
    for _ in range(min(count, masses.shape[1])):
        costs = np.zeros(masses.shape[1])
        for covariance, noise, mass, scale in zip(
            covariances, noises, masses, initial, strict=True
        ):
            variance = np.maximum(covariance.diagonal(), 0)
            remaining = variance - covariance**2 / (variance + noise + 1e-9 * scale)[:, None]
            costs += np.sqrt(remaining.clip(0) / scale) @ mass
        costs[selected] = np.inf
        selected.append(row := int(costs.argmin()))
        for covariance, noise, scale in zip(covariances, noises, initial, strict=True):
            pivot = max(covariance[row, row], 0) + noise + 1e-9 * scale[row]
            covariance -= np.outer(covariance[row], covariance[row] / pivot)
    return selected


def _compute_rms_errors(values: FloatArray, prediction: Prediction) -> FloatArray:
    """Return the root mean square of the standardised errors of each column of `values`."""
    return np.sqrt(
        np.mean((values - prediction.mean) ** 2 / (prediction.variance + 1e-300), axis=0)
    )


def _compute_half_width(probability: float, lower: float, upper: float) -> float:
    return (upper - lower) / (2 * max(probability, MIN_PROBABILITY))


def _compute_change(history: tuple[ReliabilityRound, ...]) -> float:
    """Return the relative change of the estimate over the last batch, or 1 if there was none."""
    if len(history) < 2:
        return 1.0
    return abs(history[-2].probability / max(history[-1].probability, MIN_PROBABILITY) - 1)
