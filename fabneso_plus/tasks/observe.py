"""Make synthetic observations from one run of the model, and keep the truth beside them.

Parameters that the command does not fix are drawn from their priors. The config's observations
say which outputs to measure, where, and with what noise; their files need not exist yet.
"""

from functools import partial

import numpy as np
from pydantic import Field

from fabneso_plus.config.observations import ObservationSpec, read_observation_specs
from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.uq.core.derived import evaluate_derived_parameters
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.workflows import emulation
from fabneso_plus.workflows.scenarios import reject_overridden_parameters
from fabneso_plus.workflows.study import Study, StudySpec

# A replica of its own keeps a stochastic solver's true realisation out of later runs.
_TRUTH_REPLICA = 1_000_000


class Options(emulation.EmulationOptions):
    noise_std: float | None = Field(
        default=None,
        ge=0,
        allow_inf_nan=False,
        description="Of every value, in place of the config's noise",
    )
    steps: int | None = Field(
        default=None, ge=1, description="For a state-space model: times to observe"
    )


def _build_observation_spec(spec: StudySpec, options: Options, name: str) -> ObservationSpec:
    is_configured = name in spec.config.observations
    entry = read_observation_specs(spec.config)[name] if is_configured else ObservationSpec()
    if options.noise_std is not None:
        return entry.model_copy(update={"noise_std": options.noise_std, "noise_covariance": None})
    if entry.noise_std is None and not entry.noise_covariance:
        raise InputError(
            f"observe needs the noise of {name}. Give noise_std=, or set it under observations in "
            "config.yml."
        )
    return entry


def _select_outputs(spec: StudySpec, options: Options) -> list[str] | None:
    """Return the outputs to observe, or None for all those of a solver that does not list them."""
    entries = read_observation_specs(spec.config) if spec.config.observations else {}
    measured = [name for name, entry in entries.items() if entry.interval is None]
    return [*(options.outputs or measured or spec.output_names or ())] or None


def plan(spec: StudySpec, options: Options) -> RunPlan:
    if spec.config.state_space is not None:
        from fabneso_plus.workflows.assimilation.twin import plan_twin_experiment

        if options.noise_std is not None or options.outputs:
            raise InputError("Set the noise and what is observed of a state in config.yml.")
        return plan_twin_experiment(spec, options.steps)
    if options.steps is not None:
        raise InputError("steps= is for a config with a state_space section, and this has none.")
    members = list(map(spec.select_scenario, spec.config.experiments))
    if members:
        reject_overridden_parameters(spec.request, "experiments")
        spec.validate_solver_inputs(
            [n for m in members for n in (*m.fixed_parameters, *m.space.names)]
        )
    for member in members or [spec]:
        member.validate_solver_inputs()
        names = _select_outputs(member, options)
        if member.output_names is not None:
            emulation.check_output_names(names, member.output_names)
        for name in names or ["each output"]:
            _build_observation_spec(member, options, name)
    return RunPlan(max_runs=len(members) or 1)


def _select_entries(options: Options, spec: StudySpec) -> dict[str, ObservationSpec]:
    names = _select_outputs(spec, options) or ()
    return {name: _build_observation_spec(spec, options, name) for name in names}


def perform(study: Study, options: Options) -> TaskReport:
    from fabneso_plus.reporting.runs.synthetic_observations import write_observations
    from fabneso_plus.workflows.synthetic_observations import synthesize_observations

    if study.config.state_space is not None:
        from fabneso_plus.workflows.assimilation.twin import run_twin_experiment

        return run_twin_experiment(study, options.steps)
    if study.config.experiments:
        from fabneso_plus.workflows.synthetic_experiments import observe_experiments

        return observe_experiments(study, partial(_select_entries, options), _TRUTH_REPLICA)
    point = study.space.draw_samples(1, create_generator(study.seed, "truth"))
    replica = np.array([_TRUTH_REPLICA if study.solver.takes_seed else 0])
    runs = study.simulator.evaluate_points(point, replica)
    study.require_successes(runs)
    names = _select_outputs(study, options) or list(runs.outputs)
    emulation.check_output_names(names, list(runs.outputs))
    entries = {name: _build_observation_spec(study, options, name) for name in names}
    outputs = [synthesize_observations(study, name, entry, runs) for name, entry in entries.items()]
    varied = study.space.build_solver_inputs(runs.points)[0]
    truth = evaluate_derived_parameters(
        study.fixed_parameters | varied, study.solver.known_parameters
    )
    return write_observations(study.output_directory, outputs, truth)


observe = define_study_task(
    Options, plan, perform, inherits_parameters=False, exports_parameters=False
)
