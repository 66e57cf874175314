"""The reports of a single run and of an ensemble."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from fabneso_plus.reporting.choices import label_choice_axis
from fabneso_plus.reporting.plots import COLOURS
from fabneso_plus.reporting.task_report import Check, Figure, Table, TaskReport
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import check_upper_limit
from fabneso_plus.uq.core.lazy_rows import iterate_column_blocks
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import Runs

_MAX_FIGURES, _MAX_PANELS, _MAX_CURVES, _MAX_MARKERS = 6, 4, 50, 2000
_MAX_CURVE_POINTS = 2000
_QUANTILES = {"q05": 0.05, "q50": 0.5, "q95": 0.95}


def build_run_report(
    space: ParameterSpace, runs: Runs, coordinates: Mapping[str, FloatArray]
) -> TaskReport:
    """Report the only run in `runs`, in which the parameters of `space` took their medians."""
    medians = space.build_solver_inputs(runs.points)[0].items()
    notes = [_describe_median(name, value) for name, value in medians]
    diagnostic = check_upper_limit("failed_runs", not runs.ok[0], 0)
    if diagnostic.is_error:
        check = Check(diagnostic, "It gave no outputs.")
        return TaskReport("The run failed.", checks=[check], notes=notes)
    outputs = {name: values[0] for name, values in runs.outputs.items()}
    rows = [[name, values.size, values.min(), values.max()] for name, values in outputs.items()]
    message = "Its outputs are complete and finite." if outputs else "No output is declared."
    return TaskReport(
        "The run finished.",
        checks=[Check(diagnostic, message)],
        summary={"outputs": outputs},
        notes=notes,
        tables=[Table("Outputs", ["output", "values", "min", "max"], rows)] if rows else [],
        figures=_build_figures(ParameterSpace((), ()), runs, coordinates),
    )


def _describe_median(name: str, value: Any) -> str:
    if isinstance(value, list):
        return f"{name} is a random field, so it took its mean."
    if isinstance(value, str):
        return f"{name} is a choice, so it took its middle value, {value}."
    return f"{name} has a range, so it took its median, {value:g}."


def build_ensemble_report(
    space: ParameterSpace,
    design_kind: str,
    runs: Runs,
    weights: FloatArray | None,
    coordinates: Mapping[str, FloatArray],
) -> TaskReport:
    """Report the outputs' statistics, with a quadrature rule's `weights` (runs,) if given."""
    successes, failed_count = runs.successful, int((~runs.ok).sum())
    # A quadrature rule is invalid without one of its nodes.
    has_statistics = len(successes) and not (failed_count and weights is not None)
    outputs = {
        k: _compute_statistics(v, weights) for k, v in successes.outputs.items() if has_statistics
    }
    columns = ["mean", "std", "min", "max"]
    rows = [[name, *map(row.get, columns)] for name, row in outputs.items() if not row["mean"].ndim]
    title = "Outputs over the runs" if weights is None else "Outputs, with quadrature weights"
    message = "Every run exited normally, with complete and finite outputs."
    if failed_count:
        message = f"Any statistics exclude the {failed_count} that failed."
    return TaskReport(
        f"{len(successes)} of {len(runs)} runs succeeded (design: {design_kind}).",
        checks=[Check(check_upper_limit("failed_runs", failed_count, 0), message)],
        summary={"design": design_kind, "outputs": outputs},
        tables=[Table(title, ["output", *columns], rows)] if rows else [],
        figures=_build_figures(space, successes, coordinates) if len(successes) else [],
    )


def _compute_statistics(values: FloatArray, weights: FloatArray | None) -> dict[str, FloatArray]:
    parts = [
        _compute_block_statistics(block, weights) for _, block in iterate_column_blocks(values)
    ]
    shape = values.shape[1:]
    return {
        key: np.concatenate([part[key] for part in parts]).reshape(shape)[()] for key in parts[0]
    }


def _compute_block_statistics(
    values: FloatArray, weights: FloatArray | None
) -> dict[str, FloatArray]:
    mean = np.average(values, axis=0, weights=weights)
    variance = np.average((values - mean) ** 2, axis=0, weights=weights)
    statistics = {"mean": mean, "min": values.min(axis=0), "max": values.max(axis=0)}
    if weights is not None:
        # A sparse grid's negative weights can make the variance negative, and so undefined.
        return statistics | {"std": np.sqrt(np.where(variance >= 0, variance, np.nan))}
    correction = len(values) / (len(values) - 1) if len(values) > 1 else np.nan
    statistics["std"] = np.sqrt(variance * correction)
    quantiles = np.quantile(values, list(_QUANTILES.values()), axis=0)
    return statistics | dict(zip(_QUANTILES, quantiles, strict=True))


def _build_figures(
    space: ParameterSpace, runs: Runs, coordinates: Mapping[str, FloatArray]
) -> list[Figure]:
    figures = []
    for name, values in runs.outputs.items():
        if values.ndim > 1:
            scope = f" in {min(len(runs), _MAX_CURVES)} of the runs, and its mean over all"
            draw = partial(_draw_curves, name, values, coordinates.get(name))
            figures.append(Figure(name, f"{name}{scope * (len(runs) > 1)}.", draw))
        elif space.dimension:
            draw = partial(_draw_scatter, space, runs.points, name, values)
            figures.append(Figure(name, f"{name} against the parameters.", draw, (7.5, 2.6)))
    return figures[:_MAX_FIGURES]


def _draw_curves(name: str, values: FloatArray, coordinate: FloatArray | None, figure: Any) -> None:
    axes = figure.subplots()
    x = np.arange(values.shape[1]) if coordinate is None else coordinate
    stride = 1 + len(x) // _MAX_CURVE_POINTS
    # Row by row, since a large output is not in memory.
    rows = (row.reshape(len(row), -1)[::stride, : len(COLOURS)].copy() for row in values)
    x, columns = x[::stride], np.array(list(rows))
    for column, colour in zip(range(columns.shape[2]), COLOURS, strict=False):
        if len(values) > 1:
            axes.plot(x, columns[:_MAX_CURVES, :, column].T, color=colour, alpha=0.15, lw=0.7)
        axes.plot(x, columns[:, :, column].mean(axis=0), color=colour, label=f"column {column}")
    axes.set(xlabel="index" if coordinate is None else "coordinate", ylabel=name)
    if columns.shape[2] > 1:
        axes.legend()


def _draw_scatter(
    space: ParameterSpace, points: FloatArray, name: str, values: FloatArray, figure: Any
) -> None:
    """Plot an output against the parameters whose ranks covary most with it."""
    stride = 1 + len(values) // _MAX_MARKERS
    points, values = points[::stride], values[::stride]
    ranks = points.argsort(axis=0).argsort(axis=0) - (len(points) - 1) / 2
    columns = sorted(np.argsort(-np.abs((values - values.mean()) @ ranks))[:_MAX_PANELS])
    panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for axes, column in zip(panels, columns, strict=True):
        axes.plot(points[:, column], values, ".", markersize=4, alpha=0.7)
        axes.set_xlabel(space.names[column])
        axes.locator_params(nbins=4)
        label_choice_axis(axes.xaxis, space.choices.get(column))
    panels[0].set_ylabel(name)
