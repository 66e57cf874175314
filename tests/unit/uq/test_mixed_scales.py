import numpy as np
import pytest

from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.scale_groups import group_by_scale
from fabneso_plus.uq.core.simulator import FunctionSimulator
from fabneso_plus.uq.emulators.diagnostics import SurrogateLimits
from fabneso_plus.uq.emulators.surrogate import fit_surrogate
from fabneso_plus.uq.pce.analysis import fit_sparse
from fabneso_plus.uq.pce.sampling import WeightedRuns
from fabneso_plus.uq.sampling.designs import sample_sobol

SPACE = ParameterSpace.parse(puff="1:2", power="1:3")
POINTS = SPACE.map_from_unit_cube(sample_sobol(64, 2, np.random.default_rng(0)))
NOISE = np.random.default_rng(1).normal(size=(24, 1))


def compute_profiles(points):
    return np.hstack([np.outer(points[:, 0], [1e19, 5e18, 2e18]), points[:, 1:] * [20, 10, 5]])


def evaluate_runs(function):
    simulator = FunctionSimulator(SPACE, lambda points, _: {"y": function(points)})
    return simulator.evaluate_points(POINTS[:24])


def fit_expansion(runs):
    return fit_sparse(SPACE, WeightedRuns(runs, np.ones(len(runs))), 0, None).fits["y"]


def test_expansion_keeps_small_values():
    expansion = fit_expansion(evaluate_runs(compute_profiles)).expansion
    np.testing.assert_allclose(expansion.std[3], 20 / np.sqrt(3), rtol=1e-4)
    np.testing.assert_allclose(expansion.sobol_total[1], [0, 0, 0, 1, 1, 1], atol=1e-4)


@pytest.mark.parametrize("kind", ["gp", "outer_product", "heteroscedastic", "simplex"])
def test_emulator_keeps_small_values(kind):
    surrogate = fit_surrogate(SPACE, evaluate_runs(compute_profiles), kind, 0)
    actual, expected = surrogate.predict_mean(POINTS[24:])["y"], compute_profiles(POINTS[24:])
    # The simplex interpolant is constant outside the runs' convex hull.
    limit = 0.1 if kind == "simplex" else 0.005
    assert np.max(np.std(actual - expected, axis=0) / expected.std(axis=0)) < limit


def test_unpredictable_small_values_raise_the_validation_error():
    runs = evaluate_runs(lambda points: np.hstack([compute_profiles(points)[:, :3], 10 + NOISE]))
    assert fit_expansion(runs).error > 0.5
    assert fit_surrogate(SPACE, runs, "gp", 0).max_nrmse > 0.5


def test_rounding_noise_gives_only_a_warning():
    runs = evaluate_runs(lambda points: np.hstack([compute_profiles(points), 1e-16 * NOISE]))
    assert fit_expansion(runs).error < 1e-6
    verdict, caveat = SurrogateLimits().check_predictions(fit_surrogate(SPACE, runs, "gp", 0))
    assert verdict.value < 1e-4
    assert (caveat.code, caveat.details["index"]) == ("minor_values", 6)


def test_smooth_decay_is_one_primary_group():
    groups = group_by_scale(np.outer(POINTS[:, 0], 0.5 ** np.arange(30)))
    assert [len(columns) for columns in groups.all_groups] == [20, 10]
    assert len(groups.primary) == 1
