import numpy as np
import pytest
from scipy.linalg import expm

from config_files.anaet.model import advance as anaet
from fabneso_plus.proxies import driftwave

X, Y = np.meshgrid(*[np.linspace(0, 40, 64, endpoint=False)] * 2, indexing="ij")
K = 2 * np.pi / 40


def test_anaet_matches_reference_and_is_stable():
    state = anaet(np.array([[1, 2.5, 0.01]]))
    assert state[0] == pytest.approx([2.675694, 0.608352, 0.014576], abs=1e-4)
    states = np.random.default_rng(0).normal([0, 2, 0], 1, (500, 3))
    for _ in range(10):
        states = anaet(states)
    assert np.abs(states[:, 0]).max() < 100


def test_driftwave_matches_linear_solution():
    k_x, k_y, alpha, kappa = K, 3 * K, 2, 1
    square, wave = k_x**2 + k_y**2, np.exp(1j * (k_x * X + k_y * Y))
    rates = [[-alpha / square, -alpha], [(1j * kappa * k_y - alpha) / square, -alpha]]
    start = np.array([0.1, 0.2j])
    actual = driftwave.advance(np.multiply.outer(start, wave).real.ravel(), alpha, kappa, 5)
    expected = np.multiply.outer(expm(5 * np.array(rates)) @ start, wave).real
    assert actual == pytest.approx(expected.ravel(), abs=1e-5)


def test_driftwave_advects_density():
    potential_slope = -5 * K * np.sin(K * X)
    state = np.array([-5 * K**2 * np.cos(K * X), np.sin(2 * K * Y)])
    actual = driftwave.advance(state.ravel(), alpha=0, kappa=0, interval=3).reshape(state.shape)
    assert actual[1] == pytest.approx(np.sin(2 * K * (Y - 3 * potential_slope)), abs=1e-4)


def test_driftwave_batch_matches_individual_runs():
    states = np.random.default_rng(0).normal(size=(3, 512)) * np.array([[0.1], [30], [0.2]])
    individual = np.array([driftwave.advance(state) for state in states])
    assert driftwave.advance(states) == pytest.approx(individual, rel=1e-4, abs=1e-4)
