"""Predict the outputs, with their uncertainty, at the points of a table.

A named campaign's emulator or runs are reused. Otherwise it makes the same runs as emulate.
"""

from pathlib import Path

from pydantic import Field

from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.emulator import MIN_TRAINING_RUNS
from fabneso_plus.uq.design.sequential import DesignDoubling
from fabneso_plus.workflows import emulation
from fabneso_plus.workflows.fidelities import MaxCost
from fabneso_plus.workflows.point_table import read_points
from fabneso_plus.workflows.study import Study, StudySpec


class Options(emulation.EmulationOptions):
    points: Path = Field(description="A table with a column for each parameter that varies")
    emulator: str | None = Field(
        default=None,
        description=f"By default the campaign's, else gp. One of {emulation.EMULATOR_KINDS_HELP}",
    )
    n: int | None = Field(
        default=None, ge=MIN_TRAINING_RUNS, description="Training runs, including existing ones"
    )
    max_cost: MaxCost = None


def _read_prediction_points(spec: StudySpec, path: Path) -> FloatArray:
    points = read_points(
        path, spec.space, {**spec.solver.known_parameters, **spec.fixed_parameters}
    )
    for name, is_log, column in zip(
        spec.space.names, spec.space.is_logarithmic, points.T, strict=True
    ):
        if is_log and column.min() <= 0:
            raise InputError(
                f"{path} has {name}={column.min():g}, but {name} is emulated on a logarithmic "
                "scale, so its values must be positive."
            )
    return points


def plan(spec: StudySpec, options: Options) -> RunPlan:
    kind = options.emulator or "gp"
    run_plan = emulation.plan_training(spec, kind, options.n, options.outputs, DesignDoubling())
    _read_prediction_points(spec, options.points)
    return run_plan


def perform(study: Study, options: Options) -> TaskReport:
    from fabneso_plus.reporting.emulation.predictions import write_predictions

    points = _read_prediction_points(study, options.points)
    surrogate = emulation.load_or_train_surrogate(
        study, options.emulator, options.n, options.outputs
    )
    return write_predictions(study.output_directory, surrogate, points)


predict = define_study_task(Options, plan, perform)
