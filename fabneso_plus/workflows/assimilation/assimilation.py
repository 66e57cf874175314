"""The workflow of pf_assimilate: select a filter, validate it against the model, and run it."""

import math
import time
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.campaign.filter_checkpoints import compute_filter_key, discard_failed_checkpoints
from fabneso_plus.errors import InputError, MethodError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.filtering.filter_run import FilterRun
from fabneso_plus.uq.filtering import ensemble, kalman, local, particle, variational
from fabneso_plus.uq.filtering.base import Filter, FilterProblem, FilterState
from fabneso_plus.uq.filtering.conditioning import PrecisionLossError
from fabneso_plus.workflows.assimilation.dynamics import MAX_FAILURE_LOGS
from fabneso_plus.workflows.assimilation.observations import read_observations
from fabneso_plus.workflows.assimilation.problem import StateSpaceProblem, run_checkpointed_filter
from fabneso_plus.workflows.assimilation.twin import TwinExperiment
from fabneso_plus.workflows.study import Study, StudySpec

FILTERS: dict[str, type[Filter[Any]]] = {
    "bootstrap": particle.BootstrapFilter,
    "optimal": particle.OptimalProposalFilter,
    "tempered": particle.TemperedFilter,
    "local": local.LocalParticleFilter,
    "enkf": ensemble.EnsembleKalmanFilter,
    "letkf": ensemble.LocalEnsembleKalmanFilter,
    "kalman": kalman.KalmanFilter,
    "extended_kalman": kalman.ExtendedKalmanFilter,
    "3dvar": variational.ThreeDVarFilter,
    "4dvar": variational.FourDVarFilter,
}
_REMEDIES = {
    kalman.NonlinearModelError: "Use filter=extended_kalman, or filter=enkf.",
    kalman.JacobianRunError: "The particle and ensemble filters tolerate failed runs.",
    PrecisionLossError: "Lower the initial spread, raise noise_std, or use filter=enkf.",
}
# The documented defaults of particles= and filter=, which checkpoint keys depend on.
_DEFAULT_PARTICLES, _SMALL_MODEL_PARTICLES, _SMALL_MODEL_DIMENSION = 128, 1000, 20
_PARTICLES_PER_ORTHANT = 12  # the tempered filter needs this many times 2^dimension
# Limits on memory.
_MAX_ARRAY_VALUES, _MAX_MATRIX_SIZE = 500_000_000, 6000
_MAX_WARNINGS, _LOG_INTERVAL_SECONDS = 3, 10


def list_filter_fields(name: str) -> set[str]:
    return {field.name for field in fields(FILTERS[name])}


