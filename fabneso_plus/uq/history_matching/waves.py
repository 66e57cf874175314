"""History matching in waves (Craig et al. 1997; Vernon, Goldstein and Bower 2010)."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.random import Generator

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, Severity
from fabneso_plus.uq.core.observations import Observations
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs, Simulator
from fabneso_plus.uq.history_matching.constraints import ConstraintBuilder, SurrogateFitter
from fabneso_plus.uq.history_matching.discrepancy import DiscrepancyAnalysis, OutputMismatch
from fabneso_plus.uq.history_matching.implausibility import ImplausibilityModel
from fabneso_plus.uq.history_matching.nroy_sampling import NroySample, NroySampler
from fabneso_plus.uq.history_matching.shared_emulator import PredictionCache
from fabneso_plus.uq.history_matching.targets import build_targets
from fabneso_plus.uq.sampling.designs import sample_design, select_farthest_points
from fabneso_plus.uq.sampling.failure_region import exclude_failure_region, standardise_points

type StopReason = Literal["converged", "not_shrinking", "wave_limit", "empty", "too_small"]


@dataclass(frozen=True)
class HistoryMatchProblem:
    """`existing_runs` count towards the first wave. A stochastic solver's noise is irreducible."""

    simulator: Simulator
    observations: Observations
    fit_surrogate: SurrogateFitter
    existing_runs: Runs
    is_stochastic: bool = False


@dataclass(frozen=True)
class Wave:
    """One wave's run count, and the NROY prior probability with its relative standard error.

    `robust_fraction` of the space would remain NROY with exact emulators. For an empty space, it
    is the closest point's implausibility relative to that with exact emulators.
    """

    run_count: int
    volume: float
    relative_error: float
    robust_fraction: float


@dataclass(frozen=True)
class HistoryMatchState:
    """`samples` (n, d) are NROY or, if no space was found, surround `closest_point` (d,)."""

    model: ImplausibilityModel
    runs: Runs
    samples: FloatArray
    waves: tuple[Wave, ...] = ()
    closest_point: FloatArray | None = None
    stop_reason: StopReason | None = None

    @property
    def nroy_samples(self) -> FloatArray:
        return self.samples if self.closest_point is None else self.samples[:0]

    @property
    def run_waves(self) -> IntArray:
        """The wave number of each successful run, from 1."""
        counts = [wave.run_count for wave in self.waves]
        return np.repeat(np.arange(len(counts)) + 1, counts)[self.runs.ok]


@dataclass(frozen=True)
class HistoryMatchResult:
    """The final state, the outputs that make its space empty, and the checks on it."""

    state: HistoryMatchState
    mismatches: list[OutputMismatch]
    diagnostics: tuple[Diagnostic, ...]


