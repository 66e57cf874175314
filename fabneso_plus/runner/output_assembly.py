"""From the stored outputs of runs to the arrays that a method analyses."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fabneso_plus.campaign.imported_runs import ImportedOutputs
from fabneso_plus.errors import InputError, OutputError, suggest_name
from fabneso_plus.runner.derived_outputs import derive_outputs
from fabneso_plus.runner.output_validation import RunResult
from fabneso_plus.runner.runner import Runner
from fabneso_plus.solver.protocol import OutputValue
from fabneso_plus.uq.core.arrays import BoolArray, FloatArray
from fabneso_plus.uq.core.lazy_rows import MAX_ORDINARY_VALUES, LazyRows

COORDINATE_SUFFIX = "@coordinate"


@dataclass(frozen=True)
class OutputSelection:
    """Which outputs a simulator returns, and in what form.

    Attributes:
        names: By default all that every run has. No other expression can fail a run.
        optional_names: Added to `names` if the runs have them.
        expressions: Further derived outputs, beside those of the config.
        native_names: These stay on each run's own coordinate, which is added as the output
            ``<name>@coordinate``. Both are padded with NaN to the longest run of a batch.
        indexed_names: These are compared with data by index, so their coordinates must agree.
        is_lazy: Whether a large output is returned as `LazyRows`.
    """

    names: Collection[str] | None = None
    optional_names: Collection[str] = ()
    expressions: Mapping[str, str] = field(default_factory=dict)
    native_names: Collection[str] = ()
    indexed_names: Collection[str] = ()
    is_lazy: bool = False

    def assemble_outputs(
        self, runner: Runner, keys: Sequence[str]
    ) -> tuple[dict[str, FloatArray], BoolArray]:
        """Return each output, shape (runs, ...) and NaN for failed runs, and the success flags."""
        schema = runner.output_schema
        results = schema.update_and_validate(runner.results[key] for key in keys)
        runs = [self._select_outputs(runner, *pair) for pair in zip(keys, results, strict=True)]
        schema.update_grids([run for run in runs if run is not None], self.native_names)
        for name in schema.varying_coordinates.intersection(self.indexed_names):
            raise InputError(
                f"The observations of '{name}' have no coordinates, and those of the output differ "
                f"between runs. Add coordinate: to them, or give theirs as outputs.{name}.resample."
            )
        rows = [self._align_outputs(runner, *pair) for pair in zip(keys, runs, strict=True)]
        first_row = next((row for row in rows if row is not None), {})
        schema.shapes |= {k: v.shape for k, v in first_row.items() if COORDINATE_SUFFIX not in k}
        shapes = {k: shape for k, shape in schema.shapes.items() if self._is_selected(k)}
        for name in shapes.keys() & self.native_names & schema.grids.keys():
            length = max((len(row[name]) for row in rows if row), default=shapes[name][0])
            shapes[name], shapes[name + COORDINATE_SUFFIX] = (length, *shapes[name][1:]), (length,)
        outputs = {}
        for name, shape in shapes.items():
            arrays = [None if row is None else row[name] for row in rows]
            is_lazy = self.is_lazy and name.removesuffix(COORDINATE_SUFFIX) not in self.native_names
            outputs[name] = stack_rows(arrays, shape, allows_lazy=is_lazy)
        return outputs, np.array([row is not None for row in rows], dtype=bool)

    def _is_selected(self, name: str) -> bool:
        return self.names is None or name in self.names or name in self.optional_names

    def _select_outputs(
        self, runner: Runner, key: str, result: RunResult
    ) -> Mapping[str, OutputValue] | None:
        if isinstance(result, str):
            return None
        schema = runner.output_schema
        expressions = {**schema.rules.expressions, **self.expressions}
        if self.names is None and not expressions and not schema.partial_names:
            return result
        available = dict.fromkeys([*result, *expressions])
        if isinstance(result, ImportedOutputs):
            expressions = {name: text for name, text in expressions.items() if name not in result}
        for name in self.names or ():
            if name not in available and name not in schema.partial_names:
                hint = suggest_name(name, available)
                raise InputError(f"The solver has no output '{name}'. {hint}")
        names = [n for n in available if self._is_selected(n) and n not in schema.partial_names]
        names += [name for name in self.names or () if name in schema.partial_names]
        defaults = runner.scenario.solver.known_parameters
        parameters = {**defaults, **runner.store.records[key].parameters}
        try:
            return derive_outputs(result, parameters, expressions, names, schema.partial_names)
        except OutputError as error:
            schema.failure_reasons[key] = str(error)
            return None

    def _align_outputs(
        self, runner: Runner, key: str, run: Mapping[str, OutputValue] | None
    ) -> dict[str, Any] | None:
        if run is None:
            return None
        row = {}
        for name, output in run.items():
            row[name] = output.values
            if output.coordinate is not None and name in self.native_names:
                row[name + COORDINATE_SUFFIX] = output.coordinate
            elif output.coordinate is not None:
                try:
                    row[name] = runner.output_schema.grids[name].align_values(output)
                except OutputError as error:
                    reason = f"output {name} cannot be resampled: {error}"
                    runner.output_schema.failure_reasons[key] = reason
                    return None
        return row


def stack_rows(rows: Sequence[Any], shape: tuple[int, ...], *, allows_lazy: bool) -> Any:
    """Return shape (rows, *shape), with NaN for each None and after the end of a shorter row."""
    if not shape:
        return np.array([np.nan if row is None else row for row in rows], dtype=float)
    if allows_lazy and math.prod(shape) > MAX_ORDINARY_VALUES:
        return LazyRows(rows, shape)
    values = np.full((len(rows), *shape), np.nan)
    for target, row in zip(values, rows, strict=True):
        if row is not None:
            target[: len(row)] = np.asarray(row)
    return values
