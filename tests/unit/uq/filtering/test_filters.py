from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.stats import norm

from config_files.lorenz63.model import advance as lorenz63
from config_files.lorenz96.model import advance as lorenz96
from fabneso_plus.errors import MethodError
from fabneso_plus.uq.core.diagnostics import has_errors
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.filtering.base import FilterProblem
from fabneso_plus.uq.filtering.covariances import DenseCovariance, DiagonalCovariance
from fabneso_plus.uq.filtering.diagnostics import FilterAssessment, compute_rmse
from fabneso_plus.uq.filtering.localization import Localization
from fabneso_plus.uq.filtering.model import StateSpaceModel
from fabneso_plus.workflows.assimilation.assimilation import FILTERS, list_filter_fields
from tests.support.filter_models import (
    LINEAR,
    TRANSITION,
    build_ring_model,
    compute_exact_posterior,
    run_filter,
    simulate_data,
)

WITH_MEMBERS = [name for name in FILTERS if "member_count" in list_filter_fields(name)]
_, OBSERVATIONS = simulate_data(LINEAR, 15)
OBSERVATIONS[4], OBSERVATIONS[8, 0], OBSERVATIONS[9, 1] = np.nan, np.nan, np.nan
MEANS, VARIANCES, LOG_LIKELIHOOD = compute_exact_posterior(OBSERVATIONS)


def build_scalar_model(advance, mean=0.0, std=1.0, noise=0.0, error=1.0):
    one, origin = np.ones(1), np.zeros((1, 1))
    covariances = DiagonalCovariance(std * one), DiagonalCovariance(noise * one)
    localization = Localization(origin, origin, np.zeros(1))
    return StateSpaceModel(advance, mean * one, *covariances, np.eye(1), error * one, localization)


@pytest.mark.parametrize("name", ["kalman", "extended_kalman"])
def test_kalman_filters_are_exact_on_linear_model(name):
    actual = run_filter(name, LINEAR, OBSERVATIONS)
    assert actual["mean"] == pytest.approx(MEANS, abs=1e-9)
    assert actual["variance"] == pytest.approx(VARIANCES, abs=1e-9)
    assert actual["log_likelihood"].sum() == pytest.approx(LOG_LIKELIHOOD, abs=1e-9)


def compute_scaled_errors(name, model, member_count, **settings):
    """Root-mean-square errors of the means, variances and log likelihood, times root N."""
    squares = []
    for seed in range(6):
        actual = run_filter(name, model, OBSERVATIONS, member_count, seed=seed, **settings)
        squares.append(
            [
                np.mean((actual["mean"] - MEANS) ** 2 / VARIANCES),
                np.mean((actual["variance"] / VARIANCES - 1) ** 2),
                (actual["log_likelihood"].sum() - LOG_LIKELIHOOD) ** 2 / len(OBSERVATIONS),
            ]
        )
    return np.sqrt(member_count * np.mean(squares, axis=0))


@pytest.mark.parametrize("member_count", [100, 1000, 10_000])
@pytest.mark.parametrize("name", WITH_MEMBERS)
def test_error_scales_as_inverse_root_of_members(name, member_count):
    bound = 12 if name == "bootstrap" else 3.5
    assert np.all(compute_scaled_errors(name, LINEAR, member_count, window=3) < bound)


def test_error_bound_rejects_misspecified_noise():
    misspecified = replace(LINEAR, error_std=1.1 * LINEAR.error_std)
    assert np.all(compute_scaled_errors("optimal", misspecified, 10_000)[:2] > 3.5)


@pytest.mark.parametrize("name", ["bootstrap", "optimal"])
def test_likelihood_is_unbiased(name):
    actual = [
        run_filter(name, LINEAR, OBSERVATIONS[:3], 10, seed=seed)["log_likelihood"]
        for seed in range(600)
    ]
    ratios = np.exp(np.sum(actual, axis=1) - compute_exact_posterior(OBSERVATIONS[:3])[2])
    assert ratios.mean() == pytest.approx(1, abs=4 * ratios.std() / np.sqrt(len(ratios)))


