import numpy as np
import pytest

from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.diagnostics import has_errors
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import FunctionSimulator
from fabneso_plus.uq.design.confirmed_doubling import ConfirmedDoubling
from fabneso_plus.uq.emulators.diagnostics import SurrogateLimits
from fabneso_plus.uq.pce.adaptive import AdaptivePce, PceProblem
from fabneso_plus.uq.pce.analysis import fit_sparse
from fabneso_plus.uq.pce.sampling import RegressionDesign
from fabneso_plus.uq.sensitivity.morris import MorrisScreening
from testbed.emulation_problems import (
    SHAPLEY_CASES,
    build_design_problem,
    create_empty_runs,
    estimate_shapley_effects,
)

SQUARE = ParameterSpace.parse(a="0:1", b="0:1")


def build_simulator(space, function):
    return FunctionSimulator(space, lambda points, _: {"y": function(points)})


def collect_sample(simulator, count, seed=0):
    design = RegressionDesign(seed)
    sample = design.weigh_runs(simulator.space, create_empty_runs(simulator.space))
    return design.extend_runs(sample, simulator, count)


@pytest.mark.parametrize("name", SHAPLEY_CASES)
def test_shapley_effects_match_exact_values(name):
    space, function, expected = SHAPLEY_CASES[name]
    np.testing.assert_allclose(estimate_shapley_effects(space, function, 100), expected, atol=0.01)


def test_shapley_effects_by_random_orders():
    space, weights = ParameterSpace.parse(**dict.fromkeys("abcdefg", "0:1")), np.arange(7)
    actual = estimate_shapley_effects(space, lambda points: points @ weights, 20)
    np.testing.assert_allclose(actual, weights**2 / np.sum(weights**2), atol=0.01)


def test_morris_detects_periodic_effect_and_reports_failed_runs():
    screening = MorrisScreening(0)
    design = screening.build_trajectories(SQUARE)
    points = design.points.reshape(-1, 2)
    runs = build_simulator(SQUARE, lambda x: np.sin(4 * np.pi * x[:, 0])).evaluate_points(points)
    mu_star = screening.compute_effects(design, runs, "y").mu_star[:, 0]
    assert mu_star[0] > 0.5
    assert mu_star[1] == 0
    assert not screening.check_design(SQUARE, design, runs).is_error
    failing = build_simulator(SQUARE, lambda x: np.where(x[:, 0] > 0.3, np.nan, 1.0))
    assert screening.check_design(SQUARE, design, failing.evaluate_points(points)).is_error


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_expansion_does_not_diverge_beyond_outermost_run(seed):
    simulator = build_simulator(
        ParameterSpace.parse(x="normal:0:4"), lambda x: 5 + x[:, 0] + np.cos(x[:, 0])
    )
    problem = PceProblem(simulator, collect_sample(simulator, 16, seed))
    result = run_algorithm(AdaptivePce(seed, 500), problem)[-1]
    assert result.fits["y"].expansion.std[0] == pytest.approx(4.062, rel=0.02)
    assert result.check_run_count >= 4


@pytest.mark.parametrize("offset", [0, 1])
def test_fresh_runs_expose_a_design_that_misleads(offset):
    def simulate(points):
        return points.sum(axis=1) + offset * (len(points) == 4)

    problem = build_design_problem(build_simulator(SQUARE, simulate), 0)
    surrogate = run_algorithm(ConfirmedDoubling(max_doublings=0), problem)
    assert (len(surrogate.points), surrogate.confirmation_run_count) == (20, 4)
    assert (surrogate.confirmation_error > 0.5) == bool(offset)
    assert has_errors(SurrogateLimits().check_indices(surrogate, "sobol", False)) == bool(offset)


def test_shared_fit_refits_only_the_outputs_that_need_it():
    def simulate(points, _):
        smooth = {f"y{power}": 10.0**power * (points[:, 0] + power) for power in range(15)}
        return smooth | {"kink": np.abs(points[:, 1] - 0.4), "constant": np.ones(len(points))}

    fits = fit_sparse(SQUARE, collect_sample(FunctionSimulator(SQUARE, simulate), 40), 0, None).fits
    for power in range(15):
        assert fits[f"y{power}"].expansion.std[0] == pytest.approx(10**power / 12**0.5, rel=0.02)
    assert fits["kink"].expansion.sobol_total[1, 0] == pytest.approx(1, abs=0.01)
    assert fits["constant"].error == 0
