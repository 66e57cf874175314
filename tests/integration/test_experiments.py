"""Several experiments in one calibration, against the exact posterior of a linear model."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import fabneso_plus
from fabneso_plus.errors import InputError

MODEL = """
def simulate(a, b, kappa, offset=0.0):
    return {"y": [a + kappa * b + offset, kappa * a - b + offset]}
"""
KAPPAS, NOISE_STD = {"shot_1": 0.5, "shot_2": 1.0, "shot_3": 2.0}, 0.1
DATA = {"shot_1": [0.83, 0.71], "shot_2": [0.72, 1.63], "shot_3": [0.12, 2.45]}


def write_config(workspace, data=DATA, model=MODEL):
    experiments = {
        name: {
            "parameters": {"kappa": KAPPAS[name]},
            "observations": {"y": {"file": f"{name}.dat", "noise_std": NOISE_STD}},
        }
        for name in data
    }
    experiments["shot_2"]["parameters"]["offset"] = "normal:0:0.2"
    config = {
        "solver": {"python": "model.py:simulate"},
        "parameters": {"a": "normal:0:1", "b": "normal:0:1"},
        "experiments": experiments,
    }
    files = {f"case/{name}.dat": "\n".join(map(str, values)) for name, values in data.items()}
    workspace.write_files(
        files | {"case/model.py": model, "case/config.yml": yaml.safe_dump(config)}
    )


def build_design_matrix(names):
    blocks = [[[1, KAPPAS[n], n == "shot_2"], [KAPPAS[n], -1, n == "shot_2"]] for n in names]
    return np.concatenate(blocks, dtype=float) / NOISE_STD


def compute_posterior(data):
    """Return the mean and covariance of a, b and shot_2.offset."""
    matrix = build_design_matrix(data)
    covariance = np.linalg.inv(np.diag([1, 1, 25]) + matrix.T @ matrix)
    return covariance @ matrix.T @ np.concatenate(list(data.values())) / NOISE_STD, covariance


def assert_exact_posterior(summary, data=DATA, tolerance=0.1):
    mean, covariance = compute_posterior(data)
    stds = np.sqrt(covariance.diagonal())
    actual = [summary["parameters"][name] for name in ("a", "b", "shot_2.offset")]
    assert (np.abs([row["mean"] for row in actual] - mean) < tolerance * stds).all()
    np.testing.assert_allclose([row["std"] for row in actual], stds, rtol=0.1)


def test_posterior_and_held_out_fit_match_the_exact_ones(workspace):
    write_config(workspace)
    summary = fabneso_plus.laplace_calibrate("case", name="study").summary
    assert_exact_posterior(summary)
    mean, covariance = compute_posterior({k: v for k, v in DATA.items() if k != "shot_1"})
    matrix = build_design_matrix(["shot_1"])
    residual = np.array(DATA["shot_1"]) / NOISE_STD - matrix @ mean
    expected = residual @ np.linalg.solve(np.eye(2) + matrix @ covariance @ matrix.T, residual)
    assert summary["experiments"]["shot_1"]["held_out_chi_square"] == pytest.approx(
        expected, rel=0.15
    )
    with Path("results/study/runs.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert all(float(row["kappa"]) == KAPPAS[row["experiment"]] for row in rows)
    assert len(rows) == summary["runs"] > 3 * summary["rounds"]


def test_new_experiment_reuses_runs_and_its_conflict_is_reported(workspace):
    write_config(workspace, {name: DATA[name] for name in ("shot_1", "shot_2")})
    fabneso_plus.gp_calibrate("case")
    write_config(workspace, data := DATA | {"shot_3": [1.4, 2.45]})
    summary = fabneso_plus.gp_calibrate("case").summary
    assert summary["new_runs"] <= summary["runs"] - 2 * 8
    assert_exact_posterior(summary, data, tolerance=0.2)
    conflicts = [d["subject"] for d in summary["diagnostics"] if d["code"] == "experiment_conflict"]
    assert "shot_3" in conflicts


def test_observed_experiments_can_be_history_matched(workspace):
    write_config(workspace)
    observed = fabneso_plus.observe("case", name="truth").summary
    assert (observed["runs"], observed["rounds"]) == (3, 1)
    for name in DATA:
        shutil.copy(f"results/truth/observe/{name}.dat", "case")
    summary = fabneso_plus.history_match("case", name="study", waves=2, samples=1000).summary
    assert summary["nroy_fraction"] < 0.05
    with Path("results/study/history_match/nroy.csv").open() as file:
        rows = list(csv.DictReader(file))
    for name, truth in observed["truth"].items():
        assert min(float(row[name]) for row in rows) < truth < max(float(row[name]) for row in rows)


def test_asynchronous_method_survives_failures_of_one_experiment(workspace):
    failing = MODEL.replace("    return", "    assert kappa < 2 or a > -0.5\n    return")
    write_config(workspace, model=failing)
    summary = fabneso_plus.tmcmc_calibrate("case", n=40).summary
    assert summary["failed"] > 0
    mean, covariance = compute_posterior(DATA)
    assert summary["parameters"]["a"]["mean"] == pytest.approx(mean[0], abs=covariance[0, 0] ** 0.5)


def test_command_cannot_override_an_experiment(workspace):
    write_config(workspace)
    with pytest.raises(InputError, match=r"sets kappa, which experiments\.shot_1"):
        fabneso_plus.gp_calibrate("case", kappa=1)


def test_prior_column_of_local_parameter_is_rejected(workspace):
    write_config(workspace)
    samples = np.random.default_rng(0).normal(size=(50, 3))
    np.savetxt("prior.csv", samples, delimiter=",", header="a,b,shot_2.offset", comments="")
    with pytest.raises(InputError, match=r"column shot_2\.offset"):
        fabneso_plus.laplace_calibrate("case", prior="prior.csv")
