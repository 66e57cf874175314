"""Selects the pool for an allocation."""

from collections.abc import Sequence
from pathlib import Path

from fabneso_plus.config.machines import Machine
from fabneso_plus.execution.allocation import Allocation, uses_launcher
from fabneso_plus.execution.pools.base import LauncherPrefix, Pool, ThreadPool
from fabneso_plus.execution.pools.worker_supervisor import WorkerSupervisor
from fabneso_plus.execution.schedulers import get_scheduler


def create_pool(
    machine: Machine,
    allocation: Allocation,
    prefixes: Sequence[LauncherPrefix],
    worker_command: Sequence[str],
    scratch_directory: Path,
) -> Pool:
    """Return a Dask pool for serial runs on several nodes, and a thread pool otherwise."""
    if uses_launcher(machine, allocation.resources) or not get_scheduler(machine).has_queue:
        return ThreadPool(prefixes)
    if allocation.nodes == 1:
        return ThreadPool(prefixes, allocation.resources.cpus_per_process)
    # The workers import their libraries while this process imports Dask.
    supervisor = WorkerSupervisor(allocation, get_scheduler(machine), worker_command)
    from fabneso_plus.execution.pools.dask_pool import DaskPool

    return DaskPool(allocation.slots, supervisor, machine, scratch_directory)
