"""Read a run's outputs from files of arrays, tables, field files, logs and JSON."""

import errno
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fabneso_plus.config.model import OutputSpec
from fabneso_plus.errors import InputError, OutputError
from fabneso_plus.io.files import read_json
from fabneso_plus.io.formats import openfoam_field, workbook
from fabneso_plus.io.formats.array_files import ArrayFile, is_array_file, open_array_file
from fabneso_plus.io.formats.text import read_head
from fabneso_plus.solver.processes import read_start_time
from fabneso_plus.solver.protocol import OutputValue
from fabneso_plus.solver.readers.columns import read_columns
from fabneso_plus.solver.readers.logs import read_matches
from fabneso_plus.solver.readers.steps import combine_steps, expand_steps
from fabneso_plus.solver.readers.tools import FieldConvertSpec, sample_line
from fabneso_plus.solver.readers.values import apply_output_spec, convert_to_array

# The tolerated difference between a file server's clock and a node's.
_CLOCK_SKEW_SECONDS = 60


def read_output(
    directory: Path, specs: Sequence[OutputSpec], tool: FieldConvertSpec
) -> OutputValue:
    """Read an output with the first of `specs` whose file exists in the run `directory`."""
    for spec in specs:
        template = spec.file or ""
        if steps := expand_steps(template, lambda parent: _list_directory(directory, parent)):
            outputs = {step: _read_file(directory, steps[step], spec, tool) for step in steps}
            output = combine_steps(template, outputs)
            output = output if output.values.ndim else output._replace(coordinate=None)
            return apply_output_spec(output, spec)
    raise OutputError(f"{' or '.join(str(spec.file) for spec in specs)} is missing")


def _list_directory(directory: Path, parent: str) -> list[str]:
    names = [path.name for path in (directory / parent).glob("*")]
    # In an OpenFOAM case, the time directory 0 is an input.
    is_case_root = not parent and (directory / "system" / "controlDict").exists()
    return [name for name in names if not (is_case_root and name == "0")]


def _read_file(directory: Path, name: str, spec: OutputSpec, tool: FieldConvertSpec) -> OutputValue:
    path = directory / name
    if not path.exists():
        raise OutputError(f"{name} is missing")
    if path.is_symlink() and not path.resolve().is_relative_to(directory.resolve()):
        raise OutputError(f"{name} is stale: it is an input, and the run did not write it")
    if path.stat().st_mtime < read_start_time(directory) - _CLOCK_SKEW_SECONDS:
        raise OutputError(f"{name} is stale: it is older than the run")
    try:
        if spec.line and spec.variable:
            return sample_line(path, spec, directory, tool)
        values, coordinate, end = _read_by_format(path, spec)
        return OutputValue(values.reshape(()) if values.size == 1 else values, coordinate, end)
    except InputError as error:
        raise OutputError(str(error).replace(f"{directory}/", "").rstrip(".")) from None
    except (OSError, EOFError, ValueError, LookupError, RuntimeError, zipfile.BadZipFile) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise OutputError(f"{name} is corrupt: {error}") from None


def _read_by_format(path: Path, spec: OutputSpec) -> OutputValue:
    if spec.pattern:
        return read_matches(path, spec.pattern)
    head = read_head(path)
    if openfoam_field.is_field_file(head):
        (patch,) = (spec.where or {}).get("patch", (None,))[:1]
        if spec.where and spec.where != {"patch": (patch,)}:
            raise OutputError(f"{path.name} is a field, so write where as {{patch: NAME}}")
        field = openfoam_field.read_field(path, patch, spec.column)
        return OutputValue(convert_to_array(field))
    is_column_index = spec.column is not None and spec.column.lstrip("-").isdecimal()
    is_table = is_column_index or spec.where or workbook.is_workbook(path, head)
    if spec.dataset or (is_array_file(head) and not is_table):
        with open_array_file(path, head) as file:
            name = spec.dataset or spec.variable or spec.column or spec.key
            return _read_dataset(file, name, spec.coordinate)
    if spec.key or path.suffix == ".json":
        coordinate = _read_json_key(path, spec.coordinate) if spec.coordinate else None
        return OutputValue(_read_json_key(path, spec.key or ""), coordinate)
    return read_columns(path, spec)


def _read_dataset(file: ArrayFile, template: str | None, coordinate: str | None) -> OutputValue:
    if template is None:
        return OutputValue(convert_to_array(file.read_array(None)))
    output = _read_steps(file, template)
    if coordinate is None and output.coordinate is None and file.has_array(template):
        coordinate = file.find_coordinate(template)
    if coordinate is None:
        return output
    return output._replace(coordinate=np.ravel(_read_steps(file, coordinate).values))


def _read_steps(file: ArrayFile, template: str) -> OutputValue:
    names = expand_steps(template, file.list_names) or {None: template}
    outputs = {step: OutputValue(_read_sorted_rows(file, name)) for step, name in names.items()}
    return combine_steps(template, outputs)


def _read_sorted_rows(file: ArrayFile, name: str) -> NDArray[np.float64]:
    """Sort by the sibling INDEX datasets, as NESO writes rows in rank and cell order."""
    values, group = convert_to_array(file.read_array(name)), name.rpartition("/")[0]
    names = [f"{group}/{key}" for key in ("INDEX_1", "INDEX_0") if values.ndim]
    keys = [file.read_array(key) for key in names if file.has_array(key)]
    is_indexed = keys and all(key.shape == values.shape[:1] for key in keys)
    return values[np.lexsort(keys)] if is_indexed else values


def _read_json_key(path: Path, key: str) -> NDArray[np.float64]:
    value = read_json(path)
    for name in filter(None, [key] if isinstance(value, dict) and key in value else key.split(".")):
        if not isinstance(value, dict) or name not in value:
            raise OutputError(f"{path.name} has no key '{key}'")
        value = value[name]
    return convert_to_array(value)
