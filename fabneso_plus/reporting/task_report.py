"""What a task returns, from which the terminal output, summary.json and report.html are made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fabneso_plus.uq.core.diagnostics import Diagnostic

if TYPE_CHECKING:
    import matplotlib.figure


@dataclass(frozen=True)
class Table:
    """Rows of text and numbers. Numbers are shown to four digits, and None or NaN as a dash.

    Attributes:
        bars: The columns whose values, from 0 to 1, are also drawn as bars.
        on_terminal: Whether it is printed as well as put in the report.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    bars: Sequence[int] = ()
    on_terminal: bool = True


@dataclass(frozen=True)
class Figure:
    """A plot, saved as <name>.png. `draw` fills an empty figure of `size` inches.

    Labels may contain user input, so mathtext is disabled in them.
    """

    name: str
    caption: str
    draw: Callable[[matplotlib.figure.Figure], object]
    size: tuple[float, float] = (7.5, 3.4)


@dataclass(frozen=True)
class Check:
    """A diagnostic, with the sentences that say what was checked and, if it failed, the remedy."""

    diagnostic: Diagnostic
    message: str


@dataclass(frozen=True)
class TaskReport:
    """A task's result.

    Attributes:
        answer: The result in a sentence or two.
        summary: The task's own keys of summary.json; arrays and NaN are fine. It may also replace
            `runs`, `new_runs`, `failed` and `rounds`, which are otherwise counted for it.
        notes: What else the user must know, such as what was done about failed runs.
    """

    answer: str
    summary: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    tables: Sequence[Table] = ()
    figures: Sequence[Figure] = ()
    checks: Sequence[Check] = ()

    @property
    def is_sound(self) -> bool:
        """If not, the command exits with status 1."""
        return not any(check.diagnostic.is_error for check in self.checks)

    @property
    def verdict(self) -> str:
        """The messages of the failed checks or, if there is none, of those that passed."""
        severity = "info" if self.is_sound else "error"
        return " ".join(c.message for c in self.checks if c.diagnostic.severity == severity)

    @property
    def warnings(self) -> list[str]:
        return [c.message for c in self.checks if c.diagnostic.severity == "warning"]
