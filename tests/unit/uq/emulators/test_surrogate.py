from dataclasses import replace

import numpy as np
import pytest

from fabneso_plus.errors import InputError, MethodError
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import FunctionSimulator, Runs
from fabneso_plus.uq.emulators.output_basis import fit_principal_components
from fabneso_plus.uq.emulators.registry import check_kind, resolve_fit_function
from fabneso_plus.uq.emulators.surrogate import fit_surrogate
from fabneso_plus.uq.sampling.designs import build_tensor_product, sample_maximin
from fabneso_plus.uq.sensitivity.sobol import SobolEstimator

CUBE = ParameterSpace.parse(a="0:1", b="0:1", c="0:1")
TEST_POINTS = np.random.default_rng(99).random((1000, 3))


def ishigami(points):
    a, b, c = ((2 * points - 1) * np.pi).T
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


def run_design(function, run_count, seed=0, space=CUBE):
    points = space.map_from_unit_cube(
        sample_maximin(run_count, space.dimension, np.random.default_rng(seed))
    )
    return FunctionSimulator(space, lambda points, _: function(points)).evaluate_points(points)


def compute_coverage(prediction, truth):
    return np.mean((prediction.mean - truth) ** 2 <= 1.96**2 * prediction.variance)


def test_widening_restores_coverage_on_small_designs():
    covered = {True: [], False: []}
    for seed in range(8):
        runs = run_design(lambda points: {"y": ishigami(points)}, 30, seed)
        for widen, coverages in covered.items():
            prediction = fit_surrogate(CUBE, runs, "gp", seed, widen=widen).predict(TEST_POINTS)
            coverages.append(compute_coverage(prediction["y"], ishigami(TEST_POINTS)))
    assert np.mean(covered[False]) < 0.9 < np.mean(covered[True])


def test_large_field_keeps_shape_and_coverage():
    x, y = np.meshgrid(*[np.linspace(0, 1, 100)] * 2)

    def field(points):
        a, b, c = points.T[..., None, None]
        return {"T": (1 + c) * np.exp(-3 * ((x - a) ** 2 + (y - b) ** 2))}

    prediction = fit_surrogate(CUBE, run_design(field, 60), "gp", 0).predict(TEST_POINTS[:100])["T"]
    truth = field(TEST_POINTS[:100])["T"]
    assert prediction.mean.shape == (100, 100, 100)
    assert np.std(prediction.mean - truth) < 0.01 * truth.std()
    assert compute_coverage(prediction, truth) > 0.9


def test_truncation_variance_matches_discarded_noise():
    generator = np.random.default_rng(0)
    values = np.outer(generator.normal(size=200), np.ones(50)) + generator.normal(0, 0.1, (200, 50))
    components = fit_principal_components(values, max_components=1)
    assert components.truncation_variance.mean() == pytest.approx(0.01, rel=0.1)


def test_fit_handles_duplicates_constants_failures_and_extreme_scales():
    space = ParameterSpace.parse(n="1e18:2e18", dt="loguniform:1e-12:1e-6", t="normal:300:1")

    def outputs(points):
        value = np.sin(points[:, 0] / 1e18) + np.log(points[:, 1]) / 10 + points[:, 2]
        return {"y": value, "constant": np.full(len(points), 5.0), "zeros": 0 * points[:, [0] * 9]}

    runs = run_design(outputs, 30, space=space)
    failed = Runs(runs.points[:2] * 1.001, {}, np.zeros(2, dtype=bool))
    surrogate = fit_surrogate(space, Runs.concatenate(runs, failed, runs[:5]), "gp", 0)
    test_points = space.map_from_unit_cube(TEST_POINTS * 0.9 + 0.05)
    predictions = surrogate.predict(test_points)
    assert len(surrogate.points) == 30
    np.testing.assert_allclose(predictions["y"].mean, outputs(test_points)["y"], atol=1e-3)
    assert (predictions["constant"].mean == 5).all()
    assert not predictions["zeros"].variance.any()
    assert np.isnan(surrogate.outputs["constant"].validation.nrmse)


