"""Make one run, and show its outputs.

A parameter that has a range in config.yml takes its median, unless the command fixes it.
"""

from fabneso_plus.config.options import StudyOptions
from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.runs.ensemble import build_run_report
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.workflows.study import Study, StudySpec


def plan(spec: StudySpec, options: StudyOptions) -> RunPlan:
    for name, text in options.parameters.items():
        if spec.resolve_name(name) in spec.space.names:
            raise InputError(f"{name}={text} is a range, and run needs one value. Use ensemble.")
    return RunPlan(max_runs=1)


def perform(study: Study, options: StudyOptions) -> TaskReport:
    runs = study.simulator.evaluate_points(study.median_point)
    return build_run_report(study.space, runs, study.coordinates)


run = define_study_task(StudyOptions, plan, perform, inherits_parameters=False)
