"""A doubling design whose last runs are drawn from the emulator's answer, and test it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.design.sequential import (
    DesignDoubling,
    DesignProblem,
    DesignState,
    fit_design_state,
)
from fabneso_plus.uq.sampling import confirmation
from fabneso_plus.uq.sampling.failure_region import exclude_failure_region

if TYPE_CHECKING:
    from fabneso_plus.uq.emulators.surrogate import Surrogate


@dataclass(frozen=True)
class ConfirmedDoubling(DesignDoubling):
    """Reserves part of each size for fresh runs, and doubles again if they are badly predicted.

    It makes none for a fixed `point_count`, existing runs or a stochastic solver.

    Attributes:
        reserved_fraction: Of a size, up to `max_reserved_runs`.
        error_factor: The fresh error may be so many times the cross-validated one, or `tolerance`.
        candidate_count: The prior samples from which the runs are drawn.
    """

    seed: int = 0
    reserved_fraction: float = 0.2
    max_reserved_runs: int = 32
    error_factor: float = 2.0
    candidate_count: int = 2048

    def create_state(self, problem: DesignProblem) -> DesignState:
        if self.point_count or self.is_stochastic or len(problem.existing_runs):
            return super().create_state(problem)
        return self._run_stage(problem, problem.existing_runs, None)

    def advance_state(self, problem: DesignProblem, state: DesignState) -> DesignState:
        if self.is_stochastic:
            return super().advance_state(problem, state)
        return self._run_stage(problem, state.runs, state)

    def is_finished(self, state: DesignState) -> bool:
        surrogate = state.surrogate
        limit = max(self.tolerance, self.error_factor * surrogate.max_nrmse)
        is_last = len(state.rounds) == len(self.list_sizes(surrogate.space.dimension))
        return super().is_finished(state) and (is_last or surrogate.confirmation_error <= limit)

    def _run_stage(
        self, problem: DesignProblem, runs: Runs, state: DesignState | None
    ) -> DesignState:
        size = self.list_sizes(problem.simulator.space.dimension)[len(state.rounds) if state else 0]
        count = min(int(self.reserved_fraction * size), self.max_reserved_runs)
        trial = fit_design_state(problem, problem.extend_design(runs, size - count), state)
        if not super().is_finished(trial):
            return trial
        fresh, weights = self._draw_fresh_runs(problem, trial, count)
        if not fresh.ok.any():
            return trial
        error = trial.surrogate.compute_nrmse(fresh, weights)
        final = fit_design_state(problem, Runs.concatenate(trial.runs, fresh), state)
        surrogate: Surrogate = replace(
            final.surrogate, confirmation_error=error, confirmation_run_count=int(fresh.ok.sum())
        )
        return replace(final, surrogate=surrogate)

    def _draw_fresh_runs(
        self, problem: DesignProblem, state: DesignState, count: int
    ) -> tuple[Runs, np.ndarray]:
        space, surrogate = problem.simulator.space, state.surrogate
        generator = create_generator(self.seed, "confirmation", len(state.runs))
        samples = space.round_integers(problem.sample_prior(self.candidate_count, generator))
        samples = exclude_failure_region(space, samples, state.runs)
        samples = samples[confirmation.find_new_rows(samples, state.runs.points)]
        if not len(samples):
            return state.runs[:0], np.zeros(0)
        features = surrogate.scale_inputs(samples)
        emulators = (
            fit.emulator.select_columns(confirmation.select_probe_columns(int(np.prod(fit.shape))))
            for fit in surrogate.outputs.values()
        )
        predictions = (emulator.predict_mean(features) for emulator in emulators)
        rows, weights = confirmation.select_confirmation_rows(
            predictions, np.ones(len(samples)), count, generator
        )
        return problem.simulator.evaluate_points(samples[rows]), weights
