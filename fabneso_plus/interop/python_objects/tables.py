"""Arrays, mappings and DataFrames as table files, and as a config's observations."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fabneso_plus.config.model import load_config
from fabneso_plus.config.observations import ObservationSpec
from fabneso_plus.config.options import Delegation, StudyOptions
from fabneso_plus.errors import InputError
from fabneso_plus.interop.python_objects.staging import stage_files
from fabneso_plus.io.tables import read_table
from fabneso_plus.io.yaml_config import read_yaml, validate_model

_OBSERVATION_COLUMNS = ("value", "coordinate", "noise_std", "discrepancy_std")


def stage_table(option: str, table: Any, names: Sequence[str]) -> Path:
    """Write `table` as CSV. The columns of a plain array are the parameters `names`."""
    try:
        if isinstance(table, Mapping | pd.DataFrame) or isinstance(next(iter(table)), Mapping):
            frame = pd.DataFrame(table)
        else:
            array = np.asarray(table)
            columns = None if array.dtype.names else list(names)
            frame = pd.DataFrame(
                array if array.ndim > 1 or len(names) < 2 or not columns else [array],
                columns=columns,
            )
    except (ValueError, TypeError, StopIteration) as error:
        raise InputError(
            f"{option}= must be a DataFrame, a mapping of equally long columns, or an array with a "
            f"column for each of {', '.join(names) or 'the parameters with a range'}: {error}"
        ) from None
    name = f"{option}.csv"
    return stage_files(option, {name: frame.to_csv(index=False).encode()}) / name


def attach_observations(task: str, options: StudyOptions, observations: Any) -> Delegation:
    """Return the call with `observations` instead of its config's own."""
    if not options.config:
        raise InputError("observations= needs a config or a function as the first argument.")
    specs = {
        name: validate_model(ObservationSpec, entry, f"observations={name}")
        for name, entry in convert_observations(observations).items()
    }
    config = load_config(str(options.config)).model_copy(update={"observations": specs})
    return Delegation(task, {}, config, options.format_command(task))


def convert_observations(observations: Any) -> dict[str, Any]:
    """Return the `observations` section of a config.

    Args:
        observations: That section as a mapping or a YAML file; or a DataFrame or a table file with
            a row for each value, and the columns `output`, `value` and `noise_std`.
    """
    if isinstance(observations, str | Path):
        path = Path(observations)
        if path.suffix.lower() in (".yml", ".yaml"):
            return convert_observations(read_yaml(path))
        table = read_table(path)
        columns = {
            name: table.get_column(name)
            for name in _OBSERVATION_COLUMNS
            if name in map(str.lower, table.names)
        }
        observations = pd.DataFrame({"output": table.get_text_column("output"), **columns})
    if isinstance(observations, pd.DataFrame):
        frame = observations.rename(columns=str.lower)
        if not {"output", "value"} <= {*frame}:
            raise InputError(
                "observations= needs the columns output and value, and has "
                f"{', '.join(map(str, frame))}."
            )
        observations = {str(name): rows for name, rows in frame.groupby("output", sort=False)}
    if not isinstance(observations, Mapping):
        raise InputError(
            'observations= must name each output, as in {"y": {"value": [1, 2], "noise_std": 0.1}}.'
        )
    return {name: _convert_entry(entry) for name, entry in observations.items()}


def _convert_entry(entry: Any) -> dict[str, Any]:
    if isinstance(entry, pd.DataFrame):
        entry = {
            key: entry[key]
            for key in _OBSERVATION_COLUMNS
            if key in entry and entry[key].notna().any()
        }
    settings = entry if isinstance(entry, Mapping) else {"value": entry}
    converted = {
        key: value.tolist() if hasattr(value, "tolist") else value
        for key, value in settings.items()
    }
    if "file" in converted:
        converted["file"] = str(Path(converted["file"]).expanduser().absolute())
    return converted
