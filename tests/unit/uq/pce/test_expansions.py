import numpy as np
import pytest

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import FunctionSimulator, Runs
from fabneso_plus.uq.pce import analysis as pce
from fabneso_plus.uq.pce.adaptive import AdaptivePce, PceProblem
from fabneso_plus.uq.pce.grids import build_sparse_grid, build_tensor_grid
from fabneso_plus.uq.pce.ridge import build_ridge_solver
from fabneso_plus.uq.pce.sampling import RegressionDesign
from fabneso_plus.uq.sampling import designs

METHODS = ["sparse", "regression", "projection", "collocation", "sparse_grid"]
ISHIGAMI = ParameterSpace.parse(a="-PI:PI", b="-PI:PI", c="-PI:PI")
SQUARE = ParameterSpace.parse(a="0:1", b="0:1")


def ishigami(points):
    a, b, c = points.T
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


def compute_index_error(expansion):
    first = expansion.sobol_first[:, 0] - [0.3139, 0.4424, 0]
    return np.abs([first, expansion.sobol_total[:, 0] - [0.5576, 0.4424, 0.2437]]).max()


def run_analysis(method, space, function, *, order=3, n=40, seed=0):
    simulator = FunctionSimulator(space, lambda points, _: {"y": function(points)})
    if method in ("sparse", "regression"):
        none = Runs(np.zeros((0, space.dimension)), {}, np.zeros(0, dtype=bool))
        design = RegressionDesign(seed)
        sample = design.extend_runs(design.weigh_runs(space, none), simulator, n)
        if method == "sparse":
            return pce.fit_sparse(space, sample, seed, None)
        return pce.fit_regression(space, sample, order)
    grid = (build_sparse_grid if method == "sparse_grid" else build_tensor_grid)(space, order)
    method = method.replace("sparse_grid", "projection")
    return pce.fit_grid(grid, simulator.evaluate_points(grid.points), method, seed, simulator)


def fit_output(*arguments, **options):
    return run_analysis(*arguments, **options).fits["y"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("first", "offset"), [("1000:1001", 0), ("299:301", 0), ("1e19:2e19", 0), ("0:1", 100)]
)
def test_narrow_ranges_and_large_means_keep_precision(method, first, offset):
    space = ParameterSpace.parse(a=first, b="1e-9:3e-9")
    fit = fit_output(
        method, space, lambda x: offset + space.map_to_unit_cube(x) @ [1, 2], order=6, n=60
    )
    expansion = fit.expansion
    assert expansion.variance[0] == pytest.approx(5 / 12, rel=1e-7)
    np.testing.assert_allclose(expansion.sobol_first[:, 0], [0.2, 0.8], atol=1e-7)
    q90 = expansion.compute_quantiles([0.9], expansion.sample_points(create_generator(0))).item()
    assert q90 - offset == pytest.approx(3 - np.sqrt(0.4), abs=2e-3)
    assert fit.error < 1e-8


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("level", "noise"), [(5, 0), (0, 0), (1, 1e-13)])
def test_constant_output_has_nan_indices(method, level, noise):
    fit = fit_output(
        method, SQUARE, lambda x: level + noise * create_generator(0).normal(size=len(x))
    )
    assert fit.expansion.mean[0] == pytest.approx(level)
    assert np.isnan([fit.expansion.sobol_first, fit.expansion.sobol_total]).all()
    assert fit.error == 0


@pytest.mark.parametrize("method", METHODS)
def test_mixed_distribution_polynomial_has_exact_moments(method):
    space = ParameterSpace.parse(a="normal:1:2", b="gamma:3:2", c="integer:100:1000")
    expansion = fit_output(
        method, space, lambda x: x[:, 0] * x[:, 1] + x[:, 2] / 20, n=50
    ).expansion
    parts = np.array([4 * 36, 12, (901**2 - 1) / 12 / 400, 4 * 12])
    assert expansion.mean[0] == pytest.approx(6 + 27.5, rel=1e-6)
    assert expansion.variance[0] == pytest.approx(parts.sum(), rel=1e-5)
    np.testing.assert_allclose(expansion.sobol_first[:, 0], parts[:3] / parts.sum(), atol=1e-5)
    assert expansion.sobol_second[0, 1][0] == pytest.approx(parts[3] / parts.sum(), abs=1e-5)


