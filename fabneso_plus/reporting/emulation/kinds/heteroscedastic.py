"""The solver's noise, apart from the emulator's uncertainty."""

from typing import Any

import numpy as np

from fabneso_plus.reporting.emulation.plots import get_axis_scale
from fabneso_plus.reporting.task_report import Figure
from fabneso_plus.uq.emulators.surrogate import FittedOutput, Surrogate

_MAX_PANELS = 4


def build_figures(name: str, fitted: FittedOutput, surrogate: Surrogate) -> list[Figure]:
    def draw(figure: Any) -> None:
        points, space = surrogate.points, surrogate.space
        scaled = surrogate.scale_inputs(points)
        parts = fitted.emulator.predict_variance_components(scaled)
        stds = {part: np.sqrt(variance.mean(axis=1)) for part, variance in parts.items()}
        squares = (fitted.validation.values - fitted.validation.mean) ** 2
        trends = np.abs((stds["noise"] - stds["noise"].mean()) @ scaled)
        columns = np.sort(np.argsort(-trends)[:_MAX_PANELS])
        panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
        for panel, column in zip(panels, columns, strict=True):
            abscissa = points[:, column]
            panel.plot(abscissa, np.sqrt(squares.mean(axis=1)), "x", color="silver", label="error")
            panel.plot(abscissa, stds["noise"], ".", label="solver's noise")
            panel.plot(abscissa, stds["emulator"], ".", label="emulator's uncertainty")
            panel.set(xlabel=space.names[column], xscale=get_axis_scale(space, column))
        panels[0].set(ylabel=f"standard deviation of {name}", ylim=0)
        panels[-1].legend()

    caption = (
        f"The two parts of the spread of {name} at each run, and the size of its held-out error."
    )
    return [Figure(f"noise_{name}", caption, draw)]
