"""Connects a study to sequential design: the batch schedule and the choice of emulator."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.emulator import MIN_TRAINING_RUNS
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.design.sequential import SequentialDesign, SequentialDesignResult
from fabneso_plus.uq.emulators.registry import get_kind_design
from fabneso_plus.workflows import emulation
from fabneso_plus.workflows.study import Study, StudySpec

if TYPE_CHECKING:
    from fabneso_plus.uq.design.criteria import BatchSelector
    from fabneso_plus.uq.emulators.surrogate import Surrogate


@dataclass(frozen=True)
class SequentialDesignWorkflow:
    """The task's options, None where they are not set, followed by the rules for their defaults.

    Attributes:
        budget_factor: The default budget over the default size of a non-adaptive design.
        batch_multiple: The default batch is the multiple of this that makes `round_count` rounds.
        initial_runs_per_parameter: The minimum for the initial design, up to half the budget.
        default_tolerance: Applies if neither a budget nor a tolerance is set.
        max_deep_runs: Above this, `max_deep_inputs` or `max_deep_values`, deep_gp is too slow to
            be tried by default.
    """

    kind: str | None
    output_names: Sequence[str] | None
    max_runs: int | None
    batch_size: int | None
    tolerance: float | None
    budget_factor: float = 2.5
    batch_multiple: int = 8
    round_count: int = 12
    initial_runs_per_parameter: int = 5
    default_tolerance: float = 1e-3
    max_deep_runs: int = 200
    max_deep_inputs: int = 5
    max_deep_values: int = 4

    def compute_schedule(self, spec: StudySpec) -> tuple[int, int, int]:
        """Return the initial size, which leaves whole batches, the budget and the batch size."""
        total = self.max_runs or int(self.budget_factor * emulation.get_default_design_size(spec))
        multiple = self.batch_multiple
        batch = self.batch_size or multiple * math.ceil(total / self.round_count / multiple)
        minimum = max(self.initial_runs_per_parameter * spec.space.dimension, MIN_TRAINING_RUNS)
        minimum = min(minimum, total // 2)
        return max(total - max((total - minimum) // batch, 1) * batch, minimum), total, batch

    def run_design(self, study: Study, selector: BatchSelector) -> SequentialDesignResult:
        (initial, total, batch), kind = self.compute_schedule(study), self.kind or "gp"
        tolerance = self.tolerance or (None if self.max_runs else self.default_tolerance)
        rule, initial = (None, total) if get_kind_design(kind) else (selector, initial)
        algorithm = SequentialDesign(
            study.seed, rule, initial, total, batch, tolerance, bool(self.tolerance)
        )
        runs, fit = study.load_existing_runs(), partial(self._fit_surrogate, study)
        problem = emulation.build_design_problem(study, kind, runs, fit, batch_size=batch)
        log_state = partial(emulation.log_design_state, study)
        result = run_algorithm(algorithm, problem, checkpointer=study, on_step=log_state)
        emulation.save_surrogate(study, result.state.surrogate)
        return result

    def _fit_surrogate(self, study: Study, runs: Runs) -> Surrogate:
        def fit_kind(kind: str) -> Surrogate:
            return emulation.fit_study_surrogate(study, runs, kind, self.output_names, True)

        first = fit_kind(self.kind or "gp")
        value_count = sum(math.prod(fitted.shape) for fitted in first.outputs.values())
        is_large = len(runs) > self.max_deep_runs or study.space.dimension > self.max_deep_inputs
        if self.kind or is_large or value_count > self.max_deep_values:
            return first
        return emulation.select_surrogate(first, partial(fit_kind, "deep_gp"))