def test_voronoi_weights_correct_error_of_clustered_design():
    simulator = FunctionSimulator(CUBE, lambda points, _: {"y": ishigami(points)})
    cluster = simulator.evaluate_points(0.3 + 0.2 * TEST_POINTS[:150])
    runs = Runs.concatenate(run_design(lambda points: {"y": ishigami(points)}, 40), cluster)
    surrogate = fit_surrogate(CUBE, runs, "gp", 0)
    truth, validation = ishigami(TEST_POINTS), surrogate.outputs["y"].validation
    error = np.std(surrogate.predict_mean(TEST_POINTS)["y"] - truth) / truth.std()
    assert validation.nrmse == pytest.approx(error, rel=0.4)
    assert validation[:].nrmse < validation.nrmse


def compute_relative_error(surrogate, truth, points=TEST_POINTS):
    return np.sqrt(np.mean((surrogate.predict_mean(points)["y"] - truth) ** 2)) / truth.std()


@pytest.mark.parametrize("kind", ["gp", "gp:lengths=sampled", "treed_gp"])
def test_replicates_are_held_out_together(kind):
    generator = np.random.default_rng(0)
    points = np.repeat(sample_maximin(40, 3, generator), 3, axis=0)
    values = ishigami(points) + generator.normal(0, 1e-3, len(points))
    surrogate = fit_surrogate(CUBE, Runs(points, {"y": values}, np.ones(120, dtype=bool)), kind, 0)
    validation = surrogate.outputs["y"].validation
    assert validation[:].nrmse > compute_relative_error(surrogate, ishigami(TEST_POINTS)) / 2 > 0.1


def test_grid_with_inactive_input_is_flagged_optimistic():
    def wave(points):
        return np.sin(11 * points[:, 0]) + 1e-3 * points[:, 1]

    points = build_tensor_product(
        [np.linspace(0, 1, 5), np.linspace(0, 1, 3), np.linspace(0, 1, 3)]
    )
    runs = FunctionSimulator(CUBE, lambda points, _: {"y": wave(points)}).evaluate_points(points)
    surrogate = fit_surrogate(CUBE, runs, "gp", 0)
    validation = surrogate.outputs["y"].validation
    assert validation[:].nrmse < 0.01
    assert validation.is_optimistic
    assert validation.nrmse > compute_relative_error(surrogate, wave(TEST_POINTS)) / 3 > 0.1


def test_failure_region_is_distinguished_from_random_failures():
    runs = run_design(lambda points: {"y": points.sum(axis=1)}, 80)
    corner = replace(runs, ok=runs.points[:, :2].sum(axis=1) < 1.3)
    surrogate = fit_surrogate(CUBE, corner, "gp", 0)
    assert surrogate.failure_fraction == pytest.approx(0.7**2 / 2, abs=0.05)
    assert surrogate.is_in_failure_region(np.array([[0.9] * 3, [0.3] * 3])).tolist() == [
        True,
        False,
    ]
    random_failures = replace(runs, ok=np.random.default_rng(0).random(80) > 0.25)
    assert fit_surrogate(CUBE, random_failures, "gp", 0).failure_fraction == 0


def test_log_transform_is_selected_only_for_scaling_law():
    space = ParameterSpace.parse(power="1:30", radius="1:6", density="lognormal:0:0.5")

    def outputs(points):
        power, radius, density = points.T
        law = -(power**-0.7) * radius**2 * density**0.4
        return {"y": law, "profile": np.outer(law, range(6)), "wave": 1.1 + np.sin(power / 5)}

    runs, test_points = run_design(outputs, 30, space=space), space.map_from_unit_cube(TEST_POINTS)
    surrogate, truth = fit_surrogate(space, runs, "gp", 0), outputs(test_points)
    predictions = surrogate.predict(test_points)
    np.testing.assert_allclose(predictions["y"].mean, truth["y"], rtol=1e-4)
    np.testing.assert_allclose(predictions["profile"].mean, truth["profile"], rtol=1e-4)
    selection = surrogate.outputs["profile"].emulator.select_columns(np.array([0, 4]))
    selected_mean = selection.predict(surrogate.scale_inputs(test_points)).mean
    np.testing.assert_allclose(selected_mean, truth["profile"][:, [0, 4]], rtol=1e-4)
    assert "scale" not in surrogate.outputs["wave"].emulator.describe()
    assert (
        compute_relative_error(
            fit_surrogate(space, runs, "gp:scale=linear", 0), truth["y"], test_points
        )
        > 0.05
    )
    with pytest.raises(MethodError, match="changes sign"):
        fit_surrogate(CUBE, run_design(lambda x: {"y": ishigami(x)}, 30), "gp:scale=log", 0)


