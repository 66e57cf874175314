"""What recorded dependencies and private inputs add to 256 trivial runs.

The baseline is the last commit without them, unpacked from the repository's history. The two
versions alternate, and each figure is the best of five. CPU seconds include the solver's processes.
The cluster is the tests' OpenSSH and two-node Slurm on loopback, so this needs root.
"""

import os
import subprocess
import tarfile
import time
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

import numpy as np

from benchmarks.campaigns import open_cluster_workspace
from benchmarks.harness import Row
from testbed.workspace import Workspace

BASELINE_COMMIT, REPEATS, MAX_OVERHEAD = "63dda98", 5, 0.1
REPOSITORY = Path(__file__).parents[1]


def unpack_baseline(directory: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", BASELINE_COMMIT], cwd=REPOSITORY)
    with tarfile.open(fileobj=BytesIO(archive)) as tar:
        tar.extractall(directory)
    return directory


def time_ensemble(workspace: Workspace, machine: str, tree: Path, name: str) -> tuple[float, float]:
    """Return the wall-clock and CPU seconds of the command, with the package in `tree`."""
    command = f"ensemble:trivial,a=0:1,n=256,design=lhs,name={name},wait=true"
    start, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(tree)}
    process = workspace.start_fabsim(machine, command, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime


def compare_versions(workspace: Workspace, machine: str, baseline: Path) -> Iterator[Row]:
    trees = {"old": baseline, "new": REPOSITORY}
    seconds = [
        [time_ensemble(workspace, machine, tree, f"{machine}-{k}{i}") for k, tree in trees.items()]
        for i in range(REPEATS)
    ]
    old, new = np.min(seconds, axis=0)
    labels = ["On localhost", "On localhost, CPU"] if machine == "localhost" else ["Through Slurm"]
    for label, before, after in zip(labels, old, new, strict=False):
        overhead = after / before - 1
        ours, is_met = f"{after:.2f} s ({overhead:+.0%})", bool(overhead <= MAX_OVERHEAD)
        yield Row(label, f"the baseline: {before:.2f} s", ours, "at most +10%", is_met)


def measure() -> Iterator[Row]:
    with open_cluster_workspace() as (workspace, _):
        baseline = unpack_baseline(workspace.directory / "baseline")
        for machine in ("localhost", "testcluster"):
            yield from compare_versions(workspace, machine, baseline)
