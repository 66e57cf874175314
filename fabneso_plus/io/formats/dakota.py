"""Dakota's annotated tabular files."""

from dataclasses import replace
from pathlib import Path

from fabneso_plus.io.formats.text import build_table, split_comments
from fabneso_plus.io.table import Table

SIGNATURE = r"\A%(?:eval_id|interface|mcmc_id)\s"
_IDENTIFIERS = ("eval_id", "interface", "mcmc_id")


def read_tabular(path: Path) -> Table:
    """Read the identifiers, variables and responses, which stand in that order."""
    comments, lines = split_comments(path, "%")
    names = comments[0].removeprefix("%").split()
    identifiers = tuple(index for index, name in enumerate(names) if name in _IDENTIFIERS)
    table = build_table(path, names, lines)
    return replace(table, identifier_columns=identifiers, ends_with_responses=True)