@dataclass(frozen=True)
class HistoryMatching:
    """An `Algorithm` whose every wave runs the solver in the NROY space and constrains it further.

    Attributes:
        wave_sizes: The run count of each permitted wave.
        cutoff, nth: A point is ruled out if `nth` outputs' implausibilities exceed `cutoff`.
        sample_count: The size of the final NROY sample.
        min_robust_fraction: The `Wave.robust_fraction` at which it has converged.
        min_sound_fraction: A space with less, after over `stall_wave_count` waves, is an error.
        robust_shift: That fraction moves the emulators' means from the targets by this many stds.
        robust_sample_count: The samples from which it is estimated.
        stall_wave_count, stall_ratio: It stops if so many waves stay within this volume ratio.
        local_runs_per_parameter, min_local_runs: The runs needed for validation in the space.
        candidates_per_run, extra_candidates: The candidates that extend existing runs to a first
            wave. From more, farthest-point selection would choose only corners.
        min_volume: The search limit, until an optimiser shows that the space is not empty.
        min_deep_volume: The search limit after that.
    """

    seed: int
    wave_sizes: tuple[int, ...]
    cutoff: float = 3.0
    nth: int = 1
    sample_count: int = 5000
    min_robust_fraction: float = 0.75
    min_sound_fraction: float = 0.1
    robust_shift: float = 0.5
    robust_sample_count: int = 1000
    stall_wave_count: int = 3
    stall_ratio: float = 0.85
    local_runs_per_parameter: int = 5
    min_local_runs: int = 10
    candidates_per_run: int = 4
    extra_candidates: int = 100
    min_volume: float = 1e-9
    min_deep_volume: float = 1e-60
    builder: ConstraintBuilder = field(default_factory=ConstraintBuilder)
    sampler: NroySampler = field(default_factory=NroySampler)
    discrepancy: DiscrepancyAnalysis = field(default_factory=DiscrepancyAnalysis)

    def create_state(self, problem: HistoryMatchProblem) -> HistoryMatchState:
        space, targets = problem.simulator.space, build_targets(problem.observations, self.cutoff)
        model = ImplausibilityModel(space.unconstrained_space, targets, self.cutoff, self.nth)
        model = replace(model, constrained_space=space if space.is_constrained else None)
        generator = create_generator(self.seed, "prior")
        samples = space.draw_samples(self.sampler.sample_count, generator)
        return HistoryMatchState(model, problem.existing_runs, samples)

    def advance_state(
        self, problem: HistoryMatchProblem, state: HistoryMatchState
    ) -> HistoryMatchState:
        generator = create_generator(self.seed, "wave", len(state.waves) + 1)
        size, dimension = self.wave_sizes[len(state.waves)], state.model.space.dimension
        min_runs = max(self.local_runs_per_parameter * dimension, self.min_local_runs)
        points = self._select_points(state, size, generator)
        new_runs = problem.simulator.evaluate_points(points) if len(points) else state.runs[:0]
        runs = Runs.concatenate(state.runs, new_runs)
        model = self.builder.revalidate_constraints(state.model, new_runs)
        model = self.builder.add_constraints(
            model, runs, problem.fit_surrogate, state.samples, max(size, min_runs)
        )
        model = self.builder.reconcile_constraints(model, state.samples, generator)
        state = self._measure_space(replace(state, model=model, runs=runs), generator)
        return replace(state, stop_reason=self._find_stop_reason(state, min_runs))

    def is_finished(self, state: HistoryMatchState) -> bool:
        return state.stop_reason is not None

    def build_result(
        self, problem: HistoryMatchProblem, state: HistoryMatchState
    ) -> HistoryMatchResult:
        model, wave, mismatches = state.model, state.waves[-1], []
        code, value, limit = str(state.stop_reason), wave.robust_fraction, self.min_robust_fraction
        severity: Severity = "info"
        if (point := state.closest_point) is None:
            sample = NroySample(state.samples, wave.volume, wave.relative_error)
            generator = create_generator(self.seed, "final samples")
            sample = self.sampler.extend_sample(model, sample, self.sample_count, generator)
            wave = replace(wave, volume=sample.volume, relative_error=sample.relative_error)
            state = replace(state, samples=sample.points, waves=(*state.waves[:-1], wave))
            is_late = len(state.waves) > self.stall_wave_count and not problem.is_stochastic
            if is_late and value < self.min_sound_fraction:
                code, severity, limit = "stalled", "error", self.min_sound_fraction
        else:
            value, limit = float(model.compute_implausibility(point[None])[0]), self.cutoff
            mismatches = self.discrepancy.find_mismatches(model, point) if value > limit else []
            severity = "info" if code == "empty" else "error"
            code = "unconfirmed" if code == "wave_limit" else code
        diagnostics = [Diagnostic(f"nroy_{code}", severity, value, limit)] + [
            Diagnostic("emulator_validation", "warning", subject=constraint.target.output)
            for constraint in model.latest_constraints
            if not constraint.is_valid
        ]
        return HistoryMatchResult(state, mismatches, tuple(diagnostics))

    def _select_points(
        self, state: HistoryMatchState, size: int, generator: Generator
    ) -> FloatArray:
        space = state.model.space
        if not len(state.runs):
            return sample_design(state.model.prior, "maximin", size, generator)
        samples = exclude_failure_region(space, state.samples, state.runs)
        candidates = standardise_points(space, samples, samples)
        existing = standardise_points(space, samples, state.runs.points)
        if not state.waves:
            candidates = candidates[: self.candidates_per_run * size + self.extra_candidates]
            missing_count = size - int(state.runs.ok.sum())
            return samples[select_farthest_points(candidates, missing_count, existing)]
        # Farthest points lie on the boundary, so one run goes to the best match instead.
        best = int(state.model.compute_implausibility(samples).argmin())
        existing = np.vstack([existing, candidates[best]])
        return samples[[best, *select_farthest_points(candidates, size - 1, existing)]]

    def _measure_space(self, state: HistoryMatchState, generator: Generator) -> HistoryMatchState:
        """Sample the NROY space of `state.model`, and append its `Wave`."""
        model, space, sampler, waves = state.model, state.model.space, self.sampler, state.waves
        run_count = len(state.runs) - sum(wave.run_count for wave in waves)
        is_deep = waves and 0 < waves[-1].volume < self.min_volume
        min_volume = self.min_deep_volume if is_deep else self.min_volume
        subset = sampler.search_prior(model, min_volume, generator)
        if subset.volume == 0:
            point = self.discrepancy.find_closest_point(model, subset.best_position, generator)
            if model.is_nroy(point[None])[0]:
                subset = sampler.search_prior(model, self.min_deep_volume, generator)
        if subset.volume == 0:
            wave = Wave(run_count, 0.0, 0.0, _compute_implausibility_ratio(model, point))
            points = sampler.sample_neighbourhood(model, point, self.min_volume, generator)
            return replace(state, samples=points, waves=(*waves, wave), closest_point=point)
        points = space.map_from_unit_cube(subset.positions)
        sample = NroySample(points, subset.volume, subset.relative_error)
        points, volume, error = sampler.reweight_sample(model, sample, generator)
        probes = exclude_failure_region(space, points, state.runs)[: self.robust_sample_count]
        is_robust = _compute_exact_implausibility(model, probes, self.robust_shift) <= self.cutoff
        wave = Wave(run_count, volume, error, float(is_robust.mean()))
        return replace(state, samples=points, waves=(*waves, wave), closest_point=None)

    def _find_stop_reason(self, state: HistoryMatchState, min_runs: int) -> StopReason | None:
        model, volumes = state.model, [wave.volume for wave in state.waves]
        is_robust = state.waves[-1].robust_fraction >= self.min_robust_fraction
        recent = volumes[-self.stall_wave_count - 1 :]
        # While almost nothing is ruled out, the emulators may only need more runs.
        can_stall = len(recent) > self.stall_wave_count and recent[0] < self.stall_ratio
        # Convergence needs runs inside the space: a later wave's, or enough of the first's.
        is_tested = len(volumes) > 1 and volumes[-2] > 0
        if len(volumes) == 1:
            is_tested = model.is_nroy(state.runs.successful.points).sum() >= min_runs
        if state.closest_point is not None:
            required_count = 2 if is_robust else self.stall_wave_count + 1
            if len(volumes) >= required_count and not any(volumes[-required_count:]):
                return "too_small" if model.is_nroy(state.closest_point[None])[0] else "empty"
        elif is_robust and is_tested:
            return "converged"
        elif can_stall and min(recent) > self.stall_ratio * max(recent):
            return "not_shrinking"
        return "wave_limit" if len(volumes) == len(self.wave_sizes) else None


def _compute_exact_implausibility(
    model: ImplausibilityModel, points: FloatArray, shift: float = 0.0
) -> FloatArray:
    """Treat the latest emulators' means, `shift` stds further from the targets, as exact."""
    cache, columns = PredictionCache(model.space.encode_features(points)), []
    for constraint in model.latest_constraints:
        mean, variance = cache.predict(constraint.emulator)
        errors = np.copysign(np.sqrt(variance), mean - constraint.target.values)
        columns.append(constraint.target.compute_maximum(mean + errors * shift))
    return model.combine_outputs(np.column_stack(columns))


def _compute_implausibility_ratio(model: ImplausibilityModel, point: FloatArray) -> float:
    cache = PredictionCache(model.space.encode_features(point[None]))
    columns = [item.compute_implausibility(cache) for item in model.latest_constraints]
    emulated = model.combine_outputs(np.column_stack(columns))[0]
    exact = _compute_exact_implausibility(model, point[None])[0]
    return float(emulated / exact) if exact else 1.0
