"""Polynomial chaos: runs needed for Sobol indices.

The fewest runs, in steps of about a quarter, at which every first-order and total index is within
0.01 in 18 of 20 designs. Ours is `pce_analysis` with `n=` and nothing else set. OpenTURNS uses
least-angle regression with the corrected leave-one-out error on Latin hypercubes, and is given the
better of two bases for each function. The defaults were settled on Ishigami and others, but not on
the last three functions. The true indices come from a tensor grid of high order.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import openturns as ot

from benchmarks.harness import Row
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.pce.adaptive_basis import BasisSelector
from fabneso_plus.uq.pce.dense import fit_collocation
from fabneso_plus.uq.pce.expansion import Expansion
from fabneso_plus.uq.pce.grids import build_tensor_grid
from fabneso_plus.uq.pce.sampling import RegressionDesign
from fabneso_plus.uq.sampling import designs

Function = Callable[[FloatArray], FloatArray]
SIZES = (10, 13, 16, 20, 25, 30, 40, 50, 60, 80, 100, 130, 160, 200, 250, 320, 400)
DESIGN_COUNT, MAX_MISS_COUNT = 20, 2


def ishigami(unit: FloatArray) -> FloatArray:
    a, b, c = np.pi * (2 * unit.T - 1)
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


def circuit(unit: FloatArray) -> FloatArray:
    """The voltage of an output transformerless push-pull circuit (Ben-Ari and Steinberg 2007)."""
    lower, upper = np.array([[50, 25, 0.5, 1.2, 0.25, 50], [150, 70, 3, 2.5, 1.2, 300]])
    first, second, feedback, collector, emitter, gain = (lower + (upper - lower) * unit).T
    load = gain * (emitter + 9)
    base = 12 * second / (first + second) + 0.74
    return (base * load + 11.35 * feedback + 0.74 * feedback * load / collector) / (load + feedback)


def damped_oscillator(unit: FloatArray) -> FloatArray:
    amplitude, damping, frequency, phase = unit.T
    return (1 + amplitude) * np.exp(-2 * damping) * np.cos(5 * frequency + phase)


def corner_peak(unit: FloatArray) -> FloatArray:
    return (1 + unit @ [0.8, 0.5, 0.3, 0.15, 0.05]) ** -6


# Each function's inputs, and the total degrees that the peer tries.
CASES: dict[str, tuple[Function, int, tuple[int, int]]] = {
    "Ishigami": (ishigami, 3, (8, 10)),
    "Circuit, 6 inputs": (circuit, 6, (2, 3)),
    "Damped oscillator, 4 inputs": (damped_oscillator, 4, (4, 6)),
    "Corner peak, 5 inputs": (corner_peak, 5, (3, 5)),
}


def get_indices(expansion: Expansion) -> FloatArray:
    return np.stack([expansion.sobol_first[:, 0], expansion.sobol_total[:, 0]])


def estimate_our_indices(
    function: Function, space: ParameterSpace, run_count: int, seed: int
) -> FloatArray:
    """The fit of `SparseRegression`, without the refits that only measure its error."""
    points, _ = RegressionDesign(seed).sample_points(space, run_count)
    values = function(points)[:, None]
    fit = BasisSelector().fit_terms(space, points, (values - values.mean()) / values.std(), None)
    return get_indices(Expansion(space, fit.terms, fit.ridge.coefficients))


def fit_least_angle(
    points: FloatArray, values: FloatArray, degree: int
) -> ot.FunctionalChaosResult:
    dimension = points.shape[1]
    basis = ot.OrthogonalProductPolynomialFactory([ot.LegendreFactory()] * dimension)
    selection = ot.LeastSquaresMetaModelSelectionFactory(ot.LARS(), ot.CorrectedLeaveOneOut())
    algorithm = ot.FunctionalChaosAlgorithm(
        points,
        values,
        ot.JointDistribution([ot.Uniform(0.0, 1.0)] * dimension),
        ot.FixedStrategy(basis, basis.getEnumerateFunction().getBasisSizeFromTotalDegree(degree)),
        ot.LeastSquaresStrategy(selection),
    )
    algorithm.run()
    return algorithm.getResult()


def run_openturns(
    function: Function, dimension: int, degree: int, run_count: int, seed: int
) -> FloatArray:
    points = designs.sample_latin_hypercube(run_count, dimension, np.random.default_rng(seed))
    counts = ot.FunctionalChaosSobolIndices(
        fit_least_angle(points, function(points)[:, None], degree)
    )
    kinds = (counts.getSobolIndex, counts.getSobolTotalIndex)
    return np.array([[index(i) for i in range(dimension)] for index in kinds])


def find_min_runs(estimate: Callable[[int, int], FloatArray], truth: FloatArray) -> float:
    for run_count in SIZES:
        misses = 0
        for seed in range(DESIGN_COUNT):
            misses += not np.abs(estimate(run_count, seed) - truth).max() <= 0.01
            if misses > MAX_MISS_COUNT:
                break
        else:
            return run_count
    return np.inf


def measure() -> Iterator[Row]:
    ot.TBB.Disable()
    ot.Log.Show(ot.Log.NONE)
    for name, (function, dimension, degrees) in CASES.items():
        space = ParameterSpace.parse(**{f"x{i}": "0:1" for i in range(dimension)})
        grid = build_tensor_grid(space, 20 if dimension < 5 else 8)
        truth = get_indices(fit_collocation(grid, function(grid.points)[:, None]).expansion)
        needed = find_min_runs(partial(estimate_our_indices, function, space), truth)
        peer = min(
            find_min_runs(partial(run_openturns, function, dimension, p), truth) for p in degrees
        )
        target, limit = ("60; aim for 40", 40) if function is ishigami else ("no more", peer)
        counts = [f"{n}" if n < np.inf else f"over {SIZES[-1]}" for n in (peer, needed)]
        yield Row(name, f"OpenTURNS {counts[0]}", counts[1], target, needed <= limit)
