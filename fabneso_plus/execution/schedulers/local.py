"""A single computer without a queue, on which a job is a background process."""

import math
import os
from collections.abc import Mapping, Sequence

from fabneso_plus.config.machines import Machine
from fabneso_plus.execution.schedulers.base import Scheduler


class LocalScheduler(Scheduler):
    has_queue = False
    default_launcher = "mpiexec"

    def apply_limits(self, machine: Machine, reply: Mapping[str, Sequence[str]]) -> Machine:
        core_count = machine.corespernode or int(reply["cores"][0])
        gpu_count = machine.gpus_per_node or int(reply.get("gpus", ["0"])[0]) or None
        return machine.model_copy(update={"corespernode": core_count, "gpus_per_node": gpu_count})

    def get_job_id(self) -> str:
        return str(os.getpgrp())

    def get_job_hosts(self) -> list[str]:
        return ["localhost"]

    def get_job_end_time(self, requested_seconds: float | None) -> float:
        return math.inf
