"""Polynomial chaos: time to fit and to find the indices.

Projection on a tensor Gauss grid, then first-order and total indices of every value; the outputs
are cosines of random slopes. CPU seconds, without the runs or imports. EasyVVUQ 1.3 has its
correlations and output distributions turned off, but always finds percentiles, so our time with
three quantiles is also given. The indices of all three agree to 1e-9.

The `sparse` rows time the default fit beside OpenTURNS's least-angle regression, on the same runs
of a damped pulse. Each error is the share of the variance missed at 2,000 other points. With 100
runs OpenTURNS has its most accurate total degree; with 1,000, higher degrees are more accurate
and slower still. Our time includes the refits that validate the fit, which OpenTURNS does not
make, so our time without them is also given.
"""

from collections.abc import Iterator

import numpy as np
import openturns as ot

from benchmarks.bench_chaos_runs import fit_least_angle
from benchmarks.harness import Row, call_peer, measure_time
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.pce.adaptive_basis import BasisSelector
from fabneso_plus.uq.pce.dense import fit_projection
from fabneso_plus.uq.pce.grids import Grid, build_tensor_grid
from fabneso_plus.uq.pce.sampling import RegressionDesign
from fabneso_plus.uq.pce.sparse import ScoreDecomposition, SparseRegression
from testbed.peers import create_peer_environment

# Parameters, order, and values of the output.
CASES = ((2, 3, 1000), (5, 4, 100), (3, 8, 1))
# Parameters, runs, values of the output, and the peer's total degree.
SPARSE_CASES = (
    (4, 100, 1, 4),
    (4, 1000, 1, 6),
    (40, 100, 1, 1),
    (40, 1000, 1, 2),
    (4, 100, 50, 4),
    (4, 1000, 50, 4),
    (40, 100, 50, 1),
    (40, 1000, 50, 1),
)


def estimate_our_indices(
    space: ParameterSpace, order: int, values: FloatArray, *, compute_quantiles: bool = False
) -> FloatArray:
    expansion = fit_projection(build_tensor_grid(space, order), values).expansion
    if compute_quantiles:
        expansion.compute_quantiles(
            [0.05, 0.5, 0.95], expansion.sample_points(np.random.default_rng(0))
        )
    return np.stack([expansion.sobol_first, expansion.sobol_total])


def run_openturns(grid: Grid, points: ot.Sample, values: ot.Sample) -> FloatArray:
    dimension = grid.space.dimension
    uniform = ot.Uniform(0.0, 1.0)
    basis = ot.OrthogonalProductPolynomialFactory([ot.LegendreFactory()] * dimension)
    term_count = basis.getEnumerateFunction().getBasisSizeFromTotalDegree(grid.order)
    algorithm = ot.FunctionalChaosAlgorithm(
        points,
        grid.weights,
        values,
        ot.JointDistribution([uniform] * dimension),
        ot.FixedStrategy(basis, term_count),
        ot.IntegrationStrategy(),
    )
    algorithm.run()
    indices = ot.FunctionalChaosSobolIndices(algorithm.getResult())
    return np.array(
        [
            [[index(i, j) for j in range(values.getDimension())] for i in range(dimension)]
            for index in (indices.getSobolIndex, indices.getSobolTotalIndex)
        ]
    )


def compare(dimension: int, order: int, value_count: int) -> Iterator[Row]:
    space = ParameterSpace.parse(**{f"x{i}": "0:1" for i in range(dimension)})
    grid, rates = (
        build_tensor_grid(space, order),
        np.random.default_rng(0).random((dimension, value_count)),
    )
    values = np.cos(grid.points @ rates)
    samples = ot.Sample(grid.points), ot.Sample(values)
    seconds, indices = measure_time(lambda: estimate_our_indices(space, order, values), 10)
    with_quantiles, _ = measure_time(
        lambda: estimate_our_indices(space, order, values, compute_quantiles=True), 3
    )
    peer_seconds, peer_indices = measure_time(lambda: run_openturns(grid, *samples), 5)
    python = create_peer_environment("easyvvuq", ["easyvvuq==1.3", "six", "setuptools<80"])
    reply = call_peer(python, "easyvvuq_chaos.py", {"rates": rates.tolist(), "order": order})
    np.testing.assert_allclose(indices, peer_indices, atol=1e-9)
    np.testing.assert_allclose(indices[0], reply["first"], atol=1e-9)
    case = f"{dimension} parameters, order {order}, {value_count:,} value{'s' * (value_count > 1)}"
    ratio = peer_seconds / seconds
    text = f"{seconds:.2g} s: {ratio:.0f}x"
    yield Row(case, f"OpenTURNS {peer_seconds:.2g} s", text, "2x", ratio >= 2)
    ratio = reply["seconds"] / seconds
    text = f"{ratio:,.0f}x; with quantiles {reply['seconds'] / with_quantiles:,.0f}x"
    yield Row(case, f"EasyVVUQ {reply['seconds']:.2g} s", text, "100x", ratio >= 100)


def pulse(unit: FloatArray, value_count: int) -> FloatArray:
    """Its height, centre, width and decay each mix a quarter of the inputs, by falling weights."""
    weights = 1 / np.arange(1, unit.shape[1] // 4 + 1) ** 2
    mixed = weights @ unit.reshape(len(unit), -1, 4) / weights.sum()
    height, centre, width, decay = ([1, 0.4, 0.2, 0] + mixed * [1, 0.2, 0.2, 2]).T[:, :, None]
    x = np.linspace(0, 1, value_count) if value_count > 1 else 0.7
    return height * np.exp(-(((x - centre) / width) ** 2) - decay * x)


def compare_sparse(dimension: int, run_count: int, value_count: int, degree: int) -> Row:
    space = ParameterSpace.parse(**{f"x{i}": "0:1" for i in range(dimension)})
    points, test_points = (
        RegressionDesign(0).sample_points(space, run_count)[0],
        space.draw_samples(2000, create_generator(1)),
    )
    values, truth = pulse(points, value_count), pulse(test_points, value_count)

    def error(predicted: FloatArray) -> str:
        return f"error {np.mean((predicted - truth) ** 2) / truth.var(axis=0).mean():.0e}"

    seconds, fit = measure_time(
        lambda: SparseRegression().fit_expansion(
            space, points, values, np.ones(run_count), create_generator(0)
        ),
        3,
    )
    fit_only_seconds, _ = measure_time(
        lambda: BasisSelector().fit_terms(
            space, points, ScoreDecomposition.from_values(values).scores, None
        ),
        3,
    )
    peer_seconds, peer = measure_time(
        lambda: fit_least_angle(points, values, degree), 3 if run_count < 500 else 1
    )
    ratio = peer_seconds / seconds
    return Row(
        f"`sparse`: {dimension} parameters, {run_count:,} runs, {value_count} "
        f"value{'s' * (value_count > 1)}",
        f"OpenTURNS {peer_seconds:.2g} s, {error(np.array(peer.getMetaModel()(test_points)))}",
        f"{seconds:.2g} s: {ratio:.2g}x, {error(fit.expansion(test_points))}; "
        f"without refits {peer_seconds / fit_only_seconds:.3g}x",
        "2x",
        ratio >= 2,
    )


def measure() -> Iterator[Row]:
    ot.TBB.Disable()
    ot.Log.Show(ot.Log.NONE)
    for case in CASES:
        yield from compare(*case)
    for sparse_case in SPARSE_CASES:
        yield compare_sparse(*sparse_case)
