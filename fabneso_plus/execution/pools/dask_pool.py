"""A pool over the nodes of a job: a Dask scheduler in the driver, and one worker per node."""

import asyncio
import itertools
import json
import logging
import math
import os
import pickle
import shutil
import socket
import tempfile
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import dask
import distributed

from fabneso_plus.config.machines import Machine
from fabneso_plus.execution.pools.base import PoolTask, SlotAssigner, WorkerLostError
from fabneso_plus.execution.pools.worker_supervisor import WorkerSupervisor
from fabneso_plus.execution.schedulers import get_scheduler

_DASK_CONFIG = {
    # The driver decides what to retry, because only it reads the journal.
    "distributed.scheduler.allowed-failures": 0,
    "distributed.scheduler.worker-ttl": "120s",
    # Tasks queue at the scheduler for a free slot, so that none waits behind a long run.
    "distributed.scheduler.worker-saturation": 1.0,
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.interval": "30s",
    "distributed.comm.require-encryption": True,
}
# How long the first run waits for the other nodes' workers, once one has connected.
_MAX_START_SKEW_SECONDS = 10.0
# Dask always opens this port. With no routes, and on loopback, it serves nothing.
_NO_DASHBOARD: dict[str, Any] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


class _QueuingScheduler(distributed.Scheduler):
    """Holds every task until a slot is free.

    Dask queues only "rootish" tasks, of large groups. It would assign the others at once, so that
    the first worker to connect would get all of the first runs.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._assignment_indices: dict[str, int] = {}
        self._assignment_counter = itertools.count(1)
        super().__init__(*args, **kwargs)

    def is_rootish(self, ts: Any) -> bool:
        return True

    def decide_worker_rootish_queuing_enabled(self) -> Any:
        """Take equally busy workers in rotation, so that a retry gets away from a bad node."""
        indices = self._assignment_indices
        worker = min(
            self.idle_task_count,
            key=lambda w: (len(w.processing) / w.nthreads, indices.get(w.address, 0)),
            default=None,
        )
        if worker:
            indices[worker.address] = next(self._assignment_counter)
        return worker


class DaskPool:
    """Runs serial solvers on several nodes, without a job step per run."""

    min_batch_seconds = 0.3

    def __init__(
        self, slots: int, supervisor: WorkerSupervisor, machine: Machine, scratch_directory: Path
    ) -> None:
        self.slots = slots
        self.max_in_flight = slots + max(slots // 8, 1)
        self._task_ids = itertools.count()
        self._closing = threading.Event()
        self._supervisor = supervisor
        self._directory = Path(tempfile.mkdtemp(prefix=".pool-", dir=scratch_directory))
        _configure_dask()
        security = distributed.Security.temporary()
        options = {"protocol": "tls://", "port": 0, "security": security}
        options |= _build_listen_options(machine)
        self._cluster = distributed.SpecCluster(
            scheduler={"cls": _QueuingScheduler, "options": options}, security=security
        )
        self._client = distributed.Client(self._cluster, security=security, set_as_default=False)
        worker_config = {
            "address": self._cluster.scheduler_address,
            "machine": machine.model_dump(),
            "directory": str(self._directory),
            "certificate": security.tls_ca_file,
            "key": security.tls_worker_key,
        }
        supervisor.broadcast_line(json.dumps(worker_config))
        threading.Thread(target=self._close_client_after_workers, daemon=True).start()

    def submit(self, task: PoolTask) -> Future[Any]:
        if self._closing.is_set():
            raise OSError("the workers on every node have exited; see the job's log")
        if not (task_id := next(self._task_ids)):
            self._wait_for_slots()
        # Dask would search an unpickled task for futures.
        arguments = (pickle.dumps(task), str(self._directory / f"claim-{task_id}"))
        dask_future = self._client.submit(
            _run_task_once, *arguments, key=("runs", task_id), fifo_timeout="0ms"
        )
        future: Future[Any] = Future()
        assert self._client.loop
        self._client.loop.add_callback(_forward_result, dask_future, future)
        return future

    def close(self) -> None:
        self._closing.set()
        self._client.close(timeout=5)
        self._cluster.close(timeout=5)
        self._supervisor.close()
        shutil.rmtree(self._directory, ignore_errors=True)

    def _wait_for_slots(self) -> None:
        """Otherwise a bad node that connects first can fail every run before another has one."""
        scheduler, deadline = self._cluster.scheduler, math.inf
        while scheduler.total_nthreads < self.slots and time.monotonic() < deadline:
            if scheduler.total_nthreads:
                deadline = min(deadline, time.monotonic() + _MAX_START_SKEW_SECONDS)
            if self._closing.wait(0.02):
                raise OSError("the workers on every node have exited; see the job's log")

    def _close_client_after_workers(self) -> None:
        self._supervisor.wait()
        if not self._closing.is_set():
            self._closing.set()
            self._client.close(timeout=5)


async def _forward_result(dask_future: distributed.Future, future: Future[Any]) -> None:
    try:
        future.set_result(pickle.loads(await dask_future))
    except distributed.KilledWorker, asyncio.CancelledError, distributed.CancelledError:
        future.set_exception(WorkerLostError())
    except Exception as error:  # noqa: BLE001 - the driver re-raises it
        future.set_exception(error)
    finally:
        dask_future.release()


def _run_task_once(pickled_task: bytes, claim_path: str) -> bytes:
    """Reject a second execution, which Dask starts when a worker dies holding a result."""
    try:
        Path(claim_path).touch(exist_ok=False)
    except FileExistsError:
        raise WorkerLostError from None
    worker: Any = distributed.get_worker()
    worker.slot_assigner.acquire_slot()
    return pickle.dumps(pickle.loads(pickled_task)(()))


def _build_listen_options(machine: Machine) -> dict[str, Any]:
    """Select one network. By default Dask listens on all of a node's networks."""
    if machine.interface:
        return {"interface": machine.interface} | _NO_DASHBOARD
    return {"host": get_scheduler(machine).get_node_address()} | _NO_DASHBOARD


def _configure_dask() -> None:
    dask.config.set(_DASK_CONFIG)
    logging.getLogger("distributed").setLevel(logging.ERROR)


async def run_worker(config: dict[str, Any], threads: int, cores_per_slot: int) -> None:
    """Serve the `DaskPool` that broadcast `config`, until it closes."""
    _configure_dask()
    security = distributed.Security(
        require_encryption=True,
        tls_ca_file=config["certificate"],
        tls_worker_cert=config["certificate"],
        tls_worker_key=config["key"],
    )
    worker: Any = distributed.Worker(
        config["address"],
        name=f"{socket.gethostname()}-{os.getpid()}",
        nthreads=threads,
        memory_limit=0,
        security=security,
        death_timeout=60,
        local_directory=config["directory"],
        **_build_listen_options(Machine.model_validate(config["machine"])),
    )
    worker.slot_assigner = SlotAssigner(threads, cores_per_slot)
    await worker
    await worker.finished()
