"""Resource arithmetic: how runs fit on nodes, and which jobs a request needs."""

import math
import os
from dataclasses import asdict, dataclass
from typing import Any

from fabneso_plus.config.machines import Machine
from fabneso_plus.errors import InputError
from fabneso_plus.execution.schedulers import get_scheduler
from fabneso_plus.io.durations import format_duration, parse_duration

# Without slots=, a request gets enough nodes to finish in _TARGET_SECONDS, up to
# _MAX_DEFAULT_NODES, but at least _MIN_DEFAULT_SLOTS slots however large its runs are.
_TARGET_SECONDS = 3600
_MAX_DEFAULT_NODES = 4
_MIN_DEFAULT_SLOTS = 16
# Assumed where the config and the machine give no wall time.
_DEFAULT_RUN_SECONDS = 60
_DEFAULT_JOB_SECONDS = 4 * 3600
# The time that a job needs to start its pool, fit models and draw plots.
_OVERHEAD_SECONDS = 300
_OVERHEAD_SECONDS_PER_ROUND = 20
_RESERVED_STEP_FRACTION = 0.02
_MAX_LOCAL_SLOTS = 2000
# Maps fields of Allocation to their keys in request.json, where the two differ.
_STORED_KEYS = {"resources": "shape", "shard_count": "parts", "read_only_reason": "obstacle"}


@dataclass(frozen=True)
class RunPlan:
    """A task's demand for solver runs, known before the first run.

    Attributes:
        max_runs: An upper bound on the run count; 0 for a task that only analyses.
        max_concurrency: An upper bound on simultaneous runs; by default `max_runs`.
        round_count: The approximate number of sequential batches.
        is_shardable: Whether the runs are one batch, which several jobs may divide.
    """

    max_runs: int
    max_concurrency: int | None = None
    round_count: int = 1
    is_shardable: bool = False


@dataclass(frozen=True)
class RunResources:
    """The resources of one run. `seconds` is its wall time, if it has one, over all jobs."""

    processes: int = 1
    nodes: int = 1
    cpus_per_process: int = 1
    seconds: float | None = None
    gpus: int = 0
    is_restartable: bool = False

    @property
    def gpus_per_node(self) -> int:
        return math.ceil(self.gpus / self.nodes)

    @property
    def processes_per_node(self) -> int:
        return math.ceil(self.processes / self.nodes)

    @property
    def cores_per_node(self) -> int:
        return self.processes_per_node * self.cpus_per_process


