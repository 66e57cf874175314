"""The ensemble smoother against exact and MCMC posteriors."""

from dataclasses import replace

import numpy as np
import pytest

from fabneso_plus.uq.core.distributions import Distribution
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from testbed.field_problems import FieldProblem, simulate_block_means
from testbed.smoother import build_field_space, compute_errors, run_smoother


@pytest.mark.parametrize(("model", "max_error"), [("linear", 0.05), ("darcy", 0.15)])
def test_posterior_matches_reference(model, max_error):
    problem = FieldProblem.create(model, truth_seed=3)
    reference = problem.compute_reference(step_count=300)
    posterior, samples = run_smoother(problem, 200)
    error, spread = compute_errors(samples.mean(axis=0), samples.std(axis=0), reference)
    assert error < max_error
    assert spread == pytest.approx(1, abs=0.06)
    assert posterior.converged
    assert posterior.fits_data


def test_failed_runs_do_not_bias_posterior():
    problem, generator = FieldProblem.create("linear"), np.random.default_rng(0)

    def simulate(fields):
        is_failed = generator.random((len(fields), 1)) < 0.3
        return np.where(is_failed, np.nan, simulate_block_means(fields))

    posterior, samples = run_smoother(replace(problem, simulate=simulate), 200)
    errors = compute_errors(samples.mean(axis=0), samples.std(axis=0), problem.compute_reference())
    assert errors == pytest.approx((0, 1), abs=0.05)
    assert sum(row["failed"] for row in posterior.history) > 40


def test_more_unknowns_than_runs():
    space = build_field_space({"x": [0, 1, 24], "y": [0, 1, 24]}, length=0.2)
    factor, generator = space.dependences[0].cholesky_factors[0], np.random.default_rng(0)
    points = np.array(space.fields[0].coordinates)
    distances = np.linalg.norm(points[:, None] - generator.random((15, 2)), axis=2)
    weights = np.exp(-((distances / 0.15) ** 2))
    weights /= weights.sum(axis=0)
    data = factor @ generator.standard_normal(len(factor)) @ weights + generator.normal(0, 0.05, 15)
    covariances = factor @ factor.T @ weights
    gain = covariances @ np.linalg.inv(weights.T @ covariances + 0.05**2 * np.eye(15))
    reference = gain @ data, np.sqrt(1 - np.sum(gain * covariances, axis=1))
    problem = FieldProblem(lambda fields: fields @ weights, 0.05, data)
    samples = run_smoother(problem, 200, space=space)[1]
    errors = compute_errors(samples.mean(axis=0), samples.std(axis=0), reference)
    assert errors == pytest.approx((0, 1), abs=0.1)


def test_noise_level_is_inferred():
    times, generator = np.linspace(0, 1, 200), np.random.default_rng(0)
    data = 0.5 - times + generator.normal(0, 0.03, 200)
    noise = Distribution("loguniform", (0.001, 1.0))
    problem = FieldProblem(lambda points: points[:, :1] + points[:, 1:] * times, noise, data)
    space = ParameterSpace.parse(a="normal:0:1", b="normal:0:1")
    posterior, samples = run_smoother(problem, 40, space=space)
    assert posterior.samples["noise_std.y"].mean() == pytest.approx(0.03, rel=0.15)
    assert samples[:, 1].std() == pytest.approx(0.03 * (12 / 200) ** 0.5, rel=0.2)


def test_bimodal_posterior_is_not_converged():
    problem = FieldProblem(lambda points: points**2, 0.02, np.array([1.0]))
    space = ParameterSpace.parse(a="normal:0:1")
    assert not run_smoother(problem, 200, space=space)[0].converged


def test_model_error_fails_fit_check():
    problem = FieldProblem(lambda points: points * [1, 1], 0.1, np.array([1.0, -1.0]))
    assert not run_smoother(problem, 40, space=ParameterSpace.parse(a="normal:0:1"))[0].fits_data
