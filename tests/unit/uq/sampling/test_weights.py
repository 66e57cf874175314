import math

import numpy as np
import pytest

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.sampling.weights import ImportanceWeights, find_next_temperature


@pytest.mark.parametrize("shift", [0, -1e5, 1e5])
def test_statistics_do_not_overflow(shift):
    weights = ImportanceWeights(np.array([0, math.log(3), -np.inf, math.log(4)]) + shift)
    assert weights.normalised == pytest.approx([1 / 8, 3 / 8, 0, 4 / 8])
    assert weights.ess == pytest.approx(64 / 26)
    assert weights.log_mean - shift == pytest.approx(math.log(2))


@pytest.mark.parametrize(
    ("log", "message"),
    [([-np.inf, -np.inf], "All 2 samples"), ([0, np.nan], "1 of 2"), ([np.inf, 0], "1 of 2")],
)
def test_invalid_weights_are_rejected(log, message):
    with pytest.raises(MethodError, match=message):
        ImportanceWeights(np.array(log))


@pytest.mark.parametrize("draw_count", [1, 7, 50, 333])
def test_systematic_resampling_is_unbiased(draw_count):
    generator = np.random.default_rng(0)
    log = generator.normal(size=50)
    log[[0, 17, 49]] = -np.inf
    weights = ImportanceWeights(log)
    draws = [weights.draw_ancestors(generator, draw_count) for _ in range(1000)]
    counts = np.array([np.bincount(draw, minlength=50) for draw in draws])
    expected = draw_count * weights.normalised
    assert np.all((np.floor(expected) <= counts) & (counts <= np.ceil(expected)))
    assert counts.mean(axis=0) == pytest.approx(expected, abs=4 * 0.5 / math.sqrt(1000))


@pytest.mark.parametrize("sharpness", [100, 1e30])
def test_next_temperature_retains_ess_of_nonzero_weights(sharpness):
    log_likelihoods = -sharpness * np.random.default_rng(0).normal(size=1000) ** 2
    log_likelihoods[:700] = -np.inf
    temperature = find_next_temperature(log_likelihoods, 0.0, 0.5)
    assert ImportanceWeights(temperature * log_likelihoods).ess == pytest.approx(150)


def test_flat_likelihood_needs_one_step():
    assert find_next_temperature(np.full(10, -1e9), 0.3, 0.5) == 1.0
