"""Sample the exact posterior and its evidence by transitional Markov chain Monte Carlo.

It needs thousands of runs, and scales to any number of slots: each chain continues as soon as its
run returns. With emulator= it samples an emulator of the campaign's runs instead.
"""

from typing import TYPE_CHECKING

from pydantic import Field

from fabneso_plus.config.options import SelectedOutputs
from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.calibration.sampler_messages import describe_diagnostic
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.uq.design.sequential import DesignDoubling
from fabneso_plus.workflows import calibration, emulated_calibration, emulation
from fabneso_plus.workflows.study import Study, StudySpec

if TYPE_CHECKING:
    from fabneso_plus.uq.calibration.tmcmc import TmcmcState

MAX_PARAMETERS = 50
# Without existing runs, the emulator's design may double this often to reach this error.
_DOUBLING = DesignDoubling(max_doublings=3, tolerance=0.002)


class Options(calibration.LikelihoodOptions):
    n: int | None = Field(
        default=None, ge=20, le=100_000, description="Chains per stage: 250; 1,000 on an emulator"
    )
    emulator: str | None = Field(
        default=None,
        description=f"Sample an emulator, and not the solver: {emulation.EMULATOR_KINDS_HELP}",
    )
    outputs: SelectedOutputs = None


def _get_chain_count(options: Options) -> int:
    return options.n or (1000 if options.emulator else 250)


def plan(spec: StudySpec, options: Options) -> RunPlan:
    calibration.validate_likelihood_request(spec, options, MAX_PARAMETERS)
    if options.emulator:
        names = list(spec.config.observations)
        return emulation.plan_training(spec, options.emulator, None, names, _DOUBLING)
    concurrency = _get_chain_count(options) * options.replicas
    typical_moves = 40 + 20 * spec.space.dimension
    return RunPlan(concurrency * typical_moves, concurrency, typical_moves)


def perform(study: Study, options: Options) -> TaskReport:
    from fabneso_plus.uq.calibration import tmcmc

    problem, chain_count = calibration.build_problem(study, options), _get_chain_count(options)
    observations = problem.likelihood.observations
    if options.emulator:
        names = emulated_calibration.select_emulated_outputs(observations)
        surrogate = emulation.train_surrogate(
            study, options.emulator, None, names, _DOUBLING, options.replicas
        )
        emulator = emulated_calibration.build_observation_emulator(study, observations, surrogate)
        posterior = tmcmc.sample_emulator_posterior(
            problem, emulator.predict_means, emulator.predict_variances, chain_count, study.seed
        )
    else:
        algorithm = tmcmc.TransitionalMCMC(study.seed, chain_count)
        posterior = calibration.run_calibration(study, algorithm, problem, _describe_progress)
    return calibration.report_posterior(study, observations, posterior, describe_diagnostic)


def _describe_progress(state: TmcmcState) -> str:
    template = "Stage {stage}: exponent {temperature:.3g}, acceptance rate {acceptance:.0%}"
    return template.format_map(state.history[-1])


tmcmc_calibrate = define_study_task(Options, plan, perform, uses_observations=True)
