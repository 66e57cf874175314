"""Beside FabSim3.

Wall-clock seconds from the first command until the results are on the laptop. Both tools get the
same `neso_qmc_ensemble` of 256 runs, whose solver is a shell script that writes one number, on the
tests' OpenSSH and two-node Slurm on loopback. FabSim3 has its quickest pilot mode, slurm-manager,
and the end of its job is found by polling Slurm directly, as its own `wait_complete` sleeps for
minutes. It uses one node. We use both by default, and one with `slots=16`, which needs no Dask.
Ours includes reading the outputs, the plots and the report. Each time on Slurm is the
minimum of three, interleaved. It needs root, rsync, and in FABSIM3_HOME a clone of FabSim3 that has
FabNESO in its plugins directory.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import Row, measure_time
from testbed import cluster as clusters
from testbed import neso
from testbed.fabsim3 import FabSim3
from testbed.workspace import FABNESO, Workspace

RUN_COUNT = 256
TASK = f"neso_qmc_ensemble:trivial,solver=solve,processes=1,n_sample={RUN_COUNT},a=0:1,b=0:1"
SOLVER = "#!/bin/sh\necho 1 >y.txt\n"


def measure_wall_time(function: Callable[[], object]) -> float:
    return measure_time(function, clock=time.perf_counter)[0]


def build_row(measure: str, baseline: float, seconds: float, factor: int) -> Row:
    return Row(
        measure,
        f"FabSim3 with FabNESO: {baseline:.3g} s",
        f"{seconds:.2g} s ({baseline / seconds:.1f}x)",
        f"{factor}x",
        baseline >= factor * seconds,
    )


class Comparison:
    """Both tools with the same config and solver. Every repetition starts with no results."""

    def __init__(self, clone: Path, directory: Path, cluster: clusters.Cluster) -> None:
        self.cluster, self.workspace, self.repetition = cluster, Workspace(directory / "fabneso"), 0
        self.fabsim3 = FabSim3.from_clone(clone, directory / "fabsim3", cluster)
        self.plugin = self.fabsim3.home / "plugins/FabNESO"
        ignored = shutil.ignore_patterns(".git", "machines_*", "config_files")
        shutil.copytree(clone / "plugins/FabNESO", self.plugin, ignore=ignored)
        Workspace(cluster.directory).write_files({"bin/solve": SOLVER})
        config = {"conditions.xml": neso.build_session(a=0, b=0), "mesh.xml": neso.MESH}
        files = {f"config_files/trivial/{name}": text for name, text in config.items()}
        Workspace(self.plugin).write_files(files)
        outputs = {"config_files/trivial/config.yml": "outputs: {y: {file: y.txt}}"}
        self.workspace.write_files(files | outputs)
        self.solver = {"neso_bin_dir": str(cluster.directory / "bin")}

    def time_fabsim3(self, machine: str) -> float:
        self.repetition += 1
        pilot = {"pj_type": "slurm-manager", "max_concurrent": 32}
        self.fabsim3.configure(self.cluster.directory / f"work/{self.repetition}", **pilot)
        settings = f"{{neso_bin_dir: {self.solver['neso_bin_dir']}, run_command: env}}"
        (self.plugin / "machines_FabNESO_user.yml").write_text(f"{machine}: {settings}")
        shutil.rmtree(self.fabsim3.results_directory, ignore_errors=True)

        def run_ensemble() -> None:
            self.fabsim3.run_command(machine, TASK)
            while self.cluster.run_command("squeue", "-h"):
                time.sleep(0.1)
            self.fabsim3.run_command(machine, "fetch_results")

        seconds = measure_wall_time(run_ensemble)
        assert len(list(self.fabsim3.results_directory.glob("*/RUNS/*/y.txt"))) == RUN_COUNT
        return seconds

    def time_fabneso(self, machine: str, suffix: str = "") -> float:
        self.repetition += 1
        jobs = os.environ.get(
            "FABNESO_TEST_ENVIRONMENT", Path(tempfile.gettempdir(), "fabneso-jobs")
        )
        remote = self.cluster.build_machine_entry(str(self.repetition), jobs, **self.solver)
        clusters.write_machines(self.workspace.directory, testcluster=remote, localhost=self.solver)
        shutil.rmtree(self.workspace.directory / "results", ignore_errors=True)
        seconds = measure_wall_time(
            lambda: self.workspace.run_fabsim(machine, f"{TASK},name=x,wait=true{suffix}")
        )
        assert [run["y"] for run in self.workspace.read_runs("x")] == ["1.0"] * RUN_COUNT
        return seconds

    def time_listings(self) -> tuple[float, float]:
        assert "neso_vbmc" in self.fabsim3.run_command("-l", "tasks")
        baseline = min(
            measure_wall_time(lambda: self.fabsim3.run_command("-l", "tasks")) for _ in range(3)
        )
        command = [Path(FABNESO).with_name("fabsim"), "-l", "tasks"]
        options = {"env": {"PATH": os.defpath}, "capture_output": True, "check": True}
        return baseline, min(
            measure_wall_time(lambda: subprocess.run(command, **options)) for _ in range(3)
        )


def measure() -> Iterator[Row]:
    clone = Path(os.environ.get("FABSIM3_HOME", ""))
    if not (clone / "plugins/FabNESO").is_dir():
        sys.exit("Set FABSIM3_HOME to a clone of FabSim3 with the plugin FabNESO.")
    with tempfile.TemporaryDirectory() as directory, clusters.start_temporary_cluster() as cluster:
        comparison = Comparison(clone, Path(directory), cluster)
        timings = [
            (
                comparison.time_fabsim3("archer2"),
                comparison.time_fabneso("testcluster"),
                comparison.time_fabneso("testcluster", ",slots=16"),
            )
            for _ in range(3)
        ]
        baseline, seconds, on_one_node = map(min, zip(*timings, strict=True))
        yield build_row(f"{RUN_COUNT} runs through Slurm", baseline, seconds, 5)
        yield build_row("The same, with `slots=16`", baseline, on_one_node, 5)
        yield build_row("`fabsim -l tasks`", *comparison.time_listings(), 2)
        baseline = comparison.time_fabsim3("localhost")
        seconds = min(comparison.time_fabneso("localhost") for _ in range(3))
        yield build_row(f"{RUN_COUNT} runs on localhost", baseline, seconds, 5)
