"""FabNESO's single run. It is `run`, with FabNESO's arguments."""

from typing import ClassVar

from fabneso_plus.driver.delegation import run_delegation
from fabneso_plus.driver.task_spec import define_task
from fabneso_plus.interop.fabneso_options import FILE_OPTIONS, RESOURCE_OPTIONS, NesoOptions
from fabneso_plus.reporting.result import Result


class Options(NesoOptions):
    positional: ClassVar[tuple[str, ...]] = (*FILE_OPTIONS, *RESOURCE_OPTIONS)


def run_solver(options: Options) -> Result:
    return run_delegation(options.delegate_to("run"))


neso = define_task(Options, run_solver)
