"""Interruptions, and the storage of inputs.

ADRSolver takes 6000 steps with `restart: true` and a checkpoint every 500. The command and the
solver get SIGKILL five times, each after a random number of steps, and the command is repeated.
The loss is the steps that the log shows twice. The inputs are 500 files of 50 kB.
"""

import os
import re
import shutil
import signal
from collections.abc import Iterator

import numpy as np

from benchmarks.campaigns import open_scratch_workspace
from benchmarks.harness import Row
from fabneso_plus.io.files import SHIPPED_DIRECTORY
from testbed.workspace import Workspace, wait_until

STEP_COUNT, INTERVAL, TIME_STEP, KILL_COUNT = 6000, 500, 1e-4, 5
CONFIG = """
solver: {executable: ADRSolver, restart: true}
outputs: {probes: {file: probes.his, variable: u}}
"""


def kill_run(workspace: Workspace, time: float) -> None:
    """Start the run, and kill it once it has passed the simulated `time`."""

    def has_passed() -> bool:
        logs = [path.read_text() for path in workspace.directory.glob("results/a/RUNS/*/stdout")]
        return any(float(text) >= time for text in re.findall(r"Time: (\S+) +CPU", "".join(logs)))

    with workspace.start_fabsim("localhost", "run:case,name=a") as process:
        wait_until(has_passed)
        process.kill()
        (status,) = workspace.directory.glob("results/a/RUNS/*/.status")
        os.killpg(int(status.read_text().split()[1]), signal.SIGKILL)


def measure_loss(workspace: Workspace) -> Iterator[Row]:
    case = workspace.directory / "case"
    shutil.copytree(SHIPPED_DIRECTORY / "config_files/advection_diffusion", case)
    values = {"TimeStep": TIME_STEP, "NumSteps": STEP_COUNT, "IO_CheckSteps": INTERVAL}
    entries = "".join(f"<P> {k} = {v} </P>" for k, v in (values | {"IO_InfoSteps": 1}).items())
    session = (
        (case / "conditions.xml").read_text().replace("</PARAMETERS>", f"{entries}</PARAMETERS>")
    )
    machines = f"localhost: {{neso_bin_dir: '{os.environ.get('NEKTAR_BIN', '.')}'}}"
    workspace.write_files(
        {"case/conditions.xml": session, "case/config.yml": CONFIG, "machines_user.yml": machines}
    )
    for index, fraction in enumerate(np.random.default_rng(0).uniform(size=KILL_COUNT)):
        kill_run(workspace, (2 * index + 1 + fraction) * INTERVAL * TIME_STEP)
    probes = []
    for name in ("a", "unbroken"):
        workspace.run_fabsim("localhost", f"run:case,name={name}")
        probes.append(np.array(workspace.read_summary(name, "run")["outputs"]["probes"]))
    (log,) = workspace.directory.glob("results/a/RUNS/*/stdout")
    times = np.array(re.findall(r"Time: (\S+) +CPU", log.read_text()), dtype=float)
    losses = 1 - np.round(np.diff(times) / TIME_STEP)
    loss, error = losses.max() / INTERVAL, np.abs(probes[0] - probes[1]).max()
    measure = f"Largest loss in {KILL_COUNT} interruptions, in checkpoint intervals"
    yield Row(measure, "", f"{loss:.2f}", "at most 1", bool(loss <= 1))
    measure = "Largest difference of its history points from an unbroken run's"
    yield Row(measure, "", f"{error:.1e}", "1e-6, the discretisation error", bool(error <= 1e-6))


def measure_storage(workspace: Workspace) -> Row:
    workspace.write_files({f"trivial/data/{i}.dat": f"{i:050000}" for i in range(500)})
    workspace.run_fabsim("localhost", "ensemble:trivial,a=0:1,n=40,name=storage")
    statuses = map(os.lstat, workspace.directory.glob("results/storage/**/*"))
    sizes = {status.st_ino: 512 * status.st_blocks for status in statuses}
    megabytes = sum(sizes.values()) / 1e6
    return Row(
        "A campaign of 40 runs with 25 MB of inputs",
        "a copy for each run: 1000 MB, 20,000 inodes",
        f"{megabytes:.0f} MB, {len(sizes):,} inodes",
        "a tenth of that",
        megabytes <= 100 and len(sizes) <= 2000,
    )


def measure() -> Iterator[Row]:
    with open_scratch_workspace() as workspace:
        yield from measure_loss(workspace)
        yield measure_storage(workspace)
