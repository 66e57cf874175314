"""Convert and validate output values, whatever their source."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fabneso_plus.config.model import OutputSpec, validate_name
from fabneso_plus.errors import InputError, OutputError
from fabneso_plus.io.numbers import mask_fill_values, mask_sentinels
from fabneso_plus.solver.protocol import Outputs, OutputValue


def apply_output_spec(output: OutputValue, spec: OutputSpec) -> OutputValue:
    """Apply the settings common to all outputs: `length`, `index`, `stops_early` and so on."""
    values, coordinate, end = output
    row_count = len(values) if values.ndim else 1
    if spec.length and row_count != spec.length:
        raise OutputError(f"it has {row_count} values, not the {spec.length} expected")
    if coordinate is not None and coordinate.shape != values.shape[:1]:
        raise OutputError(f"it has {row_count} values, but {coordinate.size} coordinates")
    if spec.index is not None:
        if not -row_count <= spec.index < row_count:
            raise OutputError(f"it has {row_count} values, so index {spec.index} is out of range")
        if end is None:
            end = row_count if coordinate is None else tuple(coordinate[-2:].tolist())
        values, coordinate = np.atleast_1d(values)[spec.index, ...].copy(), None
    if spec.missing:
        values = mask_sentinels(np.asarray(values), spec.missing)
    if spec.drop_missing and values.ndim:
        values, coordinate = _drop_missing_values(np.asarray(values), coordinate)
    return OutputValue(values, coordinate, None if spec.stops_early else end)


def _drop_missing_values(
    values: NDArray[np.float64], coordinate: NDArray[Any] | None
) -> tuple[NDArray[np.float64], NDArray[Any]]:
    """Drop rows, then columns, that hold only NaN. With no coordinate, the flat index is one."""
    if coordinate is None:
        values, coordinate = values.ravel(), np.arange(values.size, dtype=float)
    has_row = ~np.isnan(values).reshape(len(values), -1).all(axis=1)
    values, has_column = values[has_row], ~np.isnan(values).all(axis=0)
    if values.ndim > 1 and not has_column.all():
        values = values[:, has_column]
    return values, np.asarray(coordinate)[has_row]


def convert_to_array(value: Any) -> NDArray[np.float64]:
    """Return a float array with NaN for fill values, of shape () if its size is 1."""
    try:
        if np.iscomplexobj(value):
            raise OutputError("it is complex; return its real and imaginary parts as two outputs")
        array = np.array(value, dtype=float)
        if hasattr(value, "filled"):  # a masked array
            array = np.array(value.astype(float).filled(np.nan))
    except TypeError, ValueError:
        raise OutputError(f"{str(value)[:60]!r} is not a number or a numeric array") from None
    return mask_fill_values(array.reshape(()) if array.size == 1 else array)


def convert_named_values(values: dict[Any, Any]) -> Outputs:
    outputs = {}
    for name, value in values.items():
        try:
            validate_name("output", str(name))
            outputs[str(name)] = OutputValue(convert_to_array(value))
        except (InputError, OutputError) as error:
            raise OutputError(f"output {name}: {error}") from None
    return outputs
