"""The corner plot of a posterior, and its predictions against the data."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from fabneso_plus.reporting.plots import COLOURS
from fabneso_plus.reporting.task_report import Figure
from fabneso_plus.uq.calibration.posterior import Posterior
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.observations import Observations, ObservedOutput

_MAX_CORNER_PARAMETERS = 12
_MAX_PROFILES = 12
_MAX_MARKERS = 2000
_MARKER_STYLE: dict[str, Any] = {"marker": ".", "linestyle": "", "markeredgewidth": 0}


def build_corner_figure(samples: Mapping[str, FloatArray]) -> Figure:
    shown = dict(list(samples.items())[:_MAX_CORNER_PARAMETERS])
    side = min(2.2 + 1.3 * len(shown), 13.0)
    caption = "The posterior of each parameter, and of each pair."
    if len(shown) < len(samples):
        caption += f" Only the first {len(shown)} are shown."
    return Figure("corner", caption, partial(_draw_corner, shown), (side + 0.4, side))


def _draw_corner(samples: Mapping[str, FloatArray], figure: Any) -> None:
    # Fixed margins, since fitting the layout to so many axes takes seconds.
    figure.set_layout_engine("none")
    names, inches = list(samples), figure.get_figheight()
    grid = figure.add_gridspec(
        *[len(names)] * 2,
        left=0.9 / inches,
        bottom=0.8 / inches,
        right=0.97,
        top=1 - 0.25 / inches,
        hspace=0.1,
        wspace=0.1,
    )
    limits = {name: _compute_limits(values) for name, values in samples.items()}
    for row, column in zip(*np.tril_indices(len(names)), strict=True):
        axes, x_name, y_name = figure.add_subplot(grid[row, column]), names[column], names[row]
        if row == column:
            bin_count = int(np.clip(len(np.unique(samples[y_name])) ** 0.5, 12, 40))
            heights, edges = np.histogram(samples[y_name], bin_count, limits[y_name])
            axes.set_title(y_name, fontsize=8, pad=2)
            axes.stairs(heights, edges, fill=True, alpha=0.7)
            axes.spines["left"].set_visible(False)
        else:
            markers = samples[x_name][:_MAX_MARKERS], samples[y_name][:_MAX_MARKERS]
            axes.plot(*markers, markersize=3, alpha=0.25, **_MARKER_STYLE)
            axes.set_ylim(limits[y_name])
        axes.set_xlim(limits[x_name])
        _label_axis(axes.xaxis, x_name if row == len(names) - 1 else None)
        _label_axis(axes.yaxis, y_name if column == 0 < row else None)
        axes.tick_params(axis="x", labelrotation=30)


def _compute_limits(values: FloatArray) -> tuple[float, float]:
    lower, upper = np.quantile(values, [0.0005, 0.9995])
    margin = 0.04 * (upper - lower) or 0.01 * abs(upper) or 1.0
    return lower - margin, upper + margin


def _label_axis(axis: Any, name: str | None) -> None:
    if name is None:
        axis.set_ticks([])
        return
    axis.set_label_text(name, fontsize=9 if len(name) < 18 else 7.5)
    axis.get_major_locator().set_params(nbins=4)
    axis.set_major_formatter("{x:.7g}")
    axis.set_tick_params(labelsize=7.5)


def build_fit_figures(
    posterior: Posterior, observations: Observations, coordinates: Mapping[str, FloatArray]
) -> list[Figure]:
    figures = []
    scalars = [observed for observed in observations if observed.size == 1]
    for observed in [observed for observed in observations if observed.size > 1][:_MAX_PROFILES]:
        predictions, name = posterior.predictions[observed.output], observed.output
        if posterior.is_pointwise:
            errors = posterior.compute_error_variance(observed) ** 0.5
            draw = partial(_draw_profile, observed, coordinates.get(name), predictions, errors)
            caption = (
                f"The data for {name}, and the central 90% of the model's predictions. Below are "
                "the residuals, which should scatter within the grey band of twice the noise."
            )
            figures.append(Figure(f"fit_{name}", caption, draw, (7.5, 4.4)))
        else:
            caption = f"The distribution of the data for {name}, and of the accepted simulations."
            figures.append(
                Figure(f"fit_{name}", caption, partial(_draw_sample, observed, predictions))
            )
    if scalars:
        caption = "Predictions of scalar outputs, minus the data, in units of the stated error."
        size = (7.5, min(1.2 + 0.3 * len(scalars), 14))
        figures.append(Figure("fit", caption, partial(_draw_scalars, scalars, posterior), size))
    return figures


def _get_abscissa(
    observed: ObservedOutput, solver_coordinates: FloatArray | None
) -> tuple[str, FloatArray]:
    """Return the label and the values of the x axis."""
    for abscissa in (observed.coordinates, solver_coordinates):
        if abscissa is not None and len(abscissa) == len(observed.values):
            return "coordinate", observed.select_present(abscissa)
    return "row", observed.select_present(np.arange(len(observed.values)) // observed.column_count)


def _draw_profile(
    observed: ObservedOutput,
    solver_coordinates: FloatArray | None,
    predictions: FloatArray,
    errors: FloatArray,
    figure: Any,
) -> None:
    x_name, abscissa = _get_abscissa(observed, solver_coordinates)
    upper, lower = figure.subplots(2, sharex=True, height_ratios=(2.2, 1))
    low, median, high = np.quantile(predictions, [0.05, 0.5, 0.95], axis=0)
    data, columns = (
        observed.values[observed.is_present],
        np.flatnonzero(observed.is_present) % observed.column_count,
    )
    # A few probes get a colour each. Otherwise the colours tell the model from the data.
    has_probe_colours = 1 < observed.column_count <= len(COLOURS)
    style = _MARKER_STYLE | {"markersize": 6 if len(data) < 500 else 2}
    for column in np.unique(columns):
        colour, data_colour = [COLOURS[column]] * 2 if has_probe_colours else COLOURS[:2]
        rows = np.flatnonzero(columns == column)
        rows = rows[np.argsort(abscissa[rows])]
        upper.fill_between(abscissa[rows], low[rows], high[rows], color=colour, alpha=0.3, lw=0)
        (model,) = upper.plot(abscissa[rows], median[rows], color=colour, linewidth=1.2, zorder=3)
        model.set_label(f"column {column}")
        lower.fill_between(abscissa[rows], -2 * errors[rows], 2 * errors[rows], color="0.88", lw=0)
        (markers,) = upper.plot(abscissa[rows], data[rows], color=data_colour, **style)
        lower.plot(abscissa[rows], (data - median)[rows], color=data_colour, **style)
    if has_probe_colours:
        upper.legend()
    upper.set_ylabel(observed.output)
    lower.set(xlabel=x_name, ylabel="data - model")
    legend = figure.legend([model, markers], ["model", "data"], loc="outside upper right", ncols=2)
    for handle in legend.legend_handles if has_probe_colours else ():
        handle.set_color("black")


def _draw_sample(observed: ObservedOutput, predictions: FloatArray, figure: Any) -> None:
    axes, data = figure.subplots(), observed.values[observed.is_present]
    edges = np.linspace(
        *_compute_limits(np.append(data, np.quantile(predictions, [0.01, 0.99]))), 31
    )
    axes.hist(predictions.ravel(), edges, density=True, alpha=0.5, label="model")
    axes.hist(data, edges, density=True, histtype="step", linewidth=1.5, label="data")
    axes.set(xlabel=observed.output, ylabel="probability density")
    axes.legend()


def _draw_scalars(
    observed_outputs: list[ObservedOutput], posterior: Posterior, figure: Any
) -> None:
    axes = figure.subplots()
    axes.axvspan(-2, 2, color="0.88", linewidth=0)
    axes.axvline(0, color=COLOURS[1], linewidth=1)
    for row, observed in enumerate(observed_outputs):
        predictions = posterior.predictions[observed.output]
        scale = posterior.compute_error_variance(observed)[0] ** 0.5 or predictions.std() or 1.0
        quantiles = np.quantile(predictions, [0.05, 0.5, 0.95])
        low, median, high = (quantiles - observed.values[observed.is_present]) / scale
        axes.errorbar(median, row, xerr=[[median - low], [high - median]], fmt="o", c=COLOURS[0])
    axes.set_yticks(
        range(len(observed_outputs)), [observed.output for observed in observed_outputs]
    )
    axes.set(xlabel="(model - data) / error", ylim=(len(observed_outputs) - 0.5, -0.5))
