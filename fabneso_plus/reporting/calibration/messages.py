"""The messages for the diagnostics of gp_calibrate, laplace_calibrate and vbmc_calibrate."""

from fabneso_plus.reporting.calibration import sampler_messages
from fabneso_plus.uq.core.diagnostics import Diagnostic

_USE_SAMPLER = " Use gp_calibrate or tmcmc_calibrate, which assume no shape."

# For a diagnostic that compares a value with a threshold: the quantity.
_QUANTITIES = {
    "correction": "Shift of the moments by runs drawn from the posterior, in standard deviations",
    "gaussian_correction": "Shift of the Gaussian by importance weights, in standard deviations",
    "vbmc_correction": "Shift of PyVBMC's posterior by further runs, in standard deviations",
    "cross_validation_error": "Leave-one-out error",
    "uncertainty": "Emulator uncertainty in the log posterior",
    "shift": "Posterior shift in standard deviations",
    "unexplored_fraction": "Unexplored fraction",
    "boundary_fraction": "Posterior fraction at a failure boundary",
    "batch_error": "Standardised squared error of the last batch",
    "relative_variance": "Emulator variance over noise variance",
}
# For any other: a template, by code.
_TEMPLATES = {
    "run_budget": "The budget of {value:.0f} new points ended before the emulator was confirmed. "
    "Raise max_runs=; existing runs are reused.",
    "validation_count": "Only {value:.0f} of the latest runs validate the emulator inside the "
    "posterior; {threshold:.0f} are needed.",
    "steady_posterior": "Several consecutive batches left the posterior unchanged. The emulator "
    "averages over solver noise or roughness of {value:.2g} in the log likelihood.",
    "exhaustive_design": "Every plausible value of the integer parameters has been run.",
    "unresolved_modes": "The emulator cannot exclude further modes at {value:.0f} distant "
    "location(s). No run so far has found one.",
    "hessian_definiteness": "The Hessian is not positive definite: the data leave a combination "
    "of the parameters undetermined, or this is not a minimum.",
    "other_optimum": "Another optimum, at {point}, fits about as well, and there may be more."
    + _USE_SAMPLER,
    "mode_on_bound": "The optimum lies on a bound of {subject}, so the posterior is truncated "
    "there. Widen the range if the physics allows.",
}


def describe_diagnostic(diagnostic: Diagnostic) -> str:
    code = diagnostic.code
    if code in _QUANTITIES:
        text = f"{_QUANTITIES[code]} {diagnostic.value:.2g}"
        if diagnostic.is_error:
            return f"{text}, above the threshold {diagnostic.threshold:.2g}."
        if diagnostic.severity == "warning":
            return f"{text}, above {diagnostic.threshold:.2g}, so it needs the correction."
        return f"{text} (limit {diagnostic.threshold:.2g})."
    if template := _TEMPLATES.get(code):
        point = ", ".join(f"{name}={value:.4g}" for name, value in diagnostic.details.items())
        return template.format(point=point, **vars(diagnostic))
    return sampler_messages.describe_diagnostic(diagnostic, "max_runs")
