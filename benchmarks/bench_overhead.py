"""What a campaign costs beyond its solver.

Wall-clock seconds of the installed command, start-up, plots and report included, the best of five.
The solver is a shell script that writes one number. The cluster is the tests' OpenSSH and two-node
Slurm on loopback, so this needs root. The floor is one `ssh` login that submits one job of `xargs`,
waits for its last file and streams the files back as one archive. The mesh is 10 MB of base64,
and its bytes are counted by a relay in front of sshd. A single slot's cost for each run is the
difference between 520 runs and 20. FabSim3's own times are under "Beside FabSim3".
"""

import base64
import os
from collections.abc import Iterator
from typing import Any

from benchmarks.campaigns import open_cluster_workspace, time_command, time_ssh_script
from benchmarks.harness import Row
from testbed.relay import Relay
from testbed.workspace import Workspace

REPEATS = 5
BASELINE_SCRIPT = """
cd "$(mktemp -d {directory}/work/floor-XXXXXX)"
printf '#!/bin/sh\\necho 1 >y.txt\\n' >solve.sh; chmod +x solve.sh
run='mkdir %; cd %; ../solve.sh >out'
sbatch --quiet -n 16 --wrap "seq 256 | xargs -P 16 -I % sh -c '$run'; : >end"
until [[ -e end ]]; do sleep 0.02; done
tar -cz .
"""


def measure_slurm_overhead(workspace: Workspace, cluster: Any) -> Row:
    baselines, ours = [], []
    for repeat in range(REPEATS):
        baselines.append(
            time_ssh_script(cluster, BASELINE_SCRIPT.format(directory=cluster.directory))[0]
        )
        command = f"ensemble:trivial,a=0:1,n=256,design=lhs,name=slurm{repeat},wait=true"
        ours.append(time_command(workspace, "testcluster", command))
    ratio = min(ours) / min(baselines)
    return Row(
        "256 trivial runs through Slurm, command to fetched results",
        f"the floor: {min(baselines):.2f} s",
        f"{min(ours):.2f} s ({ratio:.1f}x the floor)",
        "at most 5x; aim for 2.5x",
        ratio <= 5,
    )


def measure_local_overhead(workspace: Workspace) -> Iterator[Row]:
    commands = (
        f"ensemble:trivial,a=0:1,n=256,design=lhs,name=here{repeat}" for repeat in range(REPEATS)
    )
    seconds = min(time_command(workspace, "localhost", command) for command in commands)
    target = "2.08 s, a fiftieth of FabSim3's reported 104 s"
    yield Row("The same on localhost", "", f"{seconds:.2f} s", target, seconds <= 104 / 50)
    seconds = min(time_command(workspace, "-l", "tasks") for _ in range(REPEATS))
    target = "0.3 s, a fifteenth of FabNESO's reported 4.5 s"
    yield Row("`fabsim -l tasks`", "", f"{seconds:.3f} s", target, seconds <= 4.5 / 15)


def measure_mesh_traffic(workspace: Workspace, cluster: Any) -> Row:
    (workspace.directory / "trivial/mesh.xml").write_bytes(base64.b64encode(os.urandom(7_500_000)))
    relay, settings = Relay(cluster.port), cluster.ssh_config.read_text()
    alias = f"Port {relay.port}\n  HostKeyAlias [127.0.0.1]:{cluster.port}"
    cluster.ssh_config.write_text(settings.replace(f"Port {cluster.port}", alias))
    workspace.run_fabsim("testcluster", "ensemble:trivial,a=0:1,n=64,wait=true")
    cluster.ssh_config.write_text(settings)
    relay.close()
    up, down = (count / 1e6 for count in relay.byte_counts)
    ours = f"{up:.1f} MB up, {down:.2f} MB down"
    return Row(
        "64 runs with a 10 MB mesh", "", ours, "one mesh up, none back", up < 10 and down < 1
    )


def measure_per_run_overhead(workspace: Workspace, cluster: Any) -> Row:
    submissions, seconds = cluster.count_submissions(), {}
    for run_count in (20, 520):
        command = (
            f"ensemble:trivial,a=0:1,n={run_count},design=lhs,slots=1,name=one{run_count},wait=true"
        )
        seconds[run_count] = time_command(workspace, "testcluster", command)
    seconds_per_run, job_count = (
        (seconds[520] - seconds[20]) / 500,
        (cluster.count_submissions() - submissions) / 2,
    )
    return Row(
        "Each run of a single slot, through Slurm",
        "",
        f"{1000 * seconds_per_run:.1f} ms; {job_count:g} wait in the queue a campaign",
        "60 ms, a hundredth of FabNESO's reported 6 s; one wait",
        seconds_per_run <= 0.06 and job_count == 1,
    )


def measure() -> Iterator[Row]:
    with open_cluster_workspace() as (workspace, cluster):
        yield measure_slurm_overhead(workspace, cluster)
        yield from measure_local_overhead(workspace)
        yield measure_per_run_overhead(workspace, cluster)
        yield measure_mesh_traffic(workspace, cluster)
