"""TMCMC against exact posteriors. Some cases also run the GP calibration, as a cross-check."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.calibration.tmcmc import TransitionalMCMC
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.observations import ObservedOutput
from tests.support.calibration import (
    assert_posterior_matches,
    build_decay_problem,
    build_linear_gaussian_problem,
    build_problem,
    build_three_mode_problem,
    get_error_codes,
    integrate_on_grid,
    run_gp_calibration,
    simulate_decay,
    simulate_truncated_decay,
)
from tests.support.shuffling_simulator import ShufflingSimulator


def run_tmcmc(problem, seed=0, chain_count=400, **fields):
    return run_algorithm(TransitionalMCMC(seed, chain_count, **fields), problem)


@pytest.mark.parametrize("dimension", [1, 10])
def test_evidence_is_unbiased_with_calibrated_error(dimension):
    problem, expected = build_linear_gaussian_problem(dimension)
    posteriors = [run_tmcmc(problem, seed, 250) for seed in range(16)]
    errors = np.array([posterior.log_evidence - expected[2] for posterior in posteriors])
    standard_error = np.mean([posterior.log_evidence_error for posterior in posteriors])
    assert standard_error < 0.02
    assert abs(errors.mean()) < 3 * standard_error / np.sqrt(len(errors))
    # The 99.8% interval of the standard deviation of 16 normal samples.
    assert 0.5 * standard_error < errors.std() < 1.6 * standard_error
    assert_posterior_matches(posteriors[0], expected, 0.15, 4 * standard_error)


@pytest.mark.parametrize("method", [run_tmcmc, run_gp_calibration])
@pytest.mark.parametrize("seed", [0, 1])
def test_narrow_modes_have_exact_weights(method, seed):
    problem, edges, weights = build_three_mode_problem()
    samples = method(problem, seed).samples["a"]
    np.testing.assert_allclose(np.histogram(samples, edges)[0] / len(samples), weights, atol=0.04)


@pytest.mark.parametrize(("method", "tolerance"), [(run_tmcmc, 0.1), (run_gp_calibration, 0.3)])
def test_failure_region_is_excluded(method, tolerance):
    problem = build_decay_problem(simulate_truncated_decay)
    expected = integrate_on_grid(problem, simulate_truncated_decay, 600)
    assert_posterior_matches(method(problem), expected, tolerance, 1.3 * tolerance)


@pytest.mark.parametrize(("method", "run_count"), [(run_tmcmc, 1200), (run_gp_calibration, 16)])
def test_failing_solver_stops_after_initial_design(method, run_count):
    problem = build_decay_problem(lambda points: np.nan * simulate_decay(points))
    with pytest.raises(MethodError, match=f"failed at {run_count} of the first {run_count}"):
        method(problem)


@pytest.mark.parametrize(
    ("method", "tolerance"),
    [(partial(run_tmcmc, chain_count=1000), 0.1), (run_gp_calibration, 0.4)],
)
def test_stochastic_solver_adds_variance_of_replica_mean(method, tolerance):
    generator = np.random.default_rng(0)
    problem = build_problem(
        lambda points: points + 0.4 * generator.standard_normal(points.shape),
        ["-3:3"],
        ObservedOutput("y", [0.5], 0.1),
        replica_count=4,
        is_stochastic=True,
    )
    posterior, expected = method(problem), ([0.5], [np.hypot(0.1, 0.2)], -np.log(6))
    assert posterior.converged
    assert_posterior_matches(posterior, expected, tolerance, tolerance)


def test_curved_ridges_do_not_narrow_posterior():
    def simulate(points):
        return points[:, 1::2] - points[:, ::2] ** 2

    single_ridge = build_problem(simulate, ["-2:2", "-1:3"], ObservedOutput("y", [0.4], 0.15))
    _, stds, _ = integrate_on_grid(single_ridge, simulate)
    problem = build_problem(simulate, ["-2:2", "-1:3"] * 3, ObservedOutput("y", [0.4] * 3, 0.15))
    samples = [run_tmcmc(problem, seed, 250).samples for seed in range(3)]
    actual = np.sqrt(
        np.mean([np.mean(by_name[name] ** 2) for by_name in samples for name in "ace"])
    )
    # Proposals fitted to a chain's own ancestors give 0.9.
    assert actual / stds[0] == pytest.approx(1, abs=0.07)


def test_inactive_parameters_retain_their_priors():
    reduced, priors = build_decay_problem(), ["0.5:3", "0.2:2", *["0:1"] * 16]
    means, stds, log_evidence = integrate_on_grid(reduced, simulate_decay)
    posterior = run_tmcmc(build_problem(simulate_decay, priors, *reduced.likelihood.observations))
    expected = [*means, *[0.5] * 16], [*stds, *[12**-0.5] * 16], log_evidence
    assert_posterior_matches(posterior, expected, 0.12)
    assert posterior.converged


def test_stage_limit_is_an_error_without_evidence():
    posterior = run_tmcmc(build_decay_problem(), max_stages=1)
    assert get_error_codes(posterior) == ["temperature"]
    assert np.isnan(posterior.log_evidence)


def test_result_is_independent_of_completion_order():
    problem = build_decay_problem(replica_count=2)
    simulator = ShufflingSimulator(problem.simulator.space, lambda x, _: {"y": simulate_decay(x)})
    ordered = run_tmcmc(problem, chain_count=30)
    shuffled = run_tmcmc(replace(problem, simulator=simulator), chain_count=30)
    assert simulator.ticket_count > 0
    np.testing.assert_array_equal(ordered.samples["b"], shuffled.samples["b"])
    assert ordered.log_evidence == shuffled.log_evidence
