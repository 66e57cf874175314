from dataclasses import replace

import numpy as np
import pytest

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.core.emulator import TrainingData
from fabneso_plus.uq.emulators.kinds import gp, heteroscedastic

TEST = np.linspace(0.05, 0.95, 50)[:, None]


def compute_true_moments(points):
    return 1e6 + 100 * np.sin(5 * points), np.exp(1 + 3 * points)


def build_runs(point_count, replica_count):
    points = np.repeat(np.linspace(0, 1, point_count), replica_count)[:, None]
    return TrainingData(points, np.random.default_rng(0).normal(*compute_true_moments(points)))


def compute_noise_error(std):
    return np.sqrt(np.mean(np.log(std / compute_true_moments(TEST)[1]) ** 2))


@pytest.mark.parametrize(
    ("point_count", "replica_count", "source"), [(200, 1, "single runs"), (25, 8, "replicates")]
)
def test_input_dependent_noise_is_learnt(point_count, replica_count, source):
    training, generator = build_runs(point_count, replica_count), np.random.default_rng(1)
    emulator = heteroscedastic.fit(training, generator)
    parts = emulator.predict_variance_components(TEST)
    assert emulator.describe()["noise_from"] == source
    # About five numbers are estimated from 200 squares, so log std errs by sqrt(5 / 400).
    assert compute_noise_error(np.sqrt(parts["noise"])) < 0.25
    assert compute_noise_error(np.sqrt(gp.fit(training, generator).predict(TEST).variance)) > 0.7
    mean, variance = emulator.predict(TEST)
    np.testing.assert_allclose(parts["noise"] + parts["emulator"], variance)
    assert np.mean((mean - compute_true_moments(TEST)[0]) ** 2 / parts["emulator"]) < 3
    held_out = emulator.cross_validate()
    squares = (held_out.mean - training.values) ** 2 / held_out.variance
    assert squares.mean() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(("name", "power"), [("y_variance", 2), ("y_std", 1)])
def test_reported_noise_is_used(name, power):
    training = build_runs(30, 1)
    training = replace(training, outputs={name: compute_true_moments(training.points)[1] ** power})
    emulator = heteroscedastic.fit(training, np.random.default_rng(2))
    assert compute_noise_error(np.sqrt(emulator.predict_variance_components(TEST)["noise"])) < 0.1


def test_underreported_noise_is_corrected():
    training = build_runs(100, 1)
    training = replace(training, outputs={"y_std": compute_true_moments(training.points)[1] / 100})
    variance = heteroscedastic.fit(training, np.random.default_rng(3)).predict(TEST).variance
    assert variance.mean() > np.mean(compute_true_moments(TEST)[1] ** 2) / 2


def test_negative_reported_noise_is_rejected():
    training = replace(build_runs(10, 1), outputs={"y_variance": -np.ones((10, 1))})
    with pytest.raises(MethodError, match="y_variance"):
        heteroscedastic.fit(training, np.random.default_rng(4))