@dataclass(frozen=True)
class Allocation:
    """A request's `shard_count` parallel jobs, each with `slots`, `nodes` and `seconds`.

    Attributes:
        read_only_reason: If set, why the slots can only read finished runs.
    """

    resources: RunResources
    slots: int
    nodes: int = 1
    shard_count: int = 1
    seconds: float | None = None
    read_only_reason: str | None = None

    @property
    def slots_per_node(self) -> int:
        return math.ceil(self.slots / self.nodes)

    @property
    def run_timeout_seconds(self) -> float | None:
        """A run's own wall time, or else all the time that a job can give it."""
        if self.resources.is_restartable:
            return self.resources.seconds
        return self.resources.seconds or (self.seconds and compute_usable_seconds(self.seconds))

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        for name in ("gpus", "is_restartable"):
            if not fields["resources"][name]:
                del fields["resources"][name]
        return {_STORED_KEYS.get(name, name): value for name, value in fields.items()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Allocation:
        names = {key: name for name, key in _STORED_KEYS.items()}
        fields = {names.get(key, key): value for key, value in stored.items()}
        return cls(RunResources(**fields.pop("resources")), **fields)


def compute_usable_seconds(job_seconds: float) -> float:
    """Subtract a margin for start-up and shutdown: 10% of the job, clipped to 15-600 s."""
    return job_seconds - min(max(0.1 * job_seconds, 15), 600)


def count_local_cores() -> int:
    return os.process_cpu_count() or 1


def resolve_run_resources(
    machine: Machine,
    processes: int,
    nodes: int | None,
    cpus_per_process: int,
    seconds: float | None,
    gpus: int = 0,
) -> RunResources:
    """Check that a run fits `machine`. `nodes` defaults to the minimum that the run needs."""
    name, core_count = machine.name, machine.corespernode
    requested = f"processes={processes} with cpus_per_process={cpus_per_process}"
    gpu_nodes = _count_gpu_nodes(machine, gpus, nodes or processes)
    if not get_scheduler(machine).has_queue:
        if (nodes or 1) > 1:
            raise InputError(f"nodes={nodes}, but {name} is one computer. Omit nodes.")
        # Moderate oversubscription is how MPI is tested on a laptop.
        if core_count and processes * cpus_per_process > max(4 * core_count, 16):
            raise InputError(f"{requested} is far beyond the {core_count} cores of {name}.")
        return RunResources(processes, 1, cpus_per_process, seconds, gpus)
    if core_count and cpus_per_process > core_count:
        raise InputError(f"{requested}, but a node of {name} has {core_count} cores.")
    min_nodes = math.ceil(processes / (core_count // cpus_per_process)) if core_count else 1
    node_count = nodes or max(min_nodes, gpu_nodes)
    resources = RunResources(processes, node_count, cpus_per_process, seconds, gpus)
    if resources.nodes < min_nodes:
        raise InputError(
            f"{requested} needs {resources.cores_per_node} cores on each of nodes={nodes}, but a "
            f"node of {name} has {core_count}. Use nodes={min_nodes}, or omit nodes."
        )
    if resources.nodes > processes:
        raise InputError(f"nodes={nodes} is more than processes={processes}: both are per run.")
    if resources.nodes > (machine.max_nodes or math.inf):
        raise InputError(
            f"{requested} needs {resources.nodes} nodes per run, but a job on {name} can have "
            f"{machine.max_nodes}. Use fewer, or another partition_name or qos_name."
        )
    return resources


def _count_gpu_nodes(machine: Machine, gpus: int, max_nodes: int) -> int:
    """Return the number of nodes that hold `gpus` devices, which must not exceed `max_nodes`."""
    if not gpus:
        return 1
    has_queue = get_scheduler(machine).has_queue
    if not machine.gpus_per_node:
        remedy = "Use another partition_name" if has_queue else "Set its gpus_per_node"
        raise InputError(f"gpus={gpus}, but no GPU was found on {machine.name}. {remedy}.")
    node_count = math.ceil(gpus / machine.gpus_per_node)
    if node_count > (max_nodes if has_queue else 1):
        remedy = "Use fewer gpus" + (", or more processes and nodes" if has_queue else "")
        raise InputError(
            f"gpus={gpus}, but a node of {machine.name} has {machine.gpus_per_node}. {remedy}."
        )
    return node_count


def compute_allocation(
    machine: Machine, resources: RunResources, plan: RunPlan, slots: int | None
) -> Allocation:
    """Size the jobs from `plan`, the machine's limits and the `slots` that the user requested."""
    concurrency = max(min(plan.max_concurrency or plan.max_runs, plan.max_runs), 1)
    # A group is the nodes of one run. A group of one node may hold several slots.
    slots_per_node = max((machine.corespernode or 1) // resources.cores_per_node, 1)
    gpu_slots = (machine.gpus_per_node or 0) // resources.gpus_per_node if resources.gpus else 0
    group_slots = min(slots_per_node, gpu_slots or slots_per_node) if resources.nodes == 1 else 1
    if not get_scheduler(machine).has_queue:
        # Cores may be oversubscribed with slots=, but GPUs may not.
        concurrency = min(concurrency, gpu_slots or concurrency)
        if (slots := min(slots or group_slots, concurrency)) > _MAX_LOCAL_SLOTS:
            raise InputError(f"slots={slots}: one computer takes at most {_MAX_LOCAL_SLOTS}.")
        return Allocation(resources, slots)
    max_groups = machine.max_nodes // resources.nodes if machine.max_nodes else math.inf
    if uses_launcher(machine, resources) and not supports_node_placement(machine):
        max_groups = 1
    max_job_slots = max_groups * group_slots
    if not slots:
        total_seconds = plan.max_runs * (resources.seconds or _DEFAULT_RUN_SECONDS)
        group_count = math.ceil(total_seconds / group_slots / _TARGET_SECONDS)
        slots = min(group_count, _MAX_DEFAULT_NODES // resources.nodes) * group_slots
        slots = max(slots, _MIN_DEFAULT_SLOTS)
        slots = int(min(slots, max_job_slots if machine.max_nodes else group_slots))
    slots, shard_count = min(slots, concurrency), 1
    if plan.is_shardable:
        job_count = max(
            slots / max_job_slots, plan.max_runs / compute_step_limit(machine, resources)
        )
        # Each job may have its successor in the queue at the same time.
        max_jobs = min(slots, machine.max_running, machine.max_queued // 2)
        shard_count = max(min(math.ceil(job_count), max_jobs), 1)
    job_slots = int(min(max(slots // shard_count, 1), max_job_slots))
    nodes = math.ceil(job_slots / group_slots) * resources.nodes
    batch_count = max(math.ceil(plan.max_runs / shard_count / job_slots), plan.round_count)
    seconds = _compute_job_seconds(machine, resources, batch_count, plan.round_count)
    return Allocation(resources, job_slots, nodes, shard_count, seconds)


def uses_launcher(machine: Machine, resources: RunResources) -> bool:
    return resources.processes > 1 or machine.always_launch


def get_run_command(machine: Machine) -> str:
    return machine.run_command or get_scheduler(machine).default_launcher


def supports_node_placement(machine: Machine) -> bool:
    """Return whether the launcher can be told which nodes a run uses."""
    command = get_run_command(machine)
    return command.split()[0].endswith("srun") or "nodelist" in command


def compute_step_limit(machine: Machine, resources: RunResources) -> float:
    """Return how many runs one job may start; infinity if a run takes no job step."""
    if not (get_scheduler(machine).has_queue and uses_launcher(machine, resources)):
        return math.inf
    return max(int(machine.max_steps * (1 - _RESERVED_STEP_FRACTION)), 1)


def _compute_job_seconds(
    machine: Machine, resources: RunResources, batch_count: int, round_count: int
) -> float:
    min_seconds = parse_duration(machine.min_wall_time) if machine.min_wall_time else 0
    preferred_seconds, max_seconds = (
        parse_duration(text) if text else math.inf
        for text in (machine.job_wall_time, machine.max_wall_time)
    )
    limit = min(preferred_seconds, max_seconds)
    if (run_seconds := resources.seconds) is None:
        return max(limit if limit < math.inf else _DEFAULT_JOB_SECONDS, min_seconds)
    if run_seconds > max_seconds and not resources.is_restartable:
        raise InputError(
            f"wall_time={format_duration(run_seconds)} can never fit: a job on {machine.name} "
            f"lasts at most {format_duration(max_seconds)}. Shorten it, use another qos_name, "
            "or set solver.restart."
        )
    overhead = _OVERHEAD_SECONDS + _OVERHEAD_SECONDS_PER_ROUND * round_count
    if compute_usable_seconds(limit) < run_seconds and not resources.is_restartable:
        limit = min(run_seconds + overhead, max_seconds)
    return max(min(batch_count * run_seconds + overhead, limit), min_seconds)
