"""The report of a convergence study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fabneso_plus.reporting.tables import format_percent
from fabneso_plus.reporting.task_report import Check, Figure, Table, TaskReport
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, Severity, check_upper_limit
from fabneso_plus.uq.multi_fidelity.convergence import (
    ConvergenceAnalysis,
    ConvergenceEstimate,
    find_cheapest_level,
)

_MAX_FIGURES, _MAX_OUTPUTS_IN_ANSWER = 6, 3
# Without tolerance=, irregular convergence is only a warning below this relative error.
_NEGLIGIBLE_ERROR = 1e-4
_UNRELIABLE = "Its error estimate is enlarged, and may still be too small. Add finer levels."
_MESSAGES = {
    "asymptotic": "{name} is in the asymptotic range: its {term} is {order:.3g}, and the "
    "reference is {reference:.3g}.",
    "constant": "{name} is the same at the two finest levels, to rounding.",
    "unverified": "{name} converges, but these levels cannot show that it is in the asymptotic "
    "range. Add a level{remedy}.",
    "not_asymptotic": "{name} is not in the asymptotic range: its {term} is {order:.3g}{versus}. "
    + _UNRELIABLE,
    "oscillatory": "{name} oscillates between the levels, and is not extrapolated. " + _UNRELIABLE,
    "divergent": "{name} is not converging: refinement does not reduce its changes. " + _UNRELIABLE,
}


@dataclass(frozen=True)
class OutputConvergence:
    """One output's estimate, its `values` (levels, ...) and any coordinates of a profile."""

    estimate: ConvergenceEstimate
    values: FloatArray
    coordinates: FloatArray | None


def build_convergence_report(
    outputs: Mapping[str, OutputConvergence],
    levels: Mapping[str, tuple[float, float]],
    expression: str,
    analysis: ConvergenceAnalysis,
    tolerance: float | None,
    notes: Sequence[str],
) -> TaskReport:
    """`levels` has the value of `expression` and the run's seconds for each, coarsest first."""
    names, term = list(levels), "decay rate" if analysis.is_exponential else "order"
    estimates = {name: output.estimate for name, output in outputs.items()}
    worst = np.max([estimate.relative_errors for estimate in estimates.values()], axis=0)
    checks = [_check_behaviour(*item, analysis, tolerance) for item in estimates.items()]
    phrases = [
        f"{name}: {f'{term} {e.observed_order:.3g}' if e.observed_order > 0 else e.behaviour}, "
        f"error within {format_percent(e.gci)}"
        for name, e in list(estimates.items())[:_MAX_OUTPUTS_IN_ANSWER]
    ]
    answer, cheapest = f"At {names[-1]}, {'; '.join(phrases)}.", None
    if tolerance:
        index = find_cheapest_level(worst, tolerance)
        cheapest = None if index is None else names[index]
        message = f"No level is within tolerance={tolerance:g}. Add finer levels."
        if cheapest:
            message = f"The cheapest level within tolerance={tolerance:g} is {cheapest}."
            answer += f" {message}"
        checks.append(
            Check(check_upper_limit("discretisation_error", worst[-1], tolerance), message)
        )
    sizes = np.array([size for size, _ in levels.values()])
    output_rows = [
        [name, e.behaviour.replace("_", " "), e.observed_order, *_get_scalars(outputs[name]), e.gci]
        for name, e in estimates.items()
    ]
    level_rows = [
        [name, level, *map(float, (*levels[level], e.relative_errors[i], e.discrepancy_stds[i]))]
        for name, e in estimates.items()
        for i, level in enumerate(names)
    ]
    caption = "{} at each level, and the bounds on its relative error."
    return TaskReport(
        answer,
        summary={
            "outputs": {name: _summarise_output(output) for name, output in outputs.items()},
            "levels": [{"name": k, "size": size, "seconds": s} for k, (size, s) in levels.items()],
            "cheapest_level": cheapest,
        },
        notes=notes,
        tables=[
            Table(
                "Convergence",
                ["output", "behaviour", term, "finest", "extrapolated", "GCI"],
                output_rows,
            ),
            Table(
                "Levels",
                ["output", "level", expression, "seconds", "relative error", "discrepancy_std"],
                level_rows,
            ),
        ],
        figures=[
            Figure(
                f"convergence_{name}",
                caption.format(name),
                partial(
                    _draw_output, name, output, names, sizes, expression, analysis.is_exponential
                ),
            )
            for name, output in list(outputs.items())[:_MAX_FIGURES]
        ],
        checks=checks,
    )


def _get_scalars(output: OutputConvergence) -> list[float | None]:
    """Return the finest and the extrapolated value, or None for those of a profile."""
    if output.values[-1].size > 1:
        return [None, None]
    return [output.values[-1].item(), output.estimate.extrapolated.item()]


def _summarise_output(output: OutputConvergence) -> dict[str, Any]:
    estimate, shape = output.estimate, output.values.shape[1:]
    return {
        "observed_order": estimate.observed_order,
        "extrapolated": estimate.extrapolated.reshape(shape),
        "gci": estimate.gci,
        "behaviour": estimate.behaviour,
        "error": estimate.errors[-1].reshape(shape),
        "coordinates": output.coordinates,
        "relative_errors": estimate.relative_errors,
        "discrepancy_std": estimate.discrepancy_stds,
    }


def _check_behaviour(
    name: str, estimate: ConvergenceEstimate, analysis: ConvergenceAnalysis, tolerance: float | None
) -> Check:
    behaviour, order, reference = (
        estimate.behaviour,
        estimate.observed_order,
        estimate.reference_order,
    )
    severity: Severity = "info" if behaviour in ("asymptotic", "constant") else "error"
    is_negligible = estimate.gci <= min(tolerance or np.inf, _NEGLIGIBLE_ERROR)
    if behaviour == "unverified" or (severity == "error" and is_negligible):
        severity = "warning"
    message = _MESSAGES[behaviour].format(
        name=name,
        term="decay rate" if analysis.is_exponential else "order",
        order=order,
        reference=reference,
        versus=f", and the reference is {reference:.3g}" if reference > 0 else "",
        remedy="" if analysis.is_exponential else ", or give expected_order=",
    )
    return Check(Diagnostic(f"convergence_{behaviour}", severity, order, reference, name), message)


def _draw_output(
    name: str,
    output: OutputConvergence,
    level_names: Sequence[str],
    sizes: FloatArray,
    expression: str,
    is_exponential: bool,
    figure: Any,
) -> None:
    (left, right), estimate, values = figure.subplots(1, 2), output.estimate, output.values
    if values[-1].size == 1:
        left.errorbar(sizes, values.ravel(), estimate.errors.ravel(), fmt="o-", capsize=3)
        left.axhline(estimate.extrapolated.item(), color="grey", ls="--", label="extrapolated")
        left.set(xlabel=expression, ylabel=name)
    else:
        x = np.arange(values.shape[1]) if output.coordinates is None else output.coordinates
        for label, profile in zip(level_names, values.reshape(*values.shape[:2], -1), strict=True):
            left.plot(x, profile[:, 0], lw=1, label=label)
        left.set(xlabel="index" if output.coordinates is None else "coordinate", ylabel=name)
    left.legend()
    right.semilogy(sizes, np.maximum(estimate.relative_errors, 1e-16), "o-")
    right.set(
        xlabel=expression, ylabel="relative error", xscale="linear" if is_exponential else "log"
    )
    right.set_xticks(sizes, [f"{size:.3g}" for size in sizes])
    right.set_xticks([], minor=True)
