import numpy as np
import pytest
from scipy.special import ndtr

from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.diagnostics import has_errors
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.reliability.active_learning import ReliabilityAnalysis
from fabneso_plus.uq.reliability.design_points import compute_importance_factors, find_design_points
from testbed.reliability_problems import TUNING_PROBLEMS, build_normal_space, build_response_problem

PLANE = build_normal_space(2)


def run_analysis(space, function, clauses=((0,),), max_runs=60, **options):
    problem, _ = build_response_problem(space, function)
    return run_algorithm(
        ReliabilityAnalysis(0, clauses, max_runs, 6, final_sample_count=2**15, **options), problem
    )


def assert_accurate(result, exact):
    """The interval's half-width is two standard errors, so twice that is four."""
    probability, lower, upper, _ = result.estimate
    assert not has_errors(result.diagnostics)
    assert abs(probability - exact) < upper - lower < 0.2 * exact


@pytest.mark.parametrize("index", [1.28, 6.0])
def test_linear_margin_matches_closed_form(index):
    result = run_analysis(build_normal_space(3), lambda x: index - x @ [0.6, -0.8, 0])
    assert_accurate(result, ndtr(-index))
    (design,) = find_design_points(result.state.event, result.sample)
    np.testing.assert_allclose(design.point, index * np.array([0.6, -0.8, 0]), atol=0.01)
    np.testing.assert_allclose(
        compute_importance_factors(result.state.event, result.sample), [0.36, 0.64, 0], atol=0.04
    )


def test_all_four_branches_are_found():
    problem = TUNING_PROBLEMS["four-branch, k=6"]
    result = run_analysis(problem.space, problem.function)
    assert_accurate(result, problem.probability)
    assert len(find_design_points(result.state.event, result.sample)) == 4


def test_insufficient_budget_is_an_error():
    problem = TUNING_PROBLEMS["four-branch, k=6"]
    assert has_errors(run_analysis(problem.space, problem.function, max_runs=14).diagnostics)


@pytest.mark.parametrize(
    ("clauses", "exact"), [(((0, 1),), ndtr(-2) ** 2), (((0,), (1,)), 1 - ndtr(2) ** 2)]
)
def test_intersection_and_union(clauses, exact):
    assert_accurate(run_analysis(PLANE, lambda x: 2 - x, clauses), exact)


def test_correlated_inputs():
    space = PLANE.add_correlation(np.array([[1, 0.8], [0.8, 1]]))
    assert_accurate(run_analysis(space, lambda x: 7 - x.sum(axis=1)), ndtr(-7 / np.sqrt(3.6)))


def test_constrained_prior():
    space = ParameterSpace.parse(a="0:1", b="0:1").add_constraints("a+b<1")
    assert_accurate(run_analysis(space, lambda x: 0.9 - x[:, 0]), 0.01)


def test_impossible_event_gives_positive_upper_bound():
    result = run_analysis(ParameterSpace.parse(a="0:1", b="0:1"), lambda x: 3 - x.sum(axis=1))
    assert result.is_upper_bound
    assert not has_errors(result.diagnostics)
    assert 0 == result.estimate.lower < result.estimate.probability <= 1e-10


@pytest.mark.parametrize("counts_crashes", [True, False])
def test_crash_region_widens_upper_bound(counts_crashes):
    result = run_analysis(
        PLANE, lambda x: np.where(x[:, 0] < -1, np.nan, 3 - x[:, 0]), counts_crashes=counts_crashes
    )
    assert result.estimate.probability == pytest.approx(ndtr(-3), rel=0.05)
    assert (result.estimate.upper > 0.01) == has_errors(result.diagnostics) == counts_crashes
