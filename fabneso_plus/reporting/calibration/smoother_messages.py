"""The messages for the diagnostics of smoother_calibrate."""

from fabneso_plus.reporting.calibration import messages
from fabneso_plus.uq.core.diagnostics import Diagnostic

_TEMPLATES = {
    "ensemble_shift.info": "The last round moved the mean by {value:.2g} standard deviations "
    "(limit {threshold:g}).",
    "ensemble_shift.error": "The last round moved the mean by {value:.2g} standard deviations, "
    "above the threshold {threshold:g}. Raise max_runs=.",
    "linearization_error.info": "The linear model's leave-one-out error is {value:.2g} noise "
    "standard deviations (limit {threshold:g}).",
    "linearization_error.error": "The linear model's leave-one-out error is {value:.2g} noise "
    "standard deviations, above the threshold {threshold:g}, so the posterior uses little of the "
    "data's precision. Raise max_runs=; if the solver is nonlinear across the posterior, use "
    "gp_calibrate or tmcmc_calibrate.",
    "inflated_posterior.warning": "The linear model's error, {value:.2g} noise standard "
    "deviations, is counted as noise, so the posterior is wider than the exact one.",
    "ensemble_failed.error": "Only {value:.0f} points of the last round succeeded, and "
    "{threshold:.0f} are needed. The solver fails across the posterior.",
}


def describe_diagnostic(diagnostic: Diagnostic) -> str:
    template = _TEMPLATES.get(f"{diagnostic.code}.{diagnostic.severity}")
    return (
        template.format(**vars(diagnostic))
        if template
        else messages.describe_diagnostic(diagnostic)
    )
