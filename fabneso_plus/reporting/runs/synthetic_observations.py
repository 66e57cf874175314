"""Writing synthetic observations as files that a config can name, with their true values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from fabneso_plus.config.observations import ObservationSpec
from fabneso_plus.io.files import write_json
from fabneso_plus.reporting.tables import to_json_value, write_csv
from fabneso_plus.reporting.task_report import Check, Figure, Table, TaskReport
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic

_MAX_FIGURES, _MAX_PLOTTED_COLUMNS = 6, 8
# The keys that describe the original data, and not the file that is written here.
_SOURCE_KEYS = {"file", "value", "interval", "where", "sheet", "missing"}

type Columns = dict[str, FloatArray]


@dataclass(frozen=True)
class SyntheticObservations:
    """One output's data: `coordinates` (rows,), the rest (rows, columns), with NaN if missing."""

    name: str
    spec: ObservationSpec
    coordinates: FloatArray | None
    truth: FloatArray
    values: FloatArray
    noise_std: FloatArray


def write_observations(
    directory: Path, outputs: Sequence[SyntheticObservations], parameters: Mapping[str, Any]
) -> TaskReport:
    tables: dict[str, Columns] = {}
    section = {output.name: _add_to_tables(tables, output) for output in outputs}
    for file, columns in tables.items():
        write_csv(directory / file, list(columns), np.column_stack([*columns.values()]).tolist())
    text = yaml.safe_dump({"observations": section}, default_flow_style=None, sort_keys=False)
    (directory / "observations.yml").write_text(text, encoding="utf-8")
    truth = {"parameters": parameters, "outputs": {o.name: np.squeeze(o.truth) for o in outputs}}
    write_json(directory / "truth.json", to_json_value(truth))
    rows = [
        [o.name, int(np.isfinite(o.values).sum()), np.nanmean(o.noise_std), section[o.name]["file"]]
        for o in outputs
    ]
    caption = "The observations of {} (markers), and its true values (line)."
    figures = [
        Figure(f"observed_{o.name}", caption.format(o.name), partial(_draw_values, o))
        for o in outputs
        if len(o.values) > 1
    ]
    message = "They are synthetic: truth.json has the parameters and the outputs without noise."
    return TaskReport(
        f"Observations of {', '.join(section)} are in observe/, beside the report. To use them, "
        f"copy {', '.join(tables)} into the config directory, and add observations.yml to its "
        "config.yml.",
        checks=[Check(Diagnostic("synthetic_observations", "info"), message)],
        summary={"truth": parameters, "observations": section},
        tables=[
            Table("True parameters", ("parameter", "value"), list(parameters.items())),
            Table("Observations", ("output", "values", "noise", "file"), rows),
        ],
        figures=figures[:_MAX_FIGURES],
    )


def _add_to_tables(tables: dict[str, Columns], output: SyntheticObservations) -> dict[str, Any]:
    """Add an output's columns under the config's own names, and return its config entry."""
    spec, columns = output.spec, _build_value_columns(output)
    entry = spec.model_dump(exclude_defaults=True, exclude=_SOURCE_KEYS)
    entry["column"] = list(columns) if len(columns) > 1 else next(iter(columns))
    if output.coordinates is not None:
        entry["coordinate"] = _choose_label(spec.coordinate, "coordinate")
        columns = {entry["coordinate"]: output.coordinates} | columns
    if isinstance(spec.noise_std, str) and spec.noise_std.isidentifier():
        columns[spec.noise_std] = output.noise_std[:, 0]
    file = Path(spec.file).name if spec.file else f"{output.name}.csv"
    if spec.where or Path(file).suffix not in (".csv", ".txt", ".dat", ".tsv", ""):
        file = f"{Path(file).stem}_{output.name}.csv"
    if not _can_merge_columns(tables.get(file, {}), columns):
        file = f"{output.name}_{file}"
    tables.setdefault(file, {}).update(columns)
    return {"file": file} | entry


def _build_value_columns(output: SyntheticObservations) -> Columns:
    configured, column_count = output.spec.column, output.values.shape[1]
    labels = [f"{output.name}_{index}" for index in range(column_count)]
    if column_count == 1:
        labels = [_choose_label(configured, output.name)]
    elif isinstance(configured, list) and len(configured) == column_count:
        labels = list(map(_choose_label, configured, labels, strict=True))
    return dict(zip(labels, output.values.T, strict=True))


def _choose_label(column: Any, default: str) -> str:
    is_name = isinstance(column, str) and not column.isdecimal() and column != "all"
    return column if is_name else default


def _can_merge_columns(first: Columns, second: Columns) -> bool:
    lengths = {len(column) for column in (*first.values(), *second.values())}
    common = first.keys() & second.keys()
    return len(lengths) == 1 and all(np.array_equal(first[name], second[name]) for name in common)


def _draw_values(output: SyntheticObservations, figure: Any) -> None:
    axes = figure.subplots()
    x = np.arange(len(output.values)) if output.coordinates is None else output.coordinates
    axes.plot(np.sort(x), output.truth[np.argsort(x), :_MAX_PLOTTED_COLUMNS], color="grey", lw=1)
    for index, values in enumerate(output.values[:, :_MAX_PLOTTED_COLUMNS].T):
        axes.plot(x, values, ".", ms=4, label=f"column {index}")
    axes.set(xlabel="index" if output.coordinates is None else "coordinate", ylabel=output.name)
    if output.values.shape[1] > 1:
        axes.legend()
