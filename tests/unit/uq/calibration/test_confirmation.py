"""Inputs that once gave a wrong posterior with a passed check, and the checks that prevent it."""

from types import SimpleNamespace

import numpy as np
import pytest

from fabneso_plus.uq.calibration.confirmation import Confirmation, SurrogateAnswer
from fabneso_plus.uq.calibration.laplace import LaplaceApproximation
from fabneso_plus.uq.calibration.tmcmc import TransitionalMCMC
from fabneso_plus.uq.calibration.weighted_sample import PrecisionCriteria, WeightedSample
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.distributions import parse_value
from fabneso_plus.uq.core.observations import ObservedOutput
from tests.support.calibration import (
    assert_posterior_matches,
    build_linear_gaussian_problem,
    build_problem,
    integrate_on_grid,
    run_gp_calibration,
)


def simulate_box_bod(points):
    return points[:, :1] * (1 - np.exp(-points[:, 1:] * np.array([1, 2, 3, 5, 7, 10])))


@pytest.mark.parametrize(
    "calibrate",
    [
        lambda problem: run_gp_calibration(problem, seed=5),
        lambda problem: run_algorithm(TransitionalMCMC(0), problem),
        lambda problem: run_algorithm(LaplaceApproximation(3000), problem),
    ],
    ids=["gp", "tmcmc", "laplace"],
)
def test_thin_tails_of_box_bod_have_exact_weight(calibrate):
    noise = parse_value("noise", "loguniform:1:100")
    observed = ObservedOutput("y", [109, 149, 149, 191, 213, 224], noise)
    problem = build_problem(simulate_box_bod, ["1:1000", "loguniform:0.01:10"], observed)
    posterior = calibrate(problem)
    assert_posterior_matches(posterior, integrate_on_grid(problem, simulate_box_bod, 200), 0.2)
    assert posterior.converged


@pytest.mark.parametrize("is_real", [True, False])
def test_light_mode_is_run_and_corrected_if_false(is_real):
    """The refitted emulator ignores the new runs, so only their own weights can reveal it."""
    positions = np.random.default_rng(0).standard_normal((4000, 1))
    positions[:40] += 30
    answer = SurrogateAnswer(
        positions, np.zeros(4000), WeightedSample.create_uniform(positions), 0, np.zeros(4)
    )
    batch = Confirmation().select_batch(answer, np.zeros((1, 1)), 4)
    assert 0 < (batch > 20).sum() < 4
    refitted = SimpleNamespace(
        compute_log_likelihood=lambda rows: np.zeros(len(rows)),
        training_rows=np.arange(4),
        positions=batch,
        log_likelihoods=np.where((batch[:, 0] > 20) & (not is_real), -50.0, 0.0),
    )
    correction = Confirmation().estimate_correction(answer, refitted, is_stochastic=False)
    assert correction < 1e-9 if is_real else correction > 0.5


@pytest.mark.parametrize(("offset", "is_error"), [(0.0, False), (0.5, True)])
def test_halves_that_disagree_are_an_error(offset, is_error):
    points = np.random.default_rng(0).standard_normal((4000, 2))
    points[::2, 0] += offset
    error, halves = PrecisionCriteria().check_sample(WeightedSample.create_uniform(points))
    assert not error.is_error
    assert halves.value == pytest.approx(offset, abs=0.1)
    assert halves.is_error == is_error


def test_monte_carlo_errors_match_scatter_over_seeds():
    problem, (means, stds, _) = build_linear_gaussian_problem(3)
    scores = []
    for seed in range(10):
        posterior = run_algorithm(TransitionalMCMC(seed, 100), problem)
        samples, errors = posterior.stack_samples("abc"), list(posterior.moment_errors.values())
        scores.append([samples.mean(0) - means, samples.std(0) - stds] / np.transpose(errors))
    # The root mean square of 60 unit normals has a standard error of 0.09.
    assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=0.3)


def test_almost_certain_integer_passes_precision_checks():
    points = np.append(np.full(999, 3.0), 4.0)[:, None]
    sample = WeightedSample.create_uniform(points).reweight(-30.0 * (points[:, 0] - 3))
    assert not any(check.is_error for check in PrecisionCriteria().check_sample(sample))
