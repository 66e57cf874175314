"""Select an output from a table's columns."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fabneso_plus.config.model import OutputSpec
from fabneso_plus.errors import OutputError
from fabneso_plus.io.table import Table
from fabneso_plus.io.tables import read_table
from fabneso_plus.solver.protocol import OutputValue
from fabneso_plus.solver.readers.tools import find_variable


def read_columns(path: Path, spec: OutputSpec) -> OutputValue:
    """Return shape (rows, ...), or (blocks, rows of a block, ...) for a file of blocks."""
    table = read_table(path, sheet=spec.sheet).select_rows(spec.where or {})
    key = spec.column or spec.variable
    indices: Any = np.arange(table.column_count)
    if (key or "") in table.column_groups:
        indices = table.column_groups[key or ""]
    elif key:
        if spec.variable and table.find_column(key) is None:
            find_variable(path, key, list(table.names))
        indices = np.array(table.require_columns([*filter(None, [spec.coordinate]), key])[-1])
    elif table.block_indices is not None:
        raise OutputError(f"set column to one of {', '.join(table.names)}")
    values = table.get_columns(indices)
    coordinate = _get_coordinate(table, spec, indices)
    if spec.block is not None:
        return _select_block(table, values, coordinate if spec.coordinate else None, spec.block)
    if table.block_indices is not None:
        return _group_blocks(table.block_indices, values, coordinate, spec)
    if not key and "" not in table.column_groups:
        values = values.squeeze()
        # The only row of a whole table is the output itself, and has no coordinate.
        coordinate = coordinate if len(table) > 1 else None
    return OutputValue(values, coordinate)


def _get_coordinate(
    table: Table, spec: OutputSpec, value_indices: NDArray[np.int64]
) -> NDArray[np.float64] | None:
    if spec.coordinate:
        key = spec.column or spec.variable
        keys = [spec.coordinate, key] if key and not value_indices.ndim else [spec.coordinate]
        return table.get_column(table.require_columns(keys)[0])
    return None if table.coordinate_column is None else table.get_column(table.coordinate_column)


def _select_block(
    table: Table, values: NDArray[np.float64], coordinate: NDArray[np.float64] | None, index: int
) -> OutputValue:
    """Return one block as a profile. The time of the file's last block is the run's progress."""
    if table.block_indices is None or table.coordinate_column is None:
        raise OutputError(f"{table.path.name} has no blocks of rows, so remove block={index}")
    blocks = np.unique(table.block_indices)
    if not -len(blocks) <= index < len(blocks):
        raise OutputError(f"it has {len(blocks)} blocks, so block {index} is out of range")
    rows, end = table.block_indices == blocks[index], table.get_column(table.coordinate_column)[-1]
    return OutputValue(values[rows], None if coordinate is None else coordinate[rows], float(end))


def _group_blocks(
    block_indices: NDArray[np.int64],
    values: NDArray[np.float64],
    coordinate: NDArray[np.float64] | None,
    spec: OutputSpec,
) -> OutputValue:
    assert coordinate is not None
    _, starts, sizes = np.unique(block_indices, return_index=True, return_counts=True)
    if (coordinate != np.repeat(coordinate[starts], sizes)).any():
        raise OutputError(
            f"coordinate={spec.coordinate} varies within each time's block of rows. Remove it, or "
            "select one block with 'block: -1'"
        )
    if sizes.min() != sizes.max():
        raise OutputError(
            f"its blocks have from {sizes.min()} to {sizes.max()} rows, so the file may be "
            "truncated. To select one block, set 'block: -1'"
        )
    # `where` may leave one row for each time, which is a plain series.
    row_axis = () if spec.where and sizes[0] == 1 else (sizes[0],)
    return OutputValue(
        values.reshape(len(starts), *row_axis, *values.shape[1:]), coordinate[starts]
    )
