"""Two components under MUSCLE3 as one run."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

import fabneso_plus
from testbed.workspace import require_component


def test_concurrent_coupled_runs_reach_steady_state(workspace, monkeypatch):
    require_component(importlib.util.find_spec("libmuscle"), "muscle3")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    result = fabneso_plus.ensemble("core_and_edge", name="x", heating="1:2:2", conductivity=2.5)
    assert result.sound
    edges = [(3.5 * heating / 2.5) ** (2 / 7) for heating in (1, 2)]
    actual = [float(row["edge_temperature"]) for row in workspace.read_runs("x")]
    assert actual == pytest.approx(edges, rel=1e-3)
    max_temperature = result["outputs"]["core_temperature"]["max"][-1]
    assert max_temperature == pytest.approx(2 + edges[1], rel=1e-3)
