"""From a solver, and any existing runs, to a validated expansion of each output."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.error_bars import SurrogateError
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs, Simulator
from fabneso_plus.uq.gp.replicates import ReplicateGroups
from fabneso_plus.uq.pce import dense
from fabneso_plus.uq.pce.basis import count_combinations
from fabneso_plus.uq.pce.grids import Grid, build_tensor_grid
from fabneso_plus.uq.pce.polynomials import MAX_ORDER
from fabneso_plus.uq.pce.sampling import RegressionDesign, WeightedRuns
from fabneso_plus.uq.pce.shared_fit import SharedFit
from fabneso_plus.uq.pce.sparse import SparseRegression
from fabneso_plus.uq.pce.validation import ValidatedExpansion
from fabneso_plus.uq.sampling.designs import sample_latin_hypercube

MIN_RUNS = 4
# The largest unexplained fraction of an output's variance in a sound result.
MAX_SOUND_ERROR = 0.02
# A sparse fit's validation error is the largest of several estimates. With this factor on it, 95%
# intervals no longer cover over 99% on the tuning half of the benchmark corpus.
_SPARSE_ERROR_FACTOR = 0.6


@dataclass(frozen=True)
class PceResult:
    """The expansion of each output, and the runs behind them.

    Attributes:
        method: The method actually used: sparse, regression, projection or collocation.
        runs: The runs intended for the fit, including failed ones.
        check_run_count: Fresh runs that measured the error. Only a sparse fit then includes them.
    """

    method: str
    runs: Runs
    fits: dict[str, ValidatedExpansion]
    order: int | None = None
    check_run_count: int = 0

    @property
    def space(self) -> ParameterSpace:
        return next(iter(self.fits.values())).expansion.space

    @property
    def error(self) -> float:
        return max(fit.error for fit in self.fits.values())

    @property
    def max_error(self) -> float:
        return max(fit.max_error for fit in self.fits.values())

    def estimate_surrogate_error(self, name: str) -> SurrogateError:
        factor = _SPARSE_ERROR_FACTOR if self.method == "sparse" else 1.0
        return SurrogateError(factor * self.fits[name].errors, int(self.runs.ok.sum()))


def fit_sparse(
    space: ParameterSpace, sample: WeightedRuns, seed: int, order: int | None, target: float = 1e-3
) -> PceResult:
    """Fit a sparse regression, or interpolate if the runs cover every point of an integer space.

    Many small outputs share one fit if its error is within `target`; see `SharedFit`.
    """
    runs = sample.runs
    if runs.ok.all() and len(runs) == count_combinations(space):
        grid, ordered = build_tensor_grid(space, MAX_ORDER), runs[np.lexsort(runs.points.T[::-1])]
        if np.array_equal(grid.points, ordered.points):
            return replace(fit_grid(grid, ordered, "collocation", seed, None), order=None)

    def fit_output(
        points: FloatArray, values: FloatArray, weights: FloatArray
    ) -> ValidatedExpansion:
        generator = create_generator(seed, "folds")
        return SparseRegression(order).fit_expansion(space, points, values, weights, generator)

    points, values, weights = _average_replicates(sample)
    fits = SharedFit(target).fit_outputs(values, lambda block: fit_output(points, block, weights))
    return PceResult("sparse", runs, fits, order)


def fit_regression(space: ParameterSpace, sample: WeightedRuns, order: int) -> PceResult:
    points, values, weights = _average_replicates(sample)
    fit = partial(dense.fit_least_squares, space, order, points)
    fits = {name: fit(np.asarray(block), weights) for name, block in values.items()}
    return PceResult("regression", sample.runs, fits, order)


def fit_grid(
    grid: Grid, runs: Runs, method: str, seed: int, simulator: Simulator | None
) -> PceResult:
    """Project or collocate a grid's runs. If some failed, regress on the others.

    With a `simulator`, runs off the grid measure the error: always for a sparse grid, which misses
    some interactions, and for a tensor grid if its coefficients have not decayed.
    """
    space = grid.space
    if not runs.ok.all():
        return fit_sparse(space, RegressionDesign(seed).weigh_runs(space, runs), seed, None)
    fit_output = dense.fit_projection if method == "projection" else dense.fit_collocation
    fits = {
        name: fit_output(
            grid, np.asarray(runs.stack_outputs([name])), is_conservative=bool(simulator)
        )
        for name in runs.outputs
    }
    result = PceResult(method, runs, fits, grid.order)
    if not simulator or (result.error <= MAX_SOUND_ERROR and not grid.is_sparse):
        return result
    generator = create_generator(seed, "check")
    unit = sample_latin_hypercube(count_check_points(grid), space.dimension, generator)
    points, nodes = space.map_from_unit_cube(unit), set(map(tuple, grid.points.tolist()))
    is_new = [tuple(point) not in nodes for point in points.tolist()]
    checks = simulator.evaluate_points(points[is_new]).successful
    if len(checks) < MIN_RUNS:
        return result
    for name, fit in fits.items():
        fits[name] = dense.validate_on_runs(fit, checks.points, checks.stack_outputs([name]))
    return replace(result, fits=fits, check_run_count=len(checks))


def count_check_points(grid: Grid, min_count: int = 8, max_count: int = 64) -> int:
    return min(max(len(grid) // 10, min_count), max_count)


def _average_replicates(
    sample: WeightedRuns,
) -> tuple[FloatArray, dict[str, FloatArray], FloatArray]:
    """Return distinct points, mean values and weights. Replicates would leak across folds."""
    runs = sample.runs.successful
    groups = ReplicateGroups.from_points(runs.points)
    if len(groups.points) < MIN_RUNS:
        raise MethodError(
            f"The {len(sample.runs)} runs succeeded at only {len(groups.points)} distinct points, "
            f"and a regression needs at least {MIN_RUNS}."
        )
    rows = groups.group_indices[np.sort(np.unique(groups.group_indices, return_index=True)[1])]
    weights = groups.compute_sums(sample.weights[sample.runs.ok])[rows] * len(rows) / len(runs)
    values = {name: runs.stack_outputs([name]) for name in runs.outputs}
    if len(rows) < len(runs):
        counts = groups.counts[:, None]
        values = {
            name: (groups.compute_sums(np.asarray(item)) / counts)[rows]
            for name, item in values.items()
        }
    return groups.points[rows], values, weights
