"""The outcome of one check on a result, as numbers. `reporting` turns it into a message."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

type Severity = Literal["info", "warning", "error"]


@dataclass(frozen=True)
class Diagnostic:
    """One check on a result.

    Attributes:
        code: What was checked, in snake case, such as ``cross_validation_error``.
        severity: "info" for a passed check, "warning" for a caveat, and "error" for a failed
            check, which makes the command exit with status 1.
        value: The measured quantity, if the check has one.
        threshold: The limit that `value` was compared with.
        subject: The output or parameter that was checked, if it is a single one.
        details: Further numbers and names that the message needs.
    """

    code: str
    severity: Severity
    value: float | None = None
    threshold: float | None = None
    subject: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_error(self) -> bool:
        return self.severity == "error"


def check_upper_limit(
    code: str, value: float, threshold: float, subject: str | None = None, **details: Any
) -> Diagnostic:
    """Return a passed check if `value` is at most `threshold`, else an error. NaN is an error."""
    severity: Severity = "info" if value <= threshold else "error"
    return Diagnostic(code, severity, float(value), threshold, subject, details)


def has_errors(diagnostics: Iterable[Diagnostic]) -> bool:
    return any(diagnostic.is_error for diagnostic in diagnostics)
