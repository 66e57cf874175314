"""The interface between the runner and a solver: an executable, a function or a chain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

OK = "ok"
FAILED = "failed"
TIMED_OUT = "timeout"
INTERRUPTED = "interrupted"


class OutputValue(NamedTuple):
    """One output of one run.

    Attributes:
        coordinate: The positions along the first axis of `values`, shape (rows,), if known.
        end: The run's progress, such as its last step, where the shape does not show it; or
            the last two coordinates of the series from which `values` is one row.
    """

    values: NDArray[Any]
    coordinate: NDArray[Any] | None = None
    end: float | Sequence[float] | None = None


type ParameterValues = Mapping[str, Any]
type Outputs = dict[str, OutputValue]
# The outputs, or an error message, by source digest. A source is one output specification or
# extractor, so only new and changed ones have to be read again.
type SourceResults = dict[str, Outputs | str]


@dataclass(frozen=True)
class RunOutcome:
    """A run's final status, the reason for any failure, its duration and its outputs."""

    status: str
    reason: str = ""
    seconds: float = 0.0
    sources: SourceResults = field(default_factory=dict)


@dataclass(frozen=True)
class LaunchSpec:
    """How a machine starts a solver.

    Attributes:
        prefix: The launcher, such as ``srun`` and its options.
        environment: The solver's environment variables, without those that this package needs.
        gpu_count: The GPUs that a run needs on each of its nodes, out of `node_gpu_count`.
        device_variables: Those that select the slot's GPUs. `environment` includes them.
    """

    prefix: tuple[str, ...] = ()
    environment: Mapping[str, str] | None = None
    process_count: int = 1
    thread_count: int = 1
    timeout_seconds: float | None = None
    container_command: tuple[str, ...] = ()
    gpu_count: int = 0
    node_gpu_count: int = 0
    device_variables: Mapping[str, str] = field(default_factory=dict)


class Solver(Protocol):
    """A solver bound to its input files. It must be picklable."""

    @property
    def setup_digest(self) -> str:
        """A digest of the inputs, excluding the parameter values."""

    @property
    def source_digests(self) -> tuple[str, ...]: ...

    @property
    def takes_seed(self) -> bool: ...

    @property
    def known_parameters(self) -> Mapping[str, float | None]:
        """The parameters that the solver accepts, with their numeric defaults."""

    def match_parameter(self, name: str) -> str | None:
        """Return the solver's spelling of a parameter, or None if it has no such parameter."""

    def validate_values(self, values: ParameterValues) -> None:
        """Raise `InputError` if a run with these values cannot start."""

    def compute_fingerprint(self, values: ParameterValues, seed: int) -> bytes:
        """Return everything that determines a run's result, except its rank count and build."""

    def run(
        self, directory: Path, values: ParameterValues, seed: int, launch: LaunchSpec
    ) -> RunOutcome:
        """Execute a run in `directory`, or adopt an unrecorded run that was started there."""

    def read_outputs(self, directory: Path, launch: LaunchSpec) -> SourceResults:
        """Read the outputs of a finished run again."""

    def select_outputs(self, sources: SourceResults) -> Outputs:
        """Return the configured outputs, or raise `OutputError`."""
