import numpy as np
import pytest

from fabneso_plus.uq.core.distributions import parse_value
from fabneso_plus.uq.core.observations import ObservedOutput
from tests.support.calibration import (
    TIMES,
    add_existing_runs,
    assert_posterior_matches,
    build_decay_problem,
    build_linear_gaussian_problem,
    build_problem,
    generate_data,
    get_error_codes,
    integrate_on_grid,
    run_gp_calibration,
    simulate_decay,
)


@pytest.mark.parametrize(("target", "max_runs"), [("outputs", 32), ("log_density", 72)])
def test_posterior_and_evidence_match_quadrature(target, max_runs):
    problem = build_decay_problem()
    posterior = run_gp_calibration(problem, target=target)
    assert_posterior_matches(posterior, integrate_on_grid(problem, simulate_decay))
    assert posterior.converged
    assert posterior.fits_data
    assert problem.simulator.run_count <= max_runs


def test_ten_parameters_with_unbounded_priors():
    problem, exact = build_linear_gaussian_problem(10)
    assert_posterior_matches(run_gp_calibration(problem), exact)
    assert problem.simulator.run_count <= 64


def test_mode_weights_match_exact():
    def model(points):
        return simulate_decay(np.column_stack([points[:, 0], (points[:, 1] - 0.2) ** 2]))

    problem = build_problem(
        model,
        ["0.5:3", "normal:0.6:1"],
        ObservedOutput("y", generate_data(simulate_decay, (2, 1), 0.05), 0.05),
    )
    posterior = run_gp_calibration(problem)
    assert_posterior_matches(posterior, integrate_on_grid(problem, model, 600))
    assert np.mean(posterior.samples["b"] > 0) == pytest.approx(1 / (1 + np.exp(-0.8)), abs=0.04)


def test_curved_ridge():
    def model(points):
        return points[:, 1:] - points[:, :1] ** 2

    problem = build_problem(model, ["-2:2", "-1:3"], ObservedOutput("y", [0.4], 0.05))
    assert_posterior_matches(run_gp_calibration(problem), integrate_on_grid(problem, model))


def test_single_parameter_with_inferred_noise():
    def model(points):
        return np.sin(points * TIMES)

    data = generate_data(model, (2.0,), 0.1)
    problem = build_problem(
        model, ["0:4"], ObservedOutput("y", data, parse_value("noise", "loguniform:1e-3:10"))
    )
    posterior = run_gp_calibration(problem)
    assert_posterior_matches(posterior, integrate_on_grid(problem, model, 2000))
    scatter = np.std(data - np.sin(2 * TIMES))
    assert posterior.samples["noise_std.y"].mean() == pytest.approx(scatter, rel=0.08)


def test_fine_structure_is_resolved():
    def simulate_oscillation(points):
        return simulate_decay(points) + 0.02 * np.sin(150 * points[:, 1:]) * np.cos(7 * TIMES)

    problem = build_decay_problem(simulate_oscillation)
    exact = integrate_on_grid(problem, simulate_oscillation, 600)
    assert_posterior_matches(run_gp_calibration(problem), exact)
    assert abs(integrate_on_grid(problem, simulate_decay)[2] - exact[2]) > 0.2


def test_integer_parameter():
    problem = build_problem(
        simulate_decay,
        ["integer:1:5", "0.2:2"],
        ObservedOutput("y", generate_data(simulate_decay, (2, 1), 0.8), 0.8),
    )
    posterior = run_gp_calibration(problem)
    assert_posterior_matches(posterior, integrate_on_grid(problem, simulate_decay))
    assert not (posterior.samples["a"] % 1).any()


def test_exhausted_budget_is_an_error():
    posterior = run_gp_calibration(build_decay_problem(), max_points=8)
    assert "run_budget" in get_error_codes(posterior)


def test_existing_runs_replace_initial_design():
    problem = build_decay_problem()
    positions = problem.prior.draw_samples(60, np.random.default_rng(0))
    posterior = run_gp_calibration(add_existing_runs(problem, simulate_decay, positions))
    assert_posterior_matches(posterior, integrate_on_grid(problem, simulate_decay))
    assert problem.simulator.run_count <= 16


def test_random_failures_are_tolerated():
    generator = np.random.default_rng(0)

    def simulate_random_failures(points):
        return np.where(generator.random((len(points), 1)) < 0.25, np.nan, simulate_decay(points))

    problem = build_decay_problem(simulate_random_failures)
    assert_posterior_matches(
        run_gp_calibration(problem), integrate_on_grid(problem, simulate_decay)
    )


def test_discrepancy_corrects_overconfident_posterior():
    """The machine of Brynjarsdottir and O'Hagan (2014), whose friction the model leaves out."""
    effort = np.linspace(0.2, 4, 60)
    data = generate_data(lambda truth: truth * effort / (1 + effort / 20), (0.65,), 0.01)
    observed = ObservedOutput("y", data, 0.01)
    problems = [
        build_problem(lambda a: a * effort, ["0:2"], observed, is_smooth)
        for is_smooth in (False, True)
    ]
    plain, smooth = map(run_gp_calibration, problems)
    assert abs(plain.samples["a"].mean() - 0.65) > 50 * plain.samples["a"].std()
    assert not plain.fits_data
    grid = np.linspace(0, 2, 4001)
    log_density = problems[1].likelihood(grid[:, None] * effort)
    cumulative = np.cumsum(np.exp(log_density - log_density.max()))
    exact_tail = 1 - np.interp(0.65, grid, cumulative) / cumulative[-1]
    # The friction is nearly a change of slope, so even the exact posterior has the truth in a tail.
    assert exact_tail > 0.02
    assert (smooth.samples["a"] > 0.65).mean() == pytest.approx(exact_tail, abs=0.012)
    assert smooth.samples["a"].std() < 0.15
    assert smooth.fits_data
    assert smooth.log_evidence > plain.log_evidence + 50


def test_inferred_noise_does_not_mask_misfit():
    data = generate_data(lambda truth: truth * TIMES**2, (1.0,), 0.05)
    observed = ObservedOutput("y", data, parse_value("noise", "loguniform:1e-3:10"))
    (fit,) = run_gp_calibration(build_problem(lambda a: a * TIMES, ["0:5"], observed)).fits.values()
    assert fit.check_residuals().code == "residual_correlation"
    assert not fit.is_good
    assert fit.p_value > fit.min_p_value
