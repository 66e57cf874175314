"""User-facing exceptions and their exit statuses."""

from collections.abc import Iterable


class FabNESOError(Exception):
    """Base class of errors whose message names the cause and how to fix it."""

    exit_status = 1


class InputError(FabNESOError, ValueError):
    """A request, config or file is invalid."""

    exit_status = 2


class MethodError(FabNESOError):
    """The runs completed, but the method cannot compute a valid result from them."""


class RemoteError(FabNESOError):
    """A machine could not be reached, or refused a command."""


class OutputError(FabNESOError):
    """A run's output is missing, corrupt or incomplete. Only that run fails."""


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Return a sentence that names the closest match among `known`, or else lists them."""
    import difflib

    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"Known: {', '.join(by_lower_case.values()) or 'none'}."
