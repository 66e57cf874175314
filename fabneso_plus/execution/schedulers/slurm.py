"""Slurm."""

import itertools
import math
import os
import re
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from fabneso_plus.config.machines import Machine
from fabneso_plus.errors import InputError, RemoteError, suggest_name
from fabneso_plus.execution.schedulers.base import Scheduler
from fabneso_plus.io.durations import format_duration, parse_duration

# A line of sinfo --format='%P|%D|%c|%l|%z|%G'. "+" marks the minimum over unequal nodes.
_PARTITION_ROW = re.compile(
    r"(?P<name>[^|*]+)(?P<default>\*?)\|(?P<nodes>\d+)\|(?P<cpus>\d+)\+?\|(?P<time>[^|]+)"
    r"(\|((?P<sockets>\d+)\+?:(?P<cores>\d+))?[^|]*\|(?P<gres>.*))?"
)
# The user's own sbatch options that place tasks on hardware threads, and that use all of them.
_PLACEMENT_OPTION = re.compile(r"--(hint|threads-per-core|ntasks-per-core)\b")
_THREAD_OPTION = re.compile(r"--hint[= ]multithread|--(threads|ntasks)-per-core[= ][2-9]")
# Variables that filter listings or change what a submission is. scheduler_slurm.sh.j2 unsets them.
_OPTION_VARIABLE = re.compile(r"SQUEUE_|SINFO_|SCANCEL_|SBATCH_(ARRAY_INX|WAIT|ERROR)$")


class SlurmScheduler(Scheduler):
    has_queue = True
    default_launcher = "srun"

    def apply_limits(self, machine: Machine, reply: Mapping[str, Sequence[str]]) -> Machine:
        if "scheduler" not in reply:
            raise InputError(
                f"There is no sbatch on {machine.name}. For a computer without Slurm, set "
                "'scheduler: none' in machines_user.yml."
            )
        max_steps = min([machine.max_steps, *map(int, reply.get("steps", []))])
        limits = _parse_partition_limits(machine, reply.get("partition", []))
        return machine.model_copy(update={"max_steps": max_steps, **limits})

    def get_job_id(self) -> str:
        return os.environ["SLURM_JOB_ID"]

    def get_job_hosts(self) -> list[str]:
        node_list = os.environ["SLURM_JOB_NODELIST"]
        if "[" in node_list:
            return _run_command("scontrol", "show", "hostnames", node_list).split()
        return node_list.split(",")

    def get_job_end_time(self, requested_seconds: float | None) -> float:
        if end_time := os.environ.get("SLURM_JOB_END_TIME"):
            return float(end_time)
        try:
            remaining = _run_command("squeue", "-h", "-j", self.get_job_id(), "-o", "%L")
            return time.time() + parse_duration(remaining)
        except InputError, RemoteError:
            return time.time() + (requested_seconds or math.inf)

    def submit_successor(
        self, script: Path, arguments: Sequence[str], environment: Mapping[str, str]
    ) -> str:
        # sbatch would read this job's SLURM_ variables as options of the new job.
        variables = {
            name: value
            for name, value in environment.items()
            if name == "SLURM_CONF" or not name.startswith("SLURM")
        }
        lines = script.read_text(encoding="utf-8").splitlines()
        directives = (shlex.split(line)[1:] for line in lines if line.startswith("#SBATCH "))
        # The same options as the shell function submit_job passes.
        options = [
            *itertools.chain(*directives),
            f"--output={str(Path.cwd()).replace('%', '%%')}/job-%j.log",
            f"--dependency=afterany:{self.get_job_id()}",
        ]
        command = ["sbatch", "--parsable", *options, str(script), *arguments]
        output = _run_command(*command, environment=variables)
        # A site's banner may surround the line "<job ID>[;<cluster>]".
        if not (job_ids := re.findall(r"(?m)^(\d+)(?:;\S+)?$", output)):
            raise RemoteError(f"sbatch printed no job ID: {output.strip()}")
        return str(job_ids[-1])

    def cancel_job(self, job_id: str) -> None:
        _run_command("scancel", job_id)

    def get_node_address(self) -> str:
        description = _run_command("scontrol", "show", "node", os.environ["SLURMD_NODENAME"])
        return str(re.findall(r"NodeAddr=(\S+)", description)[0])

    def build_worker_command(self, host: str, core_count: int) -> list[str]:
        size = ["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", f"--cpus-per-task={core_count}"]
        return ["srun", "--overlap", "--mpi=none", "--export=ALL", f"--nodelist={host}", *size]


def _parse_partition_limits(machine: Machine, lines: Sequence[str]) -> dict[str, object]:
    """Return the tighter of the machine's limits and those that sinfo lists for its partition."""
    rows = [match for line in lines if (match := _PARTITION_ROW.fullmatch(line))]
    if machine.partition_name:
        selected = [row for row in rows if row["name"] in machine.partition_name.split(",")]
        if rows and not selected:
            hint = suggest_name(machine.partition_name, (row["name"] for row in rows))
            raise InputError(f"{machine.name} has no partition '{machine.partition_name}'. {hint}")
    else:
        selected = [row for row in rows if row["default"]]
    if not selected:
        return {}
    time_limits = [machine.max_wall_time, *re.findall(r"^[\d:-]+$", selected[0]["time"])]
    max_seconds = min(map(parse_duration, filter(None, time_limits)), default=None)
    node_count = sum(int(row["nodes"]) for row in selected)
    options = machine.sbatch_options
    uses_threads = bool(_THREAD_OPTION.search(" ".join(options)))
    core_count = min(int(row["cpus"]) if uses_threads else _count_cores(row) for row in selected)
    has_threads = any(_count_cores(row) < int(row["cpus"]) for row in selected)
    if has_threads and not _PLACEMENT_OPTION.search(" ".join(options)):
        # Otherwise two tasks share a core in the job, but each job step takes whole cores.
        options = (*options, "--hint=nomultithread")
    gpu_count = min(filter(None, (_count_gpus(row["gres"]) for row in selected)), default=0)
    return {
        "max_nodes": min(node_count, machine.max_nodes or node_count),
        "corespernode": min(core_count, machine.corespernode or core_count),
        "gpus_per_node": min(gpu_count, machine.gpus_per_node or gpu_count) or None,
        "max_wall_time": max_seconds and format_duration(max_seconds),
        "sbatch_options": options,
    }


def _count_cores(row: re.Match[str]) -> int:
    """Return a node's physical cores. Slurm's CPUs are usually hardware threads."""
    cpu_count = int(row["cpus"])
    return min(cpu_count, int(row["sockets"] or 1) * int(row["cores"] or cpu_count))


def _count_gpus(gres: str | None) -> int:
    """Sum the GPUs of every type in a list such as ``gpu:a100:4(S:0-1),nvme:1``."""
    entries = re.sub(r"\(.*?\)", "", gres or "").split(",")
    counts = (entry.rpartition(":")[2] for entry in entries if entry.startswith("gpu:"))
    return sum(int(count) for count in counts if count.isdigit())


def _run_command(*command: str, environment: Mapping[str, str] | None = None) -> str:
    inherited = os.environ if environment is None else environment
    variables = {name: inherited[name] for name in inherited if not _OPTION_VARIABLE.match(name)}
    try:
        process = subprocess.run(
            command, capture_output=True, text=True, stdin=subprocess.DEVNULL, env=variables
        )
    except OSError as error:
        raise RemoteError(f"{command[0]} cannot be executed: {error.strerror}") from None
    if process.returncode:
        raise RemoteError(f"{command[0]} failed: {process.stderr.strip()}")
    return process.stdout
