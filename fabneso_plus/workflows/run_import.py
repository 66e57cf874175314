"""Reading a table of inputs and outputs as the runs of a campaign."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fabneso_plus.config.model import validate_name
from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.io.tables import Table, read_table
from fabneso_plus.solver.absent import AbsentSolver
from fabneso_plus.solver.protocol import Outputs, OutputValue
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.distributions import Distribution
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.workflows.point_table import infer_choices, stack_parameter_columns
from fabneso_plus.workflows.study import StudySpec

# The bookkeeping columns of runs.csv, of Dakota's tabular files, and of pandas' index.
_BOOKKEEPING_COLUMNS = ("run", "status", "reason", "seconds", "replica", "eval_id", "%eval_id", "")
_ELEMENT_COLUMN = re.compile(r"(.+)\[(\d+)\]")


@dataclass(frozen=True)
class ImportedTable:
    """A table's `points` (rows, parameters) in `space`, and its `outputs`, each (rows, ...).

    Attributes:
        outside_count: The rows that lie outside the request's ranges.
    """

    space: ParameterSpace
    points: FloatArray
    outputs: dict[str, FloatArray]
    outside_count: int

    def number_replicas(self) -> IntArray:
        """Return each row's count of earlier rows with the same parameters, shape (rows,)."""
        counts: dict[bytes, int] = {}
        replicas = np.empty(len(self.points), dtype=int)
        for index, key in enumerate(point.tobytes() for point in self.points):
            replicas[index] = counts[key] = counts.get(key, -1) + 1
        return replicas

    def get_result(self, row: int) -> Outputs | str:
        """Return a row's outputs, or why it is a failed run."""
        for name, values in self.outputs.items():
            if not np.isfinite(values[row]).all():
                return f"output {name} has no finite value in the imported table"
        return {name: OutputValue(values[row, ...]) for name, values in self.outputs.items()}


def read_imported_table(
    spec: StudySpec, path: Path, output_names: Sequence[str] | None
) -> ImportedTable:
    table = read_table(path)
    if not table.names:
        raise InputError(f"{path} needs a header that names its parameters and outputs.")
    headers = _match_parameter_columns(spec, table, output_names or ())
    priors = dict(zip(spec.space.names, spec.space.distributions, strict=True))
    unbounded = Distribution("normal", (0.0, 1.0))
    marginals = {
        header: infer_choices(table, header, priors.get(name)) or priors.get(name, unbounded)
        for name, header in headers.items()
    }
    points = stack_parameter_columns(table, marginals)
    space = ParameterSpace(tuple(headers), tuple(marginals.values()), fields=spec.space.fields)
    if (is_rounded := space.round_integers(points) != points).any():
        row, column = np.argwhere(is_rounded)[0].tolist()
        name, line = space.names[column], table.line_numbers[row]
        raise InputError(f"{path}, line {line}: {name}={points[row, column]:g} is not an integer.")
    outside_count = int((~spec.space.contains(points[:, : spec.space.dimension])).sum())
    outputs = _read_output_columns(table, set(headers.values()), output_names)
    return ImportedTable(space, points, outputs, outside_count)


def _match_parameter_columns(
    spec: StudySpec, table: Table, output_names: Sequence[str]
) -> dict[str, str]:
    """Return the header of each parameter that has a column, the varied parameters first."""
    headers = {}
    for name in spec.space.names:
        if (index := table.find_column(name)) is None:
            hint = suggest_name(name, table.names)
            raise InputError(f"{name} has a range, but no column in {table.path}. {hint}")
        headers[name] = table.names[index]
    # An output often differs from a parameter only in case, as T from t, so these match exactly.
    for name in (*spec.fixed_parameters, *spec.solver.known_parameters):
        if name in table.names and name not in (*headers.values(), *output_names):
            headers.setdefault(name, name)
    if not headers or (isinstance(spec.solver, AbsentSolver) and not spec.space.dimension):
        raise InputError(
            f"No column of {table.path} is a parameter with a range. Add NAME=LO:HI to the command "
            f"or to config.yml, for each input among {', '.join(table.names)}."
        )
    return headers


def _read_output_columns(
    table: Table, parameter_headers: set[str], names: Sequence[str] | None
) -> dict[str, FloatArray]:
    """Join the columns ``y[0]``, ``y[1]``, ... into one output, of shape (rows, values)."""
    groups: dict[str, list[tuple[int, int]]] = {}
    for index, header in enumerate(table.names):
        if header not in parameter_headers:
            match = _ELEMENT_COLUMN.fullmatch(header)
            name, position = (match[1], int(match[2])) if match else (header, -1)
            groups.setdefault(name, []).append((position, index))
    if names is None:
        numeric = (name for name, items in groups.items() if not table.is_text_column(items[0][1]))
        names = [name for name in numeric if name not in _BOOKKEEPING_COLUMNS]
    if not names:
        raise InputError(f"{table.path} has no numeric column besides those of the parameters.")
    outputs = {}
    for name in names:
        validate_name("output", name)
        if name not in groups:
            raise InputError(f"{table.path} has no output '{name}'. {suggest_name(name, groups)}")
        if len(dict(groups[name])) < len(groups[name]):
            raise InputError(f"{table.path} has two columns for the output {name}. Keep one.")
        columns = [table.get_column(index) for _, index in sorted(groups[name])]
        outputs[name] = np.column_stack(columns) if columns[1:] else columns[0]
    return outputs
