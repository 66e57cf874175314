"""The command prefix and the environment variables with which a machine starts a solver."""

import itertools
import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

from fabneso_plus.config.machines import Machine
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import (
    Allocation,
    RunResources,
    get_run_command,
    uses_launcher,
)
from fabneso_plus.execution.schedulers import get_scheduler
from fabneso_plus.io.files import STEP_START_FILE

# Names the file in which job.sh saves the solver's variables, before it adds those of Python.
ENVIRONMENT_FILE_VARIABLE = "FABNESO_SOLVER_ENVIRONMENT"
# A solver that inherits these from a job step would act as one of that step's ranks.
_STEP_VARIABLES = re.compile(r"PMI_|PMIX_|SLURM_(STEP|PROCID|LOCALID|GTIDS|CPU_BIND)")
# Records when the ranks start, so that a wait for the job step does not count as run time.
_MARK_STEP_START = ("/bin/sh", "-c", f'true >>{STEP_START_FILE}; exec "$@"', "rank")


def build_solver_environment(machine: Machine, threads: int) -> dict[str, str]:
    inherited = _load_base_environment(machine)
    variables = {name: inherited[name] for name in inherited if not _STEP_VARIABLES.match(name)}
    if machine.neso_bin_dir:
        directory = Path(os.path.expandvars(machine.neso_bin_dir)).expanduser().absolute()
        variables["PATH"] = f"{directory}{os.pathsep}{variables.get('PATH', os.defpath)}"
    variables |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    if get_scheduler(machine).has_queue:
        return variables
    # By default, all MPI runs on one computer would bind to its first cores.
    return {"MV2_ENABLE_AFFINITY": "0", "OMPI_MCA_hwloc_base_binding_policy": "none"} | variables


def _load_base_environment(machine: Machine) -> Mapping[str, str]:
    if saved_path := os.environ.get(ENVIRONMENT_FILE_VARIABLE):
        return _parse_variables(Path(saved_path).read_bytes())
    if not machine.runs_in_process or not (machine.modules or machine.run_prefix_commands):
        return os.environ
    from fabneso_plus.execution.scripts import render_script

    # The script may hold secrets, so it goes through stdin: any user can read a command line.
    commands = render_script("solver_environment", machine=machine)
    script = f"{{\n{commands}\nenv -0 >&3\n}} </dev/null\n"
    shell = f"exec 3>&1 1>&2; exec bash {'-l ' if machine.modules else ''}-s"
    # Not sh: dash drops exported shell functions, such as module.
    process = subprocess.run(["bash", "-c", shell], input=os.fsencode(script), capture_output=True)
    if process.returncode:
        stderr = process.stderr.decode(errors="replace").strip()
        raise InputError(f"The modules or run_prefix_commands of {machine.name} failed: {stderr}")
    return _parse_variables(process.stdout)


def _parse_variables(listing: bytes) -> dict[str, str]:
    return dict(os.fsdecode(item).split("=", 1) for item in listing.split(b"\0") if b"=" in item)


def build_slot_prefixes(
    machine: Machine, allocation: Allocation, hosts: Sequence[str] | None = None
) -> list[tuple[str, ...]]:
    """Return each slot's launcher prefix. `hosts` defaults to those of the current job."""
    resources = allocation.resources
    if not uses_launcher(machine, resources):
        return [()] * allocation.slots
    hosts = hosts or get_scheduler(machine).get_job_hosts()
    groups = itertools.cycle(itertools.batched(hosts, resources.nodes, strict=False))
    return [_build_prefix(machine, resources, next(groups)) for _ in range(allocation.slots)]


def _build_prefix(
    machine: Machine, resources: RunResources, hosts: Sequence[str]
) -> tuple[str, ...]:
    template = get_run_command(machine)
    command = Template(template).safe_substitute(
        cores=resources.processes,
        nodes=resources.nodes,
        nodelist=",".join(hosts),
        taskspernode=resources.processes_per_node,
        cpuspertask=resources.cpus_per_process,
    )
    prefix = tuple(shlex.split(os.path.expandvars(command)))
    if prefix[0].endswith("srun"):
        return (*prefix, *_build_srun_options(machine, resources, hosts), *_MARK_STEP_START)
    if re.search(r"\$\{?cores\b", template):
        return prefix
    # A literal rank count in run_command would silently override processes=.
    index = next((i for i, word in enumerate(prefix) if word in ("-n", "-np")), len(prefix))
    return (*prefix[:index], "-n", str(resources.processes), *prefix[index + 2 :])


def _build_srun_options(
    machine: Machine, resources: RunResources, hosts: Sequence[str]
) -> list[str]:
    """Specify every resource: srun would otherwise inherit the job's nodes, tasks and memory."""
    options = [
        "--exact",
        "--kill-on-bad-exit=1",
        f"--nodelist={','.join(hosts)}",
        f"--nodes={resources.nodes}",
        f"--ntasks={resources.processes}",
        f"--ntasks-per-node={resources.processes_per_node}",
        f"--cpus-per-task={resources.cpus_per_process}",
    ]
    if resources.gpus:
        options.append(f"--gres=gpu:{resources.gpus_per_node}")
    if match := re.fullmatch(r"(\d+)(\D?)", machine.memory_per_core or ""):
        options.append(f"--mem={int(match[1]) * resources.cores_per_node}{match[2]}")
    elif megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        # The cores of the node's slots. SLURM_CPUS_ON_NODE also counts idle cores and threads.
        task_count = int(os.environ.get("SLURM_NTASKS_PER_NODE", 1))
        core_count = task_count * int(os.environ.get("SLURM_CPUS_PER_TASK", 1))
        core_count = max(core_count, resources.cores_per_node)
        options.append(f"--mem={megabytes * resources.cores_per_node // core_count}M")
    return options


def build_container_command(machine: Machine, campaign_directory: Path) -> tuple[str, ...]:
    """Return the arguments before an image's name. ``{run_folder}`` stands for a run directory."""
    runtime, *options = shlex.split(machine.container_runtime)
    if Path(runtime).name in ("docker", "podman"):
        options.append(f"--user={os.getuid()}:{os.getgid()}")
        options.append(f"--volume={campaign_directory}:{campaign_directory}")
        return (runtime, "run", "--rm", "--init", *options, "--workdir={run_folder}")
    return (runtime, "exec", *options, f"--bind={campaign_directory}", "--pwd={run_folder}")
