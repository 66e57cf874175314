from types import SimpleNamespace

import numpy as np

from fabneso_plus.uq.calibration.vbmc import Vbmc
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.observations import ObservedOutput
from tests.support.calibration import (
    TIMES,
    add_existing_runs,
    assert_posterior_matches,
    build_problem,
    build_three_mode_problem,
    generate_data,
    integrate_on_grid,
)


def test_missed_mode_is_added(monkeypatch):
    """PyVBMC is replaced by a search that stays in one of three modes, as it does."""
    problem, edges, weights = build_three_mode_problem()

    def run_in_one_mode(self, target, generator):
        draws = [0.55, 0.65, 0.6] + 0.002 * generator.standard_normal((4000, 3))
        target(np.vstack([problem.prior.draw_samples(10, generator), draws[:20]]))
        return SimpleNamespace(sample=lambda _: (draws, None)), {"iterations": 1, "elbo": 0.0}

    monkeypatch.setattr(Vbmc, "_run_pyvbmc", run_in_one_mode)
    posterior = run_algorithm(Vbmc(200), problem)
    samples = posterior.samples["a"]
    np.testing.assert_allclose(np.histogram(samples, edges)[0] / len(samples), weights, atol=0.04)
    assert posterior.details["corrected"]
    assert posterior.converged


def test_existing_runs_are_reused_and_failures_tolerated():
    def model(points):
        return np.exp(-points * TIMES)

    generator = np.random.default_rng(0)
    problem = build_problem(
        lambda points: np.where(generator.random((len(points), 1)) < 0.1, np.nan, model(points)),
        ["gamma:2:1"],
        ObservedOutput("y", generate_data(model, (1.0,), 0.05), 0.05),
    )
    problem = add_existing_runs(problem, model, problem.prior.draw_samples(10, generator))
    posterior = run_algorithm(Vbmc(250), problem)
    assert_posterior_matches(posterior, integrate_on_grid(problem, model, 3000))
    assert posterior.converged
    assert posterior.details["earlier_points"] == 10
