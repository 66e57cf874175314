import numpy as np
import pytest
from scipy.optimize import approx_fprime

from fabneso_plus.uq.gp.kernels import KERNELS, compute_correlation
from fabneso_plus.uq.gp.likelihood import LbfgsOptimiser, MarginalLikelihood

FEATURES, VALUES = np.random.default_rng(0).normal(size=(2, 12, 2))
BASIS, NOISE = np.column_stack([np.ones(12), FEATURES[:, 0]]), np.linspace(0.01, 0.2, 12)


def test_cost_matches_dense_restricted_likelihood():
    variances, expected = np.array([0.5, 2.0]), 0.0
    correlation = compute_correlation("matern32", FEATURES, FEATURES) + np.diag(NOISE)
    for values, variance in zip(VALUES.T, variances, strict=True):
        precision = np.linalg.inv(variance * correlation)
        information = BASIS.T @ precision @ BASIS
        residuals = values - BASIS @ np.linalg.solve(information, BASIS.T @ precision @ values)
        expected += np.linalg.slogdet(information)[1] - np.linalg.slogdet(precision)[1]
        expected += residuals @ precision @ residuals
    cost = MarginalLikelihood("matern32", BASIS, VALUES).compute_cost(FEATURES, NOISE, variances)
    assert cost == pytest.approx(expected / 2)


@pytest.mark.parametrize("kernel", KERNELS)
def test_feature_and_noise_gradients_match_finite_differences(kernel):
    likelihood = MarginalLikelihood(kernel, BASIS, VALUES)
    result = likelihood.compute_gradient(FEATURES, NOISE)
    expected = approx_fprime(
        np.append(FEATURES, NOISE), lambda x: likelihood.compute_cost(x[:24].reshape(12, 2), x[24:])
    )
    actual = np.append(result.compute_feature_gradient(), result.noise)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_optimiser_survives_singular_matrix():
    def evaluate(x):
        if x[0] > 0.9:
            raise np.linalg.LinAlgError
        return (x[0] - 0.5) ** 2, 2 * (x - 0.5)

    cost, x = LbfgsOptimiser().minimise(evaluate, np.zeros(1), np.array([[-2, 2]]), np.ones(1))
    assert cost <= 0.25
    assert x[0] <= 0.9
