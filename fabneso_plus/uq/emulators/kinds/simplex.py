"""`emulator=simplex`: simplex stochastic collocation, for outputs that jump, of a few inputs."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from fabneso_plus.errors import InputError, MethodError
from fabneso_plus.uq.core.emulator import TrainingData
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs, Simulator
from fabneso_plus.uq.emulators.simplex.interpolant import SimplexEmulator
from fabneso_plus.uq.emulators.simplex.refinement import SimplexRefinement

MAX_INPUTS = 5
MAX_RUNS = 3000


def check_input_count(input_count: int) -> None:
    if input_count > MAX_INPUTS:
        raise InputError(
            f"emulator=simplex takes at most {MAX_INPUTS} inputs, not {input_count}: the number of "
            "simplices grows too fast. Fix some parameters, or use emulator=deep_gp or treed_gp."
        )


def check_request(run_count: int, context: Mapping[str, Any]) -> None:
    if run_count > MAX_RUNS:
        raise InputError(
            f"emulator=simplex takes at most {MAX_RUNS:,} runs, not {run_count:,}. Lower n=."
        )


def fit(
    training: TrainingData,
    generator: np.random.Generator,
    *,
    order: Annotated[int, Field(ge=1, le=6)] = SimplexRefinement.order,
) -> SimplexEmulator:
    if len(np.unique(training.points, axis=0)) < len(training.points):
        raise MethodError(
            "emulator=simplex passes through every run, and some at the same point differ. "
            "For a noisy solver use emulator=heteroscedastic."
        )
    return SimplexEmulator(training.points, training.values, order)


def extend_design(
    simulator: Simulator, runs: Runs, run_count: int, seed: int, batch_size: int | None = None
) -> Runs:
    """Add to `runs` until there are `run_count`: the corners first, then batches of splits."""
    space, refinement, budget = simulator.space, SimplexRefinement(), run_count - len(runs)
    initial = refinement.sample_initial_points(space, budget, create_generator(seed, "simplex"))
    existing = set(map(tuple, runs.points.tolist()))
    new = [point for point in dict.fromkeys(map(tuple, initial.tolist())) if point not in existing]
    points = np.reshape(new, (-1, space.dimension))[: max(budget, 0)]
    while len(runs) < run_count:
        if len(points):
            runs = Runs.concatenate(runs, simulator.evaluate_points(points))
        size = batch_size or max(round(refinement.growth * len(runs)), 2 * space.dimension)
        if len(runs) >= run_count or runs.ok.sum() <= space.dimension + 1:
            break
        generator = create_generator(seed, "simplex", len(runs))
        points = refinement.propose_points(space, runs, min(size, run_count - len(runs)), generator)
        if not len(points):
            break
    return runs
