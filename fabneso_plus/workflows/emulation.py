"""Connects a study to the emulators: options, training designs and the saved surrogate."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from fabneso_plus.config.options import OutputNames as OutputNames
from fabneso_plus.config.options import StudyOptions
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.emulator import MIN_TRAINING_RUNS
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.design.sequential import DesignDoubling, DesignProblem, DesignState
from fabneso_plus.uq.emulators import registry
from fabneso_plus.uq.sampling import designs
from fabneso_plus.workflows.fidelities import get_max_cost
from fabneso_plus.workflows.output_selection import check_output_names as check_output_names
from fabneso_plus.workflows.study import Study, StudySpec

if TYPE_CHECKING:
    from fabneso_plus.uq.emulators.surrogate import Surrogate

EMULATOR_FILE = "emulator.h5"
MULTI_FIDELITY_KIND = "multi_fidelity"
EMULATOR_KINDS_HELP = f"{', '.join(registry.list_kind_names())}; with options as in gp:degree=2"


class EmulationOptions(StudyOptions):
    outputs: OutputNames | None = Field(
        default=None, description="The outputs to use, as A:B; by default all"
    )


def get_default_design_size(spec: StudySpec) -> int:
    return DesignDoubling().list_sizes(spec.space.dimension)[0]


def check_emulation_request(
    spec: StudySpec, kind: str, run_count: int, output_names: Sequence[str] | None
) -> None:
    """Raise InputError unless the kind can emulate these outputs from `run_count` runs."""
    spec.require_ranges()
    try:
        registry.check_kind(kind, spec.space.dimension, run_count, _build_context(spec))
    except registry.RunLimitError as error:
        raise InputError(f"{error} Lower n=, or use pce_analysis.") from error
    if spec.output_names is not None:
        check_output_names(output_names, spec.output_names)


def _build_context(spec: StudySpec) -> dict[str, Any]:
    describe_links = getattr(spec.solver, "describe_stage_links", None)
    return {"stages": describe_links(spec.space.names)} if describe_links else {}


def fit_study_surrogate(
    study: Study,
    runs: Runs,
    kind: str,
    output_names: Sequence[str] | None = None,
    is_adaptive: bool = False,
    **options: Any,
) -> Surrogate:
    """Call `fit_surrogate` with `options`. `is_adaptive` says how the runs were chosen."""
    from fabneso_plus.uq.emulators.surrogate import fit_surrogate

    study.require_successes(runs, MIN_TRAINING_RUNS)
    check_output_names(output_names, list(runs.outputs))
    # Sorting makes the emulator independent of the order in which the runs were made.
    runs = runs[np.lexsort(runs.points.T)]
    options = {"coordinates": study.coordinates, "samples": study.within_samples} | options
    options["context"] = _build_context(study) | {"is_adaptive": is_adaptive}
    return fit_surrogate(study.space, runs, kind, study.seed, output_names=output_names, **options)


def select_surrogate(
    first: Surrogate, fit_alternative: Callable[[], Surrogate], tolerance: float = 0.02
) -> Surrogate:
    """Return the more accurate of two. The second is not fitted if the first meets `tolerance`."""
    if first.max_nrmse < tolerance:
        return first
    return min(first, fit_alternative(), key=lambda surrogate: surrogate.max_nrmse)


def sample_prior(spec: StudySpec, count: int, generator: np.random.Generator) -> FloatArray:
    """Return a Sobol sample of the prior, or rows of within=, shape (count, parameters)."""
    space = spec.space
    if spec.within_samples is not None:
        return generator.permutation(spec.within_samples)[:count]
    return space.map_from_unit_cube(designs.sample_sobol(count, space.dimension, generator))


def build_prior_sampler(spec: StudySpec) -> Callable[[int], FloatArray]:
    """Return a cached `sample_prior`, so that all outputs of a report use the same samples."""
    return cache(lambda count: sample_prior(spec, count, create_generator(spec.seed, "moments")))


def extend_design(study: Study, runs: Runs, point_count: int, replicas: int = 1) -> Runs:
    """Add space-filling points, each run `replicas` times, up to `point_count` distinct points."""
    space, generator = study.space, create_generator(study.seed, "design")
    if (count := point_count - len(np.unique(runs.points, axis=0))) <= 0:
        return runs
    if len(runs) or study.within_samples is not None:
        # Among many more candidates, the farthest would all lie in the corners.
        candidates = space.round_integers(sample_prior(study, 4 * point_count + 100, generator))
        unit, existing = space.map_to_unit_cube(candidates), space.map_to_unit_cube(runs.points)
        points = candidates[designs.select_farthest_points(unit, count, existing)]
    else:
        points = space.map_from_unit_cube(designs.sample_maximin(count, space.dimension, generator))
    indices = np.tile(np.arange(replicas), len(points))
    new_runs = study.simulator.evaluate_points(np.repeat(points, replicas, axis=0), indices)
    return Runs.concatenate(runs, new_runs)


def build_design_problem(
    study: Study,
    kind: str,
    runs: Runs,
    fit: Callable[[Runs], Surrogate],
    replicas: int = 1,
    batch_size: int | None = None,
) -> DesignProblem:
    """Use the kind's own design rule if it has one, and otherwise a space-filling design."""

    def extend(runs: Runs, point_count: int) -> Runs:
        if kind_design := registry.get_kind_design(kind):
            return kind_design(study.simulator, runs, point_count, study.seed, batch_size)
        return extend_design(study, runs, point_count, replicas)

    return DesignProblem(study.simulator, runs, fit, extend, partial(sample_prior, study))


