"""Read a filter's observations, and any true states, from the user's files."""

from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np

from fabneso_plus.config.observations import ObservationSpec
from fabneso_plus.errors import InputError
from fabneso_plus.io.numbers import mask_sentinels
from fabneso_plus.io.particleda import read_particleda_series
from fabneso_plus.io.tables import Table, read_table
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.workflows.assimilation.problem import StateSpaceProblem
from fabneso_plus.workflows.assimilation.row_steps import find_step_columns, locate_rows

_MAX_NAMED_COLUMNS = 200  # wider tables are matched by position only


def read_observations(
    problem: StateSpaceProblem, path: Path, step_count: int | None
) -> tuple[FloatArray, FloatArray | None]:
    """Return (steps, sensors) from step 1, and (1 + steps or more, state values) from 0 or None."""
    key, model = f"observations.{problem.observation_name}", problem.model
    if not path.is_file():
        raise InputError(
            f"{key}.file: {path} does not exist. To simulate observations, use the task observe, "
            "or omit the file and add state_space.twin."
        )
    if h5py.is_hdf5(path) and not problem.data_config.column:
        values, truth = (read_particleda_series(path, name) for name in ("observations", "state"))
    else:
        values, truth = _select_sensors(path, problem), None
    if values is None:
        raise InputError(f"{path} has no datasets /observations/t0001, t0002 and so on.")
    if values.shape[1] != len(model.error_std):
        raise InputError(
            f"{path} has {values.shape[1]} value(s) per step, and state_space.observe has "
            f"{len(model.error_std)} sensor(s). To select columns, list them as {key}.column."
        )
    if np.isinf(values).any():
        raise InputError(f"{path} has an infinite value. Write a missing one as NaN.")
    if name := problem.data_config.truth:
        truth = _read_truth(
            problem.layout.directory / Path(name).expanduser(), problem, len(values)
        )
    if step_count and step_count > len(values):
        raise InputError(
            f"steps={step_count}, but {path} ends at step {len(values)}. "
            "To continue past the data, use forecast=."
        )
    if np.isnan(values[:step_count]).all():
        raise InputError(f"{path} has no value in its {len(values[:step_count])} step(s).")
    is_valid = truth is not None and truth.shape[1] == model.dimension and len(truth) > len(values)
    return values[:step_count], truth if is_valid else None


def _select_sensors(path: Path, problem: StateSpaceProblem) -> FloatArray:
    spec, count = problem.data_config, len(problem.model.error_std)
    names = spec.column_names
    table = read_table(path, by_step=True, sheet=spec.sheet, anchor=next(iter(names), None))
    table = table.select_rows(spec.where)
    step_columns = [i for i in find_step_columns(table, count) if table.names[i] not in names]
    reserved = [*step_columns, *table.require_columns(list(spec.where))]
    if not names and count == 1:
        names = _match_labels(table, [problem.observation_name], count, reserved)
    if not names and table.names and count <= _MAX_NAMED_COLUMNS:
        indices = map(problem.model.find_observed_index, range(count))
        labels = [problem.layout.format_label(index) for index in indices if index is not None]
        names = _match_labels(table, labels, count, reserved)
    values = mask_sentinels(_select_columns(table, names, reserved), spec.missing)
    if step_columns:
        return _arrange_by_step(table, values, step_columns[0], spec, first_step=1)
    if spec.start_time or spec.time_step:
        raise InputError(f"{path} has no column step, time or date for start_time and time_step.")
    return values


def _match_labels(
    table: Table, labels: Sequence[str], count: int, reserved: Sequence[int]
) -> tuple[str, ...]:
    """Return `labels` if they name `count` distinct columns. Otherwise position decides."""
    columns = {table.find_column(label, reserved) for label in labels} - {None}
    return tuple(labels) if len(columns) == count else ()


def _select_columns(table: Table, names: Sequence[str], reserved: Sequence[int]) -> FloatArray:
    """Return the columns `names`, or by default all that are not `reserved`."""
    columns = [
        int(index)
        for name in names
        for index in np.ravel(
            table.column_groups[name]
            if name in table.column_groups
            else table.require_column(name, reserved)
        )
    ]
    if not (columns := columns or [i for i in range(table.column_count) if i not in reserved]):
        raise InputError(f"{table.path} has no column but {', '.join(table.names)}.")
    return table.get_columns(columns)


def _arrange_by_step(
    table: Table, values: FloatArray, column: int, spec: ObservationSpec, *, first_step: int
) -> FloatArray:
    """Return `values` (rows, columns) as (steps, columns) from `first_step`, with NaN in gaps."""
    steps = locate_rows(table, column, spec, first_step)
    is_located = steps >= 0
    for row in np.flatnonzero(~is_located & ~np.isnan(values).all(axis=1)):
        raise InputError(
            f"{table.path}, line {table.line_numbers[row]}: there is no {table.names[column]}."
        )
    trailing_count = int(np.argmax(is_located[::-1]))
    result = np.full((steps.max() + 1 - first_step + trailing_count, values.shape[1]), np.nan)
    result[steps[is_located] - first_step] = values[is_located]
    return result


def _read_truth(path: Path, problem: StateSpaceProblem, step_count: int) -> FloatArray:
    key, dimension = f"observations.{problem.observation_name}.truth", problem.layout.dimension
    if not path.is_file():
        raise InputError(f"{key}: {path} does not exist.")
    if h5py.is_hdf5(path):
        truth = read_particleda_series(path, "state")
    else:
        table = read_table(path, by_step=True)
        labels = list(map(problem.layout.format_label, range(min(dimension, _MAX_NAMED_COLUMNS))))
        columns = find_step_columns(table, dimension)
        truth = _select_columns(table, _match_labels(table, labels, dimension, columns), columns)
        if columns:
            truth = _arrange_by_step(table, truth, columns[0], problem.data_config, first_step=0)
            for step in np.flatnonzero(np.isnan(truth[1 : step_count + 1]).all(axis=1)) + 1:
                raise InputError(f"{key}: {path} has no row for step {step}.")
        elif len(truth) == step_count:
            truth = np.vstack([np.full(truth.shape[1], np.nan), truth])
    if truth is None or truth.shape[1] != dimension or len(truth) <= step_count:
        raise InputError(f"{key}: {path} needs {dimension} values for each of {step_count} steps.")
    return truth