@pytest.mark.parametrize("name", FILTERS)
def test_sparse_operator_matches_dense(name):
    dense = run_filter(name, LINEAR, OBSERVATIONS, 20)
    actual = run_filter(
        name, replace(LINEAR, operator=sparse.csr_array(LINEAR.operator)), OBSERVATIONS, 20
    )
    for key in ("mean", "variance", "sensors", "log_likelihood"):
        assert actual[key] == pytest.approx(dense[key], abs=1e-6)


@pytest.mark.parametrize("name", FILTERS)
def test_results_are_invariant_to_units(name):
    units = np.array([1e18, 1, 1e-9])
    scaled = replace(
        LINEAR,
        dynamics=lambda states, points, step: states / units @ TRANSITION.T * units,
        initial_mean=LINEAR.initial_mean * units,
        initial=DiagonalCovariance(LINEAR.initial.std * units),
        noise=DenseCovariance(LINEAR.noise.matrix * np.outer(units, units)),
        operator=LINEAR.operator / units,
    )
    plain, actual = (
        run_filter(name, LINEAR, OBSERVATIONS, 20),
        run_filter(name, scaled, OBSERVATIONS, 20),
    )
    assert actual["mean"] / units == pytest.approx(plain["mean"], abs=1e-6)


def test_3dvar_minimises_cost():
    background = DenseCovariance(np.array([[2, 1, 0], [1, 2, 0.5], [0, 0.5, 1]]))
    actual = run_filter("3dvar", LINEAR, OBSERVATIONS[:1], background=background)
    scaled = LINEAR.operator / LINEAR.error_std[:, None]
    precision = np.linalg.inv(background.matrix)
    covariance = np.linalg.inv(precision + scaled.T @ scaled)
    information = precision @ TRANSITION @ LINEAR.initial_mean + scaled.T @ (
        OBSERVATIONS[0] / LINEAR.error_std
    )
    assert actual["mean"][0] == pytest.approx(covariance @ information)
    assert actual["variance"][0] == pytest.approx(np.diag(covariance))


def test_strong_4dvar_is_exact_only_without_noise():
    perfect = replace(LINEAR, noise=DiagonalCovariance(np.zeros(3)))
    observations = simulate_data(perfect, 6)[1]
    actual = run_filter("4dvar", perfect, observations, 5000, window=3, constraint="strong")
    assert actual["mean"] == pytest.approx(
        run_filter("kalman", perfect, observations)["mean"], abs=0.04
    )
    strong = run_filter("4dvar", LINEAR, OBSERVATIONS, 5000, window=5, constraint="strong")
    assert np.abs(strong["mean"] - MEANS).max() > 0.3


def test_4dvar_converges_to_nonlinear_mode():
    model = build_scalar_model(lambda states, points, step: np.exp(states), error=0.05)
    starts = np.linspace(-5, 5, 100_001)
    density = norm.pdf(starts) * norm.pdf(8, np.exp(starts), 0.05)
    actual = run_filter("4dvar", model, np.array([[8.0]]), 50, inflation=1)
    assert actual["mean"].item() == pytest.approx(np.exp(starts[density.argmax()]), abs=0.01)
    assert actual["stage_count"].item() > 2


def test_kalman_rejects_nonlinear_and_accepts_time_varying_model():
    with pytest.raises(MethodError, match="not linear at step 1"):
        run_filter(
            "kalman", replace(LINEAR, dynamics=lambda states, *_: np.sin(states)), OBSERVATIONS
        )
    changing = replace(LINEAR, dynamics=lambda states, _, step: states * np.cos(step) + step)
    expected = run_filter("extended_kalman", changing, OBSERVATIONS)["mean"]
    assert run_filter("kalman", changing, OBSERVATIONS)["mean"] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["bootstrap", "optimal", "tempered", "local"])
