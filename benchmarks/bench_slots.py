"""Slots kept busy.

448 runs of `sleep`, 14 for each of 32 slots, on the tests' two-node Slurm. Their lengths follow
the parameters, and the runner is not told how. Its model of run times was chosen on the first row
only. Efficiency is the sum of the lengths asked for, over 32 times the wall-clock span from the
first run's start to the last one's end, so all overhead counts against it. Plain Dask has the same
runs submitted at once, in the same order, to two workers of 16 threads.
"""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.campaigns import open_cluster_workspace
from benchmarks.harness import Row

SLOTS = 32
CONFIG = "solver: {executable: sleep, arguments: ['{{ %s }}']}\n"
# The parameters, and the length of a run in seconds.
CASES = {
    "uniform from 0.6 to 6 s": ("a=0.6:6", "a"),
    "log-uniform from 0.6 to 12 s": ("a=loguniform:0.6:12", "a"),
    "a valley in one of two parameters, 1 to 7 s": ("a=0:1,b=0:1", "1 + 20 * (a - 0.5) ** 2 + b"),
}


def run_sleep(seconds: float) -> tuple[float, float]:
    start = time.time()
    subprocess.run(["sleep", str(seconds)], check=True)
    return start, time.time()


def measure_dask_span(durations: list[float]) -> float:
    import distributed

    options = {"n_workers": 2, "threads_per_worker": SLOTS // 2, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        starts, ends = zip(
            *client.gather(client.map(run_sleep, durations, pure=False)), strict=True
        )
    return max(ends) - min(starts)


def measure_campaign_span(campaign: Path) -> float:
    status_files = list(campaign.glob("RUNS/*/.status"))
    first_start = min(float(path.read_text().split()[0]) for path in status_files)
    return max(path.stat().st_mtime for path in status_files) - first_start


def measure_efficiencies() -> Iterator[tuple[str, list[float], float]]:
    """Yield each case's label, run lengths and efficiency."""
    import jinja2

    with open_cluster_workspace() as (workspace, cluster):
        for index, (label, (parameters, length)) in enumerate(CASES.items()):
            name = f"case{index}"
            workspace.write_files({f"{name}/config.yml": CONFIG % length})
            options = f"design=random,n={14 * SLOTS},slots={SLOTS},name={name},wait=true"
            workspace.run_fabsim("testcluster", f"ensemble:{name},{parameters},{options}")
            compute_length = jinja2.Environment().compile_expression(length)
            rows = workspace.read_runs(name)
            durations = [compute_length({k: float(r[k]) for k in "ab" if k in r}) for r in rows]
            span = measure_campaign_span(cluster.directory / "work/home/FabSim/results" / name)
            yield label, durations, sum(durations) / SLOTS / span


def measure() -> Iterator[Row]:
    for label, durations, ours in list(measure_efficiencies()):
        peer = sum(durations) / SLOTS / measure_dask_span(durations)
        yield Row(
            f"Lengths {label}", f"plain Dask: {peer:.1%}", f"{ours:.1%}", "97.5%", ours >= 0.975
        )
