"""Track a system's state through noisy observations, with a particle filter or an alternative.

The solver advances a state by one observation interval, and config.yml has a state_space section.
Parameters with a range are estimated along with the state. Repeating the command, after a kill or
with more rows of observations, resumes from the last step.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from fabneso_plus.config.options import StudyOptions
from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.workflows.study import Study, StudySpec

if TYPE_CHECKING:
    from fabneso_plus.workflows.assimilation.assimilation import Assimilation

FilterName = Literal[
    "bootstrap", "optimal", "tempered", "local",
    "enkf", "letkf", "kalman", "extended_kalman", "3dvar", "4dvar",
]  # fmt: skip
# Options that set the filter's field of the same name.
_TUNING_OPTIONS = {"inflation", "radius", "jitter", "resample_below", "window", "constraint"}


class Options(StudyOptions):
    filter: FilterName | None = Field(
        default=None, description="By default tempered for a state of a few values, else local"
    )
    particles: int | None = Field(
        default=None,
        ge=2,
        description="Or ensemble members; by default 128, or 1000 if small and vectorised",
    )
    observations: Path | None = Field(default=None, description="A file to replace the config's")
    steps: int | None = Field(
        default=None, ge=1, description="Steps of data to use; by default all"
    )
    forecast: int = Field(default=0, ge=0, description="Steps to forecast past the data")
    inflation: float | None = Field(
        default=None, gt=0, description="Factor on each forecast's spread; by default adaptive"
    )
    radius: float | None = Field(
        default=None,
        gt=0,
        description="Localization half-width in local and letkf; by default learnt",
    )
    jitter: float | None = Field(
        default=None,
        ge=0,
        description="Noise for resampled copies, as a fraction of the particles' spread",
    )
    resample_below: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="Resample when the ESS is below this fraction of the particles",
    )
    window: int = Field(default=2, ge=1, le=100, description="Steps in each window of 4dvar")
    constraint: Literal["weak", "strong"] = Field(
        default="weak", description="Whether 4dvar allows for the state noise inside a window"
    )


def plan(spec: StudySpec, options: Options) -> RunPlan:
    return _create_assimilation(spec, options).create_plan()


def perform(study: Study, options: Options) -> TaskReport:
    from fabneso_plus.reporting.filtering.report import report_filter_run

    run = _create_assimilation(study, options).run_filter(study)
    return report_filter_run(run, study.output_directory)


def _create_assimilation(spec: StudySpec, options: Options) -> Assimilation:
    from fabneso_plus.workflows.assimilation.assimilation import Assimilation

    tuning = options.model_dump(include=_TUNING_OPTIONS, exclude_defaults=True)
    data = options.observations, options.steps, options.forecast
    return Assimilation(spec, options.filter, options.particles, tuning, *data)


pf_assimilate = define_study_task(Options, plan, perform, uses_observations=True)
