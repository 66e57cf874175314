"""Calibrate hundreds to thousands of unknowns, such as a random field, by an ensemble smoother.

It makes five parallel rounds of runs. The posterior is Gaussian in the prior's normal scores, so
it suits a solver that is nearly linear across the posterior, and it checks that. Failed runs are
left out of each round's regression.
"""

from typing import TYPE_CHECKING

from pydantic import Field

from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.calibration.smoother_messages import describe_diagnostic
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.workflows import calibration
from fabneso_plus.workflows.study import Study, StudySpec

if TYPE_CHECKING:
    from fabneso_plus.uq.calibration.smoother import EnsembleSmoother, SmootherState

MAX_PARAMETERS = 10_000
_DEFAULT_POINTS, _MIN_POINTS, _MAX_POINTS = 200, 40, 10_000


class Options(calibration.LikelihoodOptions):
    max_runs: int | None = Field(
        default=None, ge=1, le=10**7, description="Runs, in five equal rounds; by default 200"
    )


def _create_algorithm(spec: StudySpec, options: Options) -> EnsembleSmoother:
    from fabneso_plus.uq.calibration.smoother import EnsembleSmoother

    count = calibration.resolve_max_points(
        options.max_runs, options.replicas, _DEFAULT_POINTS, _MIN_POINTS
    )
    return EnsembleSmoother(min(count, _MAX_POINTS), spec.seed)


def plan(spec: StudySpec, options: Options) -> RunPlan:
    calibration.validate_likelihood_request(spec, options, MAX_PARAMETERS)
    calibration.reject_integer_parameters(spec)
    algorithm = _create_algorithm(spec, options)
    count, round_count = algorithm.max_points * options.replicas, algorithm.round_count
    return RunPlan(count, -(-count // round_count), round_count)


def perform(study: Study, options: Options) -> TaskReport:
    problem, algorithm = (
        calibration.build_problem(study, options),
        _create_algorithm(study, options),
    )
    posterior = calibration.run_calibration(study, algorithm, problem, _describe_progress)
    observations = problem.likelihood.observations
    return calibration.report_posterior(study, observations, posterior, describe_diagnostic)


def _describe_progress(state: SmootherState) -> str:
    row = state.history[-1]
    return f"Round {row['round']}: the mean moved by {row['shift']:.2g} standard deviations"


smoother_calibrate = define_study_task(Options, plan, perform, uses_observations=True)
