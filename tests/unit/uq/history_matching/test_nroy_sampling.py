import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

from fabneso_plus.uq.core.emulator import Emulator, Prediction
from fabneso_plus.uq.core.observations import Observations, ObservedOutput
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.history_matching.implausibility import (
    ImplausibilityConstraint,
    ImplausibilityModel,
)
from fabneso_plus.uq.history_matching.nroy_sampling import NroySample, NroySampler
from fabneso_plus.uq.history_matching.targets import build_targets


@dataclass(frozen=True)
class ExactEmulator(Emulator):
    function: Callable

    def predict(self, points):
        return Prediction(self.function(points)[:, None], np.zeros((len(points), 1)))


def build_model(priors, *functions, nth=1):
    """Return the model whose NROY features are those at which every function is in [-1, 1]."""
    space = ParameterSpace.parse(**{f"x{index}": prior for index, prior in enumerate(priors)})
    observed = tuple(ObservedOutput(f"y{index}", [0.0], 1 / 3) for index in range(len(functions)))
    targets = build_targets(Observations(observed), 3.0)
    constraints = tuple(
        ImplausibilityConstraint(1, target, ExactEmulator(function), 0.0, 1.0, True, np.arange(1))
        for target, function in zip(targets, functions, strict=True)
    )
    return ImplausibilityModel(space, targets, 3.0, nth, constraints)


def sample_nroy_space(model):
    subset = NroySampler().search_prior(model, 1e-60, create_generator(0))
    points = model.space.map_from_unit_cube(subset.positions)
    sample = NroySample(points, subset.volume, subset.relative_error)
    return NroySampler().extend_sample(model, sample, 3000, create_generator(1))


def test_ball_volume_and_uniformity_in_20_dimensions():
    model = build_model(["0:1"] * 20, lambda x: np.linalg.norm(x - 0.5, axis=1) / 0.45)
    points, volume, error = sample_nroy_space(model)
    assert abs(volume / (math.pi**10 / math.factorial(10) * 0.45**20) - 1) < 4 * error < 0.1
    fractions = (np.linalg.norm(points - 0.5, axis=1) / 0.45) ** 20
    assert len(points) == 3000
    np.testing.assert_allclose(np.quantile(fractions, [0.1, 0.5, 1]), [0.1, 0.5, 1], atol=0.04)


def test_unconstrained_parameters_retain_their_prior():
    functions = [
        lambda x, i=i: (x[:, i] - 0.3 - 0.4 * x[:, 3:].mean(axis=1)) / 0.02 for i in range(3)
    ]
    points, volume, error = sample_nroy_space(build_model(["0:1"] * 40, *functions))
    assert abs(volume / 0.04**3 - 1) < 3 * error < 0.6
    np.testing.assert_allclose(points[:, 3:].std(axis=0), 12**-0.5, atol=0.02)


def test_single_integer_value_contributes_its_full_probability():
    model = build_model(
        ["integer:0:20", "0:1"], lambda x: (x[:, 0] - 0.5) * 100, lambda x: (x[:, 1] - 0.3) * 100
    )
    points, volume, _ = sample_nroy_space(model)
    assert set(points[:, 0]) == {10}
    assert volume == pytest.approx(0.02 / 21, rel=0.03)


@pytest.mark.parametrize("nth", [1, 2])
def test_early_exit_preserves_classification(nth):
    model = build_model(["0:1"] * 3, *[lambda x, i=i: 4 * x[:, i] - 2 for i in range(3)], nth=nth)
    points = create_generator(0).random((20_000, 3))
    expected = np.sort(3 * np.abs(4 * points - 2), axis=1)[:, -nth]
    actual, is_nroy = model.compute_implausibility(points, 3.0), expected <= 3
    np.testing.assert_allclose(model.compute_implausibility(points), expected)
    np.testing.assert_allclose(actual[is_nroy], expected[is_nroy])
    assert (actual[~is_nroy] > 3).all()
    assert (actual < expected - 0.1).any()
