"""The summary, tables and plots of an optimisation."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fabneso_plus.reporting.plots import COLOURS
from fabneso_plus.reporting.tables import format_cell, format_percent, write_csv
from fabneso_plus.reporting.task_report import Check, Figure, Table, TaskReport
from fabneso_plus.uq.bayesian_optimization.optimiser import OptimisationResult
from fabneso_plus.uq.bayesian_optimization.robust import RobustObjective
from fabneso_plus.uq.core.diagnostics import Diagnostic
from fabneso_plus.uq.emulators.response_surface import get_responses
from fabneso_plus.uq.sampling.designs import sample_sobol

_MAX_PANELS = 8


class ObjectiveDescription(NamedTuple):
    """The objective and constraints as the user wrote them. Responses are always minimised."""

    text: str
    is_maximised: bool
    constraints: Sequence[str]
    robust: RobustObjective | None

    @property
    def sign(self) -> int:
        return -1 if self.is_maximised else 1

    @property
    def label(self) -> str:
        if not self.robust:
            return self.text
        if (level := self.robust.level) is None:
            return f"mean of {self.text}"
        return f"{100 * (1 - level if self.is_maximised else level):.4g}% quantile of {self.text}"


def build_optimisation_report(
    objective: ObjectiveDescription, result: OptimisationResult, directory: Path
) -> TaskReport:
    space, runs, robust = result.surface.space, result.state.runs, objective.robust
    columns = robust.design_columns if robust else range(space.dimension)
    decoded = space.decode_columns(result.point[None])
    best = {space.names[column]: decoded[space.names[column]].tolist()[0] for column in columns}
    value, error = objective.sign * float(result.responses[0]), result.objective_error
    margins = dict(zip(objective.constraints, result.responses[1:].tolist(), strict=True))
    responses = get_responses(runs) * [objective.sign, *[1] * len(margins)]
    table = space.decode_columns(runs.points[runs.ok])
    header = [*table, objective.text, *(f"margin of {text}" for text in margins)]
    write_csv(
        directory / "evaluations.csv",
        header,
        zip(*(array.tolist() for array in (*table.values(), *responses.T)), strict=True),
    )
    location = ", ".join(f"{name}={format_cell(item)}" for name, item in best.items())
    is_feasible = not any(
        item.code == "constraint" and item.is_error for item in result.diagnostics
    )
    extreme = "highest" if objective.is_maximised else "lowest"
    answer = f"The {extreme} {objective.label} found is {value:.5g}"
    answer += f"{f' ± {error:.2g}' * bool(error)}, at {location}."
    caption = f"The emulator's {objective.label} along each parameter, through the best point."
    figures = [
        Figure(
            "slices",
            caption,
            partial(_draw_slices, objective, result, columns[:_MAX_PANELS]),
            (7.5, 2.6 * ((min(len(columns), _MAX_PANELS) + 3) // 4)),
        )
    ]
    if not robust:
        figures.append(
            Figure(
                "progress",
                "Each run, and the best feasible value so far.",
                partial(_draw_progress, objective, result),
                (7.5, 2.8),
            )
        )
    return TaskReport(
        answer=answer
        if is_feasible
        else f"No feasible point was found. The nearest is at {location}.",
        checks=[Check(item, _describe_diagnostic(item, objective)) for item in result.diagnostics],
        summary={
            "best": {
                "objective": value,
                "objective_error": error,
                "parameters": best,
                "constraints": margins,
                "feasible": is_feasible,
            }
        },
        tables=[
            Table("The best point", ["parameter", "value"], [list(item) for item in best.items()])
        ],
        notes=["Failed runs are avoided where they form a region, and are otherwise ignored."]
        * (not runs.ok.all()),
        figures=figures,
    )


def _describe_diagnostic(diagnostic: Diagnostic, objective: ObjectiveDescription) -> str:
    value, limit = diagnostic.value or 0.0, format_percent(diagnostic.threshold or 0.0)
    relation = "above" if diagnostic.is_error else "within"
    remedy = " Repeat it with a name= and a larger max_runs=." * diagnostic.is_error
    if diagnostic.code == "constraint":
        text = objective.constraints[diagnostic.details["index"] - 1]
        level = f" with probability {objective.robust.reliability:g}" if objective.robust else ""
        outcome = "does not hold" if diagnostic.is_error else "holds"
        return f"{text} {outcome}{level} (margin {value:.3g}).{remedy}"
    if diagnostic.code == "confirmation_error":
        return (
            f"At {diagnostic.details['count']} new runs of the best design, the emulator's error "
            f"is {format_percent(value)} of the outputs' standard deviation, {relation} "
            f"{limit}.{remedy}"
        )
    return (
        f"The value is that of solver runs at this point. The emulator predicts a further gain of "
        f"{format_percent(value)} of the runs' spread, {relation} {limit}.{remedy}"
    )


def _draw_progress(
    objective: ObjectiveDescription, result: OptimisationResult, figure: Any
) -> None:
    axes, runs = figure.subplots(), result.state.runs
    responses, numbers = get_responses(runs), 1 + np.flatnonzero(runs.ok)
    is_feasible, values = (responses[:, 1:] <= 0).all(axis=1), objective.sign * responses[:, 0]
    axes.plot(numbers[is_feasible], values[is_feasible], ".", color=COLOURS[0], label="run")
    if not is_feasible.all():
        axes.plot(
            numbers[~is_feasible], values[~is_feasible], "x", color=COLOURS[6], label="infeasible"
        )
    best = np.fmin.accumulate(np.where(is_feasible, responses[:, 0], np.nan))
    axes.step(numbers, objective.sign * best, where="post", color=COLOURS[1], label="best so far")
    axes.set(xlabel="run", ylabel=objective.text)
    figure.legend(loc="outside right upper")


def _draw_slices(
    objective: ObjectiveDescription, result: OptimisationResult, columns: Sequence[int], figure: Any
) -> None:
    surface, space, robust = (
        result.surface,
        result.surface.space.independent_space,
        objective.robust,
    )
    panels = figure.subplots(
        (len(columns) + 3) // 4, min(len(columns), 4), sharey=True, squeeze=False
    )
    for axes in panels.flat[len(columns) :]:
        axes.remove()
    for axes, column in zip(panels.flat, columns, strict=False):
        unit = np.tile(space.map_to_unit_cube(result.point), (60, 1))
        unit[:, column] = np.linspace(0.001, 0.999, len(unit))
        points = space.map_from_unit_cube(unit)
        if robust:
            scenarios = surface.space.map_from_unit_cube(
                sample_sobol(512, space.dimension, np.random.default_rng(0))
            )
            designs = unit[:, list(robust.design_columns)]
            mean, lower = (
                robust.predict_statistics(surface, designs, scenarios, bound) for bound in (0, 2)
            )
        else:
            mean, std = surface.predict_latent(points)
            lower = mean - 2 * std
        name, values, width = space.names[column], objective.sign * mean[:, 0], (mean - lower)[:, 0]
        abscissa = space.decode_columns(np.vstack([points, result.point]))[name]
        axes.fill_between(abscissa[:-1], values - width, values + width, alpha=0.25, lw=0)
        axes.plot(abscissa[:-1], values, ":", color=COLOURS[0])
        axes.plot(
            abscissa[:-1],
            np.where((mean[:, 1:] <= 0).all(axis=1), values, np.nan),
            color=COLOURS[0],
        )
        axes.plot(
            abscissa[-1:], [objective.sign * result.responses[0]], "*", ms=11, color=COLOURS[1]
        )
        axes.set_xlabel(name)
        if space.is_logarithmic[column]:
            axes.set_xscale("log")
    panels[0, 0].set_ylabel(objective.label)
