"""FabNESO's calibration to a measured field. It is `vbmc_calibrate`, with FabNESO's arguments.

Each parameter is NAME=LO:HI:PLAUSIBLE_LO:PLAUSIBLE_HI. The field is the config's output of that
name, or else the last line that Electrostatic2D3V wrote.
"""

import shutil
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from fabneso_plus.config.observations import ObservationSpec
from fabneso_plus.driver.delegation import run_delegation
from fabneso_plus.driver.task_spec import define_task
from fabneso_plus.errors import InputError
from fabneso_plus.interop import fabneso_options as fabneso
from fabneso_plus.reporting.result import Result


class Options(fabneso.FieldOptions):
    positional: ClassVar[tuple[str, ...]] = (
        *("config", "reference_field_file", *fabneso.FILE_OPTIONS[1:]),
        *("observation_noise_std", *fabneso.RESOURCE_OPTIONS, "output_directory_name"),
    )

    reference_field_file: Path = Field(description="The measured field, one number per line")
    observation_noise_std: float = Field(default=0.1, gt=0, description="Of each measured value")
    output_directory_name: str = Field(default="", description="Receives a copy of the posterior")
    max_runs: int | None = Field(
        default=None, ge=1, description="By default 200 + 50 per parameter"
    )


def calibrate_to_field(options: Options) -> Result:
    options.require_range("LO:HI:PLAUSIBLE_LO:PLAUSIBLE_HI")
    config, reference = options.translate_config(), options.reference_field_file
    path = next(filter(Path.is_file, (reference.expanduser(), config.directory / reference)), None)
    if path is None:
        raise InputError(
            f"reference_field_file={reference}: there is no such file, here or in "
            f"{config.directory}. neso_write_field writes one."
        )
    observation = ObservationSpec(
        file=str(path.absolute()), noise_std=options.observation_noise_std
    )
    config = config.model_copy(update={"observations": {fabneso.FIELD_OUTPUT: observation}})
    delegation = options.delegate_to("vbmc_calibrate", config, max_runs=options.max_runs)
    result = run_delegation(delegation)
    if not result.pending:
        directory = Path(options.output_directory_name).expanduser()
        directory.mkdir(parents=True, exist_ok=True)
        for suffix in (".nc", ".csv"):
            copy = directory / f"final_posterior_{result.campaign.name}{suffix}"
            shutil.copyfile(result.folder / f"posterior{suffix}", copy)
    return result


neso_vbmc = define_task(Options, calibrate_to_field)
