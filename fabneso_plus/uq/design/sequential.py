"""Algorithms that extend a design until its emulator is accurate or the budget is exhausted."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, check_upper_limit
from fabneso_plus.uq.core.emulator import MIN_TRAINING_RUNS
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs, Simulator
from fabneso_plus.uq.sampling.confirmation import find_new_rows
from fabneso_plus.uq.sampling.failure_region import exclude_failure_region

if TYPE_CHECKING:
    from fabneso_plus.uq.design.criteria import BatchSelector
    from fabneso_plus.uq.emulators.surrogate import Surrogate


@dataclass(frozen=True)
class DesignProblem:
    """A solver to emulate.

    Attributes:
        extend_design: Adds runs by a fixed rule, up to a total number of points.
        sample_prior: Returns a low-discrepancy sample of a given size, (size, parameters).
    """

    simulator: Simulator
    existing_runs: Runs
    fit_surrogate: Callable[[Runs], Surrogate]
    extend_design: Callable[[Runs, int], Runs]
    sample_prior: Callable[[int, np.random.Generator], FloatArray]


@dataclass(frozen=True)
class DesignRound:
    """The worst output's relative error: cross-validated, and on the new batch before refitting."""

    run_count: int
    nrmse: float
    batch_error: float = math.inf


@dataclass(frozen=True)
class DesignState:
    runs: Runs
    surrogate: Surrogate
    rounds: tuple[DesignRound, ...]
    is_exhausted: bool = False


def fit_design_state(
    problem: DesignProblem, runs: Runs, state: DesignState | None = None
) -> DesignState:
    surrogate = problem.fit_surrogate(runs)
    latest = DesignRound(len(runs), surrogate.max_nrmse)
    return DesignState(runs, surrogate, (*state.rounds, latest) if state else (latest,))


@dataclass(frozen=True)
class DesignDoubling:
    """An `Algorithm` that doubles a design, unless enough runs exist or the size is fixed.

    Attributes:
        max_doublings: Of the initial design.
        tolerance: The relative cross-validation error at which to stop.
        point_count: If set, the one design size to use.
        runs_per_parameter: Gives the initial size, which lies between `min_runs` and `max_runs`.
        plateau_ratio: A doubling that leaves this fraction of a small error shows that it is noise.
        max_plateau_error: The limit for such an error; `max_stochastic_error` if `is_stochastic`.
    """

    max_doublings: int = 2
    tolerance: float = 0.2
    point_count: int | None = None
    is_stochastic: bool = False
    runs_per_parameter: int = 10
    min_runs: int = 20
    max_runs: int = 1000
    plateau_ratio: float = 0.8
    max_plateau_error: float = 0.3
    max_stochastic_error: float = 0.5

    def list_sizes(self, dimension: int) -> list[int]:
        initial = max(self.runs_per_parameter * dimension, self.min_runs)
        sizes = {min(initial << count, self.max_runs) for count in range(self.max_doublings + 1)}
        return [self.point_count] if self.point_count else sorted(sizes)

    def create_state(self, problem: DesignProblem) -> DesignState:
        runs, dimension = problem.existing_runs, problem.simulator.space.dimension
        if self.point_count is None and runs.ok.sum() >= max(MIN_TRAINING_RUNS, dimension + 2):
            return replace(fit_design_state(problem, runs), is_exhausted=True)
        return fit_design_state(problem, problem.extend_design(runs, self.list_sizes(dimension)[0]))

    def advance_state(self, problem: DesignProblem, state: DesignState) -> DesignState:
        size = self.list_sizes(problem.simulator.space.dimension)[len(state.rounds)]
        return fit_design_state(problem, problem.extend_design(state.runs, size), state)

    def is_finished(self, state: DesignState) -> bool:
        *_, previous, error = math.inf, *(entry.nrmse for entry in state.rounds)
        limit = self.max_stochastic_error if self.is_stochastic else self.max_plateau_error
        is_converged = error <= self.tolerance or self.plateau_ratio * previous < error < limit
        is_last = len(state.rounds) == len(self.list_sizes(state.surrogate.space.dimension))
        return is_converged or is_last or state.is_exhausted

    def build_result(self, problem: DesignProblem, state: DesignState) -> Surrogate:
        return state.surrogate


class SequentialDesignResult(NamedTuple):
    state: DesignState
    stop_reason: str
    diagnostics: list[Diagnostic]


@dataclass(frozen=True)
class SequentialDesign:
    """An `Algorithm` that adds the batches that `selector` chooses to an initial design.

    Attributes:
        selector: With None, the initial design is final.
        max_runs: The budget, including existing runs.
        tolerance: The relative cross-validation error at which to stop.
        is_tolerance_required: Whether missing it is an error.
        batch_error_factor: The last batch's error may be this many times the tolerance, because
            it was selected where the emulator is least accurate.
        min_candidates: The candidates per batch, or `candidates_per_run` per run if that is more.
    """

    seed: int
    selector: BatchSelector | None
    initial_runs: int
    max_runs: int
    batch_size: int = 8
    tolerance: float | None = None
    is_tolerance_required: bool = True
    batch_error_factor: float = 3.0
    min_candidates: int = 800
    candidates_per_run: int = 4

    def create_state(self, problem: DesignProblem) -> DesignState:
        runs = problem.extend_design(problem.existing_runs, self.initial_runs)
        return replace(fit_design_state(problem, runs), is_exhausted=self.selector is None)

    def advance_state(self, problem: DesignProblem, state: DesignState) -> DesignState:
        """Add a batch. It is short or empty if integer parameters have too few untried values."""
        space, run_count = problem.simulator.space, len(state.runs)
        size = min(self.batch_size, self.max_runs - run_count)
        count = max(self.min_candidates, self.candidates_per_run * size)
        samples = problem.sample_prior(count, create_generator(self.seed, "batch", run_count))
        samples = exclude_failure_region(space, space.round_integers(samples), state.runs)
        candidates = samples[find_new_rows(samples, state.runs.points)]
        if not len(candidates) or self.selector is None:
            return replace(state, is_exhausted=True)
        rows = self.selector.select_batch(state.surrogate, candidates, size)
        batch = problem.simulator.evaluate_points(candidates[rows])
        surrogate = problem.fit_surrogate(runs := Runs.concatenate(state.runs, batch))
        latest = DesignRound(len(runs), surrogate.max_nrmse, state.surrogate.compute_nrmse(batch))
        return DesignState(runs, surrogate, (*state.rounds, latest))

    def is_finished(self, state: DesignState) -> bool:
        return bool(self._find_stop_reason(state))

    def build_result(self, problem: DesignProblem, state: DesignState) -> SequentialDesignResult:
        checks = []
        if self.tolerance and self.is_tolerance_required:
            checks = [check_upper_limit("design_tolerance", state.rounds[-1].nrmse, self.tolerance)]
        return SequentialDesignResult(state, self._find_stop_reason(state), checks)

    def _find_stop_reason(self, state: DesignState) -> str:
        last = state.rounds[-1]
        error = max(last.nrmse, last.batch_error / self.batch_error_factor)
        if self.tolerance and error <= self.tolerance:
            return "tolerance"
        if len(state.runs) >= self.max_runs:
            return "budget"
        return "no_points_left" if state.is_exhausted else ""
