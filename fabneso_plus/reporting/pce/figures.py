"""Plots of a polynomial chaos expansion."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fabneso_plus.reporting.plots import COLOURS
from fabneso_plus.reporting.sensitivity.sobol import (
    OutputSobolIndices,
    build_sobol_figure,
    draw_sobol_bars,
    hatch_unreliable_values,
)
from fabneso_plus.reporting.task_report import Figure
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.pce.analysis import MAX_SOUND_ERROR, PceResult
from fabneso_plus.uq.pce.expansion import Expansion

# A positive series that spans more than this factor is drawn on a logarithmic axis.
_LOG_AXIS_RATIO = 1e4
_MAX_CURVES = 8


def build_output_figures(
    indices: OutputSobolIndices,
    statistics: Mapping[str, FloatArray],
    expansion: Expansion,
    samples: FloatArray,
) -> list[Figure]:
    """`statistics` holds the flattened mean and quantiles."""
    name = indices.output
    if not indices.is_varying:
        return []
    if len(indices.variance) > 1:
        caption = f"The mean of {name}, and the band that holds it with 90% probability."
        band = Figure(name, caption, partial(_draw_band, indices, statistics), (7.5, 3.0))
        return [band, build_sobol_figure(indices)] if len(indices.parameters) > 1 else [band]
    caption = (
        f"The distribution of {name}, with its mean and its 5% and 95% quantiles, and each "
        "parameter's fraction of its variance."
    )

    def draw(figure: Any) -> None:
        left, right = figure.subfigures(1, 2)
        _draw_distribution(name, expansion(samples)[:, 0], statistics, left.subplots())
        draw_sobol_bars(indices, right)

    return [Figure(name, caption, draw, (7.5, max(2.4, 0.2 * min(len(indices.parameters), 15))))]


def _draw_distribution(
    name: str, values: FloatArray, statistics: Mapping[str, FloatArray], axes: Any
) -> None:
    heights, edges = np.histogram(values, 50, np.quantile(values, [0.001, 0.999]).tolist())
    axes.stairs(heights / len(values) / np.diff(edges), edges, fill=True, alpha=0.45)
    axes.axvline(statistics["mean"][0], color=COLOURS[0])
    for key in ("q05", "q95"):
        axes.axvline(statistics[key][0], color=COLOURS[0], linestyle=":")
    axes.set(xlabel=name, ylabel="probability density")
    axes.locator_params(nbins=5)


def _draw_band(
    indices: OutputSobolIndices, statistics: Mapping[str, FloatArray], figure: Any
) -> None:
    low, high = statistics["q05"], statistics["q95"]
    for axes, values in indices.iterate_panels(figure):
        abscissa = indices.panel_abscissa
        axes.fill_between(abscissa, low[values], high[values], alpha=0.25, lw=0, label="5% to 95%")
        axes.plot(abscissa, statistics["mean"][values], color=COLOURS[0], label="mean")
        axes.plot(abscissa, statistics["q50"][values], "--", color=COLOURS[0], lw=1, label="median")
        if indices.is_unreliable is not None:
            hatch_unreliable_values(axes, abscissa, indices.is_unreliable[values])
        if high.max() > _LOG_AXIS_RATIO * high.min() and low.min() > 0:
            axes.set_yscale("log")
    figure.axes[0].set_ylabel(indices.output)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")


def build_convergence_figure(history: Sequence[PceResult], tolerance: float) -> Figure:
    def draw(figure: Any) -> None:
        axes, counts = figure.subplots(), [len(item.runs) for item in history]
        last = {name: fit.error for name, fit in history[-1].fits.items() if fit.error}
        names = sorted(last, key=lambda name: -last[name])
        for name in names[:_MAX_CURVES]:
            errors = [item.fits[name].error or np.nan for item in history]
            axes.plot(counts, errors, "o-", label=name)
        axes.axhline(MAX_SOUND_ERROR, color=COLOURS[6], linestyle="--", lw=1, label="threshold")
        axes.axhline(tolerance, color=COLOURS[6], linestyle=":", label="tolerance")
        axes.set(yscale="log", xlabel="runs", ylabel="unexplained variance fraction", xticks=counts)
        figure.legend(loc="outside right upper")

    caption = "The validation error after each batch of runs."
    return Figure("convergence", caption, draw, (7.5, 2.6))