def test_ishigami_indices_within_40_runs():
    for seed in range(5):
        fit = fit_output("sparse", ISHIGAMI, ishigami, seed=seed)
        assert compute_index_error(fit.expansion) < 0.01
        assert fit.error < pce.MAX_SOUND_ERROR


def test_sparse_grid_does_not_alias():
    expansion = fit_output("sparse_grid", ISHIGAMI, ishigami, order=6).expansion
    assert expansion.variance[0] == pytest.approx(13.8446, rel=2e-3)
    assert compute_index_error(expansion) < 2e-3


@pytest.mark.parametrize("method", METHODS)
def test_underresolved_ishigami_exceeds_error_threshold(method):
    assert fit_output(method, ISHIGAMI, ishigami, order=2, n=14).error > pce.MAX_SOUND_ERROR


@pytest.mark.parametrize(
    ("method", "function"),
    [
        ("projection", lambda x: np.sin(4 * x[:, 0])),
        ("sparse_grid", lambda x: x[:, 0] + 5 * x.prod(axis=1)),
    ],
)
def test_off_grid_runs_detect_aliasing(method, function):
    analysis = run_analysis(
        method, ParameterSpace.parse(a="-1:1", b="-1:1", c="-1:1"), function, order=2
    )
    assert analysis.check_run_count
    assert analysis.error > pce.MAX_SOUND_ERROR


def test_converged_tensor_grid_makes_no_check_runs():
    analysis = run_analysis("projection", SQUARE, lambda x: np.exp(x.sum(axis=1)))
    assert (len(analysis.runs), analysis.check_run_count) == (16, 0)
    assert 0 < analysis.error < 1e-3


def test_coarse_grid_error_includes_truncation():
    simulator = FunctionSimulator(ISHIGAMI, lambda points, _: {"y": ishigami(points)})
    sample = RegressionDesign(0).weigh_runs(
        ISHIGAMI, simulator.evaluate_points(designs.build_grid(ISHIGAMI, 5))
    )
    fit = pce.fit_sparse(ISHIGAMI, sample, 0, None).fits["y"]
    assert compute_index_error(fit.expansion) > 0.02
    assert fit.error > pce.MAX_SOUND_ERROR


@pytest.mark.parametrize(
    ("texts", "function", "n"),
    [
        (["0:1"] * 4, lambda x: np.cos(x @ [3, 2, 1, 0.5]), 60),
        (["0:1"] * 2, lambda x: 1.0 * (x @ [1, 0.7] > 0.9), 100),
        (["0:1"] * 20, lambda x: np.exp(x @ 0.6 ** np.arange(20)), 80),
        (["normal:0:1"] * 2, lambda x: np.tanh(x[:, 0]) + 1 / (1 + x[:, 1] ** 2), 40),
        (["lognormal:0:0.5"] * 2, lambda x: x[:, 0] ** 2 / (1 + x[:, 1]), 30),
    ],
)
def test_validation_error_bounds_true_error(texts, function, n):
    space = ParameterSpace.parse(**{f"x{i}": text for i, text in enumerate(texts)})
    fit, test_points = (
        fit_output("sparse", space, function, n=n),
        space.draw_samples(20_000, create_generator(1)),
    )
    truth = function(test_points)
    error = np.mean((fit.expansion(test_points)[:, 0] - truth) ** 2) / truth.var()
    assert error < 3 * fit.error < 1
    assert fit.expansion.variance[0] == pytest.approx(truth.var(), rel=0.1 + error)