def test_particle_filters_resolve_bimodal_posterior(name):
    model = build_scalar_model(lambda states, *_: 2 * np.sign(states), noise=0.3, error=1.5)
    grid = np.linspace(-6, 6, 2001)
    density = (norm.pdf(grid, 2, 0.3) + norm.pdf(grid, -2, 0.3)) * norm.pdf(1, grid, 1.5)
    mean = grid @ density / density.sum()
    assert run_filter(name, model, np.ones((1, 1)), 10_000)["mean"].item() == pytest.approx(
        mean, abs=0.06
    )
    assert abs(run_filter("enkf", model, np.ones((1, 1)), 10_000)["mean"].item() - mean) > 0.5


def test_tempering_avoids_collapse_without_extra_runs():
    sizes = []

    def advance(states, points, step):
        sizes.append(len(states))
        return states @ TRANSITION.T

    precise = replace(
        LINEAR,
        dynamics=advance,
        noise=DiagonalCovariance(np.full(3, 1e-3)),
        error_std=np.full(2, 1e-3),
    )
    observations = simulate_data(precise, 4)[1]
    reference = run_filter("kalman", precise, observations)
    assert run_filter("optimal", precise, observations, 500)["ess"].min() < 2
    sizes.clear()
    actual = run_filter("tempered", precise, observations, 500)
    assert sizes == [500] * 4
    assert actual["stage_count"][0] > 3
    assert actual["ess"].min() > 60
    # Over these seeds the RMS error is 0.29 posterior standard deviations, and the mean variance
    # ratio is 0.95. The mean of ten scores has a standard error of 0.09.
    results = [run_filter("tempered", precise, observations, 500, seed=seed) for seed in range(10)]
    errors = np.array([result["mean"] for result in results]) - reference["mean"]
    scores = errors / np.sqrt(reference["variance"])
    ratios = np.array([result["variance"] for result in results]) / reference["variance"]
    assert np.sqrt(np.mean(scores**2)) < 0.35
    assert scores.mean(axis=0) == pytest.approx(0, abs=0.25)
    assert ratios.mean(axis=0) == pytest.approx(1, abs=0.3)
    assert ratios.mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("name", ["bootstrap", "optimal"])
@pytest.mark.parametrize("is_stochastic", [False, True])
def test_copies_reuse_run_unless_stochastic(name, is_stochastic):
    batches = []

    def advance(states, points, step):
        batches.append(states)
        return states @ TRANSITION.T

    actual = run_filter(
        name, replace(LINEAR, dynamics=advance, is_stochastic=is_stochastic), OBSERVATIONS, 200
    )
    if is_stochastic:
        assert {len(states) for states in batches} == {200}
    else:
        assert [len(np.unique(states, axis=0)) for states in batches] == list(map(len, batches))
        assert list(map(len, batches[1:])) == list(actual["distinct_count"][:-1])
        assert actual["distinct_count"].mean() < 170


@pytest.mark.parametrize("name", ["bootstrap", "optimal", "tempered"])
def test_failed_run_has_zero_weight(name):
    model = build_scalar_model(lambda states, *_: np.where(states > 0, states, np.nan), noise=0.01)
    actual = run_filter(name, model, np.full((1, 1), np.nan), 20_000)
    assert actual["mean"].item() == pytest.approx(np.sqrt(2 / np.pi), abs=0.03)
    assert actual["log_likelihood"].item() == pytest.approx(np.log(0.5), abs=0.03)


@pytest.mark.parametrize("name", WITH_MEMBERS)
def test_random_failures_leave_estimate_accurate(name):
    def advance(states, points, step):
        return np.where(states[:, :1] * 1e6 % 1 < 0.1, np.inf, states @ TRANSITION.T)

    actual = run_filter(name, replace(LINEAR, dynamics=advance), OBSERVATIONS, 20_000)
    tolerance = 0.15 if name == "bootstrap" else 0.1
    assert (actual["mean"] - MEANS) / np.sqrt(VARIANCES) == pytest.approx(0, abs=tolerance)
    assert actual["variance"] / VARIANCES == pytest.approx(1, abs=tolerance)


