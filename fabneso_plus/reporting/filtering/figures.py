"""Plots of a filter's history: intervals with the data and the truth, diagnostics, and fields."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fabneso_plus.reporting.filtering.filter_run import FilterRun
from fabneso_plus.reporting.plots import COLOURS
from fabneso_plus.reporting.task_report import Figure
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.filtering.diagnostics import Z_95, compute_rmse

_MAX_PANELS, _MAX_STEPS = 4, 200
_BLUE, _ORANGE, _GREEN = COLOURS[:3]


class _Series(NamedTuple):
    """One panel. Every array is indexed by step, from 0."""

    label: str
    mean: FloatArray
    lower: FloatArray
    upper: FloatArray
    truth: FloatArray | None = None
    data: FloatArray | None = None


class FilterFigures:
    def __init__(self, run: FilterRun) -> None:
        self.run, self.history, self.last_step = run, run.result.history, len(run.observations)
        self.steps = np.arange(len(self.history.mean))
        self.truth = None if run.truth is None else run.truth[: len(self.steps)]
        sensors = np.linspace(0, run.observations.shape[1] - 1, _MAX_PANELS).round().astype(int)
        self.observed_indices = {
            int(index): run.model.find_observed_index(index) for index in sensors
        }

    def list_figures(self) -> list[Figure]:
        run, layout, figures = self.run, self.run.layout, []
        if is_small := run.model.state_size <= _MAX_PANELS:
            series = list(map(self._build_state_series, range(run.model.state_size)))
            figures.append(self._build_figure("state", "The state: mean and 95% interval.", series))
        if not is_small or None in self.observed_indices.values():
            series = list(map(self._build_sensor_series, self.observed_indices))
            caption = "The observed quantities: mean and 95% interval."
            figures.append(self._build_figure("sensors", caption, series))
        if names := run.model.space.names[: 2 * _MAX_PANELS]:
            series = list(map(self._build_parameter_series, names))
            caption = "The parameters given the data so far: mean and 90% interval."
            figures.append(self._build_figure("parameters", caption, series, len(self.steps)))
        has_ess = run.algorithm.is_weighted
        caption = (
            "The effective sample size; below the dotted line, the weights have collapsed. "
            * has_ess
            + "The forecast misfit in standard deviations, which should scatter about 1. The "
            "root-mean-square spread of the state"
            + ("." if self.truth is None else ", which should match its error.")
        )
        figures.append(Figure("ess", caption, self._draw_diagnostics, (7.5, 3.2 + has_ess)))
        if len(layout.points) > _MAX_PANELS:
            caption = f"The fields at step {self.last_step}, in x and y. Crosses mark any sensors."
            caption = "The fields by step." if layout.points.shape[1] == 1 else caption
            size = (7.5, 0.3 + 2.5 * len(layout.fields[:_MAX_PANELS]))
            figures.append(Figure("fields", caption, self._draw_fields, size))
        return figures

    def _build_state_series(self, index: int) -> _Series:
        mean, width = self.history.mean[:, index], Z_95 * self.history.variance[:, index] ** 0.5
        sensors = [sensor for sensor, value in self.observed_indices.items() if value == index]
        data = np.append(np.nan, self.run.observations[:, sensors[0]]) if sensors else None
        truth = None if self.truth is None else self.truth[:, index]
        label = self.run.layout.format_label(index)
        return _Series(label, mean, mean - width, mean + width, truth, data)

    def _build_parameter_series(self, name: str) -> _Series:
        arrays, value = self.run.parameters[name], (self.run.true_parameters or {}).get(name)
        truth = None if value is None else np.full(len(self.steps), value)
        return _Series(name, arrays["mean"], arrays["q05"], arrays["q95"], truth)

    def _build_sensor_series(self, sensor: int) -> _Series:
        run, (mean, variance) = self.run, self.history.sensors[:, :, sensor].T
        row = run.model.operator[sensor : sensor + 1, : run.model.state_size]
        truth = None if self.truth is None else (row @ self.truth.T)[0]
        width, data = Z_95 * np.sqrt(variance), np.append(np.nan, run.observations[:, sensor])
        label = f"{run.observation_name}[{sensor}]"
        return _Series(label, mean, mean - width, mean + width, truth, data)

    def _build_figure(
        self, name: str, caption: str, series: Sequence[_Series], max_steps: int = _MAX_STEPS
    ) -> Figure:
        first = max(0, self.last_step - max_steps)
        caption += f" Steps before {first} are not shown." if first else ""
        draw = partial(self._draw_series, series, first)
        return Figure(name, caption, draw, (7.5, 0.9 + 1.4 * len(series)))

    def _draw_series(self, all_series: Sequence[_Series], first: int, figure: Any) -> None:
        panels = figure.subplots(len(all_series), sharex=True, squeeze=False)[:, 0]
        steps, last, handles = self.steps, self.last_step, {}
        for panel, series in zip(panels, all_series, strict=True):
            for label, values, colour, style in (
                ("estimate", series.mean, _BLUE, "-"),
                ("truth", series.truth, _ORANGE, "--"),
                ("data", series.data, _GREEN, "."),
            ):
                if values is not None:
                    line = steps[first : len(values)], values[first:], style
                    (handles[label],) = panel.plot(*line, color=colour, linewidth=1, markersize=3)
            # The limits exclude the wide intervals of the spin-up, which would flatten the rest.
            start = max(first, last // 10)
            panel.update_datalim(
                [(first, series.lower[start:].min()), (first, series.upper[start:].max())]
            )
            panel.autoscale_view()
            panel.set(autoscaley_on=False, ylabel=series.label)
            interval = series.lower[first:], series.upper[first:]
            panel.fill_between(steps[first:], *interval, color=_BLUE, alpha=0.25, linewidth=0)
            if steps[-1] > last:
                handles["forecast"] = panel.axvspan(last, steps[-1], color="#eeeeee", zorder=0)
        panels[-1].set_xlabel("step")
        figure.align_ylabels()
        figure.legend(handles.values(), handles, loc="outside upper center", ncols=len(handles))

    def _draw_diagnostics(self, figure: Any) -> None:
        assessment = self.run.result.assessment
        *upper, middle, lower = figure.subplots(2 + self.run.algorithm.is_weighted, sharex=True)
        for panel in upper:
            panel.plot(assessment.steps, assessment.ess, linewidth=1)
            panel.axhline(assessment.min_ess, color=_ORANGE, linestyle=":")
            panel.set(ylim=(0, 1.05 * assessment.member_count), ylabel="ESS")
        middle.plot(assessment.steps, assessment.misfits, ".", markersize=3)
        middle.axhline(1, color="#666666", linewidth=0.8)
        middle.set(ylabel="misfit", ylim=(0, None))
        lower.plot(np.sqrt(self.history.variance.mean(axis=1)), linewidth=1, label="spread")
        if self.truth is not None:
            errors = compute_rmse(self.history.mean[: len(self.truth)], self.truth)
            lower.plot(errors, linewidth=0.8, label="error")
        lower.set(xlabel="step", ylabel="state", ylim=(0, None))
        lower.legend(ncols=2, loc="lower right", bbox_to_anchor=(1, 0.95))
        figure.align_ylabels()

    def _draw_fields(self, figure: Any) -> None:
        points, names, last = (
            self.run.layout.points,
            self.run.layout.fields[:_MAX_PANELS],
            self.last_step,
        )
        arrays = {} if self.truth is None else {"true": self.truth}
        arrays |= {"mean": self.history.mean, "spread": np.sqrt(self.history.variance)}
        first = max(0, last - _MAX_STEPS) if points.shape[1] == 1 else last
        panels = figure.subplots(len(names), len(arrays), sharex=True, sharey=True, squeeze=False)
        for index, (name, row) in enumerate(zip(names, panels, strict=True)):
            columns = slice(index * len(points), (index + 1) * len(points))
            fields = {kind: array[first : last + 1, columns] for kind, array in arrays.items()}
            values = np.concatenate([field for kind, field in fields.items() if kind != "spread"])
            lower, upper = np.nanmin(values), np.nanmax(values)
            if lower < 0 < upper:
                lower, upper = min(lower, -upper), max(upper, -lower)
            limits = {"vmin": lower, "vmax": upper, "cmap": "RdBu_r"}
            for (kind, field), panel in zip(fields.items(), row, strict=True):
                style = {"vmin": 0} if kind == "spread" else limits
                image = self._draw_field(panel, field, first, style)
                colour_bar = figure.colorbar(image, ax=panel, location="bottom", pad=0.02)
                colour_bar.ax.locator_params(nbins=4)
                panel.set_title(f"{name}: {kind}")

    def _draw_field(self, panel: Any, field: FloatArray, first: int, style: dict[str, Any]) -> Any:
        points, sensors = self.run.layout.points, self.run.model.localization.sensor_points
        # Nodes that adjacent elements have in common may differ in their last digits.
        points = points.round(9 - int(np.log10(np.ptp(points) or 1)))
        if points.shape[1] == 1:
            x, indices = np.unique(points[:, 0], return_index=True)
            panel.set_xlabel("step")
            return panel.pcolormesh(first + np.arange(len(field)), x, field[:, indices].T, **style)
        # In three dimensions, draw the layer nearest to the median z.
        depth = np.abs(points[:, 2:] - np.quantile(points[:, 2:], 0.5, axis=0, method="lower"))
        (layer,) = np.nonzero(depth.sum(axis=1) <= 1e-9 * np.ptp(points))
        plane, indices = np.unique(points[layer, :2], axis=0, return_index=True)
        (x, y), values = map(np.unique, plane.T), field[0, layer[indices]]
        if len(x) * len(y) == len(plane):
            image = panel.pcolormesh(x, y, values.reshape(len(x), -1).T, **style)
        else:
            image = panel.scatter(*plane.T, c=values, s=2e4 / len(plane), linewidths=0, **style)
        if len(sensors) < len(plane) / 10:
            panel.plot(*sensors[:, :2].T, "k+", markersize=4)
        return image
