"""The tasks that use several fidelities, on models with closed forms."""

import csv
import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import fabneso_plus
from benchmarks.bench_nektar_fidelities import converge_in_order, converge_in_spacing
from fabneso_plus.errors import InputError

# The trapezoidal rule's running integral of b exp(a x), on a mesh that differs between fidelities.
MODEL = """
import h5py
import numpy as np

def simulate(a, b, cells):
    x = np.linspace(0, 1, cells + 1)
    f = b * np.exp(a * x)
    u = np.append(0, np.cumsum(f[1:] + f[:-1]) / (2 * cells))
    return {"x": x, "u": u, "total": u[-1], "middle": u[cells // 2]}
"""
UNRELATED = MODEL.replace("b * np.exp(a * x)", "np.sin(9 * a * x + 40 * b)")
CONFIG = """
solver: {python: "model.py:simulate"}
parameters: {a: "1:3", b: "1:2"}
outputs:
  u: {coordinate: x}
  total: {}
  middle: {}
observations:
  total: {value: 4.79, noise_std: 0.05}
  middle: {value: 1.289, noise_std: 0.02}
fidelities:
  coarse: {parameters: {cells: 4}, cost: 0.02}
  fine: {parameters: {cells: 64}, cost: 1}
"""


def write_case(workspace, config=CONFIG):
    files = {"model.py": MODEL, "other.py": UNRELATED, "config.yml": config}
    workspace.write_files({f"case/{name}": text for name, text in files.items()})


def compute_integral(a, b, x=1.0):
    return b * np.expm1(a * x) / a


def compute_exact_posterior():
    a, b = np.meshgrid(np.linspace(1, 3, 400), np.linspace(1, 2, 400))
    scores = (compute_integral(a, b) - 4.79) / 0.05, (compute_integral(a, b, 0.5) - 1.289) / 0.02
    weights = np.exp(-np.sum(np.square(scores), axis=0) / 2)
    mean = np.average(a, weights=weights)
    return mean, np.sqrt(np.average((a - mean) ** 2, weights=weights))


def list_codes(summary):
    return [diagnostic["code"] for diagnostic in summary["diagnostics"]]