@pytest.mark.parametrize("name", [*WITH_MEMBERS, "extended_kalman"])
def test_parameter_posterior_matches_exact(name):
    def build_drift_model(drift):
        return build_scalar_model(lambda states, points, _: 0.5 * states + drift(points), noise=0.5)

    observations = simulate_data(build_drift_model(lambda _: 1.0), 30)[1]
    grid = np.linspace(0, 2, 3)
    log = [
        run_filter("kalman", build_drift_model(lambda _, d=d: d), observations)[
            "log_likelihood"
        ].sum()
        for d in grid
    ]
    curvature, slope, _ = np.polyfit(grid, log + norm.logpdf(grid, 0, 2), 2)
    mean, std = -slope / (2 * curvature), (-2 * curvature) ** -0.5
    model = build_drift_model(lambda points: points).augment_state(
        ParameterSpace.parse(drift="normal:0:2")
    )
    actual = run_filter(name, model, observations, 4000)["parameters"][-1, 0]
    expected = [mean, std, mean - 1.645 * std, mean, mean + 1.645 * std]
    assert actual == pytest.approx(expected, abs=0.25 * std)


def test_advance_state_leaves_earlier_states_unchanged():
    algorithm, problem = FILTERS["tempered"](member_count=20), FilterProblem(LINEAR, OBSERVATIONS)
    first = algorithm.advance_state(problem, algorithm.create_state(problem))
    second = algorithm.advance_state(problem, first)
    branch = algorithm.advance_state(FilterProblem(LINEAR, OBSERVATIONS + 1), first)
    repeated = algorithm.advance_state(problem, first)
    assert np.array_equal(repeated.estimates[2].mean, second.estimates[2].mean)
    assert not np.array_equal(branch.estimates[2].mean, second.estimates[2].mean)


@pytest.mark.parametrize(
    ("name", "member_count", "bound"),
    [("tempered", 200, 0.4), ("bootstrap", 500, 0.4), ("enkf", 10, 0.6), ("4dvar", 10, 0.4)],
)
def test_default_tuning_tracks_lorenz63(name, member_count, bound):
    model = build_ring_model(lorenz63, 3)
    truth, observations = simulate_data(model, 150)
    assert (
        compute_rmse(run_filter(name, model, observations, member_count)["mean"], truth)[30:].mean()
        < bound
    )


@pytest.mark.parametrize(
    ("name", "member_count", "is_tracking"),
    [
        ("local", 16, True),
        ("letkf", 8, True),
        ("enkf", 30, True),
        ("extended_kalman", 2, True),
        ("enkf", 8, False),
        ("bootstrap", 16, False),
    ],
)
def test_localization_tracks_lorenz96_with_few_members(name, member_count, is_tracking):
    model = build_ring_model(lorenz96, 40)
    truth, observations = simulate_data(model, 120)
    actual = run_filter(name, model, observations, member_count)
    error = compute_rmse(actual["mean"], truth)[60:].mean()
    assessment = FilterAssessment(np.arange(120), actual["ess"], actual["nis"], 40, member_count)
    assert error < 0.35 if is_tracking else error > 1
    assert has_errors(assessment.diagnostics) != is_tracking
    assert get_severity(assessment, "underdispersion") is None


def test_kernel_separates_copies_after_collapse():
    model = build_scalar_model(lambda states, *_: states, error=1e-4)
    actual = run_filter("bootstrap", model, np.array([[0.3], [np.nan]]), 100)
    assert actual["ess"][0] < 1.001
    assert actual["variance"][1] > 1e-5


def test_tempered_filter_tolerates_weak_noise():
    model = replace(build_ring_model(lorenz63, 3), noise=DiagonalCovariance(np.full(3, 1e-3)))
    truth, observations = simulate_data(model, 150)
    actual, degenerate = (
        run_filter(name, model, observations, 128) for name in ("tempered", "optimal")
    )
    assert compute_rmse(actual["mean"], truth)[30:].mean() < 0.4
    assert compute_rmse(degenerate["mean"], truth)[30:].mean() > 2


