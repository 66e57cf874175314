"""The summary, tables and plots of an event's probability."""

from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.reporting.plots import COLOURS
from fabneso_plus.reporting.tables import format_percent, write_csv
from fabneso_plus.reporting.task_report import Check, Figure, Table, TaskReport
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic
from fabneso_plus.uq.emulators.response_surface import get_responses
from fabneso_plus.uq.reliability.active_learning import ReliabilityResult
from fabneso_plus.uq.reliability.design_points import compute_importance_factors, find_design_points
from fabneso_plus.uq.reliability.event import combine_margins, map_normals_to_points

_HISTORY_COLUMNS = ("runs", "probability", "lower", "upper")


def build_reliability_report(text: str, result: ReliabilityResult, directory: Path) -> TaskReport:
    """`text` is the event as the user wrote it."""
    event, (probability, lower, upper, error) = result.state.event, result.estimate
    space, is_bound = event.surface.space, result.is_upper_bound
    design_points = [] if is_bound else find_design_points(event, result.sample)
    points = np.reshape([design.point for design in design_points], (-1, space.dimension))
    inputs = space.build_solver_inputs(points)
    importance = compute_importance_factors(event, result.sample) * (np.nan if is_bound else 1)
    history = [astuple(entry) for entry in result.state.history]
    write_csv(directory / "history.csv", _HISTORY_COLUMNS, history)
    answer = f"No run has {text}, and its probability is at most {upper:.2g}."
    tables, figures = (
        [],
        [
            Figure(
                "convergence",
                "The estimate and its 95% interval after each batch.",
                partial(_draw_history, np.array(history)),
                (7.5, 2.6),
            )
        ],
    )
    if not is_bound:
        answer = f"The probability of {text} is {probability:.3g}, "
        answer += f"with a 95% interval of {lower:.3g} to {upper:.3g}."
        rows = [
            [index, design.fraction, design.reliability_index, *values.values()]
            for index, (design, values) in enumerate(zip(design_points, inputs, strict=True), 1)
        ]
        header = ["region", "fraction", "reliability index", *(inputs[0] if inputs else ())]
        tables.append(Table("The most probable point of each region", header, rows, bars=(1,)))
        ranking = [[space.names[i], importance[i]] for i in np.argsort(-importance)]
        tables.append(
            Table(
                "The inputs that drive the event", ["parameter", "importance"], ranking, bars=(1,)
            )
        )
        caption = "The runs, samples of the event from the emulator, and its most probable points."
        figures.insert(
            0,
            Figure(
                "event",
                caption,
                partial(_draw_event, result, points, np.argsort(-importance)[:2]),
                (7.5, 4.2),
            ),
        )
    return TaskReport(
        answer=answer,
        checks=[
            Check(diagnostic, _describe_diagnostic(diagnostic, result))
            for diagnostic in result.diagnostics
        ],
        summary={
            "event": text,
            "probability": probability,
            "probability_interval": [lower, upper],
            "is_upper_bound": is_bound,
            "sampling_error": error,
            "event_runs": result.event_run_count,
            "crash_probability": result.crash_probability,
            "design_points": [
                {
                    "parameters": values,
                    "reliability_index": design.reliability_index,
                    "fraction": design.fraction,
                }
                for design, values in zip(design_points, inputs, strict=True)
            ],
            "importance": dict(zip(space.names, importance, strict=True)),
        },
        tables=tables,
        figures=figures,
    )


def _describe_diagnostic(diagnostic: Diagnostic, result: ReliabilityResult) -> str:
    value, limit = diagnostic.value or 0.0, diagnostic.threshold or 0.0
    relation = "above" if diagnostic.is_error else "within"
    remedy = " Repeat it with a name= and a larger max_runs=." * diagnostic.is_error
    match diagnostic.code:
        case "interval_width":
            if (
                diagnostic.is_error
                and result.crash_probability > limit * result.estimate.probability
            ):
                remedy = " Narrow the ranges to where the solver works, or set crashes=emulated."
            return (
                f"The interval's half-width is {format_percent(value)} of the estimate, "
                f"{relation} the tolerance of {format_percent(limit)}.{remedy}"
            )
        case "last_change":
            return (
                f"The last batch changed the estimate by {format_percent(value)}, {relation} the "
                f"tolerance.{remedy}"
            )
        case "upper_bound":
            return (
                f"The emulator's upper bound is {relation} {limit:g}, below which the search "
                f"ends.{remedy}"
            )
    count = diagnostic.details["count"]
    prefix = f"The {count} failed runs count neither as the event nor as its absence"
    if result.state.event.surface.crash_region.is_empty:
        return f"{prefix}: they appear unrelated to the parameters."
    treatment = (
        "is added to the upper bound"
        if diagnostic.details["is_counted"]
        else "is extrapolated by the emulator"
    )
    return f"{prefix}. Their region, of probability {value:.2g} outside the event, {treatment}."


def _draw_history(history: FloatArray, figure: Any) -> None:
    axes, (counts, probability, lower, upper) = figure.subplots(), history.T
    floor = max(upper[-1], 1e-11) / 100
    axes.fill_between(
        counts, lower.clip(floor), upper.clip(floor), alpha=0.25, lw=0, label="95% interval"
    )
    axes.plot(counts, np.where(probability > 0, probability, np.nan), "o-", label="estimate")
    axes.set(xlabel="runs", ylabel="probability", yscale="log")
    axes.legend()


def _draw_event(
    result: ReliabilityResult, design_points: FloatArray, columns: Any, figure: Any
) -> None:
    event, runs, sample = result.state.event, result.state.runs, result.sample
    space, axes, columns = event.surface.space, figure.subplots(), sorted(columns)

    def plot_points(points: FloatArray, margins: FloatArray, *style: str, **options: Any) -> None:
        if len(points):
            values = [space.decode_columns(points)[space.names[column]] for column in columns]
            axes.plot(
                values[0], values[1] if len(values) > 1 else margins, *style, ls="", **options
            )

    margins = combine_margins(event.clauses, sample.mean)
    masses = sample.weights * (margins < 0)
    rows = np.random.default_rng(0).choice(len(masses), 1500, p=masses / masses.sum())
    plot_points(
        map_normals_to_points(space, sample.normals[rows]),
        margins[rows],
        ".",
        ms=2,
        alpha=0.35,
        color=COLOURS[4],
        label="the event",
    )
    points, margins = runs.points[runs.ok], combine_margins(event.clauses, get_responses(runs))
    plot_points(
        points[margins >= 0],
        margins[margins >= 0],
        "o",
        ms=4,
        color=COLOURS[0],
        label="run outside it",
    )
    plot_points(
        points[margins < 0],
        margins[margins < 0],
        "s",
        ms=4,
        color=COLOURS[1],
        label="run inside it",
    )
    plot_points(
        runs.points[~runs.ok], np.zeros((~runs.ok).sum()), "x", color=COLOURS[6], label="failed run"
    )
    plot_points(
        design_points,
        np.zeros(len(design_points)),
        "*",
        ms=12,
        color=COLOURS[7],
        label="most probable",
    )
    labels = [*(space.names[column] for column in columns), "margin"]
    axes.set(xlabel=labels[0], ylabel=labels[1])
    for column, set_scale in zip(columns, (axes.set_xscale, axes.set_yscale), strict=False):
        if space.is_logarithmic[column]:
            set_scale("log")
    figure.legend(loc="outside right upper")
