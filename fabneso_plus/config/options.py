"""The options common to all tasks, and to all tasks that run a solver."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin

from pydantic import BeforeValidator, Field

from fabneso_plus.config.machines import Machine, load_machine
from fabneso_plus.config.model import Config
from fabneso_plus.io.durations import Duration
from fabneso_plus.io.yaml_config import Section

# Marks a key as a solver parameter even if the task has an option of that name.
PARAMETER_PREFIX = "set."
# These control how a request is executed, and are no part of its identity.
OPERATIONAL_OPTIONS = {
    *("config", "name", "results_dir", "nodes", "cpus_per_process", "wall_time"),
    *("gpus", "slots", "retries", "dry_run", "wait"),
}
_UNBRACKETED_COMMA = re.compile(r",(?![^(\[]*[)\]])")


def format_option_value(value: Any) -> str:
    """Format a Python value in command-line syntax: (0, 2) becomes 0:2."""
    items = value if isinstance(value, tuple | list) else [value]
    return ":".join(str(item.item() if hasattr(item, "item") else item) for item in items)


OutputNames = Annotated[
    tuple[str, ...], BeforeValidator(lambda v: v.split(":") if isinstance(v, str) else v)
]
# The option `outputs`. It is left out of dumps while unset, so that stored identities hold.
SelectedOutputs = Annotated[
    OutputNames | None,
    Field(description="The outputs to use, as A:B; by default all", exclude_if=lambda v: v is None),
]


class TaskOptions(Section):
    """Base of every task's options. One declaration gives parsing, help, docs and signature."""

    # The options that may be passed without their names, in order.
    positional: ClassVar[tuple[str, ...]] = ()

    machine: str | Machine = Field(default="localhost", description="Where to run", exclude=True)


class StudyOptions(TaskOptions):
    """Options of a task that runs a solver. Any other key is a solver parameter."""

    positional: ClassVar[tuple[str, ...]] = ("config",)
    # Whether the task needs neither a solver nor a config.
    imports_runs: ClassVar[bool] = False
    # Whether the task infers or searches for parameters, so that `within` only restricts the prior.
    is_inverse: ClassVar[bool] = False

    config: Annotated[str | Path | None, BeforeValidator(lambda path: path and str(path))] = Field(
        default=None, description="A config's name or directory; by default the named campaign's"
    )
    parameters: dict[str, Annotated[Any, BeforeValidator(format_option_value)]] = Field(
        default_factory=dict, description="The solver's parameters, in command-line syntax"
    )
    name: str | None = Field(
        default=None, description="The campaign; by default derived from the request"
    )
    results_dir: Path | None = Field(
        default=None, description="The campaign's directory, instead of name"
    )
    within: Literal["nroy"] | Path | None = Field(
        default=None,
        description="Restrict the parameters to the campaign's NROY space, or a table of samples",
    )
    prior: Path | None = Field(
        default=None,
        description="A table of samples of the joint prior, such as a posterior.csv",
        exclude_if=lambda value: value is None,
    )
    seed: int = Field(default=0, ge=0, description="Seeds the designs, samplers and solvers")
    solver: str | None = Field(default=None, description="An executable, instead of the config's")
    processes: int | None = Field(default=None, ge=1, description="MPI ranks per run")
    nodes: int | None = Field(
        default=None, ge=1, description="Nodes per run; by default the minimum"
    )
    cpus_per_process: int | None = Field(default=None, ge=1, description="Threads per rank")
    gpus: int | None = Field(default=None, ge=0, description="GPUs per run")
    wall_time: Duration | None = Field(
        default=None, description="Time limit per run, as HH:MM:SS or 90s"
    )
    slots: int | None = Field(default=None, ge=1, le=1_000_000, description="Concurrent runs")
    retries: int = Field(default=0, ge=0, le=100, description="Retries of a failed run")
    dry_run: bool = Field(default=False, description="Show the job and its cost, and run nothing")
    wait: bool = Field(
        default=False, description="On a remote machine, wait for the job and fetch results"
    )

    def format_command(self, task_name: str) -> str:
        """Return the shell command that makes this request."""
        values = self.model_dump(mode="json", exclude_unset=True, exclude={"config", "parameters"})
        for name, text in self.parameters.items():
            values[PARAMETER_PREFIX + name if name in type(self).model_fields else name] = text
        words = [str(self.config)] if self.config else []
        for key, value in values.items():
            text = format_option_value(value)
            words.append(f"{key}={text.lower() if isinstance(value, bool) else text}")
        arguments = ",".join(_UNBRACKETED_COMMA.sub(r"\\,", word) for word in words)
        machine_name = self.machine if isinstance(self.machine, str) else self.machine.name
        return shlex.join(["fabsim", machine_name, f"{task_name}:{arguments}"])


@dataclass(frozen=True)
class Delegation:
    """A call of one study task on behalf of another.

    Attributes:
        task: The name of the task that does the work.
        arguments: Its options.
        config: Used instead of loading the config that the options name.
        command: The user's own command, for the report.
        read_only_reason: If set, no run is made, and this is the error when one is needed.
    """

    task: str
    arguments: Mapping[str, Any]
    config: Config
    command: str
    read_only_reason: str | None = None


def resolve_machine(options: TaskOptions) -> Machine:
    machine = options.machine
    return machine if isinstance(machine, Machine) else load_machine(machine)


def list_choices(annotation: Any) -> list[str]:
    """Return the values of every `Literal` in an option's type."""
    if get_origin(annotation) is Literal:
        return [str(choice) for choice in get_args(annotation)]
    return [choice for branch in get_args(annotation) for choice in list_choices(branch)]
