"""Assign the columns of a table of observations to their roles, one role for each column."""

import numpy as np

from fabneso_plus.config.observations import RELATIVE_STD, ObservationSpec
from fabneso_plus.errors import InputError
from fabneso_plus.io.numbers import is_number
from fabneso_plus.io.table import Table, strip_unit
from fabneso_plus.uq.core.arrays import FloatArray

_STD_KEYS = ("noise_std", "discrepancy_std")


def read_role_columns(
    name: str, spec: ObservationSpec, table: Table
) -> tuple[FloatArray, dict[str, FloatArray]]:
    """Return the values, as (rows,) or (rows, columns), and the columns that other keys name."""
    roles = {key: getattr(spec, key) for key in _STD_KEYS if _is_column(getattr(spec, key), table)}
    if isinstance(spec.coordinate, str):
        roles["coordinate"] = spec.coordinate
    is_all = spec.column == "all" and table.find_column("all") is None
    value_keys = [] if is_all else list(spec.column_names)
    role_keys = [*roles.values(), *spec.where]
    if not spec.column and name not in role_keys and name in table.column_groups:
        value_keys = [name]
    elif not spec.column and name not in role_keys and name in map(strip_unit, table.names):
        value_keys = [table.names[list(map(strip_unit, table.names)).index(name)]]
        table.find_column(name)  # Raises if two columns have this name.
    group = table.column_groups.get(value_keys[0]) if len(value_keys) == 1 else None
    indices = table.require_columns([*role_keys, *(value_keys if group is None else ())])
    reserved, selected = indices[: len(role_keys)], indices[len(role_keys) :]
    columns = {key: table.get_column(index) for key, index in zip(roles, indices, strict=False)}
    if group is not None:
        return table.get_columns(group), columns
    if isinstance(spec.column, list):
        return table.get_columns(selected), columns
    if selected:
        return table.get_column(selected[0]), columns
    candidates = [index for index in range(table.column_count) if index not in reserved]
    if is_all and candidates:
        return table.get_columns(candidates), columns
    return _select_default_column(name, table, candidates), columns


def _is_column(std: object, table: Table) -> bool:
    if not isinstance(std, str) or is_number(std) or RELATIVE_STD.fullmatch(std):
        return False
    return std.isidentifier() or table.find_column(std) is not None


def _select_default_column(name: str, table: Table, candidates: list[int]) -> FloatArray:
    # The output T is not the column t, which is a time.
    excluded = [
        index
        for index, column in enumerate(table.names)
        if index not in candidates or (name == "T" and strip_unit(column) == "t")
    ]
    if (index := table.find_column(name, excluded)) is not None:
        return table.get_column(index)
    numeric = [index for index in candidates if not table.is_text_column(index)] or candidates
    if len(numeric) == 1 and numeric[0] not in excluded:
        return table.get_column(numeric[0])
    if len(table) == 1 and not table.names:
        return np.asarray(table.values[0])
    choices = ", ".join(table.names) or f"0 to {table.column_count - 1}"
    raise InputError(
        f"{table.path.name} has {table.column_count} columns, and none is named '{name}'. "
        f"Choose with column: one of {choices}; a list of them; or all."
    )
