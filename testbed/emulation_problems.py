"""In-process design problems, for tests and benchmarks of the emulators."""

from collections.abc import Callable

import numpy as np

from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import FunctionSimulator, Runs, Simulator
from fabneso_plus.uq.design.sequential import DesignDoubling, DesignProblem
from fabneso_plus.uq.emulators.surrogate import Surrogate, fit_surrogate
from fabneso_plus.uq.sampling import designs
from fabneso_plus.uq.sensitivity.shapley import ShapleyEstimator
from fabneso_plus.workflows.emulation import select_surrogate


def create_empty_runs(space: ParameterSpace) -> Runs:
    return Runs(np.empty((0, space.dimension)), {}, np.empty(0, bool))


def build_design_problem(
    simulator: Simulator, seed: int, kind: str = "gp", alternative: str | None = None
) -> DesignProblem:
    """Return a problem with no existing runs, and a maximin design extended by farthest points.

    An `alternative` kind replaces `kind` where it is more accurate, as in `train_surrogate`.
    """
    space = simulator.space

    def sample_prior(count: int, generator: np.random.Generator) -> np.ndarray:
        return space.map_from_unit_cube(designs.sample_sobol(count, space.dimension, generator))

    def extend_design(runs: Runs, size: int) -> Runs:
        generator = create_generator(seed, "design")
        unit = designs.sample_maximin(size, space.dimension, generator) if not len(runs) else None
        if unit is None:
            unit = designs.sample_sobol(4 * size + 100, space.dimension, generator)
            existing = space.map_to_unit_cube(runs.points)
            unit = unit[designs.select_farthest_points(unit, size - len(runs), existing)]
        return Runs.concatenate(runs, simulator.evaluate_points(space.map_from_unit_cube(unit)))

    def fit(runs: Runs) -> Surrogate:
        first = fit_surrogate(space, runs, kind, seed)
        if alternative is None or first.is_validation_optimistic:
            return first
        return select_surrogate(first, lambda: fit_surrogate(space, runs, alternative, seed))

    return DesignProblem(
        simulator,
        create_empty_runs(space),
        fit,
        extend_design,
        sample_prior,
    )


def estimate_shapley_effects(
    space: ParameterSpace,
    function: Callable[[np.ndarray], np.ndarray],
    run_count: int,
    seed: int = 0,
) -> np.ndarray:
    """Return the effects, (parameters,), on a scalar function of (points, parameters)."""
    simulator = FunctionSimulator(space, lambda points, _: {"y": function(points)})
    problem = build_design_problem(simulator, seed, "gp", "polynomial")
    surrogate = run_algorithm(DesignDoubling(point_count=run_count), problem)
    generator = np.random.default_rng(seed)
    return ShapleyEstimator().estimate_effects(surrogate, "y", generator).effects[:, 0]


def compute_ishigami(points: np.ndarray) -> np.ndarray:
    first, second, third = points.T
    return np.sin(first) * (1 + 0.1 * third**4) + 7 * np.sin(second) ** 2


# By name: a prior, a function of (points, parameters), and its exact Shapley effects.
SHAPLEY_CASES = {
    "correlated linear": (
        ParameterSpace.parse(a="normal:0:1", b="normal:0:1", c="normal:0:2").add_correlation(
            np.array([[1, 0, 0], [0, 1, 0.9], [0, 0.9, 1]])
        ),
        lambda points: points.sum(axis=1),
        (0.10417, 0.41823, 0.47760),
    ),
    "Ishigami": (
        ParameterSpace.parse(**dict.fromkeys("abc", f"{-np.pi}:{np.pi}")),
        compute_ishigami,
        (0.43575, 0.44241, 0.12184),
    ),
}
