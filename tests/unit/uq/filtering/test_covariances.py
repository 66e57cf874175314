import numpy as np
import pytest
from scipy.special import gamma, kv

from fabneso_plus.errors import InputError
from fabneso_plus.uq.filtering.covariances import (
    BlockDiagonalCovariance,
    DenseCovariance,
    DiagonalCovariance,
)
from fabneso_plus.uq.filtering.matern import MaternCovariance

SCATTERED = np.random.default_rng(0).random((60, 3))


def compute_correlation(distances, length, smoothness):
    ratio = np.maximum(distances / length, 1e-8)
    return 2 ** (1 - smoothness) / gamma(smoothness) * ratio**smoothness * kv(smoothness, ratio)


@pytest.mark.parametrize(
    ("points", "length", "smoothness"),
    [
        (np.arange(40.0)[:, None], 2, 0.5),
        (np.arange(40.0)[:, None], 300, 1.5),
        (SCATTERED[:, :1] * 1e-6 + 5, 1e-7, 1),
        (SCATTERED[:, :2], 0.1, 3),
        (SCATTERED[:, :2], 0.05, 30),
        (SCATTERED * [1, 1, 0], 0.3, 2.5),
        (SCATTERED, 2, 1.5),
    ],
)
def test_matern_matches_kernel(points, length, smoothness):
    noise = MaternCovariance(2.0, length, smoothness, points, np.zeros(points.shape[1]))
    distances = np.linalg.norm(points[:10, None] - points, axis=-1)
    expected = 4 * compute_correlation(distances, length, smoothness)
    assert noise.multiply_rows(np.eye(10, len(points))) == pytest.approx(expected, abs=0.03)


def test_matern_wraps_periodic_axis_only():
    points = np.vstack([[0, 0], [1, 0], [0, 1], [0.9, 0], SCATTERED[:, :2]])
    noise = MaternCovariance(1.0, 0.05, 3, points, np.array([1.0, 0]))
    samples = noise.draw_samples(np.random.default_rng(0), 5)
    assert samples[:, 0] == pytest.approx(samples[:, 1])
    expected = [1, 1, 0, compute_correlation(0.1, 0.05, 3)]
    assert noise.multiply_rows(np.eye(1, len(points)))[0, :4] == pytest.approx(expected, abs=0.005)


def test_samples_match_covariance():
    points = SCATTERED[:5, :1]
    singular = DenseCovariance(np.array([[1.0, 2], [2, 4]]))
    walled = MaternCovariance(1.0, 0.2, 2, points, np.ones(1), np.array([0, 0.1, 0.2, 1, 9]))
    noise = BlockDiagonalCovariance((DiagonalCovariance(np.array([0.0, 1.5])), singular, walled))
    covariance, sample_count = noise.multiply_rows(np.eye(9)), 20_000
    samples = noise.draw_samples(np.random.default_rng(0), sample_count)
    error = np.sqrt(2 * np.outer(noise.variances, noise.variances) / sample_count)
    assert np.all(np.abs(samples.T @ samples / sample_count - covariance) <= 4 * error + 1e-12)
    assert np.diag(covariance) == pytest.approx(noise.variances)
    assert noise.variances[[4, 8]] == pytest.approx([0, 1])


@pytest.mark.parametrize(
    ("matrix", "message"), [([[1, 0.5], [0, 1]], "symmetric"), ([[1, 2], [2, 1]], "negative")]
)
def test_dense_covariance_rejects_invalid_matrix(matrix, message):
    with pytest.raises(InputError, match=message):
        DenseCovariance(np.array(matrix, dtype=float))
