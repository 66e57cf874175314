"""Reading points of a parameter space from a user's table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.io.tables import Table, read_table
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.distributions import Distribution, parse_choice
from fabneso_plus.uq.core.parameter_space import ParameterSpace

# A posterior's table also has these columns, which are not parameters of the solver.
HYPERPARAMETER_PREFIXES = ("noise_std.", "discrepancy_std.", "discrepancy_length.")


def read_points(path: Path, space: ParameterSpace, constants: Mapping[str, Any]) -> FloatArray:
    """Return shape (rows, parameters). Other columns must not contradict `constants`."""
    table = read_table(path)
    if not table.names and not table.column_count == space.dimension == 1:
        raise InputError(f"{path} needs a header that names its columns: {', '.join(space.names)}.")
    points = stack_parameter_columns(
        table, dict(zip(space.names, space.distributions, strict=True))
    )
    excluded = {None, *map(table.find_column, space.names)}
    for name, value in constants.items():
        has_column = isinstance(value, int | float) and table.find_column(name) not in excluded
        if has_column and not np.allclose(table.get_column(name), value, rtol=1e-9, atol=0):
            raise InputError(
                f"{path} has other values of {name}, which is fixed at {value} here. "
                f"Give it a range, as {name}=LO:HI, or drop the column."
            )
    return points


def stack_parameter_columns(
    table: Table, marginals: Mapping[str, Distribution], max_rows: int | None = None
) -> FloatArray:
    """Return shape (rows, names), with each choice as its index. Every value must be finite."""
    if table.names:
        table.require_columns(list(marginals))  # Raises if two names would share one column.
    columns = [
        _read_choice_indices(table, name, marginal)
        if marginal.choices
        else table.get_column(name if table.names else 0)
        for name, marginal in marginals.items()
    ]
    points = np.column_stack(columns)[:max_rows]
    if not np.isfinite(points).all():
        row, column = np.argwhere(~np.isfinite(points))[0].tolist()
        line, name = table.line_numbers[row], list(marginals)[column]
        raise InputError(f"{table.path}, line {line}: {name} has no finite value.")
    return points


def infer_choices(
    table: Table, name: str, declared: Distribution | None = None
) -> Distribution | None:
    """Return a choice among a column's values if they are words, or if `declared` is a choice."""
    index = table.find_column(name)
    if index is None or not (table.is_text_column(index) or (declared and declared.choices)):
        return None
    values = list(dict.fromkeys(_read_choices(table, name)))
    if declared and {*values} <= {*declared.choices}:
        return declared
    # A distribution needs two values, of which only the first is then used.
    return (
        Distribution.from_choices(values)
        if values[1:]
        else Distribution("integer", (0.0, 1.0), choices=(*values, *values))
    )


def _read_choices(table: Table, name: str) -> list[str | float]:
    index = table.find_column(name) if table.names else 0
    if index is None:
        raise InputError(f"{table.path} has no column '{name}'. {suggest_name(name, table.names)}")
    cells = [row[index].strip() for row in table.rows]
    if "" in cells:
        line = table.line_numbers[cells.index("")]
        raise InputError(f"{table.path}, line {line}: {name} has no value.")
    return [*map(parse_choice, cells), *table.tail_values[:, index].tolist()]


def _read_choice_indices(table: Table, name: str, marginal: Distribution) -> FloatArray:
    values = _read_choices(table, name)
    for line, value in zip(table.line_numbers, values, strict=True):
        if value not in marginal.choices:
            raise InputError(f"{table.path}, line {line}: {name}={value} is not in {marginal}.")
    return np.array(list(map(marginal.choices.index, values)), dtype=float)
