"""Fit an emulator of each output, validate it, and save it.

A named campaign's runs are reused and extended to n. Without n and without such runs, the design
starts at 10 runs per parameter and doubles, at most twice, while the error is above 20% or
fresh runs contradict it.
"""

from dataclasses import replace

from pydantic import Field

from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.uq.core.emulator import MIN_TRAINING_RUNS
from fabneso_plus.uq.design.confirmed_doubling import ConfirmedDoubling
from fabneso_plus.uq.design.sequential import DesignDoubling
from fabneso_plus.workflows import emulation
from fabneso_plus.workflows.fidelities import MaxCost
from fabneso_plus.workflows.study import Study, StudySpec


class Options(emulation.EmulationOptions):
    emulator: str = Field(default="gp", description=emulation.EMULATOR_KINDS_HELP)
    n: int | None = Field(
        default=None, ge=MIN_TRAINING_RUNS, description="Total points, including existing ones"
    )
    replicas: int = Field(default=1, ge=1, description="Runs per new point, with different seeds")
    widen: bool = Field(default=True, description="Calibrate the intervals by cross-validation")
    max_cost: MaxCost = None


def plan(spec: StudySpec, options: Options) -> RunPlan:
    kind, names, replicas = options.emulator, options.outputs, options.replicas
    single = emulation.plan_training(spec, kind, options.n, names, DesignDoubling())
    if options.max_cost:
        return single
    emulation.check_emulation_request(spec, kind, single.max_runs * replicas, names)
    concurrency = single.max_concurrency and single.max_concurrency * replicas
    return replace(single, max_runs=single.max_runs * replicas, max_concurrency=concurrency)


def perform(study: Study, options: Options) -> TaskReport:
    from fabneso_plus.reporting.emulation.report import build_emulator_report

    doubling = ConfirmedDoubling(seed=study.seed) if options.replicas == 1 else DesignDoubling()
    arguments = options.emulator, options.n, options.outputs, doubling, options.replicas
    surrogate = emulation.train_surrogate(study, *arguments, widen=options.widen)
    emulation.save_surrogate(study, surrogate)
    return build_emulator_report(surrogate, emulation.build_prior_sampler(study))


emulate = define_study_task(Options, plan, perform)
