import numpy as np
import pytest

from fabneso_plus.uq.multi_fidelity.convergence import ConvergenceAnalysis, find_cheapest_level

SPACINGS = np.array([0.4, 0.25, 0.1, 0.07])


def analyse_values(values, **settings):
    spacings = np.log(SPACINGS[-len(values) :])
    return ConvergenceAnalysis(**settings).estimate_errors(spacings, np.reshape(values, (-1, 1)))


def test_power_law_is_recovered_from_unequal_ratios():
    estimate = analyse_values(3 + 2 * SPACINGS**1.7)
    assert estimate.behaviour == "asymptotic"
    assert [estimate.observed_order, *estimate.extrapolated] == pytest.approx([1.7, 3])
    assert estimate.gci == pytest.approx(1.25 * 2 * 0.07**1.7 / (3 + 2 * 0.07**1.7))


def test_exponential_rate_is_recovered():
    orders = np.array([2.0, 3, 5, 8])
    values = 1 + np.exp(-0.9 * orders)[:, None]
    estimate = ConvergenceAnalysis(is_exponential=True).estimate_errors(-orders, values)
    assert [estimate.observed_order, *estimate.extrapolated] == pytest.approx([0.9, 1])


@pytest.mark.parametrize(
    ("values", "settings", "expected"),
    [
        ([1.2, 0.9, 1.05, 0.99], {}, "oscillatory"),
        ([1.0, 1.1, 1.3, 1.7], {}, "divergent"),
        (1 + SPACINGS + 100 * SPACINGS**6, {}, "not_asymptotic"),
        (1 + SPACINGS[1:], {}, "unverified"),
        (1 + SPACINGS[1:], {"expected_order": 2}, "not_asymptotic"),
        ([0.0, 0.0, 0.0], {}, "constant"),
    ],
)
def test_irregular_convergence_is_classified(values, settings, expected):
    estimate = analyse_values(values, **settings)
    assert estimate.behaviour == expected
    assert np.isfinite(estimate.relative_errors).all()


def test_coarse_level_that_is_accurate_by_chance_is_not_chosen():
    assert find_cheapest_level(np.array([0.001, 0.1, 0.005, 0.001]), 0.01) == 2
    assert find_cheapest_level(np.array([0.3, 0.1, 0.05]), 0.01) is None
