"""Add batches of runs to a sparse regression until its validation error is small."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from fabneso_plus.uq.core.simulator import Simulator
from fabneso_plus.uq.pce.analysis import MAX_SOUND_ERROR, PceResult, fit_sparse
from fabneso_plus.uq.pce.confirmation import PceConfirmation
from fabneso_plus.uq.pce.sampling import RegressionDesign, WeightedRuns


class PceProblem(NamedTuple):
    simulator: Simulator
    initial_sample: WeightedRuns


@dataclass(frozen=True)
class AdaptivePceState:
    """`target_count` is the size of the next design, or None once no more runs are to be made."""

    sample: WeightedRuns
    target_count: int | None
    history: tuple[PceResult, ...] = ()


@dataclass(frozen=True)
class AdaptivePce:
    """An `Algorithm` whose result is the fit after each batch. Fresh runs confirm the last.

    Attributes:
        tolerance: The unexplained fraction of each output's variance at which it stops.
        error_per_run, max_default_error: Without one, the target at every value is the first times
            the run count, up to the second. That keeps indices within about 0.01, since their error
            is of order sqrt(error / runs). It is stricter still below `ample_run_count` runs.
        growth, fast_growth: The factor on the design's size; the second while the error is more
            than `fast_growth_ratio` times its target.
        min_stall_runs, min_stall_runs_per_parameter: From this size, with no `tolerance` and an
            error below `max_stall_error`, it stops if the trend misses the target at the budget.
    """

    seed: int
    max_runs: int
    order: int | None = None
    tolerance: float | None = None
    error_per_run: float = 5e-5
    max_default_error: float = 0.01
    ample_run_count: int = 40
    growth: float = 1.5
    fast_growth: float = 2.0
    fast_growth_ratio: float = 50.0
    min_stall_runs: int = 60
    min_stall_runs_per_parameter: int = 10
    max_stall_error: float = 0.5
    confirmation: PceConfirmation = field(default_factory=PceConfirmation)

    def create_state(self, problem: PceProblem) -> AdaptivePceState:
        return AdaptivePceState(problem.initial_sample, len(problem.initial_sample.runs))

    def advance_state(self, problem: PceProblem, state: AdaptivePceState) -> AdaptivePceState:
        space, count, history = problem.simulator.space, state.target_count or 0, state.history
        sample = RegressionDesign(self.seed).extend_runs(state.sample, problem.simulator, count)
        is_last, ratio = count >= self.max_runs or len(sample.runs) < count, math.inf
        if is_last or not 0 < sample.runs.ok.sum() < count_initial_runs(space.dimension) / 2:
            target = self.compute_target(int(sample.runs.ok.sum()))
            fit = partial(fit_sparse, space, seed=self.seed, order=self.order, target=target)
            history += (fit(sample),)
            if not is_last and self._should_stop(history):
                result, sample = self.confirmation.confirm_result(
                    history[-1], sample, problem.simulator, self.seed, self.max_runs - count, fit
                )
                history = (*history[:-1], result)
                is_last = self._should_stop(history)
            ratio = self.compute_error_ratio(history[-1])
        if is_last:
            return AdaptivePceState(sample, None, history)
        growth = self.fast_growth if ratio > self.fast_growth_ratio else self.growth
        return AdaptivePceState(sample, min(math.ceil(growth * count), self.max_runs), history)

    def is_finished(self, state: AdaptivePceState) -> bool:
        return state.target_count is None

    def build_result(self, problem: PceProblem, state: AdaptivePceState) -> tuple[PceResult, ...]:
        return state.history

    def compute_target(self, run_count: int) -> float:
        """Return the validation error at which a fit to `run_count` runs is accurate."""
        default = self.error_per_run * run_count * min(run_count / self.ample_run_count, 1)
        return self.tolerance or min(default, self.max_default_error)

    def compute_error_ratio(self, result: PceResult) -> float:
        """Return the validation error divided by its target."""
        error = result.max_error if self.tolerance is None else result.error
        return error / self.compute_target(int(result.runs.ok.sum()))

    def _should_stop(self, history: tuple[PceResult, ...]) -> bool:
        return self.compute_error_ratio(history[-1]) <= 1 or self._has_stalled(history)

    def _has_stalled(self, history: tuple[PceResult, ...]) -> bool:
        """Extrapolate the error to the budget, by the best power law of the last three fits."""
        if self.tolerance is not None or len(history) < 3:
            return False
        *earlier, latest = history[-3:]
        count, dimension = latest.runs.points.shape
        min_count = self.min_stall_runs + self.min_stall_runs_per_parameter * dimension
        if count < min_count or latest.error > self.max_stall_error:
            return False
        rate = max(
            math.log((item.max_error or 1e-300) / latest.max_error)
            / math.log(count / len(item.runs))
            for item in earlier
        )
        # Errors of the earlier fits are noisy, so at least the Monte Carlo rate is assumed.
        factor = (count / self.max_runs) ** max(rate, 1.0)
        if latest.error > MAX_SOUND_ERROR:
            return factor * latest.error > MAX_SOUND_ERROR
        return rate < 1 or factor * latest.max_error > self.compute_target(self.max_runs)


def count_initial_runs(dimension: int) -> int:
    """Return the size of the first batch: enough for the linear and quadratic main effects."""
    return 14 + 2 * dimension