@pytest.mark.parametrize("kind", ["crowded", "replicated"])
def test_clustered_runs_do_not_bias_validation_error(kind):
    space = ParameterSpace.parse(**dict.fromkeys("abcde", "0:1"))

    def peak(points):
        return (1 + points @ [0.8, 0.5, 0.3, 0.15, 0.05]) ** -6

    simulator = FunctionSimulator(space, lambda points, _: {"y": peak(points)})
    test_points, ratios = space.draw_samples(5000, create_generator(9)), []
    for seed in range(3):
        design = designs.sample_maximin(40, 5, create_generator(seed))
        cluster = 0.5 + 0.1 * create_generator(seed).random((150, 5))
        points = np.vstack([design, cluster] if kind == "crowded" else [design] * 3)
        sample = RegressionDesign(0).weigh_runs(space, simulator.evaluate_points(points))
        fit = pce.fit_sparse(space, sample, 0, None).fits["y"]
        error = (
            np.mean((fit.expansion(test_points)[:, 0] - peak(test_points)) ** 2)
            / peak(test_points).var()
        )
        ratios.append(error / fit.error)
    assert np.median(ratios) < 3


def test_primal_and_dual_ridge_match_exact_solution():
    for run_count in (6, 14):
        matrix, values = np.hsplit(create_generator(0).normal(size=(run_count, 12)), [10])
        variances = np.geomspace(1, 1e-3, 10)
        inverse = np.linalg.inv(matrix * variances @ matrix.T + 0.01 * np.eye(run_count))
        ridge = build_ridge_solver(matrix, values)(variances, 0.01)
        assert ridge.coefficients == pytest.approx((matrix * variances).T @ inverse @ values)
        assert ridge.dual_weights == pytest.approx(inverse @ values)
        assert ridge.compute_precisions() == pytest.approx(inverse.diagonal())
        assert ridge.term_dofs == pytest.approx(variances * np.diag(matrix.T @ inverse @ matrix))
        assert ridge.noise_dof == pytest.approx(0.01 * inverse.trace())
        assert ridge.log_determinant == pytest.approx(-np.linalg.slogdet(inverse)[1])


def test_growing_series_has_per_value_indices():
    times = np.linspace(0, 1, 30)
    sizes = np.append(0, 10 ** (9 * times[1:]))
    fit = fit_output("sparse", SQUARE, lambda x: sizes * (x @ [1 - times, times]), n=20)
    first = fit.expansion.sobol_first[0]
    assert np.isnan(first[0])
    np.testing.assert_allclose(
        first[1:], ((1 - times) ** 2 / (1 - 2 * times * (1 - times)))[1:], atol=1e-6
    )


def test_small_integer_space_is_enumerated_exactly():
    space = ParameterSpace.parse(a="integer:1:5", b="integer:0:3")
    analysis = run_analysis("sparse", space, lambda x: np.sin(x.prod(axis=1)), n=100)
    assert (len(analysis.runs), analysis.error) == (20, 0)
    exact = np.sin(np.outer(range(1, 6), range(4))).var()
    assert analysis.fits["y"].expansion.variance[0] == pytest.approx(exact)


def test_regression_rejects_too_few_successful_runs():
    with pytest.raises(MethodError, match="10 terms"):
        run_analysis("regression", SQUARE, lambda x: np.where(x[:, 0] < 0.5, 1, np.nan), n=16)


@pytest.mark.parametrize("seed", range(2))
def test_default_tolerance_bounds_index_error_of_every_value(seed):
    space = ParameterSpace.parse(amplitude="0.5:1.5", speed="0.3:0.7", epsilon="0.005:0.05")
    t, x = np.repeat(np.linspace(0, 0.5, 11), 3), np.tile([0.1, 0.35, 0.6], 11)

    def wave(points):
        amplitude, speed, epsilon = points.T[:, :, None]
        return amplitude * np.exp(-4 * np.pi**2 * epsilon * t) * np.sin(2 * np.pi * (x - speed * t))

    simulator = FunctionSimulator(space, lambda points, _: {"y": wave(points)})
    start = RegressionDesign(0).weigh_runs(
        space, run_analysis("sparse", space, wave, n=20, seed=seed).runs
    )
    *_, last = run_algorithm(AdaptivePce(seed, 500), PceProblem(simulator, start))
    exact = fit_output("collocation", space, wave, order=8).expansion
    assert len(last.runs) <= 45
    np.testing.assert_allclose(last.fits["y"].expansion.sobol_first, exact.sobol_first, atol=0.005)
