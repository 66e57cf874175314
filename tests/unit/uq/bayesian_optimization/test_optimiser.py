import numpy as np
import pytest
from scipy.special import ndtri

from fabneso_plus.uq.bayesian_optimization.optimiser import BayesianOptimisation
from fabneso_plus.uq.bayesian_optimization.robust import RobustObjective, RobustOptimisation
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.diagnostics import has_errors
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from testbed.optimisation_problems import TUNING_PROBLEMS, build_cube
from testbed.reliability_problems import build_response_problem


def run_optimiser(space, function, max_runs, is_stochastic=False):
    problem, _ = build_response_problem(space, function, is_stochastic)
    return run_algorithm(BayesianOptimisation(0, max_runs, 4), problem)


def test_constrained_minimum_is_a_real_run():
    problem = TUNING_PROBLEMS["Gardner"]
    result = run_optimiser(problem.space, problem.function, 40)
    assert result.responses[0] == pytest.approx(problem.minimum, rel=0.01)
    np.testing.assert_array_equal(result.responses, problem.function(result.point[None])[0])
    assert not has_errors(result.diagnostics)


def test_infeasible_problem_is_an_error():
    result = run_optimiser(build_cube(1), lambda x: np.hstack([x, 2 - x]), 12)
    assert [item.code for item in result.diagnostics if item.is_error][:1] == ["constraint"]


def test_integer_and_choice_parameters_never_repeat_runs():
    space = ParameterSpace.parse(n="integer:0:9", scheme="choice:x:y:z")
    result = run_optimiser(space, lambda x: (x[:, 0] - 6) ** 2 + 3 * (x[:, 1] != 1), 60)
    assert (result.point.tolist(), len(result.state.runs)) == ([6, 1], 30)


def test_crash_region_is_avoided():
    result = run_optimiser(
        build_cube(2),
        lambda x: np.where(x[:, 0] < 0.35, np.nan, ((x - [0.5, 0.7]) ** 2).sum(axis=1)),
        32,
    )
    assert result.responses[0] < 1e-4
    assert (~result.state.runs.ok[8:]).mean() < 0.35


def test_noisy_minimum_is_measured_by_fresh_replicas():
    generator = np.random.default_rng(0)
    result = run_optimiser(
        build_cube(1),
        lambda x: 4 * (x[:, 0] - 0.3) ** 2 + generator.normal(0, 0.1, len(x)),
        38,
        True,
    )
    exact = 4 * (result.point[0] - 0.3) ** 2
    assert exact < 0.04
    assert abs(result.responses[0] - exact) < 4 * 0.1 / np.sqrt(6)
    assert (result.state.runs.points[-6:] == result.point).all()


@pytest.mark.parametrize("level", [None, 0.95])
def test_robust_optimum_matches_closed_form(level):
    """The statistic of (x - 1)^2 + x w is (x - 1)^2 + 0.3 z x, for w ~ N(0, 0.3)."""
    space, slope = ParameterSpace.parse(x="0:2", w="normal:0:0.3"), 0.3 * ndtri(level or 0.5)
    problem, _ = build_response_problem(space, lambda p: (p[:, 0] - 1) ** 2 + p.prod(axis=1))
    result = run_algorithm(RobustOptimisation(0, 26, 4, RobustObjective((0,), level)), problem)
    assert result.point[0] == pytest.approx(1 - slope / 2, abs=0.03)
    assert result.responses[0] == pytest.approx(slope - slope**2 / 4, abs=0.005)
    assert not has_errors(result.diagnostics)


def test_chance_constraint_is_active():
    space = ParameterSpace.parse(x="0:2", w="normal:0:0.3")
    problem, _ = build_response_problem(
        space, lambda p: np.column_stack([p[:, 0], 1 + p[:, 1] - p[:, 0]])
    )
    result = run_algorithm(RobustOptimisation(0, 18, 4, RobustObjective((0,), None, 0.99)), problem)
    assert result.point[0] == pytest.approx(1 + 0.3 * ndtri(0.99), abs=0.02)
