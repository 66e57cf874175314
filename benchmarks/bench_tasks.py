"""Tasks at ten times their usual size.

Wall-clock seconds on cheap Python functions that no method was tuned to. One is a pulse on a slope,
of 50 values and 4 parameters, measured at 5 points; 36 further parameters add ever smaller ripples.
The filter follows a ring of 10 noisy, coupled oscillators for 50 steps, and sees every other one.
Each task is timed as a command, with start-up, plots and the report; then as a call from Python,
whose libraries are loaded; then as a command with ten times one of its sizes. With more
parameters, `n` is left to its default, so there are more runs too. `predict` gets 10,000 points.
"""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import fabneso_plus
from benchmarks.campaigns import open_scratch_workspace
from benchmarks.harness import Row, measure_time
from fabneso_plus.config.machines import load_machine
from testbed.workspace import Workspace

RIPPLES = {f"r{k}": "-1:1" for k in range(1, 37)}
PULSE = f"""
import numpy as np

def simulate(height, centre, width, slope, size=50, {", ".join(f"{r}=0" for r in RIPPLES)}):
    x, k = np.linspace(0, 1, size), np.arange(1, 37)
    ripples = np.sin(np.pi * np.outer(x, k)) @ (np.array([{", ".join(RIPPLES)}]) / (20 * k))
    pulse = height * np.exp(-(((x - centre) / width) ** 2))
    return {{"y": pulse + slope * x + ripples, "x": x}}
"""
PULSE_CONFIG = """
solver: {python: model.py:simulate}
parameters: {height: 1:2, centre: 0.4:0.6, width: 0.2:0.4, slope: 0:2}
outputs: {y: {coordinate: x}}
observations:
  y: {value: [0.35, 1.26, 2.0, 1.66, 1.15], coordinate: [0.1, 0.3, 0.5, 0.7, 0.9], noise_std: 0.02}
"""
RING = """
import numpy as np

def advance(state):
    return 0.9 * state + 0.5 * np.sin(np.roll(state, 1, axis=-1) - state)
"""
MAX_SECONDS = 60
GP_PARAMETER_LIMIT_LABEL = "parameters (only 20, its limit)"


class Case(NamedTuple):
    """A task's baseline request, and the overrides that scale each dimension tenfold."""

    task: str
    baseline: dict[str, Any]
    scaled: dict[str, dict[str, Any]]


def build_ring_config(size: int) -> str:
    return (
        "solver: {python: model.py:advance, vectorised: true}\n"
        f"state_space: {{dimension: {size}, period: {size}, initial: {{mean: 0, std: 1}},\n"
        f"  state_noise: {{std: 0.2}}, observe: {{indices: {list(range(0, size, 2))}}},\n"
        "  twin: {steps: 50}}\n"
        "observations: {y: {noise_std: 0.3}}\n"
    )


def build_pulse_case(task: str, run_count: int | None = None, **baseline: Any) -> Case:
    runs = {"runs": {"n": 10 * run_count}} if run_count else {}
    baseline |= {"config": "pulse"} | ({"n": run_count} if run_count else {})
    return Case(
        task, baseline, runs | {"values": {"size": 500}, "parameters": RIPPLES | {"n": None}}
    )


CASES = (
    build_pulse_case("ensemble", 200),
    build_pulse_case("pce_analysis", 100),
    build_pulse_case("emulate", 60),
    Case("predict", {"config": "pulse", "points": "few.csv"}, {"points": {"points": "many.csv"}}),
    build_pulse_case("sensitivity", 60),
    build_pulse_case("sequential_design", 40),
    build_pulse_case("history_match", 40),
    Case(
        "gp_calibrate",
        {"config": "pulse"},
        {"values": {"size": 500}, GP_PARAMETER_LIMIT_LABEL: dict(list(RIPPLES.items())[:16])},
    ),
    build_pulse_case("laplace_calibrate"),
    Case("vbmc_calibrate", {"config": "pulse"}, {"values": {"size": 500}}),
    build_pulse_case("tmcmc_calibrate", 100),
    build_pulse_case("abc_calibrate", 200),
    Case(
        "pf_assimilate",
        {"config": "ring", "particles": 1000},
        {"particles": {"particles": 10_000}, "values": {"config": "long_ring", "particles": None}},
    ),
)


def write_inputs(workspace: Workspace) -> None:
    workspace.write_files({"pulse/model.py": PULSE, "pulse/config.yml": PULSE_CONFIG})
    for name, size in (("ring", 10), ("long_ring", 100)):
        workspace.write_files(
            {f"{name}/model.py": RING, f"{name}/config.yml": build_ring_config(size)}
        )
    points = np.random.default_rng(0).uniform([1, 0.4, 0.2, 0], [2, 0.6, 0.4, 2], (100_000, 4))
    for name, rows in (("few", points[:10_000]), ("many", points)):
        np.savetxt(workspace.directory / f"{name}.csv", rows, header="height centre width slope")


def time_task_command(workspace: Workspace, task: str, name: str, options: dict[str, Any]) -> float:
    arguments = ",".join(f"{key}={value}" for key, value in options.items() if value is not None)
    start = time.perf_counter()
    with workspace.start_fabsim("localhost", f"{task}:{arguments},name={task}-{name}") as process:
        output, _ = process.communicate()
    assert "Report:" in output, output
    return time.perf_counter() - start


def time_python_call(workspace: Workspace, case: Case) -> float:
    machine = load_machine("localhost").model_copy(
        update={"local_results": str(workspace.directory)}
    )
    names = iter(f"{case.task}-{index}" for index in range(2))
    paths = {
        k: workspace.directory / v for k, v in case.baseline.items() if k in ("config", "points")
    }

    def call_task() -> object:
        function = getattr(fabneso_plus, case.task)
        return function(machine=machine, name=next(names), **case.baseline | paths)

    return measure_time(call_task, repeats=2, clock=time.perf_counter)[0]


def measure_case(workspace: Workspace, case: Case) -> Iterator[Row]:
    baseline = time_task_command(workspace, case.task, "baseline", case.baseline)
    text = f"{baseline:.1f} s; {time_python_call(workspace, case):.1f} s from Python"
    yield Row(f"`{case.task}`", "", text, "a minute", baseline <= MAX_SECONDS)
    for dimension, change in case.scaled.items():
        large = time_task_command(
            workspace, case.task, dimension.split()[0], case.baseline | change
        )
        text = f"{large:.1f} s ({large / baseline:.1f}x)"
        yield Row(f"... ten times the {dimension}", "", text, "at most 12x", large <= 12 * baseline)


def measure() -> Iterator[Row]:
    with open_scratch_workspace() as workspace:
        write_inputs(workspace)
        for case in CASES:
            yield from measure_case(workspace, case)
