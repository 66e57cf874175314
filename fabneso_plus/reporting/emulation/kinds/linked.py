"""The principal components in which profiles pass from one solver to the next."""

from functools import partial
from typing import Any, cast

from fabneso_plus.reporting.task_report import Figure
from fabneso_plus.uq.emulators.kinds.linked import Link, LinkedEmulator
from fabneso_plus.uq.emulators.surrogate import FittedOutput, Surrogate

_MAX_COMPONENTS = 4


def build_figures(name: str, fitted: FittedOutput, surrogate: Surrogate) -> list[Figure]:
    return [
        Figure(
            f"components_{link.name}_to_{name}",
            f"The leading components that carry {link.name} to {name}, of {len(link.processes)}.",
            partial(_draw_components, link),
        )
        for link in cast(LinkedEmulator, fitted.emulator).links[:-1]
        if link.processes and len(link.components.mean) > _MAX_COMPONENTS
    ]


def _draw_components(link: Link, figure: Any) -> None:
    panel = figure.subplots()
    panel.plot(link.components.mean, color="black", label="mean")
    for number, component in enumerate(link.components.basis[:_MAX_COMPONENTS], start=1):
        panel.plot(component, label=f"component {number}")
    panel.set(xlabel="index", ylabel=link.name)
    panel.legend()
