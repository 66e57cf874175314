"""The mesh of a simplex emulator of two inputs."""

from typing import Any

from fabneso_plus.reporting.emulation.plots import get_axis_scale
from fabneso_plus.reporting.task_report import Figure
from fabneso_plus.uq.emulators.simplex.interpolant import SimplexEmulator
from fabneso_plus.uq.emulators.surrogate import FittedOutput, Surrogate


def build_figures(name: str, fitted: FittedOutput, surrogate: Surrogate) -> list[Figure]:
    emulator = fitted.emulator
    if surrogate.space.dimension != 2 or not isinstance(emulator, SimplexEmulator):
        return []

    def draw(figure: Any) -> None:
        from matplotlib import colormaps

        axes, orders = figure.subplots(), emulator.polynomials.orders.clip(1)
        mesh = axes.tripcolor(
            *surrogate.points.T,
            emulator.mesh.simplices,
            facecolors=orders,
            cmap=colormaps["Blues_r"].resampled(emulator.order),
            clim=(0.5, emulator.order + 0.5),
            edgecolors="#888888",
            linewidth=0.4,
        )
        figure.colorbar(mesh, label="polynomial order", ticks=range(1, emulator.order + 1))
        axes.set(xlabel=surrogate.space.names[0], ylabel=surrogate.space.names[1])
        axes.set(
            xscale=get_axis_scale(surrogate.space, 0), yscale=get_axis_scale(surrogate.space, 1)
        )
        axes.margins(0)

    caption = f"The simplices of {name}. Runs gather at a jump, and the order falls to 1 there."
    return [Figure(f"mesh_{name}", caption, draw, (5.5, 4.2))]
