"""Connects a study's fidelities to emulation, history matching and calibration."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fabneso_plus.errors import InputError, MethodError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.emulator import MIN_TRAINING_RUNS
from fabneso_plus.uq.core.observations import Observations
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.emulators.surrogate import Surrogate, drop_duplicate_runs
from fabneso_plus.uq.multi_fidelity import design
from fabneso_plus.uq.multi_fidelity.companion import CompanionSimulator
from fabneso_plus.uq.multi_fidelity.emulation import fit_fidelity_surrogate
from fabneso_plus.uq.multi_fidelity.simulator import LevelRequest
from fabneso_plus.workflows.fidelities import (
    StudyFidelities,
    get_max_cost,
    plan_fidelities,
    require_fidelities,
)
from fabneso_plus.workflows.study import Study, StudySpec

if TYPE_CHECKING:
    from fabneso_plus.uq.calibration.likelihood import Likelihood
    from fabneso_plus.uq.calibration.posterior import Posterior


def plan_multi_fidelity(spec: StudySpec, round_count: int, *conflicting_options: str) -> RunPlan:
    """Validate a request with `max_cost` for a task that fits the multi-fidelity emulator."""
    require_fidelities(spec, "replicas", *conflicting_options)
    if (kind := getattr(spec.request.options, "emulator", None)) not in (
        None,
        "gp",
        "multi_fidelity",
    ):
        raise InputError(f"max_cost= uses the multi_fidelity emulator. Remove emulator={kind}.")
    max_runs = design.FidelityDesign.max_runs * len(spec.config.fidelities)
    return plan_fidelities(spec, MIN_TRAINING_RUNS, max_runs, round_count)


def plan_emulation(spec: StudySpec) -> RunPlan:
    return plan_multi_fidelity(spec, design.FidelityDesign.round_count + 1, "n")


def plan_calibration(spec: StudySpec, round_count: int = 12) -> RunPlan:
    if (max_cost := get_max_cost(spec) or 0) < (min_cost := spec.space.dimension + 3):
        raise InputError(f"max_cost={max_cost:g} is too small. Give at least {min_cost}.")
    if spec.solver.takes_seed:
        raise InputError("gp_calibrate with max_cost= needs a deterministic solver. Use max_runs=.")
    return plan_multi_fidelity(spec, round_count, "max_runs", "target")


def fit_study_fidelities(study: Study, runs: Sequence[Runs], **options: Any) -> Surrogate:
    """Fit the last fidelity's surrogate to the `runs` of each, and record which are unused."""
    names = list(study.config.fidelities)
    study.require_successes(runs[-1], MIN_TRAINING_RUNS)
    options = {"coordinates": study.coordinates, "samples": study.within_samples} | options
    surrogate = fit_fidelity_surrogate(study.space, names, runs, study.seed, **options)
    study.fidelity_diagnostics = design.check_fidelity_use(surrogate, names)
    return surrogate


def train_fidelity_surrogate(study: Study, sample_prior: Any, **options: Any) -> Surrogate:
    """Spend any `max_cost`, then fit to those runs and the campaign's existing ones."""
    fidelities = StudyFidelities(study)
    fit: Callable[..., Surrogate] = partial(fit_study_fidelities, study, **options)
    if (max_cost := get_max_cost(study)) is None:
        return fit(fidelities.load_existing_runs())
    # The design ignores existing runs, so that a later task with this budget repeats it for free.
    algorithm = design.FidelityDesign(max_cost, study.seed)
    problem = design.FidelityDesignProblem(fidelities, fidelities.names, fit, sample_prior)
    points = algorithm.draw_points(problem)[:MIN_TRAINING_RUNS]
    fidelities.measure_costs(
        [LevelRequest(level, points) for level in range(len(fidelities.names))]
    )

    def log_round(state: design.FidelityDesignState) -> None:
        counts = ", ".join(
            f"{n} {name}" for name, n in zip(fidelities.names, state.counts, strict=True)
        )
        error = state.surrogate.max_nrmse
        study.log_message(f"With {counts} runs the cross-validation error is {error:.2%}.")

    state = run_algorithm(algorithm, problem, on_step=log_round)
    pairs = zip(state.runs, fidelities.load_existing_runs(), strict=True)
    merged = [Runs.concatenate(*pair) for pair in pairs]
    counts = [
        [len(drop_duplicate_runs(r.successful)) for r in runs] for runs in (merged, state.runs)
    ]
    return state.surrogate if counts[0] == counts[1] else fit(merged)


def _prepare_fidelities(
    study: Study, observations: Observations
) -> tuple[StudyFidelities, list[Runs], float]:
    """Return the simulator, each fidelity's runs so far, and the budget that remains."""
    fidelities, budget = StudyFidelities(study, observations), get_max_cost(study) or 0.0
    requests = [LevelRequest(level, study.median_point) for level in range(len(fidelities.names))]
    timed, runs = fidelities.measure_costs(requests), fidelities.load_existing_runs()
    if timed:
        runs = [Runs.concatenate(*pair) for pair in zip(runs, timed, strict=True)]
        budget -= fidelities.costs.sum()
    return fidelities, runs, budget


def create_wave_simulator(
    study: Study, observations: Observations, wave_sizes: Sequence[int]
) -> tuple[CompanionSimulator, tuple[int, ...]]:
    """Return the simulator of a history match, and the waves of `wave_sizes` that it can afford."""
    fidelities, runs, budget = _prepare_fidelities(study, observations)
    simulator = CompanionSimulator(fidelities, runs, len(runs) - 1, study.seed)
    totals = np.minimum(np.cumsum(wave_sizes), int(budget / simulator.point_cost + 1e-9))
    if totals[0] < MIN_TRAINING_RUNS:
        missing = np.ceil(MIN_TRAINING_RUNS * simulator.point_cost - budget)
        raise MethodError(
            f"max_cost cannot pay for a first wave. Raise it by at least {missing:g}."
        )
    return simulator, tuple(size for size in np.diff(totals, prepend=0).tolist() if size)


def calibrate_fidelities(study: Study, likelihood: Likelihood, batch_size: int | None) -> Posterior:
    from fabneso_plus.uq.calibration import multi_fidelity

    fidelities, runs, budget = _prepare_fidelities(study, likelihood.observations)
    problem = multi_fidelity.FidelityCalibrationProblem(
        fidelities, fidelities.names, likelihood, runs
    )

    def log_phase(state: multi_fidelity.FidelityCalibrationState) -> None:
        counts = (f"{len(r)} {name}" for name, r in zip(fidelities.names, state.runs, strict=True))
        study.log_message(f"Runs so far: {', '.join(counts)}.")

    algorithm = multi_fidelity.MultiFidelityCalibration(budget, study.seed, batch_size)
    posterior, diagnostics = run_algorithm(algorithm, problem, on_step=log_phase)
    study.fidelity_diagnostics = list(diagnostics)
    return posterior
