"""Rule out, wave by wave, the parameter values that are inconsistent with the observations.

All waves run in one command. A named campaign's runs count towards the first. Other tasks start
from the remaining space with within=nroy.
"""

from typing import ClassVar

from pydantic import Field

from fabneso_plus.config.options import SelectedOutputs, StudyOptions
from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.uq.core.emulator import MIN_TRAINING_RUNS
from fabneso_plus.uq.history_matching.targets import build_targets
from fabneso_plus.workflows import emulation
from fabneso_plus.workflows.fidelities import MaxCost
from fabneso_plus.workflows.observations import read_observations
from fabneso_plus.workflows.study import Study, StudySpec


class Options(StudyOptions):
    is_inverse: ClassVar[bool] = True

    waves: int = Field(default=10, ge=1, le=100, description="Maximum number of waves")
    n: int | None = Field(
        default=None, ge=MIN_TRAINING_RUNS, description="Runs per wave: 10 per parameter, then 5"
    )
    cutoff: float = Field(default=3.0, gt=0, le=30, description="Implausibility threshold")
    nth: int = Field(default=1, ge=1, description="Outputs above the cutoff that rule a point out")
    emulator: str = Field(default="gp", description=emulation.EMULATOR_KINDS_HELP)
    samples: int = Field(
        default=5000, ge=1000, le=10**6, description="Rows of nroy.csv; refines a volume over 1%"
    )
    max_cost: MaxCost = None
    outputs: SelectedOutputs = None


def _get_wave_sizes(spec: StudySpec, options: Options) -> tuple[int, ...]:
    size = emulation.get_default_design_size(spec)
    if options.max_cost:
        # The coarse runs give the shape of each output, and the fine ones only correct it.
        size = max(size * 2 // 5, 2 * MIN_TRAINING_RUNS)
    return (options.n or size, *[options.n or size // 2] * (options.waves - 1))


def plan(spec: StudySpec, options: Options) -> RunPlan:
    sizes = _get_wave_sizes(spec, options)
    emulation.check_emulation_request(spec, options.emulator, sizes[0], None)
    count = len(build_targets(read_observations(spec.config, spec.output_names), options.cutoff))
    if options.nth > count:
        raise InputError(f"nth={options.nth} exceeds the {count} observed scalars or profiles.")
    if options.max_cost:
        from fabneso_plus.workflows.multi_fidelity import plan_multi_fidelity

        return plan_multi_fidelity(spec, options.waves)
    return RunPlan(max_runs=sum(sizes), max_concurrency=sizes[0], round_count=options.waves)


def perform(study: Study, options: Options) -> TaskReport:
    from fabneso_plus.uq.history_matching.waves import HistoryMatching
    from fabneso_plus.workflows.history_matching import run_history_match

    sizes = (0,) if study.is_solver_absent else _get_wave_sizes(study, options)
    algorithm = HistoryMatching(study.seed, sizes, options.cutoff, options.nth, options.samples)
    return run_history_match(study, algorithm, options.emulator)


history_match = define_study_task(Options, plan, perform, uses_observations=True)
