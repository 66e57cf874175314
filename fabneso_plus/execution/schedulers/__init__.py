"""Schedulers. Each is a `Scheduler` subclass and a templates/scheduler_<name>.sh.j2."""

from fabneso_plus.config.machines import Machine
from fabneso_plus.execution.schedulers.base import Scheduler
from fabneso_plus.execution.schedulers.local import LocalScheduler
from fabneso_plus.execution.schedulers.slurm import SlurmScheduler


def get_scheduler(machine: Machine) -> Scheduler:
    return {"none": LocalScheduler(), "slurm": SlurmScheduler()}[machine.scheduler]
