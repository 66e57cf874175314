import numpy as np
import pytest

from fabneso_plus.uq.sampling.failure_region import FailureRegionModel

TEST_POINTS = np.random.default_rng(99).random((1000, 8))


def fit_regions(is_failing, shape, random_rate=0.0, count=20):
    for seed in range(count):
        generator = np.random.default_rng(seed)
        points = generator.random(shape)
        ok = ~is_failing(points) & (generator.random(len(points)) >= random_rate)
        yield FailureRegionModel().fit(points, ok)


def test_edge_among_many_inputs_is_located_despite_random_failures():
    regions = fit_regions(lambda points: points[:, 0] > 0.85, (80, 8), random_rate=0.05)
    errors = [region.contains(TEST_POINTS) != (TEST_POINTS[:, 0] > 0.85) for region in regions]
    # Without input weights, the nearest run misclassifies 15%, as much as an empty region.
    assert np.mean(errors) < 0.08


def test_oblique_band_is_detected():
    regions = fit_regions(lambda points: np.abs(points[:, 0] - points[:, 1]) < 0.1, (150, 2))
    assert sum(not region.is_empty for region in regions) >= 19


def test_random_failures_rarely_give_region():
    regions = fit_regions(lambda points: points[:, 0] > 1, (80, 3), random_rate=0.2, count=100)
    # The four tests have a total level of at most 4%; this is three binomial standard errors more.
    assert sum(not region.is_empty for region in regions) <= 10


def test_boundary_zone_extends_beyond_region():
    points = np.linspace(0, 1, 21)[:, None]
    region = FailureRegionModel().fit(points, points[:, 0] < 0.72)
    queries = np.array([[0.5], [0.723], [0.9]])
    assert region.contains(queries).tolist() == [False, False, True]
    assert region.is_near_boundary(queries).tolist() == [False, True, True]


@pytest.mark.parametrize("is_success", [False, True])
def test_uniform_outcomes_give_full_or_empty_region(is_success):
    region = FailureRegionModel().fit(TEST_POINTS[:5], np.full(5, is_success))
    assert (region.contains(TEST_POINTS) != is_success).all()
