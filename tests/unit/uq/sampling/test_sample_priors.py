"""Priors fitted to samples, against the samples' own statistics."""

import numpy as np
import pytest
from scipy import stats

from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.sampling.sample_priors import SamplePriorEstimator, find_correlated_pair

SAMPLE_COUNT = 3000


def draw_shape(shape, generator):
    normals = generator.standard_normal((SAMPLE_COUNT, 2))
    first, second = normals.T
    return {
        "ridge": np.column_stack([first, first + 0.01 * second]),
        "banana": np.column_stack([first, first**2 + 0.2 * second]),
        "modes": 0.1 * normals + np.where(generator.random((SAMPLE_COUNT, 1)) < 0.3, 1, -1),
        "lognormal": np.exp(np.column_stack([first, first + 0.5 * second])),
        "uniform": generator.random((SAMPLE_COUNT, 2)),
    }[shape]


@pytest.mark.parametrize("shape", ["ridge", "banana", "modes", "lognormal", "uniform"])
def test_fitted_prior_reproduces_joint_distribution(shape):
    generator = np.random.default_rng(0)
    samples = draw_shape(shape, generator)
    declared = ParameterSpace.parse(a="normal:0:1", b="normal:0:1")
    space = SamplePriorEstimator().fit_prior(declared, np.arange(2), samples)
    draws, independent = (
        item.draw_samples(10_000, generator) for item in (space, space.independent_space)
    )

    def compute_distance(points):
        statistics = [lambda a, b: a, lambda a, b: b, np.subtract, lambda a, b: b - a**2]
        return max(stats.ks_2samp(f(*samples.T), f(*points.T)).statistic for f in statistics)

    # The 1% critical value of the Kolmogorov-Smirnov distance is 0.034.
    assert compute_distance(draws) < 0.04
    assert shape == "uniform" or compute_distance(independent) > 0.1


def test_restriction_keeps_prior_density_inside_region():
    generator = np.random.default_rng(0)
    prior = ParameterSpace.parse(a="normal:0:1", b="0:1")
    draws = prior.draw_samples(50_000, generator)
    is_inside = np.abs(draws[:, 0] - 2 * draws[:, 1]) < 0.1
    samples, held_out = np.array_split(draws[is_inside], 2)
    space, fraction = SamplePriorEstimator().restrict_prior(prior, samples)
    assert space.contains(held_out).mean() > 0.995
    assert is_inside.mean() < fraction < 3 * is_inside.mean()
    assert fraction == pytest.approx(space.contains(draws).mean(), rel=0.05)
    np.testing.assert_allclose(
        space.compute_log_density(samples) + np.log(fraction), prior.compute_log_density(samples)
    )


def test_only_significant_correlation_is_found():
    generator = np.random.default_rng(0)
    assert not any(find_correlated_pair(generator.random((20, 8))) for _ in range(50))
    assert find_correlated_pair(draw_shape("ridge", generator)[:20])[:2] == (0, 1)


def test_choices_keep_their_frequencies():
    generator = np.random.default_rng(0)
    indices = 2.0 * (generator.random(1000) < 0.3)
    samples = np.column_stack([indices, indices + 0.1 * generator.standard_normal(1000)])
    declared = ParameterSpace.parse(scheme="choice:x:y:z", a="normal:0:1")
    for columns in (np.arange(1), np.arange(2)):
        space = SamplePriorEstimator().fit_prior(declared, columns, samples[:, columns])
        draws = space.draw_samples(10_000, generator)
        assert np.mean(draws[:, 0] == 1) < 0.001
        assert draws[:, 0].mean() == pytest.approx(indices.mean(), abs=0.03)
    assert np.std(draws[:, 1] - draws[:, 0]) == pytest.approx(0.1, rel=0.1)
