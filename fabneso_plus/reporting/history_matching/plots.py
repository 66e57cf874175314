"""The figures of a history match."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from fabneso_plus.reporting.choices import label_choice_axis
from fabneso_plus.reporting.plots import COLOURS
from fabneso_plus.reporting.task_report import Figure
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.history_matching.projections import Projections
from fabneso_plus.uq.history_matching.waves import HistoryMatchState

# More than these would be illegible.
_MAX_PARAMETERS, _MAX_OUTPUTS, _MAX_CURVES, _MAX_COLUMNS = 10, 9, 30, 8


def build_lattice_figure(state: HistoryMatchState) -> Figure:
    space, projections = state.model.space, Projections(state)
    order = np.argsort(projections.positions.std(axis=0), kind="stable")
    indices, count = sorted(order[:_MAX_PARAMETERS].tolist()), min(len(order), _MAX_PARAMETERS)

    def draw_lattice(figure: Any) -> None:
        figure.set_layout_engine("none")
        margins = {"left": 0.11, "right": 0.86, "bottom": 0.09, "top": 0.98}
        spacing = margins | {"wspace": 0.08, "hspace": 0.08}
        panels = figure.subplots(count, count, squeeze=False, gridspec_kw=spacing)
        if count > 1:
            _draw_pairs(figure, panels, projections, indices)
        for (row, column), axes in np.ndenumerate(panels):
            _format_axis(axes, projections, indices[column], "x", row == count - 1)
            _format_axis(axes, projections, indices[row], "y", column == 0 < row, row == column)
        panels[0, 0].set_ylabel(space.names[indices[0]] if count > 1 else "optical depth")
        for axes, index in zip(panels.diagonal(), indices, strict=True):
            depth = projections.compute_optical_depth([index])
            axes.stairs(depth, projections.compute_edges(index), fill=True)

    caption = (
        "On and below the diagonal: optical depth, the fraction of the other parameters' prior "
        "that is not ruled out. Above it: the minimum implausibility. The axes are limited to "
        f"{'the NROY space' if state.closest_point is None else 'the closest point'}"
        f"{'; these are the most constrained parameters' * (space.dimension > count)}."
    )
    size = min(3.5 + 1.1 * count, 12)
    return Figure("lattice", caption, draw_lattice, (size * 1.1, size * (0.6 if count == 1 else 1)))


def _draw_pairs(figure: Any, panels: Any, projections: Projections, indices: list[int]) -> None:
    pairs, cutoff = list(combinations(indices, 2)), projections.state.model.cutoff
    depths = [projections.compute_optical_depth(pair) for pair in pairs]
    minima = [projections.compute_min_implausibility(*pair) for pair in pairs]
    max_depth, min_value = max(depth.max() for depth in depths) or 1.0, minima[0].min()
    style = {"cmap": "RdYlBu_r", "vmin": 0, "vmax": 2 * cutoff}
    if min_value > cutoff:  # The space is empty.
        style = {"cmap": "YlOrRd", "vmin": min_value, "vmax": 2 * min_value}
    for pair, depth, minimum in zip(pairs, depths, minima, strict=True):
        (column, row), edges = map(indices.index, pair), list(map(projections.compute_edges, pair))
        lower = panels[row, column].pcolormesh(
            *edges, depth.T, cmap="Blues", vmin=0, vmax=max_depth
        )
        upper = panels[column, row].pcolormesh(*edges[::-1], minimum, **style)
    for mesh, bottom, label in (lower, 0.1, "optical depth"), (upper, 0.56, "min implausibility"):
        figure.colorbar(mesh, cax=figure.add_axes((0.88, bottom, 0.018, 0.38)), label=label)


def _format_axis(
    axes: Any,
    projections: Projections,
    index: int,
    name: str,
    is_outer: bool,
    is_depth: bool = False,
) -> None:
    space, edges = projections.state.model.space, projections.compute_edges(index)
    axis, is_log = getattr(axes, f"{name}axis"), space.is_logarithmic[index]
    if not is_depth:
        axes.set(**{f"{name}scale": "log" if is_log else "linear", f"{name}lim": edges[[0, -1]]})
    lower, upper = edges[0], edges[-1]
    ticks = np.geomspace(lower, upper, 6) if is_log else np.linspace(lower, upper, 6)
    ticks = ticks[[1, 4] * is_outer]
    if space.is_integer[index]:
        ticks = np.unique(ticks.round())
    digits = int(np.clip(2 + np.log10(np.abs(edges).max() / (np.ptp(edges) + 1e-300)), 2, 11)) + 1
    axis.set_ticks(ticks, [f"{tick:.{digits}g}" for tick in ticks], fontsize=7)
    if is_outer and not is_depth:
        label_choice_axis(axis, space.choices.get(index))
    axis.set_ticks([], minor=True)
    axis.set_label_text(space.names[index] if is_outer else "")


def build_volume_figure(volumes: Sequence[float]) -> Figure:
    def draw_volumes(figure: Any) -> None:
        axes, fractions = figure.subplots(), np.array([1.0, *volumes])
        axes.semilogy(np.where(fractions > 0, fractions, np.nan), "o-")
        for wave in np.flatnonzero(fractions == 0):
            axes.text(wave, 0.05, "empty", ha="center", transform=axes.get_xaxis_transform())
        axes.set(xlabel="wave", ylabel="NROY fraction", xticks=range(len(fractions)))
        axes.set_xlim(-0.3, len(volumes) + 0.3)

    caption = "The NROY fraction by wave. It can grow when new runs widen an earlier emulator."
    return Figure("volume", caption, draw_volumes, (7.5, 2.6))


def build_runs_figure(state: HistoryMatchState) -> Figure:
    targets = state.model.targets[:_MAX_OUTPUTS]
    runs, waves = state.runs.successful, state.run_waves
    row_count, column_count = -(-len(targets) // 3), min(len(targets), 3)

    def draw_runs(figure: Any) -> None:
        for index, target in enumerate(targets, 1):
            axes = figure.add_subplot(row_count, column_count, index, ylabel=target.output)
            values = runs.stack_outputs([target.output])[:, target.columns]
            radius = state.model.cutoff * target.bonferroni_factor * target.variance**0.5
            band = target.values + np.array([[-1], [1]]) * (target.half_width + radius)
            if len(radius) == 1:
                jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(waves))
                axes.plot(waves + jitter, values, ".", ms=4)
                axes.axhspan(*band[:, 0], color=COLOURS[1], alpha=0.3)
                axes.set(xlabel="wave", xticks=np.unique(waves))
            else:
                width = int(np.prod(runs.outputs[target.output].shape[2:]))
                _draw_curves(axes, target.columns, band, values, waves, width)

    caption = "Each wave's runs, and the band of values that match the observations."
    return Figure("runs", caption, draw_runs, (7.5 if column_count < 3 else 9.0, 2.9 * row_count))


def _draw_curves(
    axes: Any, offsets: IntArray, band: FloatArray, values: FloatArray, waves: IntArray, width: int
) -> None:
    """Draw a curve for each of `width` columns, such as the probes of a (times, probes) output."""
    rows, columns = np.divmod(offsets, width if width <= _MAX_COLUMNS else 1)
    for column in np.unique(columns):
        indices = np.flatnonzero(columns == column)[:: max(len(rows) // 1000, 1)]
        prefix = "" if column == columns.min() else "_"  # Legends skip labels that start with "_".
        for wave, colour in {waves[0]: "silver", waves[-1]: COLOURS[0]}.items():
            curves = values[waves == wave][:_MAX_CURVES, indices].T
            axes.plot(rows[indices], curves, colour, lw=0.6)[0].set_label(f"{prefix}wave {wave}")
        style = {"color": COLOURS[1], "alpha": 0.3, "zorder": 3, "lw": 0}
        axes.fill_between(rows[indices], *band[:, indices], label=f"{prefix}target", **style)
    axes.set(xlabel="index of the observed value")
    axes.legend()
