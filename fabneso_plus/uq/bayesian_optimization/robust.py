"""Minimise a mean or a quantile over uncertain parameters, subject to chance constraints.

One emulator spans the design and the uncertain parameters. Each run takes the design with the
best optimistic statistic, and the uncertain values at which that statistic is least certain
(after Nguyen et al. 2021).
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fabneso_plus.uq.bayesian_optimization.optimiser import (
    OptimisationResult,
    OptimisationState,
    count_initial_runs,
    extend_space_filling,
)
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import check_upper_limit
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.emulators.response_surface import (
    ResponseProblem,
    ResponseSurface,
    fit_response_surface,
    get_responses,
)
from fabneso_plus.uq.optimization.random_search import RandomSearch
from fabneso_plus.uq.sampling.designs import sample_sobol, select_farthest_points


@dataclass(frozen=True)
class RobustObjective:
    """Statistics of each response over the uncertain parameters.

    Attributes:
        design_columns: The parameters that are optimised. The others follow the prior, and must
            be independent of these.
        level: Of the objective's quantile, or None for its mean.
        reliability: The probability with which each constraint must hold.
    """

    design_columns: tuple[int, ...]
    level: float | None = None
    reliability: float = 0.95

    def build_points(
        self, space: ParameterSpace, designs: FloatArray, scenarios: FloatArray
    ) -> FloatArray:
        """Combine (designs, design columns) unit positions with (scenarios, parameters)."""
        columns, unit = list(self.design_columns), np.full((len(designs), space.dimension), 0.5)
        unit[:, columns] = designs
        points = np.tile(scenarios, (len(designs), 1, 1))
        points[..., columns] = space.map_from_unit_cube(unit)[:, None, columns]
        return points.reshape(-1, space.dimension)

    def compute_statistics(self, responses: FloatArray) -> FloatArray:
        """Reduce (designs, scenarios, responses) to (designs, responses)."""
        statistics = np.quantile(responses, self.reliability, axis=1, method="hazen")
        objective = responses[..., 0]
        statistics[:, 0] = (
            objective.mean(axis=1)
            if self.level is None
            else np.quantile(objective, self.level, axis=1, method="hazen")
        )
        return statistics

    def predict_statistics(
        self,
        surface: ResponseSurface,
        designs: FloatArray,
        scenarios: FloatArray,
        optimism: float = 0.0,
    ) -> FloatArray:
        """Return the statistics of the mean less `optimism` standard deviations.

        A stochastic solver's noise is not part of them: they describe its mean response.
        """
        points = self.build_points(surface.space, designs, scenarios)
        if optimism:
            mean, std = surface.predict_latent(points)
            values = mean - optimism * std
        else:
            values = surface.predict_mean(points)
        return self.compute_statistics(values.reshape(len(designs), len(scenarios), -1))


@dataclass(frozen=True)
class RobustOptimisation:
    """An `Algorithm` over a `ResponseProblem`. Its last `confirmation_runs` test the best design.

    Attributes:
        optimism: The confidence bound of the search, in standard deviations.
        scenario_count, final_scenario_count: Samples of the uncertain parameters in the search,
            and for the result.
        max_relative_error: Of the emulator at the confirmation runs, and of the statistic,
            relative to the standard deviation of that response over all runs.
        max_crash_fraction: A design is rejected if the solver crashes in more of its scenarios.
    """

    seed: int
    max_runs: int
    batch_size: int
    objective: RobustObjective
    search: RandomSearch = field(
        default_factory=lambda: RandomSearch(48, 2, 6, (0.15, 0.06, 0.02, 0.006))
    )
    optimism: float = 2.0
    scenario_count: int = 64
    final_scenario_count: int = 4096
    confirmation_runs: int = 6
    max_relative_error: float = 0.1
    max_crash_fraction: float = 0.05

    def create_state(self, problem: ResponseProblem) -> OptimisationState:
        budget = self.max_runs - self.confirmation_runs
        count = min(count_initial_runs(problem.space.dimension), budget)
        runs = extend_space_filling(problem, problem.existing_runs, count, self.seed)
        return OptimisationState(runs, (len(runs),), len(runs) >= budget)

    def advance_state(
        self, problem: ResponseProblem, state: OptimisationState
    ) -> OptimisationState:
        budget, space = self.max_runs - self.confirmation_runs, problem.space
        generator = create_generator(self.seed, "optimisation", len(state.runs))
        surface, batch = fit_response_surface(space, state.runs, generator), []
        scenarios = self._draw_scenarios(space, self.scenario_count, generator)
        for _ in range(min(self.batch_size, budget - len(state.runs))):
            design = self._find_design(surface, scenarios, self.optimism, generator)
            points = self.objective.build_points(space, design[None], scenarios)
            batch.append(points[self._score_scenarios(surface, points).argmax()])
            surface = surface.condition_on_mean(batch[-1][None])
        runs = problem.extend_runs(state.runs, np.array(batch))
        is_final = len(runs) >= budget or len(runs) == len(state.runs)
        return OptimisationState(runs, (*state.run_counts, len(runs)), is_final)

    def is_finished(self, state: OptimisationState) -> bool:
        return state.is_final

    def build_result(
        self, problem: ResponseProblem, state: OptimisationState
    ) -> OptimisationResult:
        space, generator = problem.space, create_generator(self.seed, "optimum")
        surface = fit_response_surface(space, state.runs, generator)
        scenarios = self._draw_scenarios(space, self.final_scenario_count, generator)
        design = self._find_design(surface, scenarios, 0.0, generator, refinement_count=2)
        points = self.objective.build_points(space, design[None], scenarios)
        relevant = points[np.argsort(-self._score_scenarios(surface, points[:256]))[:64]]
        rows = select_farthest_points(space.encode_features(relevant), self.confirmation_runs)
        checks = problem.evaluate_responses(relevant[rows], None)
        runs = Runs.concatenate(state.runs, checks)
        squares = (get_responses(checks) - surface.predict_mean(checks.points[checks.ok])) ** 2
        errors = np.sqrt(
            (squares.mean(axis=0) - problem.is_stochastic * surface.noise_variances).clip(0)
        )
        surface = fit_response_surface(space, runs, generator)
        values, optimistic = (
            self.objective.predict_statistics(surface, design[None], scenarios, bound)[0]
            for bound in (0.0, 1.0)
        )
        blocks = self.objective.compute_statistics(
            surface.predict_mean(points).reshape(8, -1, len(values))
        )
        stds = np.maximum(values - optimistic, errors / np.sqrt(len(squares)))
        stds = np.hypot(stds, blocks.std(axis=0, ddof=1) / np.sqrt(len(blocks)))
        ratio = np.max(np.maximum(errors, stds) / (get_responses(runs).std(axis=0) + 1e-300))
        diagnostics = [
            check_upper_limit(
                "confirmation_error", ratio, self.max_relative_error, count=len(squares)
            )
        ]
        diagnostics += [
            check_upper_limit(
                "constraint", values[index], 2 * max(stds[index], errors[index]), index=index
            )
            for index in range(1, len(values))
        ]
        state = OptimisationState(runs, (*state.run_counts, len(runs)), True)
        return OptimisationResult(state, points[0], values, float(stds[0]), surface, diagnostics)

    def _draw_scenarios(
        self, space: ParameterSpace, count: int, generator: np.random.Generator
    ) -> FloatArray:
        return space.map_from_unit_cube(sample_sobol(count, space.dimension, generator))

    def _find_design(
        self,
        surface: ResponseSurface,
        scenarios: FloatArray,
        optimism: float,
        generator: np.random.Generator,
        refinement_count: int = 0,
    ) -> FloatArray:
        """Search on the first scenarios, then refine the design on all of them."""
        score = partial(self._score_designs, surface, optimism)
        starts = np.zeros((0, len(self.objective.design_columns)))
        subset = scenarios[: 4 * self.scenario_count]
        design, _ = self.search.find_maximum(partial(score, subset), starts, generator)
        for _ in range(refinement_count):
            refinement = RandomSearch(1, 0, 6, (0.03, 0.01, 0.003))
            design, _ = refinement.find_maximum(partial(score, scenarios), design[None], generator)
        return design

    def _score_designs(
        self, surface: ResponseSurface, optimism: float, scenarios: FloatArray, designs: FloatArray
    ) -> FloatArray:
        """Rank feasible designs by their objective, above all others by their violation."""
        statistics = self.objective.predict_statistics(surface, designs, scenarios, optimism)
        scales = np.array([process.values.std() + 1e-300 for process in surface.processes])
        violations = (statistics[:, 1:].clip(0) / scales[1:]).sum(axis=1)
        if not surface.crash_region.is_empty:
            is_crash = surface.is_in_crash_region(
                self.objective.build_points(surface.space, designs, scenarios)
            )
            violations += (
                is_crash.reshape(len(designs), -1).mean(axis=1) - self.max_crash_fraction
            ).clip(0)
        return np.where(violations > 0, -1e200 * (1 + violations), -statistics[:, 0])

    def _score_scenarios(self, surface: ResponseSurface, points: FloatArray) -> FloatArray:
        """Score one design's (scenarios, parameters) by their effect on its statistics' error."""
        mean, std = surface.predict_latent(points)
        statistics = self.objective.compute_statistics(mean[None])[0]
        # A quantile depends only on the scenarios whose value may be near it.
        widths = np.hypot(self.optimism * std, 0.5 * mean.std(axis=0)) + 1e-150
        relevance = np.exp(-(((mean - statistics) / widths) ** 2) / 2)
        if self.objective.level is None:
            relevance[:, 0] = 1.0
        scales = np.array([process.values.std() + 1e-300 for process in surface.processes])
        return (relevance * std / scales).sum(axis=1) * ~surface.is_in_crash_region(points)
