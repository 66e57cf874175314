import numpy as np
import pytest

from fabneso_plus.uq.calibration.laplace import LaplaceApproximation
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.observations import ObservedOutput
from tests.support.calibration import (
    TIMES,
    assert_posterior_matches,
    build_decay_problem,
    build_linear_gaussian_problem,
    build_problem,
    build_three_mode_problem,
    generate_data,
    get_error_codes,
    integrate_on_grid,
    simulate_decay,
    simulate_truncated_decay,
)


def run_laplace(problem, max_points=5000):
    return run_algorithm(LaplaceApproximation(max_points), problem)


@pytest.mark.parametrize("dimension", [1, 5])
def test_conjugate_posterior_is_exact(dimension):
    problem, exact = build_linear_gaussian_problem(dimension)
    posterior = run_laplace(problem)
    assert_posterior_matches(posterior, exact, tolerance=0.06, evidence=1e-5)
    np.testing.assert_allclose(list(posterior.details["optimum"].values()), exact[0], atol=1e-7)
    assert posterior.converged


def test_budget_is_respected():
    problem = build_decay_problem()
    run_laplace(problem, LaplaceApproximation(0).count_min_points(2))
    assert problem.simulator.run_count <= LaplaceApproximation(0).count_min_points(2)


def test_random_failures_are_tolerated():
    generator = np.random.default_rng(0)
    problem = build_decay_problem(
        lambda points: np.where(
            generator.random((len(points), 1)) < 0.15, np.nan, simulate_decay(points)
        )
    )
    assert_posterior_matches(run_laplace(problem), integrate_on_grid(problem, simulate_decay))


def test_stochastic_solver_converges():
    generator = np.random.default_rng(0)
    problem = build_decay_problem(
        lambda points: (
            simulate_decay(points) + 0.02 * generator.standard_normal((len(points), len(TIMES)))
        ),
        replica_count=4,
        is_stochastic=True,
    )
    # The variance of the mean of four replicas adds to the noise's.
    data = generate_data(simulate_decay, (2, 1), 0.05)
    exact = build_problem(
        simulate_decay, ["0.5:3", "0.2:2"], ObservedOutput("y", data, np.hypot(0.05, 0.01))
    )
    posterior = run_laplace(problem)
    assert_posterior_matches(posterior, integrate_on_grid(exact, simulate_decay), 0.15)
    assert posterior.converged


@pytest.mark.parametrize(
    ("model", "priors", "key"),
    [
        (simulate_decay, ["0.5:1.9", "0.2:2"], "on_bound"),
        (lambda points: simulate_decay(points[:, [0, 0]] / [1, 2]), ["0.5:3", "0:1"], "corrected"),
        (
            lambda points: (
                simulate_decay(points) + 0 * simulate_truncated_decay(points - [0, 0.06])
            ),
            ["0.5:3", "0.2:2"],
            "cut_by_failures",
        ),
    ],
)
def test_non_gaussian_posterior_is_corrected(model, priors, key):
    problem = build_problem(
        model, priors, ObservedOutput("y", generate_data(simulate_decay, (2, 1), 0.05), 0.05)
    )
    posterior = run_laplace(problem)
    assert_posterior_matches(posterior, integrate_on_grid(problem, model, 500), 0.15, 0.2)
    assert posterior.details[key]
    assert posterior.converged


def test_non_gaussian_posterior_without_budget_is_an_error():
    problem = build_problem(lambda x: np.tanh(x), ["-20:20"], ObservedOutput("y", [0.8], 0.1))
    assert get_error_codes(run_laplace(problem, LaplaceApproximation(0).count_min_points(1)))


def test_other_optimum_is_reported():
    assert "other_optimum" in get_error_codes(run_laplace(build_three_mode_problem()[0]))


def test_cma_es_handles_quantised_output():
    problem = build_decay_problem(lambda points: np.round(simulate_decay(points), 3))
    posterior = run_laplace(problem)
    assert len(posterior.history) > 1
    assert_posterior_matches(posterior, integrate_on_grid(problem, simulate_decay), tolerance=0.2)
