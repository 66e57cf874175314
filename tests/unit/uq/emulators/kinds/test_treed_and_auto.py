import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import ndtr

from fabneso_plus.uq.core.emulator import TrainingData
from fabneso_plus.uq.emulators.kinds import auto, gp, treed_gp
from fabneso_plus.uq.emulators.registry import resolve_fit_function
from fabneso_plus.uq.emulators.validation import CrossValidation, cross_validate_emulator
from fabneso_plus.uq.sampling.designs import sample_latin_hypercube

TEST = np.random.default_rng(9).random((500, 2))


def smooth(points):
    return np.sin(3 * points[:, :1]) + points[:, 1:] ** 2


def build_sample(function, run_count):
    points = sample_latin_hypercube(run_count, 2, np.random.default_rng(0))
    return TrainingData(points, function(points))


@pytest.mark.parametrize("normal", [(1.0, 0.0), (0.6, 0.4)])
def test_tree_finds_axis_aligned_and_oblique_jumps(normal):
    def jump(points):
        return smooth(points) + 3 * (points @ normal > 0.45)[:, None]

    training, generator = build_sample(jump, 70), np.random.default_rng(1)
    emulator = treed_gp.fit(training, generator)
    away = TEST[np.abs(TEST @ normal - 0.45) > 0.06]
    assert emulator.describe()["parts"] == 2
    assert np.abs(emulator.predict_mean(away) - jump(away)).max() < 0.05
    assert np.abs(gp.fit(training, generator).predict_mean(away) - jump(away)).max() > 0.3
    mean, variance = emulator.predict(TEST)
    assert np.mean((mean - jump(TEST)) ** 2 < 1.96**2 * variance) > 0.93


def test_tree_does_not_split_smooth_function():
    assert treed_gp.fit(build_sample(smooth, 50), np.random.default_rng(2)).describe()["parts"] == 1


def test_crps_matches_its_integral():
    validation = CrossValidation(
        np.array([[1.0], [-1.0]]), np.full((2, 1), 0.3), np.full((2, 1), 0.25)
    )
    below = quad(lambda x: ndtr((x - 0.3) / 0.5) ** 2, -9, 1)[0]
    above = quad(lambda x: ndtr((0.3 - x) / 0.5) ** 2, 1, 9)[0]
    assert validation.compute_crps()[0] == pytest.approx(below + above)


@pytest.mark.parametrize(
    ("function", "expected_kinds"),
    [
        (smooth, {"gp"}),
        (lambda x: np.tanh(30 * (x[:, :1] + x[:, 1:] - 0.9)), {"deep_gp", "treed_gp"}),
    ],
)
def test_auto_selects_suitable_kind_and_reports_scores(function, expected_kinds):
    facts = auto.fit(build_sample(function, 45), np.random.default_rng(3)).describe()
    assert facts["chosen"] in expected_kinds
    assert {"gp", "treed_gp", "deep_gp"} <= {row["kind"] for row in facts["comparison"]}


AWKWARD = {
    "four runs": lambda x: TrainingData(x[:4], smooth(x[:4])),
    "a constant": lambda x: TrainingData(x, np.full((len(x), 1), 7.0)),
    "one run unlike the rest": lambda x: TrainingData(x, 1e-12 * (np.arange(len(x)) == 0)[:, None]),
    "an input that is fixed": lambda x: TrainingData(x * [1, 0], 1e18 * smooth(x * [1, 0])),
    "a profile with a fixed end": lambda x: TrainingData(x, smooth(x) * np.arange(6.0)),
}


@pytest.mark.parametrize("case", AWKWARD)
@pytest.mark.parametrize(
    "kind", ["deep_gp", "treed_gp", "heteroscedastic", "outer_product", "auto"]
)
def test_degenerate_training_data_is_handled(kind, case):
    training, generator = AWKWARD[case](TEST[:14]), np.random.default_rng(4)
    fit = resolve_fit_function(kind, 2)
    emulator = fit(training, generator)
    mean, variance = emulator.predict(training.points)
    rounding = 1e-4 * np.abs(training.values).max()
    assert (np.abs(mean - training.values) <= 5 * np.sqrt(variance) + rounding).all()
    assert np.isfinite(cross_validate_emulator(emulator, fit, training, generator).widening_factor)
