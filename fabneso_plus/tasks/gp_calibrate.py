"""Find the posterior with the fewest runs, on an emulator refined in parallel batches.

It emulates the outputs, runs the batch that most reduces the posterior's uncertainty, and repeats
until new runs confirm the emulator. It starts from the existing runs of a named campaign.
"""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from fabneso_plus.config.options import SelectedOutputs
from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.workflows import calibration, emulation
from fabneso_plus.workflows.emulated_calibration import RecordingSimulator
from fabneso_plus.workflows.fidelities import MaxCost
from fabneso_plus.workflows.study import Study, StudySpec

if TYPE_CHECKING:
    from fabneso_plus.uq.calibration.active_learning import (
        ActiveLearningCalibration,
        ActiveLearningState,
    )

MAX_PARAMETERS = 20


class Options(calibration.LikelihoodOptions):
    max_runs: int | None = Field(
        default=None, ge=1, le=100_000, description="Max new runs; by default 200 + 50 a parameter"
    )
    batch: int | None = Field(
        default=None,
        ge=1,
        le=400,
        description="Points per batch; by default 8, more after 128 runs",
    )
    target: Literal["outputs", "log_density"] = Field(
        default="outputs",
        description="What to emulate; log_density is one number, but needs more runs",
    )
    emulator: str | None = Field(
        default=None,
        description="An emulator kind to use instead, such as treed_gp; needs more runs",
    )
    max_cost: MaxCost = None
    outputs: SelectedOutputs = None


def _create_algorithm(spec: StudySpec, options: Options) -> ActiveLearningCalibration:
    from fabneso_plus.uq.calibration.active_learning import ActiveLearningCalibration
    from fabneso_plus.uq.calibration.gp_refinement import GPRefinement
    from fabneso_plus.uq.calibration.surrogate_posterior import SurrogateSettings

    default, minimum = 200 + 50 * spec.space.dimension, spec.space.dimension + 2
    return ActiveLearningCalibration(
        GPRefinement(SurrogateSettings(options.target)),
        calibration.resolve_max_points(options.max_runs, options.replicas, default, minimum),
        seed=spec.seed,
        batch_size=options.batch,
        min_design_size=emulation.get_default_design_size(spec) if options.emulator else 0,
    )


def plan(spec: StudySpec, options: Options) -> RunPlan:
    calibration.validate_likelihood_request(spec, options, MAX_PARAMETERS)
    if options.max_cost:
        from fabneso_plus.workflows.multi_fidelity import plan_calibration

        return plan_calibration(spec)
    algorithm = _create_algorithm(spec, options)
    if options.emulator:
        if options.target != "outputs":
            raise InputError(f"emulator= emulates the outputs. Remove target={options.target}.")
        names = list(spec.config.observations)
        emulation.check_emulation_request(spec, options.emulator, algorithm.max_points, names)
    return RunPlan(
        max_runs=algorithm.max_points * options.replicas,
        max_concurrency=algorithm.get_design_size(spec.space.dimension) * options.replicas,
        round_count=-(-algorithm.max_points // algorithm.get_batch_size(0)),
    )


def perform(study: Study, options: Options) -> TaskReport:
    from fabneso_plus.uq.calibration.emulator_refinement import EmulatorRefinement

    if options.max_cost:
        from fabneso_plus.workflows.multi_fidelity import calibrate_fidelities

        likelihood = calibration.build_problem(study, options).likelihood
        posterior = calibrate_fidelities(study, likelihood, options.batch)
        return calibration.report_posterior(study, likelihood.observations, posterior)
    algorithm = _create_algorithm(study, options)
    if study.is_solver_absent and not options.emulator:
        return _calibrate_imported_runs(study, options, algorithm)
    if options.emulator:
        problem = calibration.build_problem(study, options, True, RecordingSimulator)
        assert isinstance(problem.simulator, RecordingSimulator)
        fit_emulator = partial(problem.simulator.fit_emulator, options.emulator)
        algorithm = replace(algorithm, strategy=EmulatorRefinement(fit_emulator, study.seed))
    else:
        problem = calibration.build_problem(study, options, reuse_runs=True)
    # A fitted emulator kind is not part of a checkpoint, so that case resumes by replay.
    posterior = calibration.run_calibration(
        study, algorithm, problem, _describe_progress, use_checkpoints=not options.emulator
    )
    return calibration.report_posterior(study, problem.likelihood.observations, posterior)


def _calibrate_imported_runs(
    study: Study, options: Options, base: ActiveLearningCalibration
) -> TaskReport:
    from fabneso_plus.uq.calibration.fixed_design import FixedDesignCalibration

    problem = calibration.build_problem(study, options, reuse_runs=True)
    algorithm = FixedDesignCalibration(base.strategy, seed=study.seed)
    posterior = calibration.run_calibration(
        study, algorithm, problem, _describe_progress, use_checkpoints=False
    )
    report = calibration.report_posterior(study, problem.likelihood.observations, posterior)
    note = "There is no solver, so no new run has confirmed the emulator inside the posterior."
    return replace(report, notes=[note, *report.notes])


def _describe_progress(state: ActiveLearningState) -> str:
    text = f"Round {state.round_count}: {len(state.positions)} points"
    if math.isfinite(state.prediction_error):
        return f"{text}; prediction error {state.prediction_error:.2g}"
    return f"{text}; locating the posterior"


gp_calibrate = define_study_task(Options, plan, perform, uses_observations=True)
