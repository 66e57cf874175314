import numpy as np

from fabneso_plus.runner.duration_model import DurationModel


def test_prediction_is_mean_below_min_samples():
    model = DurationModel()
    model.add_sample([0.0], 1.0)
    model.add_sample([1.0], 3.0)
    assert model.predict_seconds([[0.0], [5.0]]).tolist() == [2.0, 2.0]


def test_log_quadratic_durations_are_recovered():
    model, points = DurationModel(), np.random.default_rng(0).random((110, 2))
    seconds = np.exp(1 + 2 * points[:, 0] - 3 * points[:, 0] * points[:, 1])
    for point, duration in zip(points[:100], seconds, strict=False):
        model.add_sample(point, duration)
    np.testing.assert_allclose(model.predict_seconds(points[100:]), seconds[100:], rtol=1e-3)
