"""The job that doctor submits."""

from fabneso_plus.config.options import StudyOptions
from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.workflows.health_check import run_health_check
from fabneso_plus.workflows.study import Study, StudySpec


class Options(StudyOptions):
    # Unique to each call, so that the result of an earlier one is never reused.
    nonce: str


def plan(spec: StudySpec, options: Options) -> RunPlan:
    return RunPlan(max_runs=2)


def perform(study: Study, options: Options) -> TaskReport:
    return run_health_check(study)


_health_check = define_study_task(Options, plan, perform, inherits_parameters=False)
