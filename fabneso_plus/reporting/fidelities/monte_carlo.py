"""The report of a Monte Carlo estimate of each output's mean."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fabneso_plus.reporting.tables import format_percent
from fabneso_plus.reporting.task_report import Check, Figure, Table, TaskReport
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic
from fabneso_plus.uq.multi_fidelity.monte_carlo import MeanEstimate, MonteCarloResult

_MAX_FIGURES, _MAX_PLOTTED_COLUMNS, _MAX_OUTPUTS_IN_ANSWER = 6, 4, 4


def build_monte_carlo_report(
    result: MonteCarloResult,
    fidelity_names: Sequence[str],
    max_cost: float,
    coordinates: Mapping[str, FloatArray],
) -> TaskReport:
    outputs, rows, phrases = {}, [], []
    for name, estimate in result.estimates.items():
        mean, error, half_width = estimate.mean, estimate.mean_error, estimate.half_width
        variance = (error**2).sum()
        gain = float((estimate.std**2).sum() / max_cost / variance) if variance else None
        outputs[name] = {
            "mean": mean,
            "mean_error": error,
            "mean_interval": [mean - half_width, mean + half_width],
            "std": estimate.std,
            "variance_reduction": gain,
            "correlations": dict(zip(fidelity_names, estimate.correlations, strict=True)),
        }
        index = np.unravel_index(error.argmax(), error.shape)
        label = f"{name}[{', '.join(map(str, index))}]" if index else name
        rows.append([label, *(float(array[index]) for array in (mean, error, estimate.std)), gain])
        phrases.append(f"{label} = {mean[index]:.6g} +/- {error[index]:.2g}")
    profiles = {name: estimate for name, estimate in result.estimates.items() if estimate.mean.ndim}
    header = ["output", "mean", "standard error", "std", "variance reduction"]
    tables = [Table("Means", header, rows)]
    if len(fidelity_names) > 1:
        correlations = [
            [name, *e.correlations[:-1].tolist()] for name, e in result.estimates.items()
        ]
        title = f"Correlation with {fidelity_names[-1]}, in {result.pilot_count} pilot samples"
        tables.append(Table(title, ["output", *fidelity_names[:-1]], correlations))
    caption = "The mean of {} with its 95% confidence interval (dark), and one std (light)."
    method = (
        "The standard errors are from a jackknife over independently scrambled Sobol sequences."
    )
    return TaskReport(
        f"Mean and standard error: {'; '.join(phrases[:_MAX_OUTPUTS_IN_ANSWER])}.",
        summary={"outputs": outputs, "pilot_samples": result.pilot_count},
        notes=["For a profile, the value with the largest standard error is shown."]
        * bool(profiles),
        tables=tables,
        figures=[
            Figure(
                f"mean_{name}",
                caption.format(name),
                partial(_draw_mean, name, e, coordinates.get(name)),
            )
            for name, e in list(profiles.items())[:_MAX_FIGURES]
        ],
        checks=[
            Check(Diagnostic("standard_error", "info"), method),
            *(Check(d, _describe_failures(d)) for d in result.diagnostics),
        ],
    )


def _describe_failures(diagnostic: Diagnostic) -> str:
    return (
        f"Up to {format_percent(diagnostic.value or 0)} of the samples failed and were left out. "
        "If failures depend on the parameters, the mean is biased, and its standard error does "
        "not show it. Fix the solver or narrow the ranges."
    )


def _draw_mean(name: str, estimate: MeanEstimate, grid: FloatArray | None, figure: Any) -> None:
    axes = figure.subplots()
    x = np.arange(len(estimate.mean)) if grid is None else grid
    arrays = (estimate.mean, estimate.half_width, estimate.std)
    columns = (array.reshape(len(x), -1).T[:_MAX_PLOTTED_COLUMNS] for array in arrays)
    for mean, half_width, std in zip(*columns, strict=True):
        colour = axes.plot(x, mean, lw=1)[0].get_color()
        axes.fill_between(x, mean - std, mean + std, color=colour, alpha=0.12, lw=0)
        axes.fill_between(x, mean - half_width, mean + half_width, color=colour, alpha=0.45, lw=0)
    axes.set(xlabel="index" if grid is None else "coordinate", ylabel=name)
