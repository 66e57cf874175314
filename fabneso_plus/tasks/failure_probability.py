"""Find the probability of an event, down to 1e-9, and its most probable points.

Runs are added in batches where they most improve an emulator of the event's boundary. It stops
when the 95% interval, which includes the emulator's error, is within the tolerance.
"""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from fabneso_plus.config.options import StudyOptions
from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.workflows.study import Study, StudySpec

if TYPE_CHECKING:
    from fabneso_plus.uq.reliability.active_learning import ReliabilityState


class Options(StudyOptions):
    event: str = Field(
        description="Inequalities in outputs and parameters, as in peak>1.5, joined by and, or"
    )
    max_runs: int | None = Field(
        default=None,
        ge=12,
        le=2000,
        description="The budget of new runs; 100, and 10 per parameter",
    )
    batch: int = Field(default=6, ge=1, le=200, description="Runs per round")
    tolerance: float = Field(
        default=0.1,
        ge=0.02,
        lt=1,
        description="The largest relative half-width of the 95% interval",
    )
    crashes: Literal["unknown", "emulated"] = Field(
        default="unknown",
        description="Where the solver crashes, the event may occur, or is as the emulator predicts",
    )


def _get_budget(spec: StudySpec, options: Options) -> int:
    return options.max_runs or 100 + 10 * spec.space.dimension


def plan(spec: StudySpec, options: Options) -> RunPlan:
    from fabneso_plus.uq.reliability.active_learning import count_initial_runs
    from fabneso_plus.workflows import responses

    clauses = responses.parse_inequalities("event", options.event)
    responses.validate_responses(spec, [term.margin for clause in clauses for term in clause])
    budget, initial = _get_budget(spec, options), count_initial_runs(spec.space.dimension)
    if budget <= initial:
        raise InputError(
            f"max_runs={budget} is too few for {spec.space.dimension} parameters. Give more than "
            f"{initial}."
        )
    return RunPlan(budget, max(initial, options.batch), 2 + (budget - initial) // options.batch)


def perform(study: Study, options: Options) -> TaskReport:
    from fabneso_plus.reporting.reliability import build_reliability_report
    from fabneso_plus.uq.core.algorithm import run_algorithm
    from fabneso_plus.uq.reliability.active_learning import ReliabilityAnalysis
    from fabneso_plus.workflows import responses

    def log_progress(state: ReliabilityState) -> None:
        last = state.history[-1]
        study.log_message(
            f"With {last.run_count} runs: {last.probability:.3g}, from {last.lower:.3g} to "
            f"{last.upper:.3g}."
        )

    terms = responses.parse_inequalities("event", options.event)
    margins = list(dict.fromkeys(term.margin for clause in terms for term in clause))
    clauses = tuple(tuple(margins.index(term.margin) for term in clause) for clause in terms)
    problem = responses.build_response_problem(study, margins)
    budget = len(problem.existing_runs) + _get_budget(study, options)
    algorithm = ReliabilityAnalysis(
        study.seed, clauses, budget, options.batch, options.tolerance, options.crashes == "unknown"
    )
    result = run_algorithm(algorithm, problem, checkpointer=study, on_step=log_progress)
    return build_reliability_report(options.event, result, study.output_directory)


failure_probability = define_study_task(Options, plan, perform)
