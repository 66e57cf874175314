"""Assigns the GPUs of a node to its slots, through the variables that select visible devices."""

import itertools
import shutil
import subprocess
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from fabneso_plus.errors import InputError

_CUDA, _HIP, _ROCR = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
_LEVEL_ZERO = "ZE_AFFINITY_MASK"
DEVICE_VARIABLES = (_CUDA, _HIP, _ROCR, _LEVEL_ZERO)

_thread_indices = itertools.count()
_thread_state = threading.local()
_device_locks: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)


def list_visible_devices(environment: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the devices that each variable lists, for the variables that a slot must narrow."""
    names = [name for name in DEVICE_VARIABLES if name in environment]
    # On AMD, the other two index the devices that ROCR leaves, so narrowing both would leave none.
    if _ROCR in names and (_CUDA in names or _HIP in names):
        names.remove(_ROCR)
    hidden = ("", "-1", "NoDevFiles")
    return {n: [d for d in environment[n].split(",") if d.strip() not in hidden] for n in names}


def count_local_gpus(environment: Mapping[str, str]) -> int:
    if devices := list_visible_devices(environment):
        return max(map(len, devices.values()))
    if not shutil.which("nvidia-smi"):
        return 0
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    return sum(line.startswith("GPU ") for line in listing.splitlines())


@contextmanager
def reserve_gpus(
    gpu_count: int, node_gpu_count: int, environment: Mapping[str, str]
) -> Iterator[dict[str, str]]:
    """Yield the variables that select `gpu_count` devices, which no other thread uses meanwhile.

    A thread always gets the same devices, since its Python solver reads the variables only once.

    Args:
        node_gpu_count: The number of devices if `environment` does not list them.
    """
    indices = list(map(str, range(node_gpu_count)))
    listed = list_visible_devices(environment) or dict.fromkeys((_CUDA, _LEVEL_ZERO), indices)
    devices = {name: values for name, values in listed.items() if values}
    if (visible_count := min(map(len, devices.values()), default=0)) < gpu_count:
        raise InputError(f"gpus={gpu_count}, but {', '.join(listed)} lists {visible_count} GPU(s).")
    if not hasattr(_thread_state, "index"):
        _thread_state.index = next(_thread_indices)
    start = _thread_state.index % (visible_count // gpu_count) * gpu_count
    with _device_locks[start]:
        yield {name: ",".join(ids[start : start + gpu_count]) for name, ids in devices.items()}
