"""The worker process on each node of a multi-node job."""

import asyncio
import json
import os
import signal
import sys
import time

from fabneso_plus.execution.pools.dask_pool import run_worker
from fabneso_plus.solver.processes import PROCESS_REGISTRY

_JOURNAL_GRACE_SECONDS = 0.2


def exit_worker(*_: object) -> None:
    if PROCESS_REGISTRY.terminate_all():
        time.sleep(_JOURNAL_GRACE_SECONDS)
    os._exit(0)


def main() -> None:
    signal.signal(signal.SIGTERM, exit_worker)
    threads, cores_per_slot = map(int, sys.argv[1:])
    asyncio.run(run_worker(json.loads(sys.stdin.readline()), threads, cores_per_slot))
    exit_worker()


if __name__ == "__main__":
    main()
