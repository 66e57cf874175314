"""Joint priors against exact densities, moments and conditionals."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from fabneso_plus.campaign.records import load_record, save_record
from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.dependence import ScoreMixture
from fabneso_plus.uq.core.parameter_space import ParameterSpace

CORRELATION = np.array([[1, 0, 0], [0, 1, 0.9], [0, 0.9, 1]])
COVARIANCE = CORRELATION * np.outer([1, 1, 2], [1, 1, 2])
GAUSSIAN = ParameterSpace.parse(a="normal:0:1", b="normal:0:1", c="normal:0:2").add_correlation(
    CORRELATION
)
TRIANGLE = ParameterSpace.parse(a="0:1", b="0:1", c="0:1").add_constraints("a + b < 1")
MODES = ScoreMixture(
    np.arange(2),
    np.array([0.3, 0.7]),
    np.array([[-2.0, -1.0], [1.0, 1.0]]),
    np.array([[[0.2, 0], [0.1, 0.2]], [[0.5, 0], [-0.4, 0.1]]]),
)
BIMODAL = replace(ParameterSpace.parse(a="normal:0:1", b="normal:0:1"), dependences=(MODES,))


def test_copula_of_normals_is_multivariate_normal():
    samples = GAUSSIAN.draw_samples(20_000, np.random.default_rng(0))
    np.testing.assert_allclose(np.cov(samples.T), COVARIANCE, atol=0.12)
    expected = stats.multivariate_normal(cov=COVARIANCE).logpdf(samples[:50])
    np.testing.assert_allclose(GAUSSIAN.compute_log_density(samples[:50]), expected, atol=1e-8)


@pytest.mark.parametrize("space", [GAUSSIAN, BIMODAL])
def test_unit_cube_maps_are_inverses(space):
    unit = np.random.default_rng(0).random((4, 500, space.dimension))
    np.testing.assert_allclose(
        space.map_to_unit_cube(space.map_from_unit_cube(unit)), unit, atol=1e-8
    )


def test_mixture_samples_have_component_weights_and_conditionals():
    generator = np.random.default_rng(0)
    samples = BIMODAL.draw_samples(10_000, generator)
    assert np.mean(samples[:, 0] < -1) == pytest.approx(0.3, abs=0.015)
    given = np.tile([0.0, -1.2], (10_000, 1))
    draws = BIMODAL.sample_conditional(
        given, np.array([False, True]), generator.random(given.shape)
    )
    assert draws[:, 0].mean() == pytest.approx(-2 + 0.02 / 0.05 * -0.2, abs=0.01)


def test_gaussian_conditional_has_exact_moments():
    given = np.tile([0.3, 0.0, 2.0], (10_000, 1))
    unit = np.random.default_rng(0).random(given.shape)
    draws = GAUSSIAN.sample_conditional(given, np.array([True, False, True]), unit)
    np.testing.assert_allclose(draws.mean(axis=0), [0.3, 0.9, 2.0], atol=0.015)
    assert draws[:, 1].var() == pytest.approx(0.19, rel=0.05)


def test_constraint_conditions_the_prior():
    generator = np.random.default_rng(0)
    samples = TRIANGLE.draw_samples(20_000, generator)
    assert TRIANGLE.contains(samples).all()
    assert stats.kstest(samples[:, 0], stats.beta(1, 2).cdf).pvalue > 0.01
    densities = np.exp(TRIANGLE.compute_log_density(np.array([[0.2, 0.2, 0.5], [0.6, 0.6, 0.5]])))
    np.testing.assert_allclose(densities, [2, 0], rtol=0.015)
    is_fixed = np.array([True, False, False])
    draws = TRIANGLE.sample_conditional(samples, is_fixed, generator.random(samples.shape))
    assert stats.kstest(draws[:, 1] / (1 - draws[:, 0]), "uniform").pvalue > 0.01


def test_infeasible_constraint_is_rejected():
    with pytest.raises(InputError, match="a \\+ b > 3"):
        TRIANGLE.add_constraints("a + b > 3").draw_samples(1, np.random.default_rng(0))


def test_choices_are_decoded_and_one_hot_encoded():
    space = ParameterSpace.parse(scheme="choice:upwind:central:weno", cells="choice:32:8:16")
    points = np.array([[2.0, 0.0], [0.0, 1.0]])
    inputs = space.build_solver_inputs(points)
    assert inputs == [{"scheme": "weno", "cells": 8}, {"scheme": "upwind", "cells": 16}]
    assert list(map(space.encode_solver_inputs, inputs)) == points.tolist()
    np.testing.assert_allclose(space.encode_features(points), [[0, 0, 0, 1], [1, 0.5, 0, 0]])
    assert space.feature_columns.tolist() == [0, 1, 0, 0]


def test_joint_prior_round_trips_through_a_record(tmp_path):
    choice = ParameterSpace.parse(s="choice:x:y").distributions[0]
    space = GAUSSIAN.add_constraints("a < b").add_parameters({"s": choice})
    save_record(tmp_path / "space.h5", space)
    assert load_record(tmp_path / "space.h5") == space != space.independent_space
