"""A campaign's runs as runs.csv and results.h5."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.campaign.run_store import RunRecord
from fabneso_plus.errors import InputError, OutputError
from fabneso_plus.reporting.runs.results_file import write_results_file
from fabneso_plus.reporting.tables import write_csv
from fabneso_plus.runner.coordinates import CommonCoordinate
from fabneso_plus.runner.derived_outputs import derive_outputs
from fabneso_plus.runner.output_assembly import stack_rows
from fabneso_plus.runner.output_validation import OutputSchema, RunResult, validate_record
from fabneso_plus.runner.runner import Runner
from fabneso_plus.solver.protocol import FAILED, INTERRUPTED, OK, Outputs, OutputValue
from fabneso_plus.uq.core.arrays import FloatArray

_RESERVED_COLUMNS = ("run", "status", "reason", "seconds", "replica")


@dataclass(frozen=True)
class RunTable:
    """The runs that were made with the current input files, in the order of their requests."""

    records: list[RunRecord]
    failure_reasons: list[str]
    parameters: dict[str, list[Any]]
    outputs: dict[str, FloatArray]
    coordinates: Mapping[str, FloatArray]
    scenario_names: dict[str, list[str]]

    @classmethod
    def from_runner(cls, runner: Runner) -> RunTable:
        current = filter(runner.is_current, runner.store.records.values())
        records = sorted(current, key=lambda r: (r.order, r.key))
        owners = list(map(runner.find_owner, records))
        results = list(map(_validate_run, owners, records, strict=True))
        defaults = runner.scenario.solver.known_parameters
        names = dict.fromkeys(name for record in records for name in record.parameters)
        columns = {n: [r.parameters.get(n, defaults.get(n)) for r in records] for n in names}
        reasons = [result if isinstance(result, str) else "" for result in results]
        runs = list(map(_add_derived_outputs, owners, records, results, strict=True))
        labels = _label_scenarios(runner, owners, records)
        return cls(records, reasons, columns, *_stack_outputs(runs, runner.output_schema), labels)

    def build_columns(self) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {
            "run": [record.key for record in self.records],
            "status": [
                INTERRUPTED if record.status == INTERRUPTED else FAILED if reason else OK
                for record, reason in zip(self.records, self.failure_reasons, strict=True)
            ],
            "reason": self.failure_reasons,
            "seconds": [round(record.seconds, 6) for record in self.records],
            **self.scenario_names,
        }
        for name, values in self.parameters.items():
            if any(isinstance(value, list) for value in values):
                continue  # A random field is written only to results.h5.
            is_reserved = name in _RESERVED_COLUMNS or name in self.scenario_names
            columns[f"parameter.{name}" if is_reserved else name] = values
        if any(record.replica for record in self.records):
            columns["replica"] = [record.replica for record in self.records]
        for name, array in self.outputs.items():
            if array.ndim == 1:
                columns[f"output.{name}" if name in columns else name] = array.tolist()
        return columns

    def write_files(self, directory: Path) -> None:
        columns = self.build_columns()
        write_csv(directory / "runs.csv", list(columns), zip(*columns.values(), strict=True))
        labels = ("run", "status", *self.scenario_names)
        arrays = {name: np.array(columns[name], dtype=object) for name in labels}
        for name, values in self.parameters.items():
            if field := next((value for value in reversed(values) if isinstance(value, list)), []):
                missing = [np.nan] * len(field)
                rows = [row if np.shape(row) == (len(field),) else missing for row in values]
                arrays[f"parameters/{name}"] = np.array(rows)
            elif any(isinstance(value, str) for value in values):
                texts = ["" if value is None else str(value) for value in values]
                arrays[f"parameters/{name}"] = np.array(texts, dtype=object)
            else:
                numbers = [np.nan if value is None else value for value in values]
                arrays[f"parameters/{name}"] = np.array(numbers)
        arrays |= {f"outputs/{name}": array for name, array in self.outputs.items()}
        write_results_file(directory / "results.h5", arrays, self.coordinates)


def _label_scenarios(
    runner: Runner, owners: list[Runner], records: list[RunRecord]
) -> dict[str, list[str]]:
    """Return the columns `fidelity` and `experiment`, where the config has such scenarios."""
    kinds = {member.scenario.kind for member in (runner, *runner.children.values())} - {""}
    columns = {kind: [""] * len(records) for kind in sorted(kinds)}
    for row, (owner, record) in enumerate(zip(owners, records, strict=True)):
        scenario = owner.scenario
        if scenario.kind and scenario.parameters.items() <= record.parameters.items():
            columns[scenario.kind][row] = scenario.name
    return columns


def _validate_run(runner: Runner, record: RunRecord) -> RunResult:
    schema = runner.output_schema
    if record.key in runner.results:
        (result,) = schema.validate_results([runner.results[record.key]])
        return schema.failure_reasons.get(record.key, result)
    # Other requests may have fixed other values, so the schema does not apply to their runs.
    if record.status == INTERRUPTED:
        return record.reason or "interrupted"
    if record.status == OK and not runner.has_all_sources(record):
        return {}
    return validate_record(runner.scenario.solver, record)


def _add_derived_outputs(runner: Runner, record: RunRecord, result: RunResult) -> Outputs:
    """Return a run's outputs, with each derived output that is defined for it."""
    outputs = {} if isinstance(result, str) else dict(result)
    expressions = runner.output_schema.rules.expressions
    for name, text in expressions.items() if outputs else ():
        parameters = {**runner.scenario.solver.known_parameters, **record.parameters}
        with suppress(InputError, OutputError):
            outputs |= derive_outputs(outputs, parameters, {name: text}, [name])
    return outputs


def _choose_grid(
    schema: OutputSchema, name: str, outputs: list[OutputValue]
) -> CommonCoordinate | None:
    """Use the task's common coordinate if it needed one, else the finest among `outputs`."""
    if name in schema.rules.grids:
        return CommonCoordinate(schema.rules.grids[name])
    if name in schema.varying_coordinates:
        return schema.grids[name]
    coordinates = [output.coordinate for output in outputs if output.coordinate is not None]
    return CommonCoordinate.from_finest(coordinates) if coordinates else None


def _stack_outputs(
    runs: Sequence[Outputs], schema: OutputSchema
) -> tuple[dict[str, FloatArray], dict[str, FloatArray]]:
    """Return the outputs and their coordinates. What does not fit an output's shape is NaN."""
    arrays, coordinates = {}, {}
    for name in dict.fromkeys(name for run in runs for name in run):
        outputs = [run[name] for run in runs if name in run]
        shape = schema.shapes.get(name, outputs[0].values.shape)
        if grid := _choose_grid(schema, name, outputs):
            shape, coordinates[name] = (len(grid.points), *shape[1:]), grid.points
        rows = [_align_row(run.get(name), grid, shape) for run in runs]
        arrays[name] = stack_rows(rows, shape, allows_lazy=True)
    return arrays, coordinates


def _align_row(
    output: OutputValue | None, grid: CommonCoordinate | None, shape: tuple[int, ...]
) -> Any:
    if output is None or (grid is None) != (output.coordinate is None):
        return None
    try:
        values = grid.align_values(output, allows_gaps=True) if grid else output.values
    except OutputError:
        return None
    return values if values.shape == shape else None
