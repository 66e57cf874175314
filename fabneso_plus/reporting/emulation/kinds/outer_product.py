"""Held-out profiles against the solver's."""

from typing import Any

import numpy as np

from fabneso_plus.reporting.emulation.plots import get_abscissa
from fabneso_plus.reporting.plots import COLOURS
from fabneso_plus.reporting.task_report import Figure
from fabneso_plus.uq.emulators.surrogate import FittedOutput, Surrogate
from fabneso_plus.uq.emulators.validation import NORMAL_95

_PROFILE_COUNT = 4


def build_figures(name: str, fitted: FittedOutput, surrogate: Surrogate) -> list[Figure]:
    def draw(figure: Any) -> None:
        panel, positions = figure.subplots(), get_abscissa(fitted)
        groups = np.array_split(np.argsort(surrogate.points[:, 0]), _PROFILE_COUNT)
        for colour, group in zip(COLOURS, groups, strict=False):
            row = group[len(group) // 2]
            run, label = fitted.validation[row], f"{surrogate.points[row, 0]:.3g}"
            half_width = NORMAL_95 * fitted.std_factor * np.sqrt(run.variance)
            panel.fill_between(
                positions, run.mean - half_width, run.mean + half_width, color=colour, alpha=0.25
            )
            panel.plot(positions, run.mean, color=colour, label=label)
            panel.plot(positions, run.values, "k:", lw=1)
        panel.legend(title=surrogate.space.names[0])
        panel.set(ylabel=name)

    caption = f"Some runs of {name} (dotted), and their held-out predictions with 95% intervals."
    return [Figure(f"profiles_{name}", caption, draw)] if fitted.shape else []