def log_design_state(study: Study, state: DesignState) -> None:
    error = state.rounds[-1].nrmse
    study.log_message(f"With {len(state.runs)} runs the cross-validation error is {error:.2%}.")


def plan_training(
    spec: StudySpec,
    kind: str,
    point_count: int | None,
    output_names: Sequence[str] | None,
    doubling: DesignDoubling,
) -> RunPlan:
    """Validate a request to `train_surrogate`, and return the runs that it may need."""
    if get_max_cost(spec):
        from fabneso_plus.workflows import multi_fidelity

        if spec.output_names is not None:
            check_output_names(output_names, spec.output_names)
        return multi_fidelity.plan_emulation(spec)
    if kind == MULTI_FIDELITY_KIND and not (spec.config.fidelities and spec.has_existing_runs()):
        raise InputError(f"emulator={kind} needs fidelities in config.yml, and max_cost=.")
    sizes = replace(doubling, point_count=point_count).list_sizes(spec.space.dimension)
    check_emulation_request(spec, kind, sizes[-1], output_names)
    if point_count is None and spec.has_existing_runs():
        return RunPlan(sizes[0])
    # A kind's own design makes about ten batches.
    round_count = 10 if registry.get_kind_design(kind) else len(sizes)
    return RunPlan(sizes[-1], max(sizes[-1] // 2, sizes[0]), round_count)


def train_surrogate(
    study: Study,
    kind: str,
    point_count: int | None,
    output_names: Sequence[str] | None,
    doubling: DesignDoubling,
    replicas: int = 1,
    alternative_kind: str | None = None,
    **options: Any,
) -> Surrogate:
    """Fit to the campaign's runs and any new ones; by `alternative_kind` if it is more accurate."""
    if get_max_cost(study) or (kind == MULTI_FIDELITY_KIND and study.config.fidelities):
        from fabneso_plus.workflows.multi_fidelity import train_fidelity_surrogate

        sampler = partial(sample_prior, study)
        return train_fidelity_surrogate(study, sampler, output_names=output_names, **options)

    def fit(runs: Runs) -> Surrogate:
        def fit_kind(name: str) -> Surrogate:
            return fit_study_surrogate(study, runs, name, output_names, **options)

        first = fit_kind(kind)
        # Only a process reveals gaps in the design, which would flatter the alternative.
        # It alone also reads a large output in blocks.
        is_large = any(item.validated_columns is not None for item in first.outputs.values())
        if alternative_kind is None or (
            kind == "gp" and (is_large or first.is_validation_optimistic)
        ):
            return first
        return select_surrogate(first, partial(fit_kind, alternative_kind))

    runs = _load_training_runs(study, kind, point_count)
    algorithm = replace(doubling, point_count=point_count, is_stochastic=study.solver.takes_seed)
    problem = build_design_problem(study, kind, runs, fit, replicas)
    return run_algorithm(algorithm, problem, on_step=partial(log_design_state, study))


def _load_training_runs(study: Study, kind: str, point_count: int | None) -> Runs:
    """Return the campaign's runs, or a random `point_count` if the kind cannot take them all."""
    runs = study.load_existing_runs()
    if point_count is None:
        study.reject_insufficient_runs(runs, max(MIN_TRAINING_RUNS, study.space.dimension + 2))
    if len(runs) > (point_count or get_default_design_size(study)):
        try:
            check_emulation_request(study, kind, len(runs), None)
        except InputError:
            if point_count is None:
                raise
            study.log_message(f"Using a random {point_count:,} of the {len(runs):,} existing runs.")
            order = create_generator(study.seed, "thinning").permutation(len(runs))
            return runs[np.lexsort(runs.points.T)][order[:point_count]]
    return runs


def load_or_train_surrogate(
    study: Study, kind: str | None, point_count: int | None, output_names: Sequence[str] | None
) -> Surrogate:
    """Return the campaign's latest surrogate if it is up to date, or else train one of its kind."""
    from fabneso_plus.campaign.records import load_record

    paths = list(study.campaign.directory.glob(f"*/{EMULATOR_FILE}"))
    if paths and study.is_campaign_named and not get_max_cost(study):
        saved: Surrogate = load_record(max(paths, key=lambda path: path.stat().st_mtime))
        kind = kind or saved.kind
        if saved.kind == kind and not point_count and _is_up_to_date(saved, study, output_names):
            return saved
    return train_surrogate(study, kind or "gp", point_count, output_names, DesignDoubling())


def _is_up_to_date(saved: Surrogate, study: Study, output_names: Sequence[str] | None) -> bool:
    """Return whether it was fitted to exactly the campaign's runs with the current inputs."""
    from fabneso_plus.uq.emulators.surrogate import drop_duplicate_runs

    runs = drop_duplicate_runs(study.load_existing_runs().successful)
    names = set(output_names or runs.outputs)
    if saved.space != study.space or set(saved.outputs) != names or not runs.outputs:
        return False
    fitted = np.hstack([saved.points, *(fit.validation.values for fit in saved.outputs.values())])
    current = np.hstack(
        [
            runs.points,
            *(
                fit.select_validated(runs.stack_outputs([name]))
                for name, fit in saved.outputs.items()
            ),
        ]
    )
    return {row.tobytes() for row in fitted} == {row.tobytes() for row in current}


def save_surrogate(study: Study, surrogate: Surrogate) -> None:
    from fabneso_plus.campaign.records import save_record

    save_record(study.output_directory / EMULATOR_FILE, surrogate)
