"""The tutorial, exactly as it is printed, on real Nektar++ through OpenSSH and Slurm."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

from tests.support.pages import ROOT, TUTORIAL, extract_blocks

TRUTH = {"amplitude": 1.2, "speed": 0.45, "epsilon": 0.02}
PROBES = np.array([0.1, 0.35, 0.6])


def compute_wave(amplitude, speed, epsilon, end=0.5):
    """The closed form, (times, probes)."""
    times = np.arange(0, end + 0.01, 0.05)[:, None]
    decay = np.exp(-4 * np.pi**2 * epsilon * times)
    return amplitude * decay * np.sin(2 * np.pi * (PROBES - speed * times))


def configure_test_cluster(printed, directory):
    """Users put in their own host and folders, and so do we."""
    path = directory / "machines_user.yml"
    ours = yaml.safe_load(path.read_text())["testcluster"]
    path.write_text(yaml.safe_dump({"mycluster": yaml.safe_load(printed)["mycluster"] | ours}))


def run_tutorial(directory):
    (directory / "config_files").symlink_to(ROOT / "config_files")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    interpreters = {"sh": ["bash", "-e", "-c"], "python": [sys.executable, "-c"]}
    for block in extract_blocks(TUTORIAL):
        if block.language == "yaml":
            configure_test_cluster(block.text, directory)
            continue
        done = subprocess.run(
            [*interpreters[block.language], block.text],
            env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert done.returncode == 0, block.text + done.stdout + done.stderr


def check_sensitivities(workspace):
    nodes, weights = np.polynomial.legendre.leggauss(8)
    ranges = [(0.5, 1.5), (0.3, 0.7), (0.005, 0.05)]
    grid = np.meshgrid(*(np.interp(nodes, [-1, 1], item) for item in ranges), indexing="ij")
    values, weights = compute_wave(*(item[..., None, None] for item in grid)), weights / 2
    values -= np.einsum("i,j,k,ijk...", *[weights] * 3, values)
    variance = np.einsum("i,j,k,ijk...", *[weights] * 3, values**2)
    actual = workspace.read_summary("study", "pce_analysis")["outputs"]["probes"]["sobol_first"]
    for axis, (name, printed) in enumerate(zip(TRUTH, (0.54, 0.30, 0.11), strict=True)):
        effect = np.einsum("j,k,ijk...->i...", weights, weights, np.moveaxis(values, axis, 0))
        alone = np.einsum("i,i...", weights, effect**2)
        np.testing.assert_allclose(actual[name], alone / variance, atol=0.01)
        assert alone.sum() / variance.sum() == pytest.approx(printed, abs=0.005)


def check_inference(workspace):
    match = workspace.read_summary("study", "history_match")
    assert match["nroy_fraction"] < 0.01
    assert match["new_runs"] < match["runs"] / 2
    calibration = workspace.read_summary("study", "gp_calibrate")
    assert calibration["new_runs"] <= 24 < calibration["runs"]
    results = workspace.directory / "results" / "study"
    left = np.genfromtxt(results / "history_match/nroy.csv", delimiter=",", names=True)
    posterior = np.genfromtxt(results / "gp_calibrate/posterior.csv", delimiter=",", names=True)
    for (name, truth), printed in zip(TRUTH.items(), (0.011, 0.003, 0.0009), strict=True):
        assert left[name].min() < truth < left[name].max()
        assert posterior[name].std() == pytest.approx(printed, rel=0.2)
        assert posterior[name].mean() == pytest.approx(truth, abs=3 * printed)


def check_predictions(workspace):
    assert workspace.read_summary("study", "predict")["new_runs"] == 0
    with h5py.File("results/study/predict/predictions.h5") as file:
        exact = [compute_wave(**TRUTH), compute_wave(1.0, 0.6, 0.01)]
        np.testing.assert_allclose(file["probes_mean"], exact, atol=0.005)
    with h5py.File("results/forecast/results.h5") as file:
        last = file["outputs/probes"][:, -1]
    assert (
        np.abs(last.mean(axis=0) - compute_wave(**TRUTH, end=1)[-1]) < 4 * last.std(axis=0)
    ).all()
    assert last.std(axis=0).max() < 0.03


def test_tutorial_recovers_true_parameters(workspace, cluster):
    run_tutorial(workspace.directory)
    check_sensitivities(workspace)
    check_inference(workspace)
    check_predictions(workspace)
    assert workspace.read_summary("track", "pf_assimilate")["rmse"] < 0.12
    assert workspace.read_summary("orders", "convergence")["cheapest_level"] == "modes=5"