def test_tempered_filter_recovers_and_tolerates_outlier():
    model = build_ring_model(lorenz63, 3)
    truth, observations = simulate_data(model, 100)
    misinitialised = replace(
        model, initial_mean=-model.initial_mean, initial=DiagonalCovariance(np.full(3, 0.1))
    )
    actual = run_filter("tempered", misinitialised, observations, 200)
    assert compute_rmse(actual["mean"], truth)[60:].mean() < 0.5
    assert 0 < len(assess_misfits(actual["nis"] ** 0.5, 3).diverged_steps) < 40
    with_outlier = OBSERVATIONS.copy()
    with_outlier[6, 0] += 6
    actual = run_filter("tempered", LINEAR, with_outlier, 5000)
    assert actual["variance"][7:] == pytest.approx(VARIANCES[7:], rel=0.12)


@pytest.mark.parametrize("error", [1, 1e-4])
def test_local_filter_matches_kalman_with_wide_sensors(error):
    sensors = np.exp(-(((np.arange(30) - np.array([[4], [12], [20], [27]])) / 8) ** 2))
    model = build_ring_model(lambda states: 0.6 * states + 0.35 * np.roll(states, 1, axis=1), 30)
    model = replace(
        model,
        noise=DiagonalCovariance(np.full(30, 0.2)),
        operator=sensors,
        error_std=np.full(4, error),
        localization=replace(
            model.localization,
            sensor_points=model.localization.state_points[sensors.argmax(axis=1)],
        ),
    )
    observations = simulate_data(model, 15)[1]
    actual, reference = (
        run_filter("local", model, observations, 200),
        run_filter("kalman", model, observations),
    )
    assert np.mean((actual["mean"] - reference["mean"]) ** 2 / reference["variance"]) < 0.3**2
    assert np.median(actual["variance"] / reference["variance"]) == pytest.approx(1, abs=0.1)


def test_3dvar_uses_sensors_without_state_noise():
    model = replace(
        LINEAR, noise=DiagonalCovariance(np.array([0, 0.5, 0])), operator=np.eye(3)[[0, 2]]
    )
    actual = run_filter("3dvar", model, np.full((1, 2), 20.0))
    assert actual["mean"][0, [0, 2]] == pytest.approx(20, abs=1)


def assess_misfits(misfits, sensor_count=1):
    steps = 1 + np.arange(len(misfits))
    return FilterAssessment(steps, np.full(len(steps), np.nan), misfits**2, sensor_count, 100)


def get_severity(assessment, code):
    return {check.code: check.severity for check in assessment.diagnostics}.get(code)


@pytest.mark.parametrize("step_count", [1, 3, 10, 50, 1000])
def test_divergence_false_positive_rate(step_count):
    assessments = [
        assess_misfits(item) for item in np.random.default_rng(0).normal(size=(300, step_count))
    ]
    assert sum(len(item.diverged_steps) > 0 for item in assessments) <= 1
    assert sum(get_severity(item, "underdispersion") is not None for item in assessments) <= 15


@pytest.mark.parametrize(
    ("steps", "factor", "is_error"),
    [(slice(990, None), 30, True), (slice(200, 500), 3, True), (slice(300, 320), 30, False)],
)
def test_divergence_is_detected_at_any_step(steps, factor, is_error):
    misfits = np.random.default_rng(0).normal(size=1000)
    misfits[steps] *= factor
    assessment = assess_misfits(misfits)
    assert get_severity(assessment, "filter_divergence") == ("error" if is_error else "warning")
    assert np.isin(assessment.steps[steps], assessment.diverged_steps).mean() > 0.7
    assert has_errors(assess_misfits(np.array([50.0, 40.0])).diagnostics)


def test_kalman_retains_precision_with_diffuse_prior():
    model = build_scalar_model(lambda states, *_: states, std=1e7, error=1e-2)
    actual = run_filter("kalman", model, np.array([[1.0], [1.02]]))
    assert actual["variance"].ravel() == pytest.approx([1e-4, 0.5e-4], rel=1e-6)
    assert actual["mean"].ravel() == pytest.approx([1, 1.01])
    moving = replace(
        LINEAR, initial=DiagonalCovariance(np.full(3, 1e9)), operator=np.eye(3)[[0, 2]]
    )
    with pytest.raises(MethodError, match="rounding"):
        run_filter("kalman", moving, OBSERVATIONS)
