"""Find the posterior by variational Bayesian Monte Carlo, with PyVBMC.

It starts from the existing runs of a named campaign. Its initial design is run in parallel, and
the later runs sequentially. Batches drawn from the posterior then confirm or correct it.
"""

from pydantic import Field

from fabneso_plus.config.options import SelectedOutputs
from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.workflows import calibration
from fabneso_plus.workflows.study import Study, StudySpec

MAX_PARAMETERS = 20


class Options(calibration.LikelihoodOptions):
    max_runs: int | None = Field(
        default=None, ge=1, le=100_000, description="Max new runs; by default 200 + 50 a parameter"
    )
    outputs: SelectedOutputs = None


def _resolve_sizes(spec: StudySpec, options: Options) -> tuple[int, int]:
    """Return the budget in points, and the size of PyVBMC's initial design."""
    from fabneso_plus.uq.calibration.vbmc import count_design_points

    default, size = 200 + 50 * spec.space.dimension, count_design_points(spec.space.dimension)
    return calibration.resolve_max_points(options.max_runs, options.replicas, default, size), size


def plan(spec: StudySpec, options: Options) -> RunPlan:
    calibration.validate_likelihood_request(spec, options, MAX_PARAMETERS)
    calibration.reject_integer_parameters(spec)
    (max_points, design_size), replicas = _resolve_sizes(spec, options), options.replicas
    return RunPlan(max_points * replicas, design_size * replicas, max_points - design_size + 1)


def perform(study: Study, options: Options) -> TaskReport:
    from fabneso_plus.uq.calibration.vbmc import Vbmc

    problem = calibration.build_problem(study, options, reuse_runs=True)
    algorithm = Vbmc(_resolve_sizes(study, options)[0], study.seed)
    posterior = calibration.run_calibration(study, algorithm, problem, lambda _: "PyVBMC finished")
    return calibration.report_posterior(study, problem.likelihood.observations, posterior)


vbmc_calibrate = define_study_task(Options, plan, perform, uses_observations=True)
