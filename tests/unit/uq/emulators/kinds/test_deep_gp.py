import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import erf

from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.emulator import TrainingData
from fabneso_plus.uq.emulators.deep.posterior import DeepPosterior
from fabneso_plus.uq.emulators.deep.sampler import HmcChain, HmcSettings
from fabneso_plus.uq.emulators.kinds import deep_gp, gp
from fabneso_plus.uq.sampling.designs import sample_latin_hypercube

TEST = np.random.default_rng(9).random((600, 2))


def plateau(unit):
    return erf(-4 - 6 * (2 * unit - 1).sum(axis=1, keepdims=True))


def compute_error(emulator):
    return np.sqrt(np.mean((emulator.predict_mean(TEST) - plateau(TEST)) ** 2))


@pytest.fixture(scope="module")
def training():
    points = sample_latin_hypercube(60, 2, np.random.default_rng(0))
    return TrainingData(points, plateau(points))


@pytest.fixture(scope="module")
def emulator(training):
    return deep_gp.fit(training, np.random.default_rng(1))


@pytest.mark.parametrize("depth", [1, 2])
def test_energy_gradient_matches_finite_differences(depth):
    generator = np.random.default_rng(2)
    points = generator.random((7, 2))
    posterior = DeepPosterior(points - 0.5, plateau(points)[:, 0], depth)
    state = posterior.draw_initial_state(generator)
    steps = 1e-6 * np.eye(len(state))
    ahead, behind = (
        np.array([posterior.compute_energy_and_gradient(state + sign * step)[0] for step in steps])
        for sign in (1, -1)
    )
    gradient = posterior.compute_energy_and_gradient(state)[1]
    np.testing.assert_allclose(gradient, (ahead - behind) / 2e-6, rtol=1e-3, atol=1e-3)


def test_hmc_samples_known_density_despite_wrong_curvature():
    precision = np.array([1.0, 100.0, 1e4])

    class Normal:
        def compute_energy_and_gradient(self, state):
            return state @ (precision * state) / 2, precision * state

        def compute_curvature(self, state):
            return np.diag(precision * [2.0, 1.0, 0.5])

    chain = HmcChain(Normal(), np.ones(3), np.random.default_rng(3), HmcSettings())
    chain.warm_up(40)
    draw_states = np.array(list(chain.draw_states(1500, 2))) * np.sqrt(precision)
    np.testing.assert_allclose(draw_states.mean(axis=0), 0, atol=0.15)
    np.testing.assert_allclose(draw_states.var(axis=0), 1, atol=0.2)


def test_plateau_error_is_half_of_stationary_gp(emulator, training):
    assert compute_error(emulator) < compute_error(gp.fit(training, np.random.default_rng(1))) / 2
    mean, variance = emulator.predict(TEST)
    assert np.mean((mean - plateau(TEST)) ** 2 < 1.96**2 * variance) > 0.9


def test_mean_gradient_matches_finite_differences_and_locates_cliff(emulator):
    process, scale = emulator.groups[0], emulator.components.basis[0, 0]
    on_and_off = np.array([[1 / 3, 1 / 3], [0.8, 0.8]])
    gradients = scale * process.predict_mean_gradients(on_and_off)[..., 0]
    np.testing.assert_allclose(gradients[0], -24 / np.sqrt(np.pi), rtol=0.3)
    np.testing.assert_allclose(gradients[1], 0, atol=0.5)
    slopes = approx_fprime(on_and_off[0], lambda x: emulator.predict_mean(x[None])[0, 0], 1e-4)
    np.testing.assert_allclose(gradients[0], slopes, rtol=0.03)
    covariances = process.imputations[0].predict_gradients(TEST[:20])[1]
    assert np.linalg.eigvalsh(covariances).min() > -1e-6


def test_plateau_extrapolates_flat(emulator):
    corners = np.array([[0.0, 0.0], [1.0, 1.0]])
    np.testing.assert_allclose(emulator.predict_mean(corners), plateau(corners), atol=0.03)


def test_smooth_output_matches_stationary_gp(training):
    def smooth(unit):
        return np.sin(5 * unit[:, :1]) * np.exp(unit[:, 1:])

    points = training.points[:30]
    emulator = deep_gp.fit(TrainingData(points, smooth(points)), np.random.default_rng(1))
    assert emulator.describe()["ordinary_share"] == 1
    assert np.std(emulator.predict_mean(TEST) - smooth(TEST)) < 0.02


def test_held_out_runs_do_not_leak():
    generator = np.random.default_rng(4)
    noise = generator.standard_normal((30, 1))
    held_out = deep_gp.fit(
        TrainingData(generator.random((30, 2)), noise), generator
    ).cross_validate()
    assert np.mean((held_out.mean - noise) ** 2) > 0.8 * noise.var()


def test_three_layers_fit(training):
    emulator = deep_gp.fit(training[np.arange(40)], np.random.default_rng(5), layers=3)
    assert emulator.describe()["layers"] == 3
    assert compute_error(emulator) < 0.2


def test_too_many_runs_are_rejected():
    with pytest.raises(InputError, match="at most 1,000 runs"):
        deep_gp.check_request(1001, {})
