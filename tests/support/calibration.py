"""Small problems whose posteriors are known exactly."""

from dataclasses import replace
from string import ascii_lowercase

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from fabneso_plus.uq.calibration.active_learning import ActiveLearningCalibration
from fabneso_plus.uq.calibration.gp_refinement import GPRefinement
from fabneso_plus.uq.calibration.likelihood import Likelihood
from fabneso_plus.uq.calibration.problem import CalibrationProblem
from fabneso_plus.uq.calibration.surrogate_posterior import SurrogateSettings
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.observations import Observations, ObservedOutput
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import FunctionSimulator, Runs
from fabneso_plus.uq.sampling.designs import build_tensor_product

TIMES = np.linspace(0, 3, 30)


def simulate_decay(points):
    return points[:, :1] * np.exp(-points[:, 1:2] * TIMES)


def simulate_truncated_decay(points):
    """It fails on one side of a line through the posterior of `build_decay_problem`."""
    return np.where(points[:, 1:] > 0.98, np.nan, simulate_decay(points))


def simulate_three_roots(points):
    """Three narrow modes that differ in the first parameter alone."""
    a, b, c = points.T[:, :, None]
    return (a**3 - 1.5 * a) * np.cos(TIMES) + b * TIMES / 3 + np.exp(c * TIMES**2 / 9)


def build_three_mode_problem():
    """Return the problem, the edges between its modes, and their weights."""
    data = simulate_three_roots(np.array([[0.2, 0.3, 0.2]]))[0]
    roots = np.sort(np.roots([1, 0, -1.5, 0.292]))
    weights = 1 / np.abs(3 * roots**2 - 1.5)
    problem = build_problem(
        simulate_three_roots, ["-2:2", "-1:1", "-1:1"], ObservedOutput("y", data, 0.015)
    )
    return problem, [-2, -0.5, 0.6, 2], weights / weights.sum()


def generate_data(model, truth, std, seed=0):
    exact = model(np.array([truth], dtype=float))[0]
    return exact + std * np.random.default_rng(seed).standard_normal(len(exact))


def build_problem(model, priors, observed, smooth=False, **fields):
    space = ParameterSpace.parse(**dict(zip(ascii_lowercase, priors, strict=False)))
    simulator = FunctionSimulator(space, lambda points, _: {"y": model(points)})
    return CalibrationProblem(simulator, Likelihood(Observations((observed,)), smooth), **fields)


def build_decay_problem(model=simulate_decay, **fields):
    return build_problem(
        model,
        ["0.5:3", "0.2:2"],
        ObservedOutput("y", generate_data(simulate_decay, (2, 1), 0.05), 0.05),
        **fields,
    )


def integrate_on_grid(problem, model, point_count=300):
    """Return the posterior's means, standard deviations and log evidence, by the midpoint rule."""
    space = problem.simulator.space
    points = space.map_from_unit_cube(
        build_tensor_product([(np.arange(point_count) + 0.5) / point_count] * space.dimension)
    )
    log_likelihoods = problem.likelihood(model(points))
    weights = np.exp(log_likelihoods - logsumexp(log_likelihoods))
    mean = weights @ points
    return (
        mean,
        np.sqrt(weights @ (points - mean) ** 2),
        logsumexp(log_likelihoods) - np.log(len(log_likelihoods)),
    )


def build_linear_gaussian_problem(dimension, noise=0.1):
    """Return a conjugate problem with unit normal priors, and its exact answer."""
    matrix = np.random.default_rng(dimension).standard_normal((dimension + 5, dimension))
    data = generate_data(lambda points: points @ matrix.T, np.full(dimension, 0.5), noise)
    priors = ["normal:0:1"] * dimension
    problem = build_problem(
        lambda points: points @ matrix.T, priors, ObservedOutput("y", data, noise)
    )
    covariance = np.linalg.inv(np.eye(dimension) + matrix.T @ matrix / noise**2)
    marginal = stats.multivariate_normal(cov=matrix @ matrix.T + noise**2 * np.eye(len(data)))
    mean = covariance @ matrix.T @ data / noise**2
    return problem, (mean, np.sqrt(covariance.diagonal()), marginal.logpdf(data))


def assert_posterior_matches(posterior, exact, tolerance=0.1, evidence=0.15):
    means, stds, log_evidence = exact
    samples = np.column_stack(list(posterior.samples.values()))[:, : len(means)]
    np.testing.assert_allclose((samples.mean(axis=0) - means) / stds, 0, atol=tolerance)
    np.testing.assert_allclose(samples.std(axis=0) / stds, 1, atol=tolerance)
    np.testing.assert_allclose(posterior.log_evidence, log_evidence, atol=evidence)


def add_existing_runs(problem, model, positions):
    points = problem.prior.map_to_points(positions)
    runs = Runs(points, {"y": model(points)}, np.ones(len(points), dtype=bool))
    return replace(problem, existing_runs=runs)


def run_gp_calibration(problem, seed=0, max_points=200, target="outputs", **fields):
    strategy = GPRefinement(SurrogateSettings(target))
    return run_algorithm(ActiveLearningCalibration(strategy, max_points, seed, **fields), problem)


def get_error_codes(posterior):
    return [diagnostic.code for diagnostic in posterior.diagnostics if diagnostic.is_error]
