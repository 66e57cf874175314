import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy.fft import dct
from scipy.optimize import approx_fprime

from fabneso_plus.uq.core.emulator import TrainingData
from fabneso_plus.uq.emulators.kinds import outer_product
from fabneso_plus.uq.gp.kernels import compute_correlation
from fabneso_plus.uq.gp.separable import SeparableCovariance

ANGLES, OTHERS = np.linspace(0, 1, 40)[:, None], np.linspace(0.03, 0.97, 23)[:, None]


def pulse(points, locations):
    return np.exp(-(((locations - 0.2 - 0.6 * points[:, :1]) / 0.1) ** 2)) * (1 + points[:, :1])


@pytest.fixture
def covariance():
    points = np.random.default_rng(0).random((9, 2)) - 0.5
    return SeparableCovariance(points, 12, "matern52", np.log([0.4, 0.7, 0.2, 1.5, 0.01]))


@pytest.mark.parametrize("basis", outer_product.BASES.values())
def test_regressors_are_orthonormal(basis):
    regressors = basis((np.arange(4096) + 0.5) / 4096, 8)
    np.testing.assert_allclose(regressors.T @ regressors / 4096, np.eye(8), atol=1e-4)


def test_cost_gradient_matches_finite_differences(covariance):
    cosines = np.random.default_rng(1).standard_normal((9, 12))
    slopes = approx_fprime(
        covariance.log_parameters,
        lambda log_parameters: replace(
            covariance, log_parameters=log_parameters
        ).compute_cost_and_gradient(cosines)[0],
    )
    np.testing.assert_allclose(covariance.compute_cost_and_gradient(cosines)[1], slopes, atol=1e-5)


def test_kronecker_algebra_matches_dense_matrix(covariance, monkeypatch):
    monkeypatch.setattr(outer_product, "_PRIOR_VARIANCES", np.array([2.0]))
    generator = np.random.default_rng(2)
    cosines, new = generator.standard_normal((9, 12)), np.array([[0.1, 0.6]])
    regressors = dct(
        outer_product.build_haar_regressors(np.linspace(0, 1, 12), 4), norm="ortho", axis=0
    )
    points = np.vstack([covariance.points, new])
    scaled, trend = points / covariance.length_scales, outer_product.build_input_regressors(points)
    whole = np.kron(compute_correlation("matern52", scaled, scaled), np.diag(covariance.spectrum))
    whole += 2.0 * np.kron(trend @ trend.T, regressors @ regressors.T)
    gain = np.linalg.solve(whole[:108, :108] + 0.01 * np.eye(108), whole[:108, 108:]).T

    regression = outer_product.KroneckerRegression(covariance, cosines, regressors)

    np.testing.assert_allclose(regression.predict_mean(new)[0], gain @ cosines.ravel(), atol=1e-6)
    variance = np.diag(whole[108:, 108:] - gain @ whole[:108, 108:]).mean()
    assert regression.predict_variance(new) / regression.amplitude == pytest.approx(
        variance, rel=1e-6
    )


def test_long_profile_is_accurate_in_bounded_memory():
    locations = np.linspace(0, 1, 4000)
    tracemalloc.start()
    emulator = outer_product.fit(
        TrainingData(ANGLES, pulse(ANGLES, locations)), np.random.default_rng(3)
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(locations) ** 2 / 3
    np.testing.assert_allclose(emulator.predict_mean(OTHERS), pulse(OTHERS, locations), atol=1e-3)


def test_noise_is_estimated_for_unsorted_locations():
    generator = np.random.default_rng(4)
    locations = generator.permutation(np.linspace(0, 1, 80))
    training = TrainingData(
        ANGLES, generator.normal(pulse(ANGLES, locations), 0.05), coordinates=locations
    )
    emulator = outer_product.fit(training, generator)
    mean, variance = emulator.predict(OTHERS)
    assert emulator.describe()["noise_std"] == pytest.approx(0.05, rel=0.1)
    assert np.std(mean - pulse(OTHERS, locations)) < 0.025
    errors = mean - generator.normal(pulse(OTHERS, locations), 0.05)
    assert 0.9 < np.mean(errors**2 < 1.96**2 * variance) < 0.99


def test_moving_front_keeps_length_scales():
    def front(points):
        return np.tanh(60 * (np.linspace(0, 1, 500) - 0.3 - 0.4 * points[:, :1])) * (
            1 + points[:, 1:]
        )

    generator = np.random.default_rng(5)
    points, test = generator.random((2, 50, 2))
    mean = outer_product.fit(TrainingData(points, front(points)), generator).predict_mean(test)
    assert np.std(mean - front(test)) < 0.15 * np.sqrt(front(test).var(axis=0).mean())
