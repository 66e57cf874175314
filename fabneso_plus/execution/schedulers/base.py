"""The scheduler interface."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from fabneso_plus.config.machines import Machine

# Slurm's state names, which every scheduler reports. A job in an unlisted state may still run.
_ACTIVE_STATES = ("PENDING", "RUNNING", "SUSPENDED", "CONFIGURING", "COMPLETING", "REQUEUED")
_TERMINAL_STATES = (
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL"),
    *("DEADLINE", "PREEMPTED", "REVOKED", "SPECIAL_EXIT"),
)


@dataclass(frozen=True)
class JobStatus:
    """One job in a queue listing. `reason` says why it is pending."""

    job_id: str
    state: str
    reason: str

    @property
    def is_active(self) -> bool:
        return self.state not in _TERMINAL_STATES

    @property
    def is_pending(self) -> bool:
        return self.state == "PENDING"

    @property
    def has_known_state(self) -> bool:
        return self.state in _ACTIVE_STATES + _TERMINAL_STATES


class Scheduler(ABC):
    """Builds a scheduler's commands and parses its replies. It opens no connection.

    Login nodes run only shell, so their commands are the shell functions in the scheduler's
    template. `get_job_id` and the methods after it are called from inside a job.

    Attributes:
        has_queue: Whether jobs get nodes and a time limit from a queue.
        default_launcher: The MPI launcher of a machine without `run_command`.
    """

    has_queue: ClassVar[bool]
    default_launcher: ClassVar[str]

    def parse_jobs(self, lines: Sequence[str]) -> list[JobStatus]:
        """Parse lines of ``id|state|reason|name``, skipping headers and warnings."""
        matches = (re.match(r"\s*(\d[\d_]*)\|([A-Z_]+)[^|]*\|?([^|]*)", line) for line in lines)
        return [JobStatus(match[1], match[2], match[3].strip()) for match in matches if match]

    @abstractmethod
    def apply_limits(self, machine: Machine, reply: Mapping[str, Sequence[str]]) -> Machine:
        """Return `machine` with the limits that the shell function print_limits reported."""

    @abstractmethod
    def get_job_id(self) -> str: ...

    @abstractmethod
    def get_job_hosts(self) -> list[str]: ...

    @abstractmethod
    def get_job_end_time(self, requested_seconds: float | None) -> float:
        """Return when the job reaches its time limit, in seconds since the epoch, or infinity."""

    # A scheduler without a queue has no time limit and one node, so it needs none of the rest.

    def submit_successor(
        self, script: Path, arguments: Sequence[str], environment: Mapping[str, str]
    ) -> str:
        """Queue `script` to start when the current job ends, and return its job ID."""
        raise NotImplementedError

    def cancel_job(self, job_id: str) -> None:
        raise NotImplementedError

    def get_node_address(self) -> str:
        """Return the address at which the job's other nodes reach this one."""
        raise NotImplementedError

    def build_worker_command(self, host: str, core_count: int) -> list[str]:
        """Return the command prefix of a long-lived process with `core_count` cores on `host`."""
        raise NotImplementedError
