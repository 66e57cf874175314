"""An active subspace: its eigenvalues, and the output along its first direction."""

from functools import partial
from typing import Any

import numpy as np

from fabneso_plus.reporting.plots import COLOURS
from fabneso_plus.reporting.task_report import Figure
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.emulators.component_emulator import ComponentEmulator
from fabneso_plus.uq.emulators.subspace.ridge import RidgeEmulator
from fabneso_plus.uq.emulators.surrogate import FittedOutput, Surrogate
from fabneso_plus.uq.emulators.validation import NORMAL_95

_MAX_EIGENVALUES = 12
_MAX_WEIGHTS = 10


def build_figures(name: str, fitted: FittedOutput, surrogate: Surrogate) -> list[Figure]:
    emulator = fitted.emulator
    assert isinstance(emulator, ComponentEmulator)
    ridge, components, values = emulator.groups[0], emulator.components, fitted.validation.values
    assert isinstance(ridge, RidgeEmulator)
    is_scalar = values.shape[1] == 1
    label = name if is_scalar else f"leading component of {name}"
    units = (components.mean[0], components.basis[0, 0]) if is_scalar else (0.0, 1.0)
    positions = ridge.project_points(surrogate.scale_inputs(surrogate.points))[:, 0]

    def draw_direction(figure: Any) -> None:
        left, right = figure.subplots(1, 2, width_ratios=(2, 1))
        scores = components.compute_scores(values)[:, 0]
        left.plot(
            positions, units[0] + units[1] * scores, ".", ms=3, color=COLOURS[6], label="runs"
        )
        _draw_link(ridge, positions, units, fitted.std_factor, left)
        left.set(xlabel="first active direction", ylabel=label)
        _draw_weights(ridge.directions[:, 0], surrogate.space.names, right)

    suffix = "" if len(ridge.eigenvalues) == 1 else " The line holds the other directions at 0."
    return [
        Figure(
            f"eigenvalues_{name}",
            f"How many directions {name} needs: {len(ridge.eigenvalues)}.",
            partial(_draw_spectrum, ridge),
            (7.5, 2.6),
        ),
        Figure(
            f"direction_{name}",
            f"{name} along the first active direction, and the inputs that make it up.{suffix}",
            draw_direction,
        ),
    ]


def _draw_link(
    ridge: RidgeEmulator,
    positions: FloatArray,
    units: tuple[float, float],
    std_factor: float,
    axes: Any,
) -> None:
    line = np.zeros((200, len(ridge.eigenvalues)))
    line[:, 0] = np.linspace(positions.min(), positions.max(), len(line))
    mean, variance = (item[:, 0] for item in ridge.link.predict(line))
    mean, half_width = (
        units[0] + units[1] * mean,
        NORMAL_95 * std_factor * units[1] * np.sqrt(variance),
    )
    axes.plot(line[:, 0], mean, color=COLOURS[0], label="emulator")
    axes.fill_between(
        line[:, 0], mean - half_width, mean + half_width, alpha=0.2, lw=0, label="95% interval"
    )
    axes.legend()


def _draw_weights(direction: FloatArray, names: tuple[str, ...], axes: Any) -> None:
    indices = np.argsort(-np.abs(direction))[:_MAX_WEIGHTS]
    axes.barh(range(len(indices)), direction[indices], tick_label=[names[i] for i in indices])
    axes.set_xlabel("weight in the direction")
    axes.invert_yaxis()


def _draw_spectrum(ridge: RidgeEmulator, figure: Any) -> None:
    left, right = figure.subplots(1, 2)
    spectra = {"kernel estimate": ridge.kernel_eigenvalues, "emulator": ridge.eigenvalues}
    for (label, spectrum), style in zip(spectra.items(), ("C6.-", "C0o"), strict=True):
        if spectrum is not None:
            ratios = spectrum[:_MAX_EIGENVALUES] / spectrum[0]
            left.semilogy(np.arange(len(ratios)) + 1, ratios, style, label=label)
    left.set(xlabel="direction", ylabel="eigenvalue, over the largest")
    left.legend()
    right.bar(np.arange(len(ridge.errors)) + 1, ridge.errors, 0.6)
    right.set(xlabel="directions tried", ylabel="held-out error / spread")
    for axes in (left, right):
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
