"""Plots of an emulator against its runs."""

import math
from typing import Any

import numpy as np

from fabneso_plus.reporting.choices import label_choice_axis
from fabneso_plus.reporting.plots import COLOURS
from fabneso_plus.reporting.task_report import Figure
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.emulator import Prediction
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.emulators.surrogate import FittedOutput, Surrogate
from fabneso_plus.uq.emulators.validation import NORMAL_95
from fabneso_plus.uq.sampling.designs import build_tensor_product

_MAX_MARKERS, _MAX_CURVES = 400, 8


def get_abscissa(fitted: FittedOutput, length: int | None = None) -> FloatArray:
    """Return the coordinates if they have this length, by default the output's, else indices."""
    length = length or math.prod(fitted.shape)
    has_coordinates = fitted.coordinates is not None and fitted.coordinates.shape == (length,)
    return np.asarray(fitted.coordinates) if has_coordinates else np.arange(length)


def get_axis_scale(space: ParameterSpace, column: int) -> str:
    return "log" if space.is_logarithmic[column] else "linear"


def build_validation_figure(name: str, fitted: FittedOutput) -> Figure:
    is_profile = fitted.validation.values.shape[1] > 1

    def draw(figure: Any) -> None:
        panels = figure.subplots(1, 2 + is_profile)
        _draw_parity_plot(panels[0], name, fitted)
        _draw_error_histogram(panels[1], fitted)
        if is_profile:
            _draw_worst_run(panels[2], name, fitted)

    caption = (
        f"Held-out predictions of {name}, with 95% intervals; orange ones exclude the solver's "
        "value. The standardised errors should be no wider than the normal density."
    )
    return Figure(f"validation_{name}", caption, draw, (9.0 if is_profile else 7.5, 3.2))


def _draw_parity_plot(panel: Any, name: str, fitted: FittedOutput) -> None:
    result = fitted.validation
    indices = np.random.default_rng(0).permutation(result.values.size)[:_MAX_MARKERS]
    values, mean, variance = (
        a.ravel()[indices] for a in (result.values, result.mean, result.variance)
    )
    radius = NORMAL_95 * fitted.std_factor * np.sqrt(variance)
    is_outside = np.abs(values - mean) > radius * (1 + 1e-9)
    for rows, colour in ((~is_outside, COLOURS[0]), (is_outside, COLOURS[1])):
        panel.errorbar(values[rows], mean[rows], radius[rows], fmt=".", color=colour, lw=0.6, ms=4)
    panel.plot(*[[values.min(), values.max()]] * 2, color="grey", lw=0.8)
    panel.set(xlabel=f"{name} from the solver", ylabel="held-out prediction")
    if fitted.emulator.describe().get("scale") == "log" and values.min() > 0:
        panel.set(xscale="log", yscale="log", ylim=(mean.min() / 2, mean.max() * 2))


def _draw_error_histogram(panel: Any, fitted: FittedOutput) -> None:
    errors = np.clip(fitted.validation.standardised_errors.ravel() / fitted.std_factor, -4.99, 4.99)
    panel.stairs(*np.histogram(errors, np.linspace(-5, 5, 26), density=True), fill=True, alpha=0.7)
    grid = np.linspace(-5, 5, 101)
    panel.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color="black", lw=1)
    panel.set(xlabel="standardised error", yticks=[])


def _draw_worst_run(panel: Any, name: str, fitted: FittedOutput) -> None:
    validation = fitted.validation
    run = validation[((validation.values - validation.mean) ** 2).sum(axis=1).argmax()]
    prediction = Prediction(run.mean, run.variance * fitted.std_factor**2)
    _draw_intervals(panel, fitted, prediction, COLOURS[0])[0].set_label("held out")
    panel.plot(*_split_curves(fitted, run.values), color="black", lw=1)[0].set_label("solver")
    panel.set(title="run with the largest error", xlabel=_name_abscissa(fitted), ylabel=name)
    panel.legend()


def _name_abscissa(fitted: FittedOutput) -> str:
    abscissa, _ = _split_curves(fitted, fitted.validation.values[0])
    has_coordinates = fitted.coordinates is not None and np.isin(abscissa, fitted.coordinates).all()
    return "coordinate" if has_coordinates else "index"


