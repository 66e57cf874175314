"""FabNESO's grid, over NAME=LO:HI:POINTS. It is `ensemble` with design=grid."""

from typing import ClassVar

from fabneso_plus.driver.delegation import run_delegation
from fabneso_plus.driver.task_spec import define_task
from fabneso_plus.interop.fabneso_options import FILE_OPTIONS, RESOURCE_OPTIONS, NesoOptions
from fabneso_plus.reporting.result import Result


class Options(NesoOptions):
    positional: ClassVar[tuple[str, ...]] = (*FILE_OPTIONS, *RESOURCE_OPTIONS)


def run_ensemble(options: Options) -> Result:
    options.require_range("LO:HI:POINTS")
    return run_delegation(options.delegate_to("ensemble", design="grid"))


neso_grid_ensemble = define_task(Options, run_ensemble)
