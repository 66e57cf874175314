"""FabNESO's run that saves its last field for neso_vbmc. It is `run`, with FabNESO's arguments."""

from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import Field

from fabneso_plus.driver.delegation import run_delegation
from fabneso_plus.driver.task_spec import define_task
from fabneso_plus.interop import fabneso_options as fabneso
from fabneso_plus.io.files import replace_atomically
from fabneso_plus.reporting.result import Result


class Options(fabneso.FieldOptions):
    positional: ClassVar[tuple[str, ...]] = (
        *(*fabneso.FILE_OPTIONS, *fabneso.RESOURCE_OPTIONS),
        "out_file_name",
    )

    out_file_name: str = Field(default="field_write_out.txt", description="One number per line")


def write_field(options: Options) -> Result:
    result = run_delegation(options.delegate_to("run"))
    if result.sound:
        with replace_atomically(Path(options.out_file_name).expanduser()) as temporary:
            np.savetxt(temporary, np.atleast_1d(result["outputs"][fabneso.FIELD_OUTPUT]))
    return result


neso_write_field = define_task(Options, write_field)
