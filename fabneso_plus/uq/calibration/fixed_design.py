"""Calibration on existing runs alone, where no solver can confirm the emulator."""

from dataclasses import dataclass, field, replace

from fabneso_plus.uq.calibration.active_learning import (
    ActiveLearningCalibration,
    ActiveLearningState,
)
from fabneso_plus.uq.calibration.convergence import ConvergenceCriteria
from fabneso_plus.uq.calibration.posterior import Posterior
from fabneso_plus.uq.calibration.problem import CalibrationProblem
from fabneso_plus.uq.core.diagnostics import check_upper_limit

_CHECKS_OF_NEW_RUNS = ("run_budget", "validation_count")


@dataclass(frozen=True)
class FixedDesignCalibration(ActiveLearningCalibration):
    """One round of `GPRefinement`, judged by the emulator's own variance within the posterior."""

    max_points: int = 0
    criteria: ConvergenceCriteria = field(default_factory=ConvergenceCriteria)

    def create_state(self, problem: CalibrationProblem) -> ActiveLearningState:
        positions, predictions = problem.aggregate_existing_runs()
        return ActiveLearningState(positions, predictions, positions[:0], len(positions))

    def build_result(self, problem: CalibrationProblem, state: ActiveLearningState) -> Posterior:
        posterior, latest = super().build_result(problem, state), state.model.rounds[-1]
        checks = [
            check_upper_limit(name, getattr(latest, name), getattr(self.criteria, f"max_{name}"))
            for name in ("uncertainty", "unexplored_fraction", "boundary_fraction")
        ]
        checks += [item for item in posterior.diagnostics if item.code not in _CHECKS_OF_NEW_RUNS]
        return replace(posterior, diagnostics=tuple(checks))
