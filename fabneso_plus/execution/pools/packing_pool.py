"""A pool whose tasks have different sizes, and share the cores of one allocation."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from fabneso_plus.execution.allocation import RunResources
from fabneso_plus.execution.pools.base import LauncherPrefix, PoolTask


class PackingPool:
    """Starts tasks in order, each as soon as enough nodes have enough free cores.

    No task overtakes another, so small tasks cannot starve a large one. A task takes the fullest
    nodes that fit it, which keeps the others free for large tasks.

    Args:
        node_cores: The usable cores of each node.
        min_task_cores: The cores of the smallest task, which bound the concurrency.
        get_resources: Returns the size of a task.
        build_prefix: Returns the launcher command for a size and the indices of its nodes.
    """

    min_batch_seconds = 0.05

    def __init__(
        self,
        node_cores: Sequence[int],
        min_task_cores: int,
        get_resources: Callable[[Any], RunResources],
        build_prefix: Callable[[RunResources, Sequence[int]], LauncherPrefix],
    ) -> None:
        self.slots = max(sum(cores // min_task_cores for cores in node_cores), 1)
        self.max_in_flight = 2 * self.slots
        self._free_cores = list(node_cores)
        self._get_resources, self._build_prefix = get_resources, build_prefix
        self._waiting: deque[tuple[PoolTask, Future[Any]]] = deque()
        self._lock = threading.Lock()
        self._executor = ThreadPoolExecutor(self.slots)

    def submit(self, task: PoolTask) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            self._waiting.append((task, future))
            self._start_waiting_tasks()
        return future

    def close(self) -> None:
        with self._lock:
            self._waiting.clear()
        self._executor.shutdown(cancel_futures=True)

    def _start_waiting_tasks(self) -> None:
        while self._waiting:
            resources, free = self._get_resources(self._waiting[0][0]), self._free_cores
            fitting = [i for i, cores in enumerate(free) if cores >= resources.cores_per_node]
            if len(fitting) < resources.nodes:
                return
            nodes = sorted(sorted(fitting, key=free.__getitem__)[: resources.nodes])
            for node in nodes:
                free[node] -= resources.cores_per_node
            self._executor.submit(self._run_task, *self._waiting.popleft(), resources, nodes)

    def _run_task(
        self, task: PoolTask, future: Future[Any], resources: RunResources, nodes: Sequence[int]
    ) -> None:
        try:
            future.set_result(task(self._build_prefix(resources, nodes)))
        except BaseException as error:  # noqa: BLE001 - the driver re-raises it
            future.set_exception(error)
        finally:
            with self._lock:
                for node in nodes:
                    self._free_cores[node] += resources.cores_per_node
                self._start_waiting_tasks()
