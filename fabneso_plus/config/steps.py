"""The typed models of a solver's `steps` and `restart`."""

from typing import Self

from pydantic import model_validator

from fabneso_plus.io.files import is_inside_directory
from fabneso_plus.io.yaml_config import Section

CHECKPOINT_PLACEHOLDER = "{last}"
# Separates the steps in a stage's list of arguments. No argument can contain it.
STEP_SEPARATOR = "\0"


class Step(Section):
    """One command of a run.

    Attributes:
        executable: The program.
        arguments: Jinja templates; by default none.
        mpi: Whether the launcher starts it on every rank. If it is None, an entry of `steps` starts
            once, and a single executable's scripts decide.
        stdin: A file of the run directory to use as its standard input.
    """

    executable: str
    arguments: tuple[str, ...] = ()
    mpi: bool | None = None
    stdin: str | None = None


class RestartSpec(Section):
    """How an interrupted run continues.

    Attributes:
        checkpoint: The checkpoints' path, with ``{last}`` for their number or time.
        arguments: Templates to append to the interrupted step's arguments.
    """

    checkpoint: str
    arguments: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _validate_checkpoint(self) -> Self:
        name = self.checkpoint
        if not name.strip("./") or not is_inside_directory(name):
            raise ValueError(f"the checkpoint '{name}' must be inside the run directory")
        if {"{", "}"} & set(name.replace(CHECKPOINT_PLACEHOLDER, "", 1)):
            raise ValueError(f"the checkpoint '{name}' may have one {{last}}, and no other braces")
        return self
