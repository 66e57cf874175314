"""The plots of the selected kind."""

from dataclasses import replace

from fabneso_plus.reporting.emulation.report import build_kind_figures
from fabneso_plus.reporting.task_report import Figure
from fabneso_plus.uq.emulators.kinds.auto import SelectedEmulator
from fabneso_plus.uq.emulators.surrogate import FittedOutput, Surrogate


def build_figures(name: str, fitted: FittedOutput, surrogate: Surrogate) -> list[Figure]:
    if not isinstance(selected := fitted.emulator, SelectedEmulator):
        return []
    outputs = {name: replace(fitted, emulator=selected.emulator)}
    return build_kind_figures(replace(surrogate, kind=selected.kind, outputs=outputs))
