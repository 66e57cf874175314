import numpy as np
import pytest

from benchmarks import fidelity_problems as problems
from benchmarks.bench_multi_fidelity import NAMES, design_surrogate, score_prediction
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.multi_fidelity import blue
from fabneso_plus.uq.multi_fidelity.design import check_fidelity_use
from fabneso_plus.uq.multi_fidelity.monte_carlo import MonteCarloProblem, MultilevelMonteCarlo


def test_two_level_allocation_matches_the_closed_form():
    correlation, cost, groups = 0.99, 0.01, blue.list_groups(2)
    covariance = np.array([[[1, correlation], [correlation, 1]]])
    precisions, costs = blue.invert_group_covariances(covariance, groups), groups @ [cost, 1]
    counts = blue.optimise_counts(precisions, costs, np.zeros(3), 100, np.ones(3, dtype=bool))
    weights, variances = blue.compute_weights(precisions, counts)
    expected = (np.sqrt(1 - correlation**2) + correlation * np.sqrt(cost)) ** 2 / 100
    assert variances[0] == pytest.approx(expected, rel=1e-3)
    np.testing.assert_allclose(counts @ weights[0], [0, 1], atol=1e-12)


@pytest.mark.parametrize("level_count", [1, 2])
def test_standard_errors_match_the_spread_over_seeds(level_count):
    functions = [lambda x: x.sum(axis=1) + 5, lambda x: (x**2).sum(axis=1)][-level_count:]
    estimates = []
    for seed in range(30):
        simulator = problems.create_fidelities(functions, 3, [0.02, 1][-level_count:])
        result = run_algorithm(MultilevelMonteCarlo(48, seed), MonteCarloProblem(simulator))
        assert simulator.run_counts @ simulator.costs <= 48
        estimates.append(result.estimates["y"])
    error = np.sqrt(np.mean([(estimate.mean - 1) ** 2 for estimate in estimates]))
    reported = np.sqrt(np.mean([estimate.mean_error**2 for estimate in estimates]))
    # The root-mean-square of 30 errors has a relative standard error of 0.13.
    assert error == pytest.approx(reported, rel=0.4)
    assert error < np.sqrt(4 / 15 / 48) / 1.5
    assert np.mean([estimate.std for estimate in estimates]) == pytest.approx(
        np.sqrt(4 / 15), rel=0.1
    )


def test_failures_that_may_bias_the_mean_are_an_error():
    simulator = problems.create_fidelities([lambda x: np.where(x[:, 0] < 0.8, 1, np.nan)], 1, [1])
    result = run_algorithm(MultilevelMonteCarlo(64), MonteCarloProblem(simulator))
    assert [(d.code, d.severity) for d in result.diagnostics] == [("failed_samples", "error")]


@pytest.mark.parametrize("is_related", [True, False])
def test_design_uses_a_coarse_model_only_if_it_is_related(is_related):
    coarse = problems.compute_coarse_currin if is_related else problems.compute_unrelated
    simulator = problems.create_fidelities([coarse, problems.compute_currin], 2, [0.1, 1])
    surrogate, test = design_surrogate(simulator, 20, 0), np.random.default_rng(0).random((500, 2))
    assert bool(check_fidelity_use(surrogate, NAMES)) != is_related
    assert 19 <= simulator.run_counts @ simulator.costs <= 20 + 1e-9
    # With few runs, an unrelated model can pass cross-validation for a round.
    assert simulator.run_counts[0] > 20 if is_related else simulator.run_counts[1] >= 15
    error, coverage = score_prediction(problems.compute_currin(test), *surrogate.predict(test)["y"])
    assert error < (0.08 if is_related else 0.3)
    assert coverage > 0.85
