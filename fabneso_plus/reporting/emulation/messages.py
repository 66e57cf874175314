"""The messages for the diagnostics of emulators, their designs and their sensitivity indices."""

from collections.abc import Iterable

from fabneso_plus.reporting.tables import format_percent
from fabneso_plus.reporting.task_report import Check
from fabneso_plus.uq.core.diagnostics import Diagnostic

# By code: the message, and the remedy that follows it for an error.
_TEMPLATES = {
    "constant_outputs": ("Every output is constant over the runs.", ""),
    "no_predictive_skill": (
        "No output is predicted better than by its mean: the lowest relative cross-validation "
        "error is {value}, for {subject}.",
        "Increase n=.",
    ),
    "cross_validation_error": (
        "The relative cross-validation error is at most {value} (for {subject}), and 95% "
        "intervals cover at least {coverage:.0%} of the held-out values.",
        "",
    ),
    "predicted_error": (
        "The emulator predicts a relative error of {value} for {subject} at new points. The "
        "design has gaps, so cross-validation cannot confirm this.",
        "",
    ),
    "sensitivity_emulator_error": (
        "The relative emulator error of {subject} is {value}, {relation} the threshold "
        "{threshold}, so {unexplained} of its variance is in no index.",
        "Increase n=, or remove {subject} from outputs=.",
    ),
    "confirmation_error": (
        "At {count} fresh runs, drawn from the answer, the relative error was {value}, {relation} "
        "the threshold {threshold}.",
        "Increase n=, or try emulator=auto.",
    ),
    "effect_count": (
        "Every parameter has at least {number:.0f} elementary effects.",
        "Failed runs leave {subject} too few: narrow the ranges to where the solver succeeds.",
    ),
    "sampling_error": ("The indices of {subject} have a sampling error of {value}.", ""),
    "design_tolerance": (
        "The final error {value} is {relation} the tolerance {threshold}.",
        "Increase n= to continue.",
    ),
    "failure_region": (
        "The solver fails in one region, about {value} of the prior, where the emulator only "
        "extrapolates. Statistics over the prior include it.",
        "The threshold is {threshold}: narrow the ranges to where the solver succeeds.",
    ),
    "optimistic_validation": (
        "For {names}, held-out runs are much easier to predict than new points, as on a grid or "
        "near an unsampled steep edge. The error given is the emulator's own prediction, and its "
        "intervals are not validated there. Increase n= to fill the gaps.",
        "",
    ),
    "minor_values": (
        "At {count} very small values of {subject}, the first at flat index {index}, the relative "
        "error is above {threshold}, so their statistics are unreliable. They look like rounding "
        "noise or a far tail; if they matter, make them an output of their own.",
        "",
    ),
    "large_error": (
        "The relative error is above {threshold} for {nrmse}. Unless that is the solver's own "
        "noise, increase n=, or try emulator=auto.",
        "",
    ),
}


def build_checks(diagnostics: Iterable[Diagnostic]) -> list[Check]:
    return [Check(diagnostic, _describe_diagnostic(diagnostic)) for diagnostic in diagnostics]


def _describe_diagnostic(diagnostic: Diagnostic) -> str:
    message, remedy = _TEMPLATES[diagnostic.code]
    value, details = diagnostic.value or 0.0, diagnostic.details
    errors = details.get("nrmse", {})
    return (f"{message} {remedy}" if diagnostic.is_error else message).format(
        subject=diagnostic.subject,
        value=format_percent(value),
        threshold=f"{100 * (diagnostic.threshold or 0):.4g}%",
        relation="above" if diagnostic.is_error else "within",
        unexplained=format_percent(min(value, 1) ** 2),
        number=value,
        count=details.get("count"),
        index=details.get("index"),
        coverage=details.get("coverage"),
        names=", ".join(details.get("names", ())),
        nrmse=", ".join(f"{name} ({error:.0%})" for name, error in errors.items()),
    )
