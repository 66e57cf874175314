"""Rank the parameters by their effect on each output, through an emulator or by screening.

A named campaign's runs are reused and extended to n. Without n and without such runs, the design
starts at 10 runs per parameter and doubles, at most three times, until the error is within 5% and
fresh runs confirm it. Dependent parameters get Shapley effects instead of Sobol indices.
"""

from typing import Literal

from pydantic import Field

from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.uq.core.emulator import MIN_TRAINING_RUNS
from fabneso_plus.workflows import emulation
from fabneso_plus.workflows.fidelities import MaxCost
from fabneso_plus.workflows.sensitivity import (
    EmulatedSensitivity,
    MorrisSensitivity,
    QuantileLevels,
)
from fabneso_plus.workflows.study import Study, StudySpec


class Options(emulation.EmulationOptions):
    method: Literal["sobol", "shapley", "derivative", "morris"] = Field(
        default="sobol",
        description="Fractions of the variance (the first two), mean squared derivatives, or "
        "elementary effects",
    )
    emulator: str | None = Field(
        default=None,
        description="By default the better of gp and polynomial; for derivatives gp, or in over 20 "
        f"parameters active_subspace. One of {emulation.EMULATOR_KINDS_HELP}",
    )
    n: int | None = Field(
        default=None, ge=MIN_TRAINING_RUNS, description="Total runs, including existing ones"
    )
    quantiles: QuantileLevels = None
    max_cost: MaxCost = None


def select_workflow(options: Options) -> EmulatedSensitivity | MorrisSensitivity:
    if options.method != "morris":
        return EmulatedSensitivity(
            options.method, options.emulator, options.n, options.outputs, options.quantiles or ()
        )
    for name in ("emulator", "quantiles", "max_cost"):
        if getattr(options, name):
            raise InputError(f"method=morris fits no emulator. Remove {name}=.")
    return MorrisSensitivity(options.n, options.outputs)


def plan(spec: StudySpec, options: Options) -> RunPlan:
    return select_workflow(options).create_plan(spec)


def perform(study: Study, options: Options) -> TaskReport:
    return select_workflow(options).run_analysis(study)


sensitivity = define_study_task(Options, plan, perform)
