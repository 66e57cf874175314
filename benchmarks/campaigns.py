"""What the benchmarks of whole commands share: a scratch directory, stub solvers, a cluster."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from testbed import cluster as clusters
from testbed.workspace import Workspace

SESSION = "<NEKTAR><CONDITIONS><PARAMETERS><P> a = 1 </P></PARAMETERS></CONDITIONS></NEKTAR>\n"
CASES = {
    "trivial/conditions.xml": SESSION,
    "trivial/mesh.xml": "<NEKTAR />\n",
    "trivial/solve.sh": "#!/bin/sh\necho 1 >y.txt\n",
    "trivial/config.yml": "solver: {executable: solve.sh}\noutputs: {y: {file: y.txt}}\n",
    "function/model.py": "def simulate(a):\n    return {'y': 2 * a}\n",
    "function/config.yml": "solver: {python: model.py:simulate}\n",
    "sleeper/config.yml": "solver: {executable: sleep, arguments: ['{{ a }}']}\n",
}


@contextmanager
def open_scratch_workspace() -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(Path(directory))
        workspace.write_files(CASES)
        yield workspace


@contextmanager
def open_cluster_workspace() -> Iterator[tuple[Workspace, Any]]:
    """Yield a workspace whose machine testcluster is the tests' two-node Slurm on loopback."""
    with open_scratch_workspace() as workspace, clusters.start_temporary_cluster() as cluster:
        machine = cluster.build_machine_entry(
            "home", clusters.get_job_environment(), poll_seconds=10
        )
        clusters.write_machines(workspace.directory, testcluster=machine)
        # The first job also uploads the package and compiles it.
        workspace.run_fabsim(
            "testcluster", "ensemble:trivial,a=0:1,n=32,slots=32,wait=true", timeout=900
        )
        yield workspace, cluster


def time_command(workspace: Workspace, *arguments: str) -> float:
    start = time.perf_counter()
    workspace.run_fabsim(*arguments, timeout=3000)
    return time.perf_counter() - start


def measure_time_and_memory(workspace: Workspace, *arguments: str) -> tuple[float, int]:
    start = time.perf_counter()
    process = workspace.start_fabsim(*arguments, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def time_ssh_script(cluster: Any, script: str) -> tuple[float, bytes]:
    """Run a script in one login with the system ssh, and return its time and output."""
    start = time.perf_counter()
    command = ["ssh", "-F", cluster.ssh_config, "testcluster", "bash -s"]
    process = subprocess.run(command, input=script.encode(), stdout=subprocess.PIPE, check=True)
    return time.perf_counter() - start, process.stdout
