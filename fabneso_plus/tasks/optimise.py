"""Find the parameters that minimise or maximise an output, by Bayesian optimisation in batches.

With over=, only those parameters are chosen. The others are uncertain: the objective is then a
statistic over their prior, and each constraint must hold with a given probability.
"""

from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from fabneso_plus.config.options import StudyOptions
from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.workflows.emulation import OutputNames
from fabneso_plus.workflows.study import Study, StudySpec

if TYPE_CHECKING:
    from fabneso_plus.workflows.optimisation import OptimisationWorkflow


class Options(StudyOptions):
    is_inverse: ClassVar[bool] = True

    minimise: str | None = Field(default=None, description="An output, or an expression in outputs")
    maximise: str | None = Field(default=None, description="The same, to be maximised")
    subject_to: str | None = Field(
        default=None, description="Inequalities joined by and, as in c<0"
    )
    over: OutputNames | None = Field(
        default=None, description="The parameters to choose, as A:B; by default all"
    )
    statistic: str | None = Field(
        default=None, description="With over: mean (the default), median, or a quantile such as q95"
    )
    reliability: float | None = Field(
        default=None,
        ge=0.5,
        le=0.999,
        description="With over: the probability that each constraint holds; 0.95",
    )
    max_runs: int | None = Field(
        default=None,
        ge=8,
        le=2000,
        description="New runs, all of which are spent; 30, and 10 per parameter",
    )
    batch: int = Field(default=4, ge=1, le=200, description="Runs per round")


def _build_workflow(spec: StudySpec, options: Options) -> OptimisationWorkflow:
    from fabneso_plus.workflows import optimisation

    if bool(options.minimise) == bool(options.maximise):
        raise InputError("optimise needs one of minimise= and maximise=, as in minimise=peak.")
    if not options.over and (options.statistic or options.reliability):
        raise InputError(
            "statistic= and reliability= need over=, which lists the parameters to choose."
        )
    return optimisation.OptimisationWorkflow(
        options.minimise or options.maximise or "",
        bool(options.maximise),
        optimisation.parse_constraints(options.subject_to),
        optimisation.build_robust_objective(
            spec, options.over, options.statistic, options.reliability, bool(options.maximise)
        ),
        options.max_runs or 30 + 10 * spec.space.dimension,
        options.batch,
    )


def plan(spec: StudySpec, options: Options) -> RunPlan:
    return _build_workflow(spec, options).create_plan(spec)


def perform(study: Study, options: Options) -> TaskReport:
    return _build_workflow(study, options).run_optimisation(study)


optimise = define_study_task(Options, plan, perform)
