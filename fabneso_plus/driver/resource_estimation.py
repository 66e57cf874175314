"""The allocation that a request needs, and its maximum cost."""

from dataclasses import replace

from fabneso_plus.campaign.request import Request
from fabneso_plus.config.machines import Machine
from fabneso_plus.driver.job_handle import JobHandle
from fabneso_plus.driver.resolution import ResolvedTask
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import Allocation, compute_allocation, resolve_run_resources
from fabneso_plus.execution.schedulers import get_scheduler
from fabneso_plus.io.durations import format_duration, parse_duration
from fabneso_plus.io.files import compute_code_digest, compute_digest

# The size of a node before a login, if the machine file does not give it.
_ASSUMED_CORES_PER_NODE = 16
_ASSUMED_GPUS_PER_NODE = 4


def estimate_allocation(
    task: ResolvedTask, machine: Machine, *, is_probed: bool = False
) -> Allocation:
    """Size a request's jobs. `is_probed` says that `machine` has the limits that it reported."""
    options, config = task.request.options, task.request.config
    processes = options.processes or config.resources.processes
    if processes > 1 and all(stage.python for stage in config.stages):
        raise InputError(f"processes={processes}, but a Python solver is one process. Use slots=.")
    wall_time = options.wall_time or config.resources.wall_time
    gpus = config.resources.gpus if options.gpus is None else options.gpus
    if gpus and not (machine.gpus_per_node or machine.runs_in_process or is_probed):
        machine = machine.model_copy(update={"gpus_per_node": max(_ASSUMED_GPUS_PER_NODE, gpus)})
    resources = resolve_run_resources(
        machine,
        processes,
        options.nodes or (None if options.processes else config.resources.nodes),
        options.cpus_per_process or config.resources.cpus_per_process,
        parse_duration(wall_time) if wall_time else None,
        gpus,
    )
    if all(stage.restart for stage in config.stages):
        resources = replace(resources, is_restartable=True)
    return compute_allocation(machine, resources, task.plan, options.slots)


def compute_signature(request: Request, allocation: Allocation, build: object) -> str:
    """Digest the request's identity, and all else that could make a repeated call do more work."""
    policy = (request.options.retries, allocation.resources.seconds, request.machine.name, build)
    return compute_digest(request.identity, policy, compute_code_digest())


def describe_dry_run(task: ResolvedTask) -> str:
    machine = task.request.machine
    allocation = estimate_allocation(task, machine)
    if get_scheduler(machine).has_queue and machine.corespernode is None:
        # The node size is unknown without a login, and one core would overstate the cost.
        cores = max(_ASSUMED_CORES_PER_NODE, allocation.resources.cores_per_node)
        allocation = estimate_allocation(task, machine.model_copy(update={"corespernode": cores}))
    lines = [
        f"Dry run of the campaign {task.campaign.name}: nothing has been run or uploaded.",
        f"At most {task.plan.max_runs} runs, {allocation.slots * allocation.shard_count} at once.",
    ]
    if machine.runs_in_process:
        return "\n".join(lines)
    handle = JobHandle.from_request(task.campaign, task.request)
    lines.insert(0, handle.render_job_script(allocation, task.request.call_id))
    if allocation.seconds is not None:
        node_hours = allocation.shard_count * allocation.nodes * allocation.seconds / 3600
        lines += [
            f"{allocation.shard_count} job(s) of {allocation.nodes} node(s) for up to "
            f"{format_duration(allocation.seconds)}: at most {node_hours:.4g} node-hours.",
            "A job that reaches its time limit submits a successor. With max_chain: "
            f"{machine.max_chain}, at most {machine.max_chain * node_hours:.4g} node-hours.",
        ]
        if allocation.resources.gpus and machine.gpus_per_node is None:
            lines.append("gpus_per_node is not set, so this is an estimate; the partition decides.")
        if machine.corespernode is None:
            lines.append("corespernode is not set, so this is an estimate; the partition decides.")
    return "\n".join(lines)