class Assimilation:
    """A validated request to filter. `tuning` holds fields of the filter that the user has set."""

    def __init__(
        self,
        study: StudySpec,
        filter_name: str | None,
        member_count: int | None,
        tuning: Mapping[str, Any],
        observations: Path | None,
        step_count: int | None,
        forecast_steps: int,
    ) -> None:
        self.problem = problem = StateSpaceProblem(study)
        self.model = model = problem.model.augment_state(study.space)
        is_cheap = problem.dynamics.is_vectorised and model.state_size <= _SMALL_MODEL_DIMENSION
        self.member_count = member_count or (
            _SMALL_MODEL_PARTICLES if is_cheap else _DEFAULT_PARTICLES
        )
        is_small = model.dimension <= math.log2(self.member_count / _PARTICLES_PER_ORTHANT)
        self.default_name = "tempered" if is_small else "local"
        self.name, self.tuning = filter_name or self.default_name, tuning
        self.algorithm, self.forecast_steps = self._create_filter(), forecast_steps
        if observations is None and problem.data_config.file:
            observations = problem.layout.directory / Path(problem.data_config.file).expanduser()
        if observations is None and problem.config.twin is None:
            raise InputError(
                f"observations.{problem.observation_name} needs a file. To simulate the data "
                "instead, add 'twin: {steps: 100}' under state_space."
            )
        self.data = (
            read_observations(problem, observations, step_count)
            if observations
            else TwinExperiment(problem, step_count)
        )
        self._validate_model()
        self._warning_count, self._last_log_time = 0, time.monotonic()

    def create_plan(self) -> RunPlan:
        data, concurrency = self.data, self.algorithm.count_concurrent_runs(self.model)
        is_twin = isinstance(data, TwinExperiment)
        steps = self.forecast_steps + (
            data.step_count if isinstance(data, TwinExperiment) else len(data[0])
        )
        if steps * (concurrency + 2 * self.model.dimension) > _MAX_ARRAY_VALUES:
            raise InputError(
                f"The estimates and weights of {steps:,} steps would exceed the limit of "
                f"{_MAX_ARRAY_VALUES:,} values. Use fewer steps or particles."
            )
        rounds, twin_runs = steps * self.algorithm.count_step_rounds(), steps * is_twin
        concurrency = 1 if self.problem.dynamics.is_vectorised else concurrency
        return RunPlan(rounds * concurrency + twin_runs, concurrency, rounds + twin_runs)

    def run_filter(self, study: Study) -> FilterRun:
        problem, layout, data = self.problem, self.problem.layout, self.data
        if isinstance(data, TwinExperiment):
            data = data.simulate_data(
                study.output_directory / "observations.h5", self.forecast_steps
            )
        observations, truth = data
        rows = np.pad(observations, ((0, self.forecast_steps), (0, 0)), constant_values=np.nan)
        inputs = FilterProblem(
            self.model, rows, None if truth is None else truth[: len(observations) + 1]
        )
        # Trailing empty rows may be filled in later, so the checkpoint before them is retained.
        last_step = 1 + int(np.flatnonzero(~np.isnan(rows).all(axis=1))[-1])
        digest = problem.compute_model_digest()
        key = compute_filter_key(digest, self.name, study.seed, self.member_count, self.tuning)
        retries = 0 if problem.dynamics.is_vectorised else study.retries
        if discard_failed_checkpoints(study.checkpoint_directory / key, retries):
            study.log_message(f"Runs failed in the stored steps. Restarting with {retries=}.")
        try:
            result, usage = run_checkpointed_filter(
                self.algorithm,
                inputs,
                study.checkpoint_directory / key,
                last_step,
                partial(self._log_step, study),
            )
        except tuple(_REMEDIES) as error:
            raise MethodError(f"{error} {_REMEDIES[type(error)]}") from None
        return FilterRun(
            self.name,
            self.default_name,
            self.algorithm,
            self.model,
            layout,
            problem.observation_name,
            observations,
            truth,
            result,
            usage,
            true_parameters=self.data.parameters if isinstance(self.data, TwinExperiment) else None,
            max_failure_logs=MAX_FAILURE_LOGS if problem.dynamics.files else 0,
        )

    def _create_filter(self) -> Filter[Any]:
        problem, accepted = self.problem, list_filter_fields(self.name)
        for key in (key for key in self.tuning if key not in accepted):
            names = ", ".join(name for name in FILTERS if key in list_filter_fields(name))
            raise InputError(f"{key} does not apply to filter={self.name}, only to {names}.")
        values = {"seed": problem.study.seed, "member_count": self.member_count, **self.tuning}
        if config := problem.config.background:
            values["background"] = problem.build_covariance("state_space.background", config)
        return FILTERS[self.name](**{key: values[key] for key in accepted & values.keys()})

    def _validate_model(self) -> None:
        algorithm, model, prefix = self.algorithm, self.model, f"filter={self.name}"
        sensor_count = len(model.error_std)
        value_count = algorithm.count_stored_states(model) * max(model.dimension, sensor_count)
        for size, limit, unit in (
            (model.dimension * algorithm.forms_state_matrix, _MAX_MATRIX_SIZE, "state values"),
            (sensor_count * algorithm.forms_sensor_matrix, _MAX_MATRIX_SIZE, "sensors"),
            (value_count, _MAX_ARRAY_VALUES, "values in memory"),
        ):
            if size > limit:
                raise InputError(
                    f"{prefix} takes at most {limit:,} {unit}, not {size:,}. "
                    "Use fewer particles, and local or letkf."
                )
        if model.space.dimension and not algorithm.estimates_parameters:
            raise InputError(
                f"{prefix} cannot estimate {', '.join(model.space.names)}. "
                "Fix each to one value, or use another filter, such as extended_kalman or tempered."
            )
        if model.is_stochastic and algorithm.needs_deterministic_model:
            raise InputError(
                f"{prefix} needs deterministic runs, and the solver takes a seed. "
                "Fix it with set.seed=1, or use a particle filter or enkf."
            )
        is_uncertain = model.has_state_noise or model.initial.variances.any()
        if isinstance(algorithm, variational.ThreeDVarFilter) and not (
            algorithm.background or is_uncertain
        ):
            raise InputError(f"{prefix} needs a forecast error. Add state_space.background.")

    def _log_step(self, study: Study, state: FilterState[Any]) -> None:
        """Report a collapse at once, since the remaining steps may take hours."""
        step, ess, count = state.step, state.estimates[state.step].ess, self.member_count
        is_weighted, min_ess = (
            self.algorithm.is_weighted,
            self.algorithm.criteria.compute_min_ess(count),
        )
        if is_weighted and ess < min_ess and self._warning_count < _MAX_WARNINGS:
            self._warning_count += 1
            study.log_message(
                f"WARNING: the filter collapsed at step {step}: ESS {ess:.1f} of {count}."
            )
        elif time.monotonic() > self._last_log_time + _LOG_INTERVAL_SECONDS:
            self._last_log_time = time.monotonic()
            suffix = f": ESS {ess:.0f}" if is_weighted else ""
            study.log_message(f"Step {step} of {state.step_count}{suffix}.")
