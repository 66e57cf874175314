from dataclasses import replace

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss

from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.emulator import Prediction, TrainingData
from fabneso_plus.uq.emulators.kinds import auto, gp, linked
from fabneso_plus.uq.gp.fitting import fit_gp
from fabneso_plus.uq.gp.uncertain_inputs import UncertainInputs
from fabneso_plus.uq.sampling.designs import build_tensor_product, sample_latin_hypercube

PLACES = np.linspace(0, 1, 50)
STAGES = [
    {"parameters": ["a"], "inputs": [], "outputs": ["profile"]},
    {"parameters": ["b"], "inputs": ["profile"], "outputs": ["middle"]},
    {"parameters": [], "inputs": ["middle"], "outputs": []},
]


def chain(points):
    profile = np.sin(6 * points[:, :1]) * PLACES + points[:, :1] * PLACES**2
    middle = 2 * profile.mean(axis=1, keepdims=True) + points[:, 1:]
    outputs = {"profile": profile, "middle": middle, "y": np.sin(6 * middle)}
    return TrainingData(points, outputs["y"], "y", ("a", "b"), None, outputs, {"stages": STAGES})


@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize("std", [1e-4, 0.03, 0.2])
def test_closed_form_moments_match_quadrature(degree, std):
    generator = np.random.default_rng(0)
    points = generator.random((25, 2)) * [1, 3]
    values = np.column_stack([np.sin(4 * points[:, 0]) * points[:, 1], points.prod(axis=1)])
    process = fit_gp(points, values, generator, kernel="squared_exponential", degree=degree)
    process = replace(process, nugget=1e-8)
    centre, stds = np.array([[0.4, 2.0]]), std * np.array([[1.0, 2.0]])
    nodes, weights = hermegauss(40)
    weights = build_tensor_product([weights, weights]).prod(axis=1) / (2 * np.pi)
    at_nodes = process.predict(centre + stds * build_tensor_product([nodes, nodes]))
    mean = weights @ at_nodes.mean
    variance = weights @ (at_nodes.variance + (at_nodes.mean - mean) ** 2)

    closed = UncertainInputs(process).predict(Prediction(centre, stds**2))

    np.testing.assert_allclose(closed.mean[0], mean, rtol=1e-6)
    np.testing.assert_allclose(closed.variance[0], variance, rtol=1e-3)


def test_linked_beats_single_gp_on_sharp_chain():
    generator = np.random.default_rng(1)
    training, test = (
        chain(sample_latin_hypercube(30, 2, generator)),
        chain(generator.random((300, 2))),
    )
    mean, variance = linked.fit(training, generator).predict(test.points)
    whole = gp.fit(training, generator).predict_mean(test.points)
    assert np.std(mean - test.values) < np.std(whole - test.values) / 10
    assert np.mean((mean - test.values) ** 2 < 1.96**2 * variance) > 0.9


def test_first_stage_can_be_emulated():
    generator = np.random.default_rng(2)
    training, test = (
        chain(sample_latin_hypercube(20, 2, generator)),
        chain(generator.random((50, 2))),
    )
    training = replace(training, name="profile", values=training.outputs["profile"])
    mean = linked.fit(training, generator).predict(test.points).mean
    np.testing.assert_allclose(mean, test.outputs["profile"], atol=1e-2)


def test_auto_selects_linked_for_sharp_chain():
    generator = np.random.default_rng(3)
    assert auto.fit(chain(sample_latin_hypercube(25, 2, generator)), generator).kind == "linked"


def test_single_solver_is_rejected():
    with pytest.raises(InputError, match="needs a chain of solvers"):
        linked.check_request(30, {})
