"""The loop that calibrates on an emulator: run a batch, refit, and stop once runs confirm it."""

import math
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from fabneso_plus.uq.calibration.posterior import Posterior
from fabneso_plus.uq.calibration.problem import CalibrationProblem, require_successful_runs
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.sampling.designs import sample_maximin, select_farthest_points

OUT_OF_RUNS = "out of runs"


@dataclass(frozen=True)
class ActiveLearningState:
    """The positions run (runs, d), their predictions (runs, values), and the `pending` batch.

    Attributes:
        existing_count: The leading positions, which were run before this calibration.
        model: The strategy's record of the latest round, or None before the first.
        prediction_error: Its measure of the error on the latest batch; infinite if it has none.
        stop_reason: "confirmed", "noisy" or "out of runs"; empty while the loop continues.
    """

    positions: FloatArray
    predictions: FloatArray
    pending: FloatArray
    existing_count: int
    round_count: int = 0
    model: Any = None
    prediction_error: float = math.inf
    stop_reason: str = ""

    @property
    def new_count(self) -> int:
        return len(self.positions) - self.existing_count

    @property
    def success_count(self) -> int:
        return int((~np.isnan(self.predictions[:, 0])).sum())


class RefinementStrategy(Protocol):
    """The emulator, acquisition rule and convergence test of an active-learning calibration."""

    def refit_model(
        self,
        problem: CalibrationProblem,
        state: ActiveLearningState,
        batch_size: int,
        generator: np.random.Generator,
    ) -> ActiveLearningState:
        """Set `model`, and either `stop_reason` or up to `batch_size` `pending` positions."""

    def build_posterior(
        self,
        problem: CalibrationProblem,
        state: ActiveLearningState,
        generator: np.random.Generator,
    ) -> Posterior: ...


@dataclass(frozen=True)
class ActiveLearningCalibration:
    """Refines any emulator in batches. Sizes count points, each run once for every replica.

    Attributes:
        max_points: The budget of new points.
        batch_size: A fixed size for every batch. By default it is `base_batch_size`
        growth_interval: times the completed multiples of this count, to limit the rounds.
        min_design_size: The initial design is at least this large, and exceeds d + 4.
        replacement_pool_size: The prior samples from which failed design points are replaced.
        initial_runs: Positions and predictions that replace the problem's existing runs.
    """

    strategy: RefinementStrategy
    max_points: int
    seed: int = 0
    batch_size: int | None = None
    base_batch_size: int = 8
    growth_interval: int = 64
    min_design_size: int = 0
    replacement_pool_size: int = 200
    initial_runs: tuple[FloatArray, FloatArray] | None = None

    def get_design_size(self, dimension: int) -> int:
        size = self.base_batch_size * math.ceil((dimension + 5) / self.base_batch_size)
        return min(max(size, self.batch_size or 0, self.min_design_size), self.max_points)

    def get_batch_size(self, new_count: int) -> int:
        default = self.base_batch_size * max(1, new_count // self.growth_interval)
        return min(self.batch_size or default, self.max_points - new_count)

    def create_state(self, problem: CalibrationProblem) -> ActiveLearningState:
        """Start from the existing runs, and as much of a design as they do not replace."""
        positions, predictions = self.initial_runs or problem.aggregate_existing_runs()
        prior, generator = problem.prior, create_generator(self.seed, "design")
        if self.max_points <= 0:
            return ActiveLearningState(positions, predictions, positions[:0], len(positions))
        unit = sample_maximin(self.get_design_size(prior.dimension), prior.dimension, generator)
        unit[np.linalg.norm(unit - 0.5, axis=1).argmin()] = 0.5
        design = prior.round_integers(prior.map_design(unit))
        state = ActiveLearningState(positions, predictions, design, len(positions))
        rows = select_farthest_points(design, max(len(design) - state.success_count, 0), positions)
        return replace(state, pending=design[rows])

    def advance_state(
        self, problem: CalibrationProblem, state: ActiveLearningState
    ) -> ActiveLearningState:
        generator = create_generator(self.seed, "round", state.round_count)
        state = self._run_pending(problem, state, generator)
        size = self.get_batch_size(state.new_count)
        state = self.strategy.refit_model(problem, state, size, generator)
        if not (state.stop_reason or len(state.pending)):
            # With budget left, every plausible value of the integer parameters has been run.
            state = replace(state, stop_reason="confirmed" if size > 0 else OUT_OF_RUNS)
        return replace(state, round_count=state.round_count + 1)

    def is_finished(self, state: ActiveLearningState) -> bool:
        return bool(state.stop_reason)

    def build_result(self, problem: CalibrationProblem, state: ActiveLearningState) -> Posterior:
        generator = create_generator(self.seed, "posterior")
        posterior = self.strategy.build_posterior(problem, state, generator)
        diagnostics = posterior.diagnostics
        if state.stop_reason == OUT_OF_RUNS:
            diagnostics += (Diagnostic("run_budget", "error", state.new_count, self.max_points),)
        details = {"stopped_because": state.stop_reason, "earlier_points": state.existing_count}
        return replace(posterior, diagnostics=diagnostics, details=posterior.details | details)

    def _run_pending(
        self,
        problem: CalibrationProblem,
        state: ActiveLearningState,
        generator: np.random.Generator,
    ) -> ActiveLearningState:
        """Run the batch, then further prior samples until d + 2 runs have succeeded."""
        prior = problem.prior
        while len(batch := state.pending):
            positions = np.vstack([state.positions, batch])
            predictions = np.vstack([state.predictions, problem.evaluate_positions(batch)])
            state = replace(state, positions=positions, predictions=predictions, pending=batch[:0])
            # Two batches without a success indicate a fault that more runs will not fix.
            is_faulty = not state.success_count and state.new_count >= 2 * self.base_batch_size
            if state.success_count < prior.dimension + 2 and not is_faulty:
                pool = prior.round_integers(
                    prior.draw_samples(self.replacement_pool_size, generator)
                )
                rows = select_farthest_points(pool, self.get_batch_size(state.new_count), positions)
                state = replace(state, pending=pool[rows])
        require_successful_runs(state.predictions, 2)
        return state
