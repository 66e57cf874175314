import queue
import threading
from dataclasses import dataclass, field

from fabneso_plus.execution.allocation import RunResources
from fabneso_plus.execution.pools.packing_pool import PackingPool


@dataclass
class BlockingTask:
    """Reports its name and nodes when it starts, and ends when `release` is set."""

    name: str
    resources: RunResources
    starts: queue.SimpleQueue
    release: threading.Event = field(default_factory=threading.Event)

    def __call__(self, nodes):
        self.starts.put((self.name, nodes))
        return self.release.wait(60)


def test_small_tasks_share_nodes_and_do_not_overtake_a_large_one():
    starts, sizes = (
        queue.SimpleQueue(),
        {"a": (1, 1), "b": (1, 1), "c": (2, 1), "d": (4, 2), "e": (1, 1)},
    )
    tasks = {name: BlockingTask(name, RunResources(*size), starts) for name, size in sizes.items()}
    pool = PackingPool([2, 2], 1, lambda task: task.resources, lambda _, nodes: tuple(nodes))
    futures = list(map(pool.submit, tasks.values()))
    assert dict(starts.get(timeout=60) for _ in range(3)) == {"a": (0,), "b": (0,), "c": (1,)}
    for name in "abc":
        tasks[name].release.set()
    assert starts.get(timeout=60) == ("d", (0, 1))
    assert starts.empty()
    for name in "de":
        tasks[name].release.set()
    assert all(future.result(60) for future in futures)
    pool.close()
