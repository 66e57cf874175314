"""The summary, checks and tables of a calibration, which are the same for every method."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from fabneso_plus.reporting.calibration.fields import (
    build_field_figure,
    describe_field,
    group_field_statistics,
)
from fabneso_plus.reporting.calibration.plots import build_corner_figure, build_fit_figures
from fabneso_plus.reporting.choices import build_choice_tables, compute_choice_probabilities
from fabneso_plus.reporting.task_report import Check, Table, TaskReport
from fabneso_plus.uq.calibration.posterior import Posterior, find_points_near_posterior
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic
from fabneso_plus.uq.core.observations import Observations
from fabneso_plus.uq.core.parameter_space import ParameterSpace

type _Statistics = Mapping[str, Mapping[str, Any]]

_MAX_PARAMETERS_IN_ANSWER = 6
# The keys of fit.<output> in summary.json, and the attributes of GoodnessOfFit that they store.
_FIT_KEYS = {
    "n_value": "value_count",
    "chi_square": "chi_square",
    "p_value": "p_value",
    "serial_correlation": "serial_correlation",
    "good": "is_good",
}


def build_calibration_report(
    posterior: Posterior,
    observations: Observations,
    space: ParameterSpace,
    failed_points: FloatArray,
    coordinates: Mapping[str, FloatArray],
    describe_diagnostic: Callable[[Diagnostic], str],
) -> TaskReport:
    """`failed_points` has shape (failed runs, parameters)."""
    statistics = {
        name: _summarise_samples(values, posterior.moment_errors[name])
        for name, values in posterior.samples.items()
    }
    points, marginals = posterior.stack_samples(space.names), space.independent_space
    fields = group_field_statistics(space, statistics)
    probabilities = compute_choice_probabilities(space, points)
    grouped = {
        *probabilities,
        *(name for item in space.fields for name in space.names[item.columns]),
    }
    statistics = {name: row for name, row in statistics.items() if name not in grouped}
    samples = {name: values for name, values in posterior.samples.items() if name in statistics}
    decoded = space.decode_columns(points)
    choices = {name: _summarise_choice(decoded[name], row) for name, row in probabilities.items()}
    parameters = statistics | choices | fields
    unit_samples = marginals.map_to_unit_cube(points)
    is_near = find_points_near_posterior(unit_samples, marginals.map_to_unit_cube(failed_points))
    fits = {
        name: {key: getattr(fit, attribute) for key, attribute in _FIT_KEYS.items()}
        for name, fit in posterior.fits.items()
    }
    parameter_rows = [[name, *row.values()] for name, row in statistics.items()]
    fit_rows = [[name, *row.values()] for name, row in fits.items()]
    parameter_header = [
        "parameter",
        "mean",
        "std",
        "5%",
        "median",
        "95%",
        "mean error",
        "std error",
    ]
    fit_header = ["output", "values", "min chi-square", "p-value", "serial correlation", "fits"]
    return TaskReport(
        answer=_describe_posterior(posterior, space, parameters),
        checks=[
            *(Check(result, describe_diagnostic(result)) for result in posterior.diagnostics),
            *_check_fits(posterior),
            *_check_failures(posterior, len(failed_points), int(is_near.sum())),
            *_check_bounds(space, unit_samples),
        ],
        summary={
            "parameters": parameters,
            "log_evidence": posterior.log_evidence,
            "log_evidence_error": posterior.log_evidence_error,
            "converged": posterior.converged,
            "fits_data": posterior.fits_data,
            "fit": fits,
            "failed_near_posterior": int(is_near.sum()),
            **posterior.details,
            "history": posterior.history,
        },
        tables=[
            *([Table("Posterior", parameter_header, parameter_rows)] if statistics else []),
            *build_choice_tables(probabilities),
            Table("Fit to the data", fit_header, fit_rows, on_terminal=False),
        ],
        figures=[
            *(build_field_figure(item, fields[item.name]) for item in space.fields),
            *([build_corner_figure(samples)] if samples else []),
            *build_fit_figures(posterior, observations, coordinates),
        ],
    )


def _summarise_samples(values: FloatArray, errors: FloatArray) -> dict[str, float]:
    q05, q50, q95 = np.quantile(values, [0.05, 0.5, 0.95]).tolist()
    return {
        "mean": values.mean(),
        "std": values.std(ddof=1),
        "q05": q05,
        "q50": q50,
        "q95": q95,
        "mean_error": errors[0],
        "std_error": errors[1],
    }


def _summarise_choice(values: Any, probabilities: Mapping[str, float]) -> dict[str, Any]:
    moments = {} if values.dtype == object else {"mean": values.mean(), "std": values.std(ddof=1)}
    return moments | {"probabilities": probabilities}


def _describe_parameter(name: str, statistics: Mapping[str, Any]) -> str:
    if probabilities := statistics.get("probabilities"):
        value = max(probabilities, key=probabilities.get)
        return f"{name} = {value} with probability {probabilities[value]:.2f}"
    return f"{name} = {_format_estimate(statistics['mean'], statistics['std'])}"


def _describe_posterior(
    posterior: Posterior, space: ParameterSpace, statistics: _Statistics
) -> str:
    parts = [describe_field(space, item, statistics[item.name]) for item in space.fields]
    parts += [
        _describe_parameter(name, statistics[name]) for name in space.names if name in statistics
    ]
    text = ", ".join(parts[:_MAX_PARAMETERS_IN_ANSWER])
    text += ", ..." if len(parts) > _MAX_PARAMETERS_IN_ANSWER else "."
    if math.isfinite(posterior.log_evidence):
        error = posterior.log_evidence_error
        text += f" The log evidence is {posterior.log_evidence:.2f}"
        text += f" +/- {error:.2f}." if error >= 0.005 else "."
    if not posterior.converged:
        return f"Not converged. Current estimate: {text}"
    return text if posterior.fits_data else f"The model cannot match the data. Best fit: {text}"


def _format_estimate(mean: float, std: float) -> str:
    """Round `mean` to the second significant digit of `std`."""
    if not (std > 0 and mean):
        return f"{mean:.6g} +/- {std:.2g}"
    digits = math.floor(math.log10(abs(mean))) - math.floor(math.log10(std)) + 2
    return f"{float(f'{mean:.{max(digits, 1)}g}'):.{max(digits, 6)}g} +/- {float(f'{std:.2g}'):g}"


def _check_fits(posterior: Posterior) -> Iterator[Check]:
    """Yield a check for each output that does not fit, or else for the lowest p-value."""
    results = [fit.check_residuals(name) for name, fit in posterior.fits.items()]
    if not (errors := [result for result in results if result.is_error]):
        worst = min(results, key=lambda result: result.value or 0.0)
        evidence = f"min p-value {worst.value:.2g}, above the threshold {worst.threshold:g}"
        yield Check(worst, f"The model fits the data: {evidence}.")
    for error in errors:
        fit = posterior.fits[str(error.subject)]
        if math.isnan(fit.chi_square):
            reason = "the simulations are all closer to one another than to the data"
        elif error.code == "fit_p_value":
            reason = f"chi-square {fit.chi_square:.4g}, expected about {fit.value_count}"
        else:
            reason = f"residual autocorrelation {error.value:.2f}, above {error.threshold:.2f}"
        message = f"The model does not fit the data of {error.subject}: {reason}."
        if posterior.converged and error is errors[-1]:
            message += (
                " The parameters may lie far outside their intervals. Check noise_std and the "
                "ranges, or allow for model error with discrepancy_std or discrepancy=gp."
            )
        yield Check(error, message)


def _check_failures(posterior: Posterior, failed_count: int, near_count: int) -> Iterator[Check]:
    diagnostic = Diagnostic("failed_near_posterior", "warning", near_count, 0)
    if near_count and posterior.details.get("includes_failure_region"):
        yield Check(
            diagnostic,
            f"{near_count} of the failed runs lie within or beside the posterior. They were left "
            "out of the fit, so the posterior is extrapolated wherever the solver always fails.",
        )
    elif near_count:
        yield Check(
            diagnostic,
            f"{near_count} of the failed runs lie within or beside the posterior, which excludes "
            "values at which the solver fails. If those values are plausible, the posterior and "
            "the evidence are biased. Random failures do not bias the posterior.",
        )
    elif failed_count:
        yield Check(diagnostic, "All failed runs lie far outside the posterior, and were excluded.")


def _check_bounds(space: ParameterSpace, unit_samples: FloatArray) -> Iterator[Check]:
    """Warn of a narrow marginal whose median is within about one std of a bound."""
    stds, medians = unit_samples.std(axis=0), np.median(unit_samples, axis=0)
    is_narrow = (stds < 0.1) & np.isfinite(space.bounds[1]) & ~space.is_integer
    is_at_bound = is_narrow & (np.minimum(medians, 1 - medians) < 1.1 * stds)
    if names := ", ".join(np.array(space.names)[is_at_bound]):
        message = f"The posterior is concentrated at a bound of {names}. Is the range too narrow?"
        yield Check(Diagnostic("posterior_at_bound", "warning", subject=names), message)