def test_log_noise_gives_lognormal_moments():
    generator = np.random.default_rng(0)
    runs = run_design(lambda x: {"y": np.exp(4 * x[:, 0] + generator.normal(0, 0.7, len(x)))}, 400)
    mean, variance = fit_surrogate(CUBE, runs, "gp:scale=log", 0).predict(TEST_POINTS)["y"]
    exact = np.exp(4 * TEST_POINTS[:, 0] + 0.7**2 / 2)
    assert np.mean(mean / exact) == pytest.approx(1, abs=0.1)
    assert np.mean(np.sqrt(variance) / mean) == pytest.approx(np.sqrt(np.expm1(0.49)), rel=0.25)


def test_sampled_length_scales_improve_coverage():
    covered = {"gp": [], "gp:lengths=sampled": []}
    for seed in range(4):
        runs = run_design(lambda points: {"y": ishigami(points)}, 15, seed)
        for kind, coverages in covered.items():
            prediction = fit_surrogate(CUBE, runs, kind, seed, widen=False).predict(TEST_POINTS)
            coverages.append(compute_coverage(prediction["y"], ishigami(TEST_POINTS)))
    assert np.mean(covered["gp:lengths=sampled"]) > np.mean(covered["gp"]) + 0.05


def test_points_outside_training_range_are_flagged():
    runs = run_design(lambda points: {"y": points.sum(axis=1)}, 60)
    surrogate = fit_surrogate(CUBE, runs[runs.points[:, 2] < 0.5], "gp", 0)
    outside = surrogate.is_outside_training_range(
        np.array([[0.5, 0.5, 0.2], [1.01, 0.5, 0.2], [0.5, 0.5, 0.9]])
    )
    assert outside.tolist() == [[False] * 3, [True, False, False], [False, False, True]]


def test_sobol_indices_of_heavy_tailed_product():
    space = ParameterSpace.parse(a="lognormal:0:1.3", b="lognormal:0:0.8", c="0:1")
    runs = run_design(lambda points: {"y": points[:, 0] * points[:, 1]}, 30, space=space)
    indices = SobolEstimator().estimate_indices(
        fit_surrogate(space, runs, "gp", 0), "y", np.random.default_rng(0)
    )
    first = np.expm1(np.array([1.3, 0.8, 0]) ** 2) / np.expm1(1.3**2 + 0.8**2)
    assert indices.sampling_errors.max() < 0.02
    np.testing.assert_allclose(indices.first[:, 0], first, atol=0.03)
    np.testing.assert_allclose(indices.total[:2, 0], 1 - first[1::-1], atol=0.03)


def test_sobol_indices_of_ishigami_and_profile():
    abscissa = np.linspace(0, 1, 11)

    def outputs(points):
        profile = abscissa * points[:, :1] + abscissa**2 * points[:, 1:2]
        return {"y": ishigami(points), "profile": profile}

    surrogate = fit_surrogate(CUBE, run_design(outputs, 300), "gp", 0)
    scalar = SobolEstimator().estimate_indices(surrogate, "y", np.random.default_rng(0))
    np.testing.assert_allclose(scalar.first[:, 0], [0.3139, 0.4424, 0], atol=0.01)
    np.testing.assert_allclose(scalar.total[:, 0], [0.5576, 0.4424, 0.2437], atol=0.01)
    assert (scalar.mean[0], scalar.variance[0]) == pytest.approx((3.5, 13.845), rel=0.01)
    profile = SobolEstimator().estimate_indices(surrogate, "profile", np.random.default_rng(0))
    assert np.isnan(profile.first[:, 0]).all()
    np.testing.assert_allclose(profile.first[0, 1:], 1 / (1 + abscissa[1:] ** 2), atol=0.005)


@pytest.mark.parametrize(
    ("text", "message"),
    [("gpp", "Did you mean 'gp'"), ("gp:kernal=x", "'kernel'"), ("gp:degree=3", "degree=3")],
)
def test_invalid_kind_or_option_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        resolve_fit_function(text, 3)


def test_invalid_run_counts_are_rejected():
    with pytest.raises(InputError, match="at most"):
        check_kind("gp", 3, 100_000, {})
    with pytest.raises(MethodError, match="at least 4"):
        fit_surrogate(CUBE, run_design(lambda points: {"y": points[:, 0]}, 3), "gp", 0)
