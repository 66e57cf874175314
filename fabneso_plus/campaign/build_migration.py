"""The format-1 migration of builds/, whose early digests omit a solver's dependencies."""


def migrate_format_1_builds(stored: list[int], current: int, programs_only: int) -> list[int]:
    """Return the digests to store for a machine. The first is the one in its run keys.

    A stored `programs_only` digest keeps its runs valid. `current`, which also covers libraries
    and external files, is stored after it, so that a later change to those invalidates them.
    """
    if stored[-1:] == [current]:
        return stored
    return [*stored, current] if stored == [programs_only] else [current]
