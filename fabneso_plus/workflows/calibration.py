"""The options, validation, problem and report that all calibration tasks share."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

from fabneso_plus.config.options import StudyOptions
from fabneso_plus.errors import InputError, MethodError
from fabneso_plus.reporting.calibration import messages
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.uq.core.algorithm import Algorithm, run_algorithm
from fabneso_plus.uq.core.diagnostics import Diagnostic
from fabneso_plus.uq.core.observations import Observations
from fabneso_plus.workflows.interpolating_simulator import InterpolatingSimulator
from fabneso_plus.workflows.observations import read_observations
from fabneso_plus.workflows.study import Study, StudySpec

if TYPE_CHECKING:
    from fabneso_plus.uq.calibration.posterior import Posterior
    from fabneso_plus.uq.calibration.problem import CalibrationProblem


class CalibrationOptions(StudyOptions):
    is_inverse: ClassVar[bool] = True

    replicas: int = Field(
        default=1, ge=1, le=10_000, description="Runs of a stochastic solver to average per point"
    )


class LikelihoodOptions(CalibrationOptions):
    discrepancy: Literal["none", "gp"] = Field(
        default="none", description="gp adds an unknown smooth model error to each profile"
    )


def validate_request(spec: StudySpec, max_parameters: int) -> Observations:
    spec.require_ranges()
    if spec.space.dimension > max_parameters:
        raise InputError(
            f"{spec.task_name} takes at most {max_parameters} parameters, not "
            f"{spec.space.dimension}. Use smoother_calibrate, or fix the least influential "
            "ones; `sensitivity` ranks them."
        )
    return read_observations(spec.config, spec.output_names)


def validate_likelihood_request(
    spec: StudySpec, options: LikelihoodOptions, max_parameters: int
) -> None:
    from fabneso_plus.uq.calibration.likelihood import validate_error_model

    observations = validate_request(spec, max_parameters)
    if options.discrepancy == "gp" and all(observed.size == 1 for observed in observations):
        raise InputError(
            "discrepancy=gp needs an observed profile. For single values, give discrepancy_std."
        )
    for observed in observations:
        validate_error_model(observed, options.discrepancy == "gp")


def reject_integer_parameters(spec: StudySpec) -> None:
    if spec.space.is_integer.any():
        name = spec.space.names[spec.space.is_integer.argmax()]
        raise InputError(
            f"{spec.task_name} needs continuous parameters, and {name} is discrete. "
            "Use gp_calibrate or tmcmc_calibrate."
        )


def resolve_max_points(max_runs: int | None, replicas: int, default: int, min_points: int) -> int:
    """Return the budget in points, each of which is run `replicas` times."""
    if max_runs is not None and max_runs < min_points * replicas:
        raise InputError(
            f"max_runs={max_runs} is too small for these parameters and replicas={replicas}. "
            f"Give at least {min_points * replicas}."
        )
    return default if max_runs is None else max_runs // replicas


def is_stochastic(spec: StudySpec, options: CalibrationOptions) -> bool:
    return spec.solver.takes_seed or options.replicas > 1


def build_problem(
    study: Study,
    options: LikelihoodOptions,
    reuse_runs: bool = False,
    simulator_type: type[InterpolatingSimulator] = InterpolatingSimulator,
) -> CalibrationProblem:
    """With `reuse_runs`, the problem includes the runs that the campaign already has."""
    from fabneso_plus.uq.calibration.likelihood import Likelihood
    from fabneso_plus.uq.calibration.problem import CalibrationProblem

    observations = read_observations(study.config, study.output_names)
    simulator = simulator_type(study, observations)
    return CalibrationProblem(
        simulator,
        Likelihood(observations, options.discrepancy == "gp"),
        options.replicas,
        is_stochastic(study, options),
        simulator.load_existing_runs() if reuse_runs else None,
    )


def run_calibration[Problem, State](
    study: Study,
    algorithm: Algorithm[Problem, State, Posterior],
    problem: Problem,
    describe_progress: Callable[[State], str],
    *,
    use_checkpoints: bool = True,
) -> Posterior:
    """Run `algorithm`, logging `describe_progress(state)` after each iteration."""
    try:
        return run_algorithm(
            algorithm,
            problem,
            checkpointer=study if use_checkpoints else None,
            on_step=lambda state: study.log_message(describe_progress(state)),
        )
    except MethodError as error:
        if type(error) is not MethodError or not len(study.get_failed_points()):
            raise
        raise MethodError(f"{error} runs.csv gives the reason for each failed run.") from error


def report_posterior(
    study: Study,
    observations: Observations,
    posterior: Posterior,
    describe_diagnostic: Callable[[Diagnostic], str] = messages.describe_diagnostic,
) -> TaskReport:
    """Write the posterior's files and build its report, with the method's own messages."""
    from fabneso_plus.reporting.calibration.posterior_files import write_posterior
    from fabneso_plus.reporting.calibration.report import build_calibration_report

    log_evidence = posterior.log_evidence + math.log(study.prior_fraction)
    posterior = replace(posterior, log_evidence=log_evidence)
    write_posterior(study.output_directory, study.task_name, posterior, observations, study.space)
    failed_points = study.get_failed_points()
    report = build_calibration_report(
        posterior, observations, study.space, failed_points, study.coordinates, describe_diagnostic
    )
    if not study.config.experiments:
        return report
    from fabneso_plus.reporting.calibration.experiments import add_experiment_fits

    has_stated_errors = getattr(study.request.options, "discrepancy", "none") == "none"
    return add_experiment_fits(
        report, posterior, observations, study.space.names, has_stated_errors
    )
