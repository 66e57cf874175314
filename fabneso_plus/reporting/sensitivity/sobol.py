"""Sobol indices as a sentence, a table, a file and plots."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.reporting.plots import COLOURS
from fabneso_plus.reporting.tables import write_csv
from fabneso_plus.reporting.task_report import Figure, Table
from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.error_bars import SurrogateError

# Display limits.
_MAX_PLOTTED_POINTS = 5000
MAX_PANELS, MAX_BARS, _MAX_LAYERS, _MAX_NAMED, _MIN_NAMED_INDEX = 4, 15, 6, 3, 0.1


@dataclass(frozen=True)
class OutputSobolIndices:
    """The Sobol indices of one flattened output. They are NaN where it is constant.

    Attributes:
        variance: Shape (values,), as is `is_unreliable`, which flags inaccurate indices.
        first: Shape (parameters, values), as is `total`.
        error: Of the surrogate that gave the indices.
        sampling_errors: The standard errors of its own indices, shape (parameters, 1).
        coordinate: Along the output's first axis, if known.
    """

    output: str
    parameters: Sequence[str]
    shape: tuple[int, ...]
    variance: FloatArray
    first: FloatArray
    total: FloatArray
    error: SurrogateError
    coordinate: FloatArray | None = None
    is_unreliable: BoolArray | None = None
    sampling_errors: FloatArray | float = 0.0

    def build_summary(self) -> dict[str, dict[str, Any]]:
        summary: dict[str, dict[str, Any]] = {}
        for key, indices in (("sobol_first", self.first), ("sobol_total", self.total)):
            low, high = self._compute_intervals(indices).reshape(2, -1, *self.shape)
            summary[key] = dict(zip(self.parameters, indices.reshape(low.shape), strict=True))
            summary[f"{key}_interval"] = dict(
                zip(self.parameters, np.stack([low, high], axis=1), strict=True)
            )
        return summary

    def _compute_intervals(self, indices: FloatArray) -> FloatArray:
        return self.error.compute_index_intervals(indices, self.sampling_errors)

    @cached_property
    def aggregate_intervals(self) -> FloatArray:
        """The 95% limits of `aggregates`, shape (parameters, 2, 2), with low and high last."""
        limits = (self._compute_intervals(indices) for indices in (self.first, self.total))
        return np.stack([self.aggregate_indices(item).T for item in limits], axis=1)

    @property
    def is_varying(self) -> bool:
        return bool(np.isfinite(self.first).any())

    def aggregate_indices(self, indices: FloatArray) -> FloatArray:
        """Average (..., values) over the values, weighted by variance (Gamboa et al. 2014)."""
        if not self.is_varying:
            return np.full(indices.shape[:-1], np.nan)
        return np.nan_to_num(indices) @ self.variance / self.variance.sum()

    @cached_property
    def aggregates(self) -> FloatArray:
        """The aggregated first-order and total indices, shape (parameters, 2)."""
        return np.column_stack(
            [self.aggregate_indices(self.first), self.aggregate_indices(self.total)]
        )

    @cached_property
    def ranking(self) -> IntArray:
        return np.argsort(-np.nan_to_num(self.aggregates[:, 1]), kind="stable")

    @property
    def abscissa(self) -> FloatArray:
        return np.arange(self.shape[0]) if self.coordinate is None else self.coordinate

    @property
    def panel_abscissa(self) -> FloatArray:
        """The part of `abscissa` that is plotted."""
        return self.abscissa[:: self._plot_stride]

    @property
    def _plot_stride(self) -> int:
        return 1 + self.shape[0] // _MAX_PLOTTED_POINTS

    def iterate_panels(self, figure: Any) -> Iterator[tuple[Any, slice]]:
        """Yield axes for a few columns of an array output, each with its slice of the values."""
        count = len(self.variance) // self.shape[0]
        columns = np.linspace(0, count - 1, min(count, MAX_PANELS)).round().astype(int)
        panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
        for axes, column in zip(panels, columns, strict=True):
            axes.set_xlabel("index" if self.coordinate is None else "coordinate")
            if np.ptp(self.abscissa):
                axes.set_xlim(self.abscissa.min(), self.abscissa.max())
            if count > 1:
                axes.set_title(f"column {column}")
            yield axes, slice(column, None, count * self._plot_stride)


def describe_sobol_indices(outputs: Sequence[OutputSobolIndices]) -> str:
    sentences, omitted = map(_describe_output, outputs[:_MAX_NAMED]), len(outputs) - _MAX_NAMED
    return " ".join(sentences) + f" The tables have {omitted} more." * (omitted > 0)


def _describe_output(indices: OutputSobolIndices) -> str:
    if not indices.is_varying:
        return f"{indices.output} does not vary, so it has no indices."
    totals, (first, *others) = indices.aggregates[:, 1], indices.ranking[:_MAX_NAMED]
    leading = [first, *(index for index in others if totals[index] > _MIN_NAMED_INDEX)]
    names = [f"{indices.parameters[index]} ({totals[index]:.0%})" for index in leading]
    return f"{indices.output} depends most on {', then '.join(names)}."


def build_sobol_table(outputs: Sequence[OutputSobolIndices]) -> Table:
    rows = [
        [
            "" if rank else indices.output,
            indices.parameters[index],
            *indices.aggregates[index],
            "{:.3f}-{:.3f}".format(*indices.aggregate_intervals[index, 1]),
        ]
        for indices in outputs
        for rank, index in enumerate(indices.ranking[: MAX_BARS if indices.is_varying else 0])
    ]
    header = ["output", "parameter", "alone (first order)", "with interactions (total)"]
    header.append("95% of total")
    return Table("Sobol indices: each parameter's fraction of the variance", header, rows, (2, 3))


def write_sobol_csv(path: Path, outputs: Sequence[OutputSobolIndices]) -> None:
    rows = (
        [indices.output, name, *indices.aggregates[index], *indices.aggregate_intervals[index].flat]
        for indices in outputs
        for index, name in enumerate(indices.parameters)
    )
    keys = ["sobol_first", "sobol_total"]
    limits = [f"{key}_{limit}" for key in keys for limit in ("low", "high")]
    write_csv(path, ["output", "parameter", *keys, *limits], rows)


def build_sobol_figure(indices: OutputSobolIndices) -> Figure:
    name = f"sobol_{indices.output}"
    if len(indices.variance) == 1:
        caption = f"Each parameter's fraction of the variance of {indices.output}."
        height = 0.9 + 0.3 * min(len(indices.parameters), MAX_BARS)
        return Figure(name, caption, partial(draw_sobol_bars, indices), (7.5, height))
    caption = (
        f"First-order Sobol indices of {indices.output}, stacked; the remainder is due to "
        "interactions. Blank where the output is constant."
    )
    if indices.is_unreliable is not None and indices.is_unreliable.any():
        caption += " Hatched where the indices are unreliable."
    return Figure(name, caption, partial(_draw_stacked_indices, indices), (7.5, 3.0))


def draw_sobol_bars(indices: OutputSobolIndices, figure: Any) -> None:
    axes, leading = figure.subplots(), indices.ranking[:MAX_BARS]
    (first, total), rows = indices.aggregates[leading].T, np.arange(len(leading))
    errors = np.abs(indices.aggregate_intervals[leading, 1].T - total)
    bars = axes.barh(rows, total, 0.65, xerr=errors, color=COLOURS[5], alpha=0.55, label="total")
    axes.barh(rows, first, 0.65, color=COLOURS[0], label="first order")
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set_yticks(rows, [indices.parameters[index] for index in leading])
    axes.set(xlim=(0, 1.08), xlabel=f"fraction of the variance of {indices.output}")
    axes.invert_yaxis()
    axes.legend(loc="lower right", reverse=True)


def _draw_stacked_indices(indices: OutputSobolIndices, figure: Any) -> None:
    leading, others = np.split(indices.ranking, [_MAX_LAYERS])
    layers = {indices.parameters[index]: indices.first[index] for index in np.sort(leading)}
    if len(others):
        layers[f"{len(others)} others"] = indices.first[others].sum(axis=0)
    stack = np.vstack([*layers.values(), (1 - indices.first.sum(axis=0)).clip(0)])
    colours = [*COLOURS[: len(layers)], "#dddddd"]
    for axes, columns in indices.iterate_panels(figure):
        areas = axes.stackplot(indices.panel_abscissa, stack[:, columns], colors=colours)
        if indices.is_unreliable is not None:
            hatch_unreliable_values(axes, indices.panel_abscissa, indices.is_unreliable[columns])
        axes.set_ylim(0, 1)
    figure.axes[0].set_ylabel(f"fraction of the variance of {indices.output}")
    labels = [*layers, *["interactions"] * (indices.first is not indices.total)]
    figure.legend(areas[: len(labels)], labels, loc="outside right upper", reverse=True)


def hatch_unreliable_values(axes: Any, abscissa: FloatArray, is_unreliable: BoolArray) -> None:
    """Hatch the full height of `axes` around the flagged values. Both arrays are (values,)."""
    if is_unreliable.any():
        edges = np.concatenate([abscissa[:1], (abscissa[1:] + abscissa[:-1]) / 2, abscissa[-1:]])
        style = {"facecolor": "#ffffff80", "edgecolor": "#666666", "hatch": "////", "linewidth": 0}
        mask, transform = np.repeat(is_unreliable, 2), axes.get_xaxis_transform()
        axes.fill_between(np.repeat(edges, 2)[1:-1], 0, 1, mask, transform=transform, **style)
