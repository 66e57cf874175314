"""The posterior of a random field: its pointwise statistics, and a figure of them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from fabneso_plus.reporting.plots import COLOURS
from fabneso_plus.reporting.task_report import Figure
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace, RandomField


def group_field_statistics(
    space: ParameterSpace, statistics: Mapping[str, Mapping[str, Any]]
) -> dict[str, dict[str, list[Any]]]:
    """Return each field's statistics as lists, and its `coordinates`, from those of its columns."""
    grouped = {}
    for field in space.fields:
        rows = [statistics[name] for name in space.names[field.columns]]
        grouped[field.name] = {key: [row[key] for row in rows] for key in rows[0]}
        grouped[field.name]["coordinates"] = list(map(list, field.coordinates))
    return grouped


def describe_field(space: ParameterSpace, field: RandomField, statistics: Mapping[str, Any]) -> str:
    lower, upper = space.independent_space.map_from_unit_cube(
        np.outer([0.158655, 0.841345], np.ones(space.dimension))
    )[:, field.columns]
    ratio = np.mean(2 * np.array(statistics["std"]) / (upper - lower))
    return (
        f"{field.name} has {len(field.coordinates)} values, with means from "
        f"{min(statistics['mean']):.3g} to {max(statistics['mean']):.3g} and on average "
        f"{ratio:.0%} of the prior's standard deviation"
    )


def build_field_figure(field: RandomField, statistics: Mapping[str, Any]) -> Figure:
    points = np.array(field.coordinates)
    if points.shape[1] == 1:
        caption = f"The posterior mean of {field.name}, and its central 90%."
        return Figure(field.name, caption, partial(_draw_profile, field.name, points, statistics))
    caption = f"The posterior mean and standard deviation of {field.name}"
    caption += "." if points.shape[1] == 2 else ", at the median z."
    return Figure(field.name, caption, partial(_draw_maps, field.name, points, statistics))


def _draw_profile(
    name: str, points: FloatArray, statistics: Mapping[str, Any], figure: Any
) -> None:
    axes, order = figure.subplots(), np.argsort(points[:, 0])
    low, mean, high = (np.array(statistics[key])[order] for key in ("q05", "mean", "q95"))
    axes.fill_between(points[order, 0], low, high, color=COLOURS[0], alpha=0.3, linewidth=0)
    axes.plot(points[order, 0], mean, color=COLOURS[0])
    axes.set(xlabel="x", ylabel=name)


def _draw_maps(name: str, points: FloatArray, statistics: Mapping[str, Any], figure: Any) -> None:
    rows = np.arange(len(points))
    if points.shape[1] == 3:
        distances = np.abs(points[:, 2] - np.sort(points[:, 2])[len(points) // 2])
        is_layered = len(np.unique(points[:, 2])) < len(points) / 4
        rows = rows[distances <= (0 if is_layered else np.quantile(distances, 0.2))]
    x, y = points[rows, :2].T
    is_planar = np.linalg.matrix_rank(points[rows, :2] - points[rows, :2].mean(axis=0)) == 2
    for axes, key in zip(figure.subplots(1, 2), ("mean", "std"), strict=True):
        values = np.array(statistics[key])[rows]
        image = (
            axes.tripcolor(x, y, values, shading="gouraud")
            if is_planar
            else axes.scatter(x, y, c=values)
        )
        axes.set(title=f"{name}: {key}", xlabel="x", ylabel="y")
        axes.margins(0 if is_planar else 0.05)
        figure.colorbar(image, ax=axes)
