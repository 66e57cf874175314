"""Convergence and multi-fidelity calibration with Nektar++.

The case is advection_fidelities, whose solution has a closed form. Convergence in p uses its mesh.
Convergence in h uses linear elements, unequal ratios, and probes on vertices. Each bound is
compared with the true relative error of every level. The calibration compares gp_calibrate on the
fine fidelity with max_cost=20, for one seed; core-seconds are the solver's CPU time, with its
start-up. The saving follows from the ratio of the costs: the fine order is far more accurate than
these data need, and costs about ten coarse runs. At a ratio of six the factor was 0.84.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import h5py
import numpy as np

import fabneso_plus
from benchmarks.harness import Row
from fabneso_plus.io.files import SHIPPED_DIRECTORY

CONFIG = "advection_fidelities"
WAVENUMBER = 4 * np.pi
# Two rows of `cells` quadrilaterals, with the boundaries in the shipped mesh's order.
MESH_TEMPLATE = """\
{% set n = cells | int %}<NEKTAR><GEOMETRY DIM="2" SPACE="2"><VERTEX>
{% for j in range(3) %}{% for i in range(n + 1) %}
<V ID="{{ j * (n + 1) + i }}">{{ i / n }} {{ j / 2 }} 0</V>{% endfor %}{% endfor %}
</VERTEX><EDGE>
{% for j in range(3) %}{% for i in range(n) %}{% set v = j * (n + 1) + i %}
<E ID="{{ j * n + i }}">{{ v }} {{ v + 1 }}</E>{% endfor %}{% endfor %}
{% for v in range(2 * n + 2) %}<E ID="{{ 3 * n + v }}">{{ v }} {{ v + n + 1 }}</E>{% endfor %}
</EDGE><ELEMENT>
{% for q in range(2 * n) %}{% set left = 3 * n + q + q // n %}
<Q ID="{{ q }}">{{ q }} {{ left + 1 }} {{ q + n }} {{ left }}</Q>{% endfor %}
</ELEMENT><COMPOSITE><C ID="0">Q[0-{{ 2 * n - 1 }}]</C>
<C ID="1">E[0-{{ n - 1 }}]</C><C ID="2">E[{{ 4 * n }},{{ 5 * n + 1 }}]</C>
<C ID="3">E[{{ 2 * n }}-{{ 3 * n - 1 }}]</C><C ID="4">E[{{ 3 * n }},{{ 4 * n + 1 }}]</C>
</COMPOSITE><DOMAIN><D ID="0">C[0]</D></DOMAIN></GEOMETRY></NEKTAR>
"""


def compute_true_errors(campaign: str, parameter: str, probes: list[float]) -> np.ndarray:
    """Return each level's relative error at the parameters' medians, coarsest first."""
    times = np.arange(11)[:, None] * 0.05
    exact = np.exp(-0.011 * WAVENUMBER**2 * times) * np.sin(WAVENUMBER * (probes - 0.5 * times))
    with h5py.File(f"results/{campaign}/results.h5") as file:
        values = file["outputs/probes"][:][np.argsort(file[f"parameters/{parameter}"][:])]
    return np.linalg.norm(values - exact, axis=(1, 2)) / np.linalg.norm(exact)


def converge_in_order(modes: str) -> tuple[dict, np.ndarray]:
    result = fabneso_plus.convergence(CONFIG, name="p", modes=modes, order="modes")
    return result.summary["outputs"]["probes"], compute_true_errors("p", "modes", [0.1, 0.23, 0.67])


def converge_in_spacing(cells: str) -> tuple[dict, np.ndarray]:
    case = shutil.copytree(SHIPPED_DIRECTORY / "config_files" / CONFIG, Path("case"))
    (case / "mesh.xml").unlink()
    (case / "mesh.xml.j2").write_text(MESH_TEMPLATE)
    session, probes = (case / "conditions.xml").read_text(), [0.125, 0.25, 0.875]
    for old, new in zip((0.1, 0.23, 0.67), probes, strict=True):
        session = session.replace(f" {old} 0.5 0", f" {new} 0.5 0")
    (case / "conditions.xml").write_text(session)
    result = fabneso_plus.convergence(
        case, name="h", cells=cells, spacing="1/cells", modes=2, stride=10
    )
    return result.summary["outputs"]["probes"], compute_true_errors("h", "cells", probes)


def describe_bounds(label: str, output: dict, errors: np.ndarray) -> Row:
    ratios = output["relative_errors"] / errors
    ours = f"{ratios.min():.2f} to {ratios.max():.2f}; order or rate {output['observed_order']:.2f}"
    return Row(f"{label}: bound over true error", "", ours, "at least 1", ratios.min() >= 1)


def calibrate_case(name: str, **options: float) -> tuple[dict, float]:
    """Return the summary, and the CPU seconds of the solver's processes."""
    start = os.times()
    summary, end = fabneso_plus.gp_calibrate(CONFIG, name=name, **options).summary, os.times()
    return summary, sum(end[2:4]) - sum(start[2:4])


def measure_calibration() -> Iterator[Row]:
    (fine, fine_seconds), (ours, seconds) = (
        calibrate_case("fine"),
        calibrate_case("all", max_cost=20),
    )
    counts = ", ".join(f"{entry['runs']} {name}" for name, entry in ours["fidelities"].items())
    ratio, peer = seconds / fine_seconds, f"gp_calibrate: {fine['runs']} fine runs"
    yield Row(
        "Calibration: core-seconds",
        peer,
        f"{ratio:.2f}x: {counts}",
        "0.5x; aim 0.33x",
        ratio <= 0.5,
    )
    pairs = [(ours["parameters"][name], entry) for name, entry in fine["parameters"].items()]
    shift = max(abs(a[key] - b[key]) / b["std"] for a, b in pairs for key in ("mean", "std"))
    is_same = shift <= 0.2 and ours["sound"]
    yield Row("Calibration: change of a mean or std", "", f"{shift:.2f} std", "0.2 std", is_same)


def measure() -> Iterator[Row]:
    os.environ["PATH"] += os.pathsep + os.environ.get("NEKTAR_BIN", "")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        yield describe_bounds("modes 4 to 8", *converge_in_order("choice:4:5:6:7:8"))
        yield describe_bounds("16, 24, 40 and 64 cells", *converge_in_spacing("choice:16:24:40:64"))
        yield from measure_calibration()
