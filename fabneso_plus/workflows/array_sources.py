"""Arrays in config.yml: numbers, lists, expressions in the coordinates, grids and files."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.config.state_space import ArraySource
from fabneso_plus.errors import InputError
from fabneso_plus.io.arrays import read_array
from fabneso_plus.io.expressions import evaluate_expression, parse_number
from fabneso_plus.uq.core.arrays import FloatArray

_FILE_SUFFIXES = (".csv", ".txt", ".tsv", ".dat", ".npy", ".h5", ".hdf5", ".fld", ".rst", ".chk")


def load_coordinates(
    key: str, source: ArraySource, directory: Path, max_count: int, period: Sequence[float] = (0,)
) -> FloatArray:
    """Return (points, axes), from a grid or a row for each point. The last axis changes fastest."""
    if not isinstance(source, Mapping):
        points = np.atleast_1d(load_array(key, source, directory))
        if points.size > 3 * len(points):
            raise InputError(f"{key} needs a row for each point, of 1 to 3 numbers.")
        _validate_point_count(key, len(points), max_count)
        return points.reshape(len(points), -1)
    axes = [load_array(f"{key}.{name}", axis, directory) for name, axis in source.items()]
    if "".join(source) not in ("x", "xy", "xyz") or not all(map(_is_grid_axis, axes)):
        raise InputError(f"{key}: write a grid as {{x: [FIRST, LAST, POINTS], y: [...]}}.")
    _validate_point_count(key, np.prod([count for _, _, count in axes]), max_count)
    lines = [
        np.linspace(first, last, int(count), endpoint=not np.isclose(last - first, length))
        for (first, last, count), length in zip(axes, itertools.cycle(period))
    ]
    return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, len(lines))


def load_point_values(
    key: str, source: ArraySource, points: FloatArray, directory: Path, field_count: int = 1
) -> FloatArray:
    """Return a flat array, or an expression in x, y and z at `points` for each field."""
    if not isinstance(source, str) or is_array_file(source, directory):
        return load_array(key, source, directory).ravel()
    try:
        values = evaluate_expression(source, dict(zip("xyz", points.T, strict=False)))
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    if np.iscomplexobj(values) or not np.isfinite(values).all():
        raise InputError(f"{key}={source} is not finite at every point.")
    return np.tile(np.ravel(values), field_count)


def load_array(key: str, source: ArraySource, directory: Path) -> FloatArray:
    """Return the finite numbers of the setting `key`, or of the file in `directory` it names."""
    try:
        if is_array_file(source, directory):
            array = read_array(directory / Path(source).expanduser())
        else:
            array = np.array(_parse_numbers(source), dtype=float)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    except ValueError:
        raise InputError(f"{key}: its rows must all have the same length.") from None
    if not array.size or not np.isfinite(array).all():
        raise InputError(f"{key} is empty, or has a value that is missing or infinite.")
    return array


def is_array_file(source: ArraySource, directory: Path) -> bool:
    is_text = isinstance(source, str)
    return is_text and (source.lower().endswith(_FILE_SUFFIXES) or (directory / source).is_file())


def _parse_numbers(source: ArraySource) -> Any:
    if isinstance(source, dict) or source is None:
        raise InputError("write a number, a list of numbers, or the name of a file.")
    return [*map(_parse_numbers, source)] if isinstance(source, list) else parse_number(str(source))


def _is_grid_axis(axis: FloatArray) -> bool:
    return axis.shape == (3,) and axis[0] < axis[1] and axis[2] >= 2 and axis[2] % 1 == 0


def _validate_point_count(key: str, count: float, max_count: int) -> None:
    if count > max_count:
        raise InputError(f"{key} has {count:,.0f} points; the limit is {max_count:,}.")
