import numpy as np
import pytest

from fabneso_plus.uq.calibration import distances
from fabneso_plus.uq.calibration.abc import AbcProblem, SubsetABC
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.observations import Observations, ObservedOutput
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import FunctionSimulator
from tests.support.calibration import (
    assert_posterior_matches,
    build_decay_problem,
    get_error_codes,
    integrate_on_grid,
    simulate_decay,
)
from tests.support.shuffling_simulator import ShufflingSimulator

SAMPLE = 5 + np.random.default_rng(10**9).standard_normal(100)
MOMENTS = distances.compute_moment_distance


def run_abc(simulator, observed, distance=None, sample_count=1000, is_stochastic=True, **fields):
    observations = Observations((observed,))
    distance = distance or distances.EuclideanDistance(observations)
    problem = AbcProblem(simulator, observations, distance, is_stochastic=is_stochastic)
    return run_algorithm(SubsetABC(0, sample_count, **fields), problem)


def build_normal_simulator(simulator_type=FunctionSimulator, mean="0:10"):
    def simulate(points, replicas):
        draws = [np.random.default_rng(replica).standard_normal(150) for replica in replicas]
        return {"y": points[:, :1] + points[:, 1:] * draws}

    return simulator_type(ParameterSpace.parse(mean=mean, std="0.1:4"), simulate)


@pytest.mark.parametrize("distance", [MOMENTS, distances.compute_kl_divergence])
def test_distribution_is_inferred_from_sample_of_other_size(distance):
    posterior = run_abc(build_normal_simulator(), ObservedOutput("y", SAMPLE), distance)
    assert posterior.samples["mean"].mean() == pytest.approx(SAMPLE.mean(), abs=0.05)
    assert posterior.samples["std"].mean() == pytest.approx(SAMPLE.std(), abs=0.04)
    assert 0.075 < posterior.samples["mean"].std() < 0.135
    assert posterior.history[-1]["acceptance"] < 0.05
    assert posterior.converged
    assert posterior.fits_data


def test_unreachable_data_fail_goodness_of_fit():
    simulator = build_normal_simulator(mean="0:2")
    assert not run_abc(simulator, ObservedOutput("y", SAMPLE), MOMENTS, 300).fits_data


def test_measurement_noise_is_simulated():
    simulator = FunctionSimulator(ParameterSpace.parse(a="-3:3"), lambda points, _: {"y": points})
    posterior = run_abc(simulator, ObservedOutput("y", [0.5], 0.2), sample_count=4000)
    assert_posterior_matches(posterior, ([0.5], [0.2], -np.log(6)), 0.2, 0.3)


def test_importance_weights_recover_exact_posterior_and_evidence():
    problem = build_decay_problem()
    posterior = run_abc(problem.simulator, *problem.likelihood.observations, sample_count=2000)
    assert_posterior_matches(posterior, integrate_on_grid(problem, simulate_decay), 0.2, 0.5)
    assert posterior.diagnostics[-1].code == "abc_weighted"
    assert posterior.converged


def test_regression_adjusts_solver_without_stated_errors():
    def simulate(points, replicas):
        return {"y": points + 0.2 * generator.standard_normal((len(points), 8))}

    generator = np.random.default_rng(0)
    simulator = FunctionSimulator(ParameterSpace.parse(a="-3:3"), simulate)
    posterior = run_abc(simulator, ObservedOutput("y", 0.5 + np.tile([0.2, -0.2], 4)))
    assert_posterior_matches(posterior, ([0.5], [0.2 / 8**0.5], posterior.log_evidence), 0.2)
    assert posterior.diagnostics[-1].code == "abc_adjusted"
    assert posterior.converged


@pytest.mark.parametrize(("inactive_count", "is_stalled"), [(1, False), (38, True)])
def test_stall_above_noise_level_fails_coverage_test(inactive_count, is_stalled):
    def compute_distance(simulated, observed):
        return np.abs(simulated["y"] - observed["y"]).max()

    space = ParameterSpace.parse(**{f"x{index}": "0:1" for index in range(2 + inactive_count)})
    simulator = FunctionSimulator(space, lambda points, _: {"y": points[:, :2] ** 3})
    observed = ObservedOutput("y", [0.125, 0.125], 0.003)
    posterior = run_abc(simulator, observed, compute_distance, 2000, max_extra_levels=1)
    assert ("abc_coverage" in get_error_codes(posterior)) == is_stalled
    # The exact standard deviation is 0.004.
    assert (posterior.samples["x0"].std() > 0.005) == is_stalled


def test_correlated_prior_is_retained():
    space = ParameterSpace.parse(a="normal:0:1", b="normal:0:1").add_correlation(
        np.array([[1, 0.8], [0.8, 1]])
    )
    simulator = FunctionSimulator(space, lambda points, _: {"y": points[:, :1]})
    posterior = run_abc(simulator, ObservedOutput("y", [1.0], 0.1), is_stochastic=False)
    assert posterior.samples["b"].mean() == pytest.approx(0.8 / 1.01, abs=0.15)


def test_level_limit_is_an_error():
    observed = ObservedOutput("y", SAMPLE)
    posterior = run_abc(build_normal_simulator(), observed, MOMENTS, 300, max_levels=1)
    assert get_error_codes(posterior) == ["abc_acceptance", "abc_coverage"]


def test_result_is_independent_of_completion_order():
    ordered, shuffled = (
        run_abc(build_normal_simulator(cls), ObservedOutput("y", SAMPLE, 0.1), MOMENTS, 100)
        for cls in (FunctionSimulator, ShufflingSimulator)
    )
    np.testing.assert_array_equal(ordered.samples["std"], shuffled.samples["std"])
