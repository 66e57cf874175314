"""Find the best fit by least squares or CMA-ES, and a Gaussian from the Hessian there.

Each step, and each Hessian, is run in parallel. Runs drawn from the Gaussian test it, and their
importance weights correct it if the posterior has another shape.
"""

from typing import TYPE_CHECKING

from pydantic import Field

from fabneso_plus.config.options import SelectedOutputs
from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.errors import MethodError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.workflows import calibration
from fabneso_plus.workflows.study import Study, StudySpec

if TYPE_CHECKING:
    from fabneso_plus.uq.calibration.laplace import LaplaceApproximation, LaplaceState

MAX_PARAMETERS = 50


class Options(calibration.LikelihoodOptions):
    max_runs: int | None = Field(
        default=None, ge=1, le=10**7, description="Max runs; by default over 1,000 a parameter"
    )
    outputs: SelectedOutputs = None


def _create_algorithm(spec: StudySpec, options: Options) -> LaplaceApproximation:
    from fabneso_plus.uq.calibration.laplace import LaplaceApproximation

    minimum = LaplaceApproximation(0).count_min_points(spec.space.dimension)
    default = 1000 * spec.space.dimension + 7 * minimum
    max_points = calibration.resolve_max_points(
        options.max_runs, options.replicas, default, minimum
    )
    return LaplaceApproximation(max_points, spec.seed)


def plan(spec: StudySpec, options: Options) -> RunPlan:
    calibration.validate_likelihood_request(spec, options, MAX_PARAMETERS)
    calibration.reject_integer_parameters(spec)
    algorithm = _create_algorithm(spec, options)
    count, batch_size = algorithm.max_points, algorithm.search.cma_es.population_size
    return RunPlan(count * options.replicas, batch_size * options.replicas, count // batch_size)


def perform(study: Study, options: Options) -> TaskReport:
    from fabneso_plus.uq.calibration.laplace import HessianError

    problem, algorithm = (
        calibration.build_problem(study, options),
        _create_algorithm(study, options),
    )
    try:
        posterior = calibration.run_calibration(study, algorithm, problem, _describe_progress)
    except HessianError as error:
        cause = " A violated constraint counts as a failure." * study.space.is_constrained
        raise MethodError(f"{error}{cause} Use gp_calibrate or tmcmc_calibrate instead.") from error
    return calibration.report_posterior(study, problem.likelihood.observations, posterior)


def _describe_progress(state: LaplaceState) -> str:
    if state.sampling and len(state.sampling.positions):
        return f"Importance sampling: {len(state.sampling.positions)} points"
    return f"Newton step {state.iteration_count}: {state.step_length:.2g} standard deviations"


laplace_calibrate = define_study_task(Options, plan, perform, uses_observations=True)
