"""Estimate a posterior without a likelihood, by approximate Bayesian computation.

It is for stochastic solvers. Subset simulation lowers the tolerance on the distance from the data,
until the acceptance rate is too low.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from fabneso_plus.config.options import SelectedOutputs
from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.calibration.sampler_messages import describe_diagnostic
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.workflows import calibration
from fabneso_plus.workflows.abc_distance import resolve_distance
from fabneso_plus.workflows.interpolating_simulator import InterpolatingSimulator
from fabneso_plus.workflows.observations import read_observations
from fabneso_plus.workflows.study import Study, StudySpec

if TYPE_CHECKING:
    from fabneso_plus.uq.calibration.abc import AbcState

MAX_PARAMETERS = 50


class Options(calibration.CalibrationOptions):
    n: int = Field(default=2000, ge=50, le=1_000_000, description="Points in each level")
    distance: Literal["euclidean", "moments", "kl"] | Path = Field(
        default="euclidean",
        description="Between simulation and data; or your own, as FILE.py:FUNCTION",
    )
    outputs: SelectedOutputs = None


def plan(spec: StudySpec, options: Options) -> RunPlan:
    resolve_distance(options.distance, calibration.validate_request(spec, MAX_PARAMETERS))
    level_runs, level_count, chain_length = options.n * options.replicas, 12, 5  # A typical case.
    return RunPlan(level_runs * level_count, level_runs // chain_length, chain_length * level_count)


def perform(study: Study, options: Options) -> TaskReport:
    from fabneso_plus.uq.calibration.abc import AbcProblem, SubsetABC

    observations = read_observations(study.config, study.output_names)
    problem = AbcProblem(
        InterpolatingSimulator(study, observations),
        observations,
        resolve_distance(options.distance, observations),
        options.replicas,
        calibration.is_stochastic(study, options),
    )
    algorithm = SubsetABC(study.seed, options.n)
    posterior = calibration.run_calibration(study, algorithm, problem, _describe_progress)
    return calibration.report_posterior(study, observations, posterior, describe_diagnostic)


def _describe_progress(state: AbcState) -> str:
    template = "Level {level}: tolerance {tolerance:.4g}, acceptance rate {acceptance:.0%}"
    return template.format_map(state.history[-1]) if state.history else "No distance is finite"


abc_calibrate = define_study_task(Options, plan, perform, uses_observations=True)
