"""Shapley effects as a table, a file and plots.

They are held as `OutputSobolIndices` whose first-order and total indices are both the effects.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.reporting.sensitivity import sobol
from fabneso_plus.reporting.tables import write_csv
from fabneso_plus.reporting.task_report import Figure, Table


def build_shapley_summary(view: sobol.OutputSobolIndices) -> dict[str, Any]:
    summary = view.build_summary()
    return {"shapley": summary["sobol_total"], "shapley_interval": summary["sobol_total_interval"]}


def write_shapley_csv(path: Path, views: Sequence[sobol.OutputSobolIndices]) -> None:
    rows = (
        [view.output, name, view.aggregates[index, 1], *view.aggregate_intervals[index, 1]]
        for view in views
        for index, name in enumerate(view.parameters)
    )
    write_csv(path, ["output", "parameter", "shapley", "shapley_low", "shapley_high"], rows)


def build_shapley_table(views: Sequence[sobol.OutputSobolIndices]) -> Table:
    rows = [[*row[:2], *row[3:]] for row in sobol.build_sobol_table(views).rows]
    header = ["output", "parameter", "Shapley effect", "95% interval"]
    return Table("Shapley effects: each parameter's fraction of the variance", header, rows, (2,))


def build_shapley_figure(view: sobol.OutputSobolIndices) -> Figure:
    figure, name = sobol.build_sobol_figure(view), f"shapley_{view.output}"
    if len(view.variance) > 1:
        caption = f"Shapley effects on {view.output}, stacked. Blank where the output is constant."
        return replace(figure, name=name, caption=caption)

    def draw(canvas: Any) -> None:
        axes, leading = canvas.subplots(), view.ranking[: sobol.MAX_BARS]
        effects, labels = view.aggregates[leading, 1], [view.parameters[i] for i in leading]
        errors = np.abs(view.aggregate_intervals[leading, 1].T - effects)
        axes.bar_label(axes.barh(labels, effects, 0.65, xerr=errors), fmt="%.2f", padding=3)
        axes.set(xlim=(0, 1.08), xlabel=f"fraction of the variance of {view.output}")
        axes.invert_yaxis()

    caption = f"The Shapley effects on {view.output}, with 95% intervals."
    return replace(figure, name=name, caption=caption, draw=draw)
