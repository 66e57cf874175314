"""An emulator's predictions: a table of the scalar outputs, and an HDF5 file of all outputs."""

from collections.abc import Iterator
from itertools import compress
from pathlib import Path

import h5py
import numpy as np

from fabneso_plus.io.files import replace_atomically
from fabneso_plus.reporting.emulation import report
from fabneso_plus.reporting.emulation.messages import build_checks
from fabneso_plus.reporting.emulation.plots import build_prediction_figure
from fabneso_plus.reporting.tables import write_csv
from fabneso_plus.reporting.task_report import Table, TaskReport
from fabneso_plus.uq.core.arrays import BoolArray, FloatArray
from fabneso_plus.uq.core.emulator import iterate_blocks
from fabneso_plus.uq.emulators.diagnostics import SurrogateLimits
from fabneso_plus.uq.emulators.surrogate import FittedOutput, Surrogate

FORMAT_VERSION = 1
_MAX_LISTED_ROWS = 10


def write_predictions(directory: Path, surrogate: Surrogate, points: FloatArray) -> TaskReport:
    """Write predictions.csv and predictions.h5 for (points, parameters), and report on them."""
    names, is_value_outside = surrogate.space.names, surrogate.is_outside_training_range(points)
    is_failing = surrogate.is_in_failure_region(points)
    is_beyond_range = np.asarray(is_value_outside.any(axis=1))
    is_outside = is_beyond_range | is_failing
    scalars = _write_arrays(directory / "predictions.h5", surrogate, points, is_outside)
    header = [*names, *scalars, "outside_training_range"]
    columns = [
        *surrogate.space.decode_columns(points).values(),
        *scalars.values(),
        is_outside.astype(int),
    ]
    write_csv(directory / "predictions.csv", header, _iterate_rows(columns))
    first_rows = list(_iterate_rows([column[:_MAX_LISTED_ROWS] for column in columns]))
    preview = Table("The first predictions", header, first_rows, on_terminal=len(header) <= 6)
    arrays = [name for name in surrogate.outputs if f"{name}_mean" not in scalars]
    figures = [
        build_prediction_figure(name, surrogate, points)
        for name in arrays[: report.MAX_PLOTTED_OUTPUTS]
    ]
    outputs = {name: report.summarise_output(fit) for name, fit in surrogate.outputs.items()}
    parameters = ", ".join(compress(names, is_value_outside.sum(axis=0)))
    return TaskReport(
        f"{len(points):,} points were predicted by the {report.get_kind_name(surrogate)} emulator "
        f"of {len(surrogate.points)} runs. They are in "
        f"{'predictions.csv and ' * bool(scalars)}predictions.h5.",
        checks=build_checks(SurrogateLimits().check_predictions(surrogate)),
        summary=report.summarise_surrogate(surrogate, outputs)
        | {"points": len(points), "outside_training_range": int(is_outside.sum())},
        notes=[
            *_describe_extrapolation(
                is_beyond_range, f"outside the training range of {parameters}"
            ),
            *_describe_extrapolation(is_failing, "where the solver fails"),
            *report.build_validation_notes(surrogate),
        ],
        tables=[*[preview] * bool(scalars), report.build_validation_table(surrogate)],
        figures=figures + report.build_validation_figures(surrogate),
    )


def _iterate_rows(columns: list[FloatArray]) -> Iterator[tuple[float, ...]]:
    for rows in iterate_blocks(len(columns[0]), len(columns)):
        yield from zip(*(column[rows].tolist() for column in columns), strict=True)


def _write_arrays(
    path: Path, surrogate: Surrogate, points: FloatArray, is_outside: BoolArray
) -> dict[str, FloatArray]:
    """Write block by block, and return the columns of the scalar outputs."""
    features = surrogate.scale_inputs(points)
    with (
        replace_atomically(path) as temporary,
        h5py.File(temporary, "w", locking=False, track_order=True) as file,
    ):
        file.attrs["format_version"] = FORMAT_VERSION
        for name, fitted in surrogate.outputs.items():
            for rows in iterate_blocks(len(points), int(np.prod(fitted.shape)), 1 << 20):
                for suffix, values in _predict_statistics(fitted, features[rows]).items():
                    if suffix.endswith("_std") and f"{name}_{suffix[:-4]}" in surrogate.outputs:
                        continue  # The key y_noise_std belongs to an output named y_noise.
                    shape = (len(points), *fitted.shape)
                    dataset = file.require_dataset(f"{name}_{suffix}", shape, float)
                    dataset[rows] = values.reshape(-1, *fitted.shape)
        scalars = {key: data[...].ravel() for key, data in file.items() if data.size == len(points)}
        file["outside_training_range"] = is_outside.astype(np.int8)
        for name, column in surrogate.space.decode_columns(points).items():
            is_text = column.dtype == object
            file[f"parameters/{name}"] = (
                column.astype(str).astype(h5py.string_dtype()) if is_text else column
            )
        for name, fitted in surrogate.outputs.items():
            if fitted.coordinates is not None:
                file[f"coordinates/{name}"] = fitted.coordinates
    return scalars


def _predict_statistics(fitted: FittedOutput, features: FloatArray) -> dict[str, FloatArray]:
    mean, variance = fitted.predict(features)
    components = fitted.emulator.predict_variance_components(features)
    stds = {f"{key}_std": fitted.std_factor * np.sqrt(value) for key, value in components.items()}
    return {"mean": mean, "std": np.sqrt(variance), **stds}


def _describe_extrapolation(mask: BoolArray, location: str) -> Iterator[str]:
    if len(rows := np.flatnonzero(mask) + 1):
        text = ", ".join(map(str, rows[:_MAX_LISTED_ROWS])) + ", ..." * (
            len(rows) > _MAX_LISTED_ROWS
        )
        yield (
            f"{len(rows):,} of the points lie {location} (rows {text}). They are extrapolations, "
            "which cross-validation does not cover."
        )