def test_monte_carlo_is_unbiased_on_the_fine_mesh(workspace):
    write_case(workspace)
    summary = fabneso_plus.monte_carlo("case", name="study", max_cost=20).summary
    total, exact = (
        summary["outputs"]["total"],
        compute_integral(np.linspace(1.001, 2.999, 1000), 1.5),
    )
    # The fine mesh's own error is below 0.001, and the coarse one's is 0.13.
    assert abs(total["mean"] - exact.mean()) < 4 * total["mean_error"] + 0.001
    assert total["mean_error"] < total["std"] / np.sqrt(20) / 5
    assert len(summary["outputs"]["u"]["mean"]) == 65
    with Path("results/study/runs.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {(row["fidelity"], row["cells"]) for row in rows} == {("coarse", "4"), ("fine", "64")}
    cost = sum(1 if row["fidelity"] == "fine" else 0.02 for row in rows)
    assert summary["cost"] == pytest.approx(cost)
    assert cost <= 20


def test_measured_costs_are_stored_and_the_design_is_reused(workspace):
    write_case(workspace, CONFIG.replace(", cost: 0.02", "").replace(", cost: 1", ""))
    arguments = {"name": "study", "max_cost": 40, "outputs": "total"}
    first = fabneso_plus.emulate("case", **arguments).summary
    costs = json.loads(Path("results/study/costs.json").read_text())
    second = fabneso_plus.sensitivity(**arguments).summary
    assert (second["new_runs"], second["cost"]) == (0, first["cost"])
    assert json.loads(Path("results/study/costs.json").read_text()) == costs


def test_saved_emulator_predicts_the_fine_profile(workspace):
    write_case(workspace)
    summary = fabneso_plus.emulate("case", name="study", max_cost=8).summary
    assert summary["cost"] <= 8
    assert summary["fidelities"]["coarse"]["runs"] > 8
    workspace.write_files({"points.csv": "a,b\n2.2,1.3\n"})
    assert fabneso_plus.predict(name="study", points="points.csv").summary["new_runs"] == 0
    with h5py.File("results/study/predict/predictions.h5") as file:
        expected = compute_integral(2.2, 1.3, np.linspace(0, 1, 65))
        np.testing.assert_allclose(file["u_mean"][0], expected, atol=0.02)


@pytest.mark.parametrize("is_misleading", [False, True])
def test_calibration_finds_the_fine_posterior(workspace, is_misleading):
    solver = 'solver: {python: "other.py:simulate"}, ' * is_misleading
    write_case(workspace, CONFIG.replace("cost: 0.02", solver + "cost: 0.02"))
    summary = fabneso_plus.gp_calibrate("case", max_cost=60).summary
    mean, std = compute_exact_posterior()
    assert summary["sound"]
    assert summary["parameters"]["a"]["mean"] == pytest.approx(mean, abs=0.25 * std)
    assert summary["parameters"]["a"]["std"] == pytest.approx(std, rel=0.15)
    assert ("coarse_posterior_rejected" in list_codes(summary)) == is_misleading
    assert summary["cost"] <= (60 if is_misleading else 12)


def test_history_match_stays_within_its_budget(workspace):
    write_case(workspace)
    summary = fabneso_plus.history_match("case", name="study", max_cost=15, samples=1000).summary
    assert summary["cost"] <= 15
    assert summary["nroy_fraction"] < 0.05
    nroy = np.genfromtxt("results/study/history_match/nroy.csv", delimiter=",", names=True)
    assert nroy["a"].min() < 2 < nroy["a"].max()


def test_convergence_with_unequal_ratios_finds_second_order(workspace):
    write_case(workspace)
    arguments = {"cells": "choice:8:12:24:40", "spacing": "1/cells", "tolerance": 0.002}
    summary = fabneso_plus.convergence("case", **arguments).summary
    assert (summary["sound"], summary["rounds"], summary["cheapest_level"]) == (True, 1, "cells=24")
    total, profile = summary["outputs"]["total"], summary["outputs"]["u"]
    assert [total["observed_order"], profile["observed_order"]] == pytest.approx([2, 2], abs=0.02)
    assert total["extrapolated"] == pytest.approx(compute_integral(2, 1.5), rel=2e-6)
    exact = compute_integral(2, 1.5, np.linspace(0, 1, 9))
    np.testing.assert_allclose(profile["extrapolated"], exact, atol=2e-5)


def test_nektar_error_bounds_hold_in_polynomial_order(workspace, nektar):
    output, errors = converge_in_order("choice:4:5:6:7:8")
    assert output["behaviour"] == "asymptotic"
    assert (errors <= output["relative_errors"]).all()
    assert (output["relative_errors"] <= 3 * errors).all()


def test_nektar_linear_elements_are_second_order(workspace, nektar):
    output, errors = converge_in_spacing("choice:24:40:64")
    assert output["observed_order"] == pytest.approx(2, abs=0.05)
    np.testing.assert_allclose(output["relative_errors"], 1.25 * errors, rtol=0.05)


@pytest.mark.parametrize(
    ("task", "arguments", "message"),
    [
        ("emulate", {"max_cost": 3}, "at least 5"),
        ("emulate", {"max_cost": 9, "n": 20}, "n= cannot be combined"),
        ("monte_carlo", {"cells": 8}, r"which fidelities\.coarse"),
        ("convergence", {"spacing": "1/cells"}, "3 or more levels"),
        ("convergence", {"spacing": "a"}, "exactly one choice"),
        ("convergence", {}, "either spacing= or order="),
    ],
)
def test_invalid_request_is_rejected_before_any_run(workspace, task, arguments, message):
    write_case(workspace)
    with pytest.raises(InputError, match=message):
        getattr(fabneso_plus, task)("case", **arguments)
    assert not list(Path().glob("results/*/journal/*"))
