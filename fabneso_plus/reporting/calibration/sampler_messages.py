"""The messages for the diagnostics of TMCMC and ABC."""

from fabneso_plus.uq.core.diagnostics import Diagnostic

_TOLERANCE = (
    "The simulations are within a distance of {value:.3g} of the data, %s. The evidence is "
    "comparable only at the same tolerance."
)
# For each code, the statement of the check and the text that follows it on failure.
_MESSAGES = {
    "temperature": (
        "The tempering exponent reached {value:.2g}.",
        "The samples are not from the posterior. Check that noise_std is not far too small.",
    ),
    "autocorrelation": ("Autocorrelation is {value:.2f} (limit {limit:.2f}).", "Raise {name}=."),
    "sample_size": (
        "The effective sample size is {value:.0f} (minimum {limit:.0f}).",
        "Raise {size}=.",
    ),
    "abc_acceptance": (
        "After {level_count} levels the acceptance rate is {value:.1%}. ABC stops below "
        "{limit:.0%}, or when no distance is below the tolerance.",
        "The samples are collapsing onto the best fit: give noise_std for a deterministic solver.",
    ),
    "monte_carlo_error": (
        "The largest Monte Carlo error of a moment is {value:.2g} standard deviations "
        "(limit {limit:.2g}).",
        "Raise {size}=.",
    ),
    "half_difference": (
        "The two halves of the sample differ by {value:.2g} standard deviations "
        "(limit {limit:.2g}).",
        "Raise {size}=.",
    ),
    "abc_coverage": (
        "The 90% intervals cover {coverage:.0%} of the held-out simulations closest to the data, "
        "whose moments differ by {value:.2g} standard deviations (limit {limit:.2g}).",
        "The tolerance is too large. Raise n=, or fix the least influential parameters.",
    ),
    "abc_weighted": (
        "Importance weights correct the samples and the evidence for the tolerance {value:.3g}.",
        "",
    ),
    "abc_wide": (_TOLERANCE % "so the samples are wider than the exact posterior", ""),
    "abc_adjusted": (_TOLERANCE % "which regression adjustment corrects", ""),
    "emulator_widening": (
        "The emulator's error widens this posterior by a factor of {value:.2g}. The evidence and "
        "the fit use the inflated errors. gp_calibrate on this campaign adds runs to reduce them.",
        "",
    ),
}


def describe_diagnostic(diagnostic: Diagnostic, size_option: str = "n") -> str:
    """`size_option` is the option that gives the method more samples."""
    if diagnostic.code == "emulator_widening" and diagnostic.value == 1:
        return "This is the posterior of an emulator, whose error is small relative to the noise."
    (statement, remedy), details = _MESSAGES[diagnostic.code], diagnostic.details
    template = f"{statement} {remedy}" if diagnostic.is_error else statement
    name = "replicas" if details.get("is_noisy") else "n"
    return template.format(
        value=diagnostic.value, limit=diagnostic.threshold, name=name, size=size_option, **details
    )
