import math

import numpy as np
import pytest

from fabneso_plus.uq.sampling.subset_simulation import SubsetSimulation

MIXTURE, CONDITIONAL = SubsetSimulation(), SubsetSimulation(max_mixture_dimension=0)


def score_ball(points, centre=0.5, volume=1e-8):
    dimension = points.shape[1]
    unit_volume = math.pi ** (dimension / 2) / math.gamma(dimension / 2 + 1)
    return np.linalg.norm(points - centre, axis=1) / (volume / unit_volume) ** (1 / dimension)


def score_two_balls(points):
    return np.minimum(score_ball(points, 0.25, 2e-9), score_ball(points, 0.7, 8e-9))


def score_torus(points):
    distance = np.hypot(np.linalg.norm(points[:, :2] - 0.5, axis=1) - 0.3, points[:, 2] - 0.5)
    return distance / math.sqrt(1e-6 / (2 * math.pi**2 * 0.3))


def sample_unit_level_set(simulation, score, dimension):
    generator = np.random.default_rng(0)
    return simulation.sample_sublevel_set(lambda x, _: score(x), 1.0, dimension, 1e-14, generator)


@pytest.mark.parametrize(
    ("simulation", "score", "dimension", "volume", "upper_fraction"),
    [
        (MIXTURE, score_ball, 10, 1e-8, 0.5),
        (MIXTURE, score_two_balls, 4, 1e-8, 0.8),
        (MIXTURE, score_torus, 3, 1e-6, 0.5),
        (CONDITIONAL, score_ball, 10, 1e-8, 0.5),
        (CONDITIONAL, score_ball, 1, 1e-8, 0.5),
    ],
)
def test_small_set_volume_and_uniformity(simulation, score, dimension, volume, upper_fraction):
    sample = sample_unit_level_set(simulation, score, dimension)
    assert abs(math.log(sample.volume / volume)) < 3 * sample.relative_error < 0.5
    assert len(sample.positions) == 4000
    assert score(sample.positions).max() <= 1
    assert np.mean(sample.positions[:, 0] > 0.5) == pytest.approx(upper_fraction, abs=0.08)


@pytest.mark.parametrize("simulation", [MIXTURE, CONDITIONAL])
def test_empty_set_returns_best_position(simulation):
    sample = sample_unit_level_set(simulation, lambda x: 2 + np.abs(x - 0.3).sum(axis=1), 2)
    assert (sample.volume, len(sample.positions)) == (0, 0)
    np.testing.assert_allclose(sample.best_position, 0.3, atol=1e-5)