def _split_curves(fitted: FittedOutput, values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return an abscissa and a column per curve, such as per probe of a (times, probes) output."""
    if (columns := fitted.validated_columns) is not None:
        return get_abscissa(fitted)[columns], values[
            columns if len(values) > len(columns) else slice(None), None
        ]
    length = fitted.shape[0] if 1 < values.size // fitted.shape[0] <= _MAX_CURVES else values.size
    return get_abscissa(fitted, length), values.reshape(length, -1)


def _draw_intervals(panel: Any, fitted: FittedOutput, prediction: Prediction, colour: str) -> Any:
    abscissa, mean = _split_curves(fitted, prediction.mean)
    radius = NORMAL_95 * np.sqrt(_split_curves(fitted, prediction.variance)[1])
    bands = zip((mean - radius).T, (mean + radius).T, strict=True)
    return [panel.fill_between(abscissa, *band, color=colour, alpha=0.3, lw=0) for band in bands]


def build_prediction_figure(name: str, surrogate: Surrogate, points: FloatArray) -> Figure:
    """Plot an array output at the first few of (points, parameters)."""
    fitted, features = surrogate.outputs[name], surrogate.scale_inputs(points[: len(COLOURS)])

    def draw(figure: Any) -> None:
        panel, predictions = (
            figure.subplots(),
            zip(COLOURS, *fitted.predict(features), strict=False),
        )
        for row, (colour, mean, variance) in enumerate(predictions, start=1):
            _draw_intervals(panel, fitted, Prediction(mean, variance), colour)
            panel.plot(*_split_curves(fitted, mean), color=colour, lw=1)[0].set_label(f"row {row}")
        panel.set(xlabel=_name_abscissa(fitted), ylabel=name)
        panel.legend()

    return Figure(f"prediction_{name}", f"{name} at the first rows, with 95% intervals.", draw)


def build_surface_figure(name: str, surrogate: Surrogate) -> Figure:
    """Plot a scalar output of one or two parameters."""
    space, fitted = surrogate.space, surrogate.outputs[name]

    def draw(figure: Any) -> None:
        axes, grid = build_parameter_grid(space, 200 if space.dimension == 1 else 50)
        mean, variance = (array[:, 0] for array in fitted.predict(surrogate.scale_inputs(grid)))
        if space.dimension == 2:
            maps = {f"{name}: mean": mean, "standard deviation": np.sqrt(variance)}
            for panel, (title, values) in zip(figure.subplots(1, 2), maps.items(), strict=True):
                draw_map(panel, title, surrogate, axes, values)
            return
        panel, radius = figure.subplots(), NORMAL_95 * np.sqrt(variance)
        panel.fill_between(axes[0], mean - radius, mean + radius, alpha=0.3)
        panel.plot(axes[0], mean)
        panel.plot(surrogate.points, fitted.validation.values, "k.")
        panel.set(xlabel=space.names[0], ylabel=name, xscale=get_axis_scale(space, 0))
        label_choice_axis(panel.xaxis, space.choices.get(0))

    has_failures = surrogate.failed_points is not None and space.dimension == 2
    caption = f"The emulator of {name}, and its runs.{' Crosses mark failed runs.' * has_failures}"
    return Figure(f"surface_{name}", caption, draw)


def build_parameter_grid(space: ParameterSpace, count: int) -> tuple[FloatArray, FloatArray]:
    """Return axes, (parameters, count), and their product. Unbounded ones omit 0.5% tails."""
    tails = np.where(np.isfinite(space.bounds).all(axis=0), 0.0, 0.005)
    axes = space.independent_space.map_from_unit_cube(np.linspace(tails, 1 - tails, count)).T
    return axes, build_tensor_product(list(axes))


def draw_map(
    panel: Any, title: str, surrogate: Surrogate, axes: FloatArray, values: FloatArray
) -> Any:
    """Draw `values` on a two-parameter grid from `build_parameter_grid`, and return the image."""
    space = surrogate.space
    image = panel.pcolormesh(*axes, values.reshape(len(axes[0]), -1).T, shading="gouraud")
    panel.plot(*surrogate.points.T, ".", color="white", markeredgecolor="black", mew=0.4)
    if surrogate.failed_points is not None:
        panel.plot(*surrogate.failed_points.T, "x", color="red", ms=4)
    panel.margins(0)
    panel.set(title=title, xlabel=space.names[0], ylabel=space.names[1])
    panel.set(xscale=get_axis_scale(space, 0), yscale=get_axis_scale(space, 1))
    for column, axis in enumerate((panel.xaxis, panel.yaxis)):
        label_choice_axis(axis, space.choices.get(column))
    panel.figure.colorbar(image, ax=panel)
    return image
