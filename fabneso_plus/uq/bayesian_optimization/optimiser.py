"""Minimise a response over all parameters in batches, subject to constraints on the others."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fabneso_plus.uq.bayesian_optimization.acquisition import ExpectedImprovement, rank_points
from fabneso_plus.uq.bayesian_optimization.warping import fit_warped_process
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, check_upper_limit
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.emulators.response_surface import (
    ResponseProblem,
    ResponseSurface,
    fit_crash_region,
    fit_response_surface,
    get_responses,
)
from fabneso_plus.uq.gp.fitting import fit_gp
from fabneso_plus.uq.sampling.designs import sample_maximin, sample_sobol, select_farthest_points


@dataclass(frozen=True)
class OptimisationState:
    """`run_counts` holds the number of runs after each round."""

    runs: Runs
    run_counts: tuple[int, ...]
    is_final: bool


class OptimisationResult(NamedTuple):
    """The best design: its `point`, and its objective and constraint margins in `responses`.

    `objective_error` is a standard error, and 0 for a single run of a deterministic solver.
    """

    state: OptimisationState
    point: FloatArray
    responses: FloatArray
    objective_error: float
    surface: ResponseSurface
    diagnostics: list[Diagnostic]


@dataclass(frozen=True)
class BayesianOptimisation:
    """An `Algorithm` over a `ResponseProblem`. It spends its whole budget.

    Attributes:
        confirmation_runs: For a stochastic solver, the replicas of the best point that measure
            its value. They are made after its selection, so that they are unbiased.
        max_predicted_gain: The emulator's optimum may lie below the best run by this fraction of
            the difference between the median and the best run.
    """

    seed: int
    max_runs: int
    batch_size: int
    acquisition: ExpectedImprovement = field(default_factory=ExpectedImprovement)
    confirmation_runs: int = 6
    max_predicted_gain: float = 0.05

    def create_state(self, problem: ResponseProblem) -> OptimisationState:
        count = min(count_initial_runs(problem.space.dimension), self._get_budget(problem))
        runs = extend_space_filling(problem, problem.existing_runs, count, self.seed)
        return OptimisationState(runs, (len(runs),), len(runs) >= self._get_budget(problem))

    def advance_state(
        self, problem: ResponseProblem, state: OptimisationState
    ) -> OptimisationState:
        runs, budget = state.runs, self._get_budget(problem)
        generator = create_generator(self.seed, "optimisation", len(runs))
        count = min(self.batch_size, budget - len(runs))
        surface = self._fit_surface(problem, runs, generator)
        is_last = len(runs) + count >= budget
        points = self.acquisition.select_batch(
            surface, runs.points[runs.ok], count, is_last, generator
        )
        runs = problem.extend_runs(runs, points)
        if len(runs) == len(state.runs):
            # Every proposal repeats a run, as among a few integer values.
            runs = extend_space_filling(problem, runs, len(runs) + count, self.seed)
        is_final = len(runs) >= budget or len(runs) == len(state.runs)
        return OptimisationState(runs, (*state.run_counts, len(runs)), is_final)

    def is_finished(self, state: OptimisationState) -> bool:
        return state.is_final

    def build_result(
        self, problem: ResponseProblem, state: OptimisationState
    ) -> OptimisationResult:
        runs, generator = state.runs, create_generator(self.seed, "optimum")
        points, responses = runs.points[runs.ok], get_responses(runs)
        surface = fit_response_surface(problem.space, runs, generator)
        best = rank_points(surface.predict_mean(points) if problem.is_stochastic else responses)[0]
        values, errors = responses[best], np.zeros(responses.shape[1])
        if problem.is_stochastic:
            runs = problem.extend_runs(runs, np.tile(points[best], (self.confirmation_runs, 1)))
            replicas = get_responses(runs[len(state.runs) :])
            values, errors = (
                replicas.mean(axis=0),
                replicas.std(axis=0, ddof=1) / np.sqrt(len(replicas)),
            )
            state = OptimisationState(runs, (*state.run_counts, len(runs)), True)
        diagnostics = [
            check_upper_limit("constraint", values[index], 2 * errors[index], index=index)
            for index in range(1, len(values))
        ]
        optimum = self.acquisition.select_batch(surface, points, 1, True, generator)
        mean, std = surface.predict_latent(np.vstack([points[best], optimum]))
        spread = np.median(np.abs(responses[:, 0] - values[0])) + 1e-300
        gain = max(mean[0, 0] - mean[1, 0] - std[1, 0], 0) / spread
        diagnostics.append(check_upper_limit("predicted_gain", gain, self.max_predicted_gain))
        return OptimisationResult(
            state, points[best], values, float(errors[0]), surface, diagnostics
        )

    def _get_budget(self, problem: ResponseProblem) -> int:
        return self.max_runs - self.confirmation_runs * problem.is_stochastic

    def _fit_surface(
        self, problem: ResponseProblem, runs: Runs, generator: np.random.Generator
    ) -> ResponseSurface:
        if problem.is_stochastic:
            # A transform of noisy values would move the minimum of their mean.
            return fit_response_surface(problem.space, runs, generator)
        objective, *constraints = get_responses(runs).T
        features = problem.space.encode_features(runs.points[runs.ok])
        processes = [fit_warped_process(features, objective, generator)]
        processes += [fit_gp(features, values, generator) for values in constraints]
        return ResponseSurface(
            problem.space, tuple(processes), fit_crash_region(problem.space, runs)
        )


def count_initial_runs(dimension: int) -> int:
    return max(2 * dimension + 2, 8)


def extend_space_filling(problem: ResponseProblem, runs: Runs, count: int, seed: int) -> Runs:
    """Add space-filling runs until there are `count`, or no distinct point is left."""
    space, generator = problem.space, create_generator(seed, "design", len(runs))
    if count <= len(runs):
        return runs
    if not len(runs):
        return problem.extend_runs(
            runs, space.map_from_unit_cube(sample_maximin(count, space.dimension, generator))
        )
    candidates = space.map_from_unit_cube(sample_sobol(4 * count + 100, space.dimension, generator))
    rows = select_farthest_points(
        space.map_to_unit_cube(candidates), count - len(runs), space.map_to_unit_cube(runs.points)
    )
    return problem.extend_runs(runs, candidates[rows])
