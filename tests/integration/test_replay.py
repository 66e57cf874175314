"""Repeating a finished adaptive command where the arithmetic rounds differently."""

import platform
import shutil

import numpy as np
import pytest

from fabneso_plus.campaign.run_store import RunRecord
from fabneso_plus.runner.replay import ReplayIndex
from fabneso_plus.uq.core.distributions import parse_value
from fabneso_plus.uq.core.parameter_space import ParameterSpace

CASE = {
    "case/model.py": """
        import math
        def simulate(a, b):
            return [a * math.sin(i * b) + b * b * i for i in range(1, 5)]
    """,
    "case/config.yml": """
        solver: {python: "model.py:simulate"}
        parameters: {a: "0:2", b: "0:1.5"}
        observations: {y: {value: [1.134, 1.965, 2.333, 2.295], noise_std: 0.05}}
    """,
}


def create_index(values, used_keys=()):
    records = [RunRecord(str(a), "", "", {"a": a}, 0, 0, [0, 0], "", 1) for a in values]
    return ReplayIndex(ParameterSpace(("a",), (parse_value("a", "0:1"),)), records, used_keys)


def test_only_rounding_errors_are_snapped():
    points = np.array([[0.2 + 1e-7], [0.5 + 1e-3], [0.9]])
    assert create_index([0.2, 0.5]).snap_points(points).tolist() == [[0.2], [0.501], [0.9]]


def test_finite_difference_step_is_not_snapped():
    points = np.array([[0.2], [0.2 + 1e-7]])
    assert (create_index([0.2]).snap_points(points) == points).all()
    assert create_index([0.2], {"0.2"}).snap_points(points[1:]) == points[1]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="selects x86 BLAS kernels")
@pytest.mark.parametrize(
    ("task", "has_checkpoint"), [("gp_calibrate", True), ("laplace_calibrate", False)]
)
def test_other_blas_kernel_makes_no_new_runs(workspace, monkeypatch, task, has_checkpoint):
    """gp_calibrate amplifies rounding errors by resampling, so it needs its checkpoint."""
    workspace.write_files(CASE)
    workspace.run_fabsim("localhost", f"{task}:case,name=x")
    if not has_checkpoint:
        shutil.rmtree(workspace.directory / "results/x/checkpoints")
    (workspace.directory / "results/x/latest.json").unlink()
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Nehalem")
    workspace.run_fabsim("localhost", f"{task}:case,name=x")
    assert workspace.read_summary("x", task)["new_runs"] == 0
