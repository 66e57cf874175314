"""The history of a sequential design, and its map of sharp transitions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.reporting.emulation.messages import build_checks
from fabneso_plus.reporting.emulation.plots import build_parameter_grid, draw_map, get_axis_scale
from fabneso_plus.reporting.emulation.report import build_emulator_report
from fabneso_plus.reporting.tables import write_csv
from fabneso_plus.reporting.task_report import Figure, TaskReport
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.design.criteria import BatchSelector
from fabneso_plus.uq.design.sequential import DesignRound, SequentialDesignResult
from fabneso_plus.uq.design.transitions import predict_transition_probability
from fabneso_plus.uq.emulators.surrogate import Surrogate

_TRANSITION_TABLE_ROWS, _MAX_TRANSITION_MAPS, _MAX_PANELS = 2048, 4, 9
_STOP_MESSAGES = {
    "tolerance": "The error met the tolerance, and the last batch confirmed it.",
    "budget": "The run budget is exhausted.",
    "no_points_left": "No untried points remain.",
}


def build_sequential_design_report(
    directory: Path,
    result: SequentialDesignResult,
    selector: BatchSelector,
    sample_prior: Callable[[int], FloatArray],
) -> TaskReport:
    """For the gradient criterion, this also writes transitions.csv."""
    surrogate, rounds = result.state.surrogate, result.state.rounds
    report = build_emulator_report(surrogate, sample_prior)
    history = [{"runs": entry.run_count, "nrmse": entry.nrmse} for entry in rounds]
    summary = {**report.summary, "stopped_because": result.stop_reason, "history": history}
    caption = "The error of the worst output as the design grew."
    figures = [Figure("history", caption, partial(_draw_history, rounds), (7.5, 2.8))]
    if selector.criterion == "gradient":
        samples, names = sample_prior(_TRANSITION_TABLE_ROWS), list(surrogate.nrmse_by_output)
        predict = partial(predict_transition_probability, surrogate, sharpness=selector.sharpness)
        columns = {name: predict(name, samples) for name in names}
        header = [*surrogate.space.names, *(f"{name}_probability" for name in names)]
        rows = zip(
            *surrogate.space.decode_columns(samples).values(), *columns.values(), strict=True
        )
        write_csv(directory / "transitions.csv", header, rows)
        summary["transition_fraction"] = {name: float(columns[name].mean()) for name in names}
        for name in reversed(names[:_MAX_TRANSITION_MAPS]):
            draw = partial(_draw_transitions, surrogate, partial(predict, name), samples)
            caption = (
                f"The probability that the gradient of {name} exceeds {selector.sharpness:g} "
                "times its typical value."
            )
            figures.insert(0, Figure(f"transitions_{name}", caption, draw, (6.5, 4.5)))
    return replace(
        report,
        answer=f"{report.answer} {_STOP_MESSAGES[result.stop_reason]}",
        checks=[*report.checks, *build_checks(result.diagnostics)],
        summary=summary,
        figures=[*figures, *report.figures],
    )


def _draw_history(rounds: Sequence[DesignRound], figure: Any) -> None:
    panel, sizes = figure.subplots(), [entry.run_count for entry in rounds]
    errors = np.array([(entry.nrmse, entry.batch_error) for entry in rounds]) + 1e-16
    panel.semilogy(sizes, errors[:, 0], "o-", label="cross-validation")
    panel.semilogy(sizes, errors[:, 1], "x", label="new batch, before refitting")
    panel.set(xlabel="runs", ylabel="relative error")
    panel.legend()


def _draw_transitions(
    surrogate: Surrogate, predict: Callable[..., FloatArray], samples: FloatArray, figure: Any
) -> None:
    if (space := surrogate.space).dimension == 2:
        axes, grid = build_parameter_grid(space, 50)
        values = predict(grid, samples)
        return draw_map(figure.subplots(), "sharp transitions", surrogate, axes, values).set_clim(
            0, 1
        )
    names, values = space.names[:_MAX_PANELS], predict(samples)
    for index, name in enumerate(names):
        panel = figure.add_subplot(math.ceil(len(names) / 3), min(len(names), 3), index + 1)
        panel.plot(samples[:, index], values, ".", ms=2)
        panel.set(xlabel=name, xscale=get_axis_scale(space, index), ylim=(-0.03, 1.03))
    return None
