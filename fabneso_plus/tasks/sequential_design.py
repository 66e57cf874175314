"""Add runs in batches where the emulator is least accurate, and save the emulator.

It stops after n runs, or when the cross-validation error is within the tolerance and a new batch
confirms that. With neither n nor a tolerance, the tolerance is 0.1%.
"""

import math
from typing import Literal

from pydantic import Field

from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.uq.core.emulator import MIN_TRAINING_RUNS
from fabneso_plus.uq.emulators.registry import get_kind_design
from fabneso_plus.workflows import emulation
from fabneso_plus.workflows.sequential_design import SequentialDesignWorkflow
from fabneso_plus.workflows.study import Study, StudySpec


class Options(emulation.EmulationOptions):
    criterion: Literal["variance", "alc", "mice", "gradient"] = Field(
        default="alc", description="The acquisition criterion; gradient locates sharp transitions"
    )
    emulator: str | None = Field(
        default=None, description="gp, deep_gp or simplex; by default the better of the first two"
    )
    n: int | None = Field(
        default=None, ge=2 * MIN_TRAINING_RUNS, description="Total runs; 25 per parameter"
    )
    batch: int | None = Field(
        default=None, ge=1, le=1000, description="Runs per round, ideally a multiple of slots; 8+"
    )
    tolerance: float | None = Field(
        default=None, gt=0, lt=1, description="The relative error at which to stop early"
    )
    sharpness: float = Field(
        default=3.0, gt=0, description="A transition's minimum gradient, over the typical gradient"
    )


def _build_workflow(options: Options) -> SequentialDesignWorkflow:
    return SequentialDesignWorkflow(
        options.emulator, options.outputs, options.n, options.batch, options.tolerance
    )


def plan(spec: StudySpec, options: Options) -> RunPlan:
    initial, total, batch = _build_workflow(options).compute_schedule(spec)
    emulation.check_emulation_request(
        spec, kind := options.emulator or "gp", total, options.outputs
    )
    if get_kind_design(kind):
        if unused := sorted({"criterion", "tolerance"} & options.model_fields_set):
            raise InputError(f"emulator={kind} has its own refinement rule. Remove {unused[0]}=.")
    elif kind.split(":")[0] not in ("gp", "deep_gp") or "sampled" in kind:
        raise InputError(
            f"emulator={kind} cannot choose runs. Use gp, deep_gp or simplex here, then fit it to "
            "the same campaign with emulate."
        )
    return RunPlan(total, max(batch, initial), 1 + math.ceil((total - initial) / batch))


def perform(study: Study, options: Options) -> TaskReport:
    from fabneso_plus.reporting.emulation.sequential_design import build_sequential_design_report
    from fabneso_plus.uq.design.criteria import BatchSelector

    selector = BatchSelector(options.criterion, options.sharpness)
    result = _build_workflow(options).run_design(study, selector)
    sample_prior = emulation.build_prior_sampler(study)
    return build_sequential_design_report(study.output_directory, result, selector, sample_prior)


sequential_design = define_study_task(Options, plan, perform)
