from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from fabneso_plus.uq.gp.fitting import Standardisation, fit_gp
from fabneso_plus.uq.gp.kernels import KERNELS, compute_correlation


def simulate_wave(points):
    return np.sin(5 * points[:, 0]) * (1 + points[:, 1] ** 2)


@pytest.fixture
def generator():
    return np.random.default_rng(0)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("has_noise", [False, True])
def test_posterior_gradient_matches_finite_differences(kernel, has_noise, generator):
    points = generator.random((30, 3))
    values = simulate_wave(points)[:, None] ** np.array([1] if has_noise else [1, 2])
    noise = generator.random(30) / 10 if has_noise else None
    posterior = replace(Standardisation(points, values, 2, noise).posterior, kernel=kernel)
    theta = np.array([-1, -0.5, 0, -5, *[0.3] * has_noise])
    expected = approx_fprime(theta, posterior.compute_cost, 1e-6)
    np.testing.assert_allclose(posterior.compute_cost_and_gradient(theta)[1], expected, atol=1e-3)


def test_prediction_matches_dense_process_with_vague_trend_prior(generator):
    points, test_points = generator.random((20, 2)), generator.random((5, 2))
    process = fit_gp(points, simulate_wave(points), generator, kernel="matern32")
    process = replace(process, length_scales=np.array([0.3, 0.6]), nugget=0.01)

    def compute_prior_covariance(left, right):
        correlation = compute_correlation(
            "matern32", left / process.length_scales, right / process.length_scales
        )
        return correlation + 1e6 * (1 + left @ right.T)

    gain = np.linalg.solve(
        compute_prior_covariance(points, points) + 0.01 * np.eye(20),
        compute_prior_covariance(points, test_points),
    ).T
    covariance = compute_prior_covariance(
        test_points, test_points
    ) - gain @ compute_prior_covariance(points, test_points)
    mean, variance = process.predict(test_points)
    np.testing.assert_allclose(mean[:, 0], gain @ simulate_wave(points), atol=1e-5)
    np.testing.assert_allclose(
        process.predict_covariance(test_points, test_points), covariance, atol=1e-5
    )
    np.testing.assert_allclose(variance[:, 0] / process.variances, np.diag(covariance) + 0.01, 1e-4)


def test_closed_form_cross_validation_matches_refitting(generator):
    points = generator.random((15, 2))
    process = fit_gp(points, simulate_wave(points), generator, kernel="matern32")
    held_out = process.cross_validate()
    for row in (0, 7):
        is_retained = np.arange(15) != row
        reduced = replace(process, points=points[is_retained], values=process.values[is_retained])
        expected = np.ravel(reduced.predict(points[[row]]))
        np.testing.assert_allclose(np.array(held_out)[:, row, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
def test_gradient_moments_match_finite_differences(kernel, generator):
    points, point, step = generator.random((20, 2)) * [1, 50], np.array([[0.4, 20.0]]), 1e-4
    process = fit_gp(points, simulate_wave(points / [1, 50]), generator, kernel=kernel, degree=2)
    process = replace(process, length_scales=np.array([0.2, 10.0]), nugget=1e-4)
    steps = np.diag(step * process.length_scales)
    stencil = np.vstack([point + steps, point - steps])
    difference = np.hstack([np.linalg.inv(steps), -np.linalg.inv(steps)]) / 2
    expected = difference @ process.predict_covariance(stencil, stencil) @ difference.T
    gradient = difference @ process.predict_mean(stencil)
    np.testing.assert_allclose(process.predict_mean_gradients(point)[0], gradient, rtol=1e-5)
    np.testing.assert_allclose(process.predict_gradient_covariances(point)[0], expected, 0.01, 1e-6)


def test_fit_selects_kernel_and_detects_inactive_input(generator):
    points = generator.random((80, 3))
    smooth = fit_gp(points, simulate_wave(points), generator)
    kinked = fit_gp(points, np.abs(points[:, 0] - 0.4) + np.abs(points[:, 1] - 0.6), generator)
    assert smooth.kernel == "squared_exponential"
    assert kinked.kernel.startswith("matern")
    assert smooth.length_scales[2] > 20 * smooth.length_scales[0]


def test_nugget_recovers_noise(generator):
    points = generator.random((300, 2))
    process = fit_gp(points, simulate_wave(points) + generator.normal(0, 0.1, 300), generator)
    assert np.sqrt(process.noise_variances[0]) == pytest.approx(0.1, rel=0.15)


def test_known_noise_downweights_run(generator):
    points = generator.random((40, 2))
    values, noise = simulate_wave(points), np.full(40, 1e-6)
    values[0], noise[0] = values[0] + 3, 9.0
    errors = [
        abs(
            fit_gp(points, values, generator, noise=known_noise).predict_mean(points[:1])
            - values[0]
            + 3
        )
        for known_noise in (noise, None)
    ]
    assert errors[0] < 0.02 < errors[1]


def test_fit_is_invariant_to_units_and_offsets():
    points, test_points = np.random.default_rng(1).random((2, 30, 2))
    scale, offset = np.array([1e18, 1e-9]), np.array([0, 1e-6])
    baseline = fit_gp(points, simulate_wave(points), np.random.default_rng(2)).predict(test_points)
    transformed = fit_gp(
        points * scale + offset, 1e-20 * (simulate_wave(points) + 1e4), np.random.default_rng(2)
    )
    mean = transformed.predict_mean(test_points * scale + offset) * 1e20 - 1e4
    np.testing.assert_allclose(mean, baseline.mean, atol=2e-3)


def test_full_data_resolves_detail_that_subset_fits_as_noise(generator):
    def simulate_sines(points):
        return np.sin(3 * points).sum(axis=1)

    points, test_points = generator.random((2, 1000, 8))
    errors = fit_gp(points, simulate_sines(points), generator).predict_mean(test_points)[
        :, 0
    ] - simulate_sines(test_points)
    assert errors.std() < 0.01 * simulate_sines(test_points).std()
