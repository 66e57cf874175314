"""Space-filling designs on the unit cube, and full grids.

Each design is ``(point_count, dimension, generator) -> array`` of shape (points, dimension).
"""

import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.distributions import Distribution
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.sampling.maximin import MaximinOptimiser

DesignFunction = Callable[[int, int, np.random.Generator], FloatArray]

MAX_RUNS = 10_000_000


def sample_random(point_count: int, dimension: int, generator: np.random.Generator) -> FloatArray:
    return generator.random((point_count, dimension))


def sample_latin_hypercube(
    point_count: int, dimension: int, generator: np.random.Generator
) -> FloatArray:
    """Put one point at random in each of `point_count` equal strata of every axis."""
    strata = _permute_strata(point_count, dimension, generator)
    return (strata + generator.random(strata.shape)) / point_count


def sample_maximin(point_count: int, dimension: int, generator: np.random.Generator) -> FloatArray:
    """Return a Latin hypercube of stratum centres, optimised for the maximin distance."""
    centres = (_permute_strata(point_count, dimension, generator) + 0.5) / point_count
    return MaximinOptimiser().optimise_design(centres, generator)


def sample_sobol(point_count: int, dimension: int, generator: np.random.Generator) -> FloatArray:
    """Return the start of a scrambled Sobol sequence. A longer one begins with the same points."""
    from scipy.stats import qmc

    with warnings.catch_warnings():
        # Powers of two are best balanced, but the budget of runs is the user's to choose.
        warnings.filterwarnings("ignore", "The balance properties")
        return qmc.Sobol(dimension, rng=generator).random(point_count)


def sample_halton(point_count: int, dimension: int, generator: np.random.Generator) -> FloatArray:
    """Return the start of a scrambled Halton sequence. A longer one begins with the same points."""
    from scipy.stats import qmc

    return qmc.Halton(dimension, rng=generator).random(point_count)


DESIGNS: dict[str, DesignFunction] = {
    "random": sample_random,
    "lhs": sample_latin_hypercube,
    "maximin": sample_maximin,
    "sobol": sample_sobol,
    "halton": sample_halton,
}


def sample_design(
    space: ParameterSpace, kind: str, point_count: int, generator: np.random.Generator
) -> FloatArray:
    """Return (point_count, parameters) points of the prior, from one of `DESIGNS`.

    Under constraints these are the feasible points of a longer sequence, which stay evenly
    spread. A Latin hypercube does not exist there, so a Sobol sequence replaces it.
    """
    length = math.ceil(point_count / max(space.feasible_fraction, 1e-9) * 1.2) + 20
    if not space.is_constrained or length * space.dimension > MAX_RUNS:
        return space.map_from_unit_cube(DESIGNS[kind](point_count, space.dimension, generator))
    sample_sequence = DESIGNS[kind if kind in ("random", "halton") else "sobol"]
    points = space.unconstrained_space.map_from_unit_cube(
        sample_sequence(length, space.dimension, generator)
    )
    points = points[space.is_feasible(points)][:point_count]
    return np.vstack([points, space.draw_samples(point_count - len(points), generator)])


def select_farthest_points(
    candidates: FloatArray, point_count: int, existing: FloatArray | None = None
) -> IntArray:
    """Greedily select the rows of (candidates, dimension) farthest from those selected or existing.

    Without existing points, row 0 is first. Fewer than `point_count` indices are returned only if
    there are too few distinct candidates.
    """
    squared_distances = np.full(len(candidates), np.inf)
    if existing is not None and len(existing) and len(candidates):
        from scipy.spatial import KDTree

        squared_distances = KDTree(existing).query(candidates)[0] ** 2
    selected: list[int] = []
    while len(selected) < point_count and squared_distances.max(initial=0.0) > 0:
        selected.append(int(squared_distances.argmax()))
        offsets = candidates - candidates[selected[-1]]
        np.minimum(
            squared_distances, np.einsum("ij,ij->i", offsets, offsets), out=squared_distances
        )
    return np.array(selected, dtype=int)


def build_grid(space: ParameterSpace, default_count: int) -> FloatArray:
    """Return every combination of the parameters' values, the last parameter changing fastest.

    A parameter has its own number of points (``LO:HI:POINTS``), or else the default. They are
    evenly spaced in probability, with both ends where the distribution has them.
    """
    counts = [
        _count_axis_points(distribution, default_count) for distribution in space.distributions
    ]
    validate_design_size(math.prod(counts), f"A grid of {' x '.join(map(str, counts))} points")
    return build_tensor_product(
        list(map(_build_grid_axis, space.distributions, counts, strict=True))
    )


def build_tensor_product(axes: Sequence[FloatArray]) -> FloatArray:
    """Return all combinations of one value from each axis, shape (combinations, axes)."""
    sizes = [len(axis) for axis in axes]
    points = np.empty((math.prod(sizes), len(axes)), dtype=np.result_type(*axes, np.int8))
    for column, axis in enumerate(axes):
        repeated = np.repeat(axis, math.prod(sizes[column + 1 :]))
        points[:, column] = np.tile(repeated, math.prod(sizes[:column]))
    return points


def validate_design_size(run_count: int, design: str) -> None:
    if run_count > MAX_RUNS:
        raise InputError(
            f"{design} needs more than the limit of {MAX_RUNS:,} runs. Use fewer points or "
            "parameters, or a design of any size, such as maximin."
        )


def _permute_strata(point_count: int, dimension: int, generator: np.random.Generator) -> IntArray:
    return generator.permuted(np.tile(np.arange(point_count)[:, None], (1, dimension)), axis=0)


def _count_axis_points(distribution: Distribution, default_count: int) -> int:
    lower, upper = distribution.bounds
    count = len(distribution.choices) or distribution.grid_points or default_count
    return min(count, int(upper - lower) + 1) if distribution.is_integer else count


def _build_grid_axis(distribution: Distribution, count: int) -> FloatArray:
    lower, upper = distribution.bounds
    if count == 1 or math.isinf(upper):
        return distribution.compute_quantiles((np.arange(count) + 0.5) / count)
    if distribution.is_integer:
        return np.round(np.linspace(lower, upper, count))
    if distribution.kind == "uniform":
        return np.linspace(lower, upper, count)
    inner = distribution.compute_quantiles(np.linspace(0, 1, count)[1:-1])
    return np.concatenate([[lower], inner, [upper]])
