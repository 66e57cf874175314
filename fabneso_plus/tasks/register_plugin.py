"""Register this package as the plugin FabNESOPlus of a FabSim3 clone."""

from pathlib import Path
from typing import ClassVar

from pydantic import Field

from fabneso_plus.config.options import TaskOptions
from fabneso_plus.driver.task_spec import define_task
from fabneso_plus.interop.fabsim3 import PLUGIN_NAME
from fabneso_plus.interop.fabsim3_plugin import install_plugin
from fabneso_plus.reporting.result import Message


class Options(TaskOptions):
    positional: ClassVar[tuple[str, ...]] = ("folder",)

    folder: Path | None = Field(
        default=None, description="The clone; by default that in FABSIM3_HOME, or on the PATH"
    )


def register_with_fabsim3(options: Options) -> Message:
    home = install_plugin(options.folder)
    return Message(f"{PLUGIN_NAME} is a plugin of {home}. 'fabsim -l tasks' lists its tasks.")


register_plugin = define_task(Options, register_with_fabsim3)
