"""Fields of up to a million values.

A Python solver returns a field of rank 3 in three parameters, with its coordinate. `ensemble` makes
200 runs, and `pce_analysis` and `emulate` then analyse them. Memory is the peak resident size of
the largest process. Times are CPU seconds of the command and its solver, start-up included. The
peer's figures are those of release 0.2.0, as recorded before storage format 2.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.campaigns import open_scratch_workspace
from benchmarks.harness import Row
from testbed.workspace import Workspace

MODEL = """
    import numpy as np
    x = np.linspace(0, 1, {size})
    modes = np.array([np.sin(np.pi * x), np.cos(3 * x), x**2])
    def simulate(a, b, c):
        return {{"u": np.array([np.exp(a), a * b, np.sin(2 * c)]) @ modes, "x": x}}
"""
CONFIG = """
    solver: {python: "model.py:simulate"}
    parameters: {a: "0:1", b: "0:1", c: "0:1"}
    outputs: {u: {coordinate: x}}
"""
COMMANDS = {
    "ensemble": "ensemble:field,name=field,n=200,design=sobol",
    "pce_analysis": "pce_analysis:name=field",
    "emulate": "emulate:name=field",
}


class Usage(NamedTuple):
    cpu_seconds: float
    peak_gigabytes: float


def measure_command(workspace: Workspace, command: str) -> Usage:
    process = workspace.start_fabsim("localhost", command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Usage(usage.ru_utime + usage.ru_stime, peak / 1e9)


def measure_tasks(workspace: Workspace, size: int) -> dict[str, Usage]:
    workspace.write_files({"field/model.py": MODEL.format(size=size), "field/config.yml": CONFIG})
    return {task: measure_command(workspace, command) for task, command in COMMANDS.items()}


def measure() -> Iterator[Row]:
    with open_scratch_workspace() as workspace:
        small = measure_tasks(workspace, 100_000)
        files = (path for path in (workspace.directory / "results").rglob("*") if path.is_file())
        megabytes = sum(path.stat().st_size for path in files) / 1e6
    for (task, (seconds, peak)), earlier in zip(small.items(), (0.8, 1.7, 1.9), strict=True):
        label, ours = f"`{task}`, 100,000 values (160 MB raw)", f"{peak:.2f} GB, {seconds:.1f} s"
        yield Row(label, f"{earlier} GB", ours, "0.5 GB", peak <= 0.5)
    yield Row("That campaign on disk", "961 MB", f"{megabytes:.0f} MB", "400 MB", megabytes <= 400)
    with open_scratch_workspace() as workspace:
        for task, (seconds, peak) in measure_tasks(workspace, 1_000_000).items():
            ratio, label = seconds / small[task].cpu_seconds, f"`{task}`, a million (1.6 GB raw)"
            ours = f"{peak:.2f} GB, {seconds:.1f} s ({ratio:.1f}x)"
            yield Row(label, "MemoryError", ours, "2 GB, 12x the time", peak < 2 and ratio <= 12)
        path = workspace.directory / "results" / "field" / "results.h5"
        inode = path.stat().st_ino
        seconds, peak = measure_command(workspace, "run:name=field,a=0.1,b=0.2,c=0.3")
        is_appended = path.stat().st_ino == inode
    action = "appended to" if is_appended else "rewritten"
    ours = f"{seconds:.1f} s, {peak:.2f} GB, `results.h5` {action}"
    yield Row("One more run in it", "26 s, 3.4 GB", ours, "2 s", seconds <= 2 and is_appended)
