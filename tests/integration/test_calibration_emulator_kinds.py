"""gp_calibrate with emulator=, against exact posteriors."""

import numpy as np
import pytest

import fabneso_plus

MODEL = """
import numpy as np

def simulate_step(a):
    return {"y": a + 2.0 * (a > 0.6)}

def simulate_noise(a, seed):
    return {"y": a + 0.05 * np.random.default_rng(seed).standard_normal()}
"""


def run_calibration(workspace, function, value, **options):
    config = f"""
    solver: {{python: model.py:{function}}}
    parameters: {{a: 0:1}}
    observations: {{y: {{value: {value}, noise_std: 0.03}}}}
    """
    workspace.write_files({"case/model.py": MODEL, "case/config.yml": config})
    return fabneso_plus.gp_calibrate("case", **options)


def test_discontinuity_truncates_posterior(workspace):
    result = run_calibration(workspace, "simulate_step", 0.59, emulator="treed_gp")
    grid = np.linspace(0, 0.6, 6001)
    weights = np.exp(-(((grid - 0.59) / 0.03) ** 2) / 2)
    mean = np.average(grid, weights=weights)
    std = np.average((grid - mean) ** 2, weights=weights) ** 0.5
    actual = result["parameters"]["a"]
    assert result.sound
    assert actual["mean"] == pytest.approx(mean, abs=0.25 * std)
    assert actual["std"] == pytest.approx(std, rel=0.2)
    # Without the discontinuity the mean would be the observation.
    assert abs(actual["mean"] - 0.59) > 0.5 * std


def test_solver_noise_widens_posterior(workspace):
    result = run_calibration(workspace, "simulate_noise", 0.5, emulator="heteroscedastic")
    actual, std = result["parameters"]["a"], np.hypot(0.03, 0.05)
    assert result.sound
    assert actual["mean"] == pytest.approx(0.5, abs=0.6 * std)
    # Some 25 runs determine the solver's noise to 15%, and validation can only widen it.
    assert 0.03 < 0.75 * std < actual["std"] < 1.6 * std


def test_exhausted_budget_is_not_converged(workspace):
    result = run_calibration(workspace, "simulate_step", 0.59, emulator="gp", max_runs=22)
    assert (result.sound, result["converged"], result["runs"]) == (False, False, 22)
