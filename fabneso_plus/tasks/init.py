"""Create a config: write a commented config.yml for a directory of a solver's input files."""

from pathlib import Path
from typing import ClassVar

from pydantic import Field

from fabneso_plus.config.model import CONFIG_FILE_NAME
from fabneso_plus.config.options import TaskOptions
from fabneso_plus.driver.task_spec import define_task
from fabneso_plus.errors import InputError
from fabneso_plus.io.files import write_text
from fabneso_plus.reporting.result import Message
from fabneso_plus.solver.config_generator import generate_config


class Options(TaskOptions):
    positional: ClassVar[tuple[str, ...]] = ("config",)

    config: Path = Field(default=Path(), description="The directory, or its name in ./config_files")
    solver: str | None = Field(
        default=None, description="The executable; by default from the equation type"
    )


def write_config(options: Options) -> Message:
    candidates = (options.config.expanduser(), "config_files" / options.config)
    directory = next(filter(Path.is_dir, candidates), None)
    if directory is None:
        raise InputError(
            f"There is no directory {options.config}. Put the solver's input files in one."
        )
    target = directory / CONFIG_FILE_NAME
    if target.exists():
        raise InputError(f"{target} exists already. Move it to generate a new one.")
    text, names = generate_config(directory, options.solver)
    write_text(target, text)
    return Message(
        f"Wrote {target}. Its parameters: {', '.join(names) or 'none found'}.\n"
        f"Set ranges and check the outputs there. Then: fabsim localhost run:{directory}"
    )


init = define_task(Options, write_config)
