"""The tables that OpenFOAM's function objects write under postProcessing/."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from fabneso_plus.errors import InputError
from fabneso_plus.io.formats.text import (
    NumberedLine,
    build_table,
    find_time_blocks,
    split_comments,
)
from fabneso_plus.io.table import Table

PROBES_SIGNATURE = r"\A# Probe 0 \("
# A padded Time heading, or a Time heading above parenthesised vectors.
SERIES_SIGNATURE = r"^# Time {2,}\t|^# *Time\b.*\n\s*[\d.e+-]+\s.*\(-?\d\S* -?\d"
COMPONENT_NAMES = {
    3: ("x", "y", "z"),
    6: ("xx", "xy", "xz", "yy", "yz", "zz"),
    9: ("xx", "xy", "xz", "yx", "yy", "yz", "zx", "zy", "zz"),
}
# A word or a parenthesised list, either of which may hold one nested level of parentheses.
_ITEM = re.compile(r"[^\s(]*\((?:[^()]|\([^()]*\))*\)[^\s(]*|\S+")
_LABEL_OR_PARENTHESIS = re.compile(r"(\b[A-Za-z]\w*\([A-Za-z]\S*\))|[()]")


def read_probes(path: Path) -> Table:
    """Read `probes`. With no column named, its shape is (times, probes[, components])."""
    comments, lines = split_comments(path)
    probe_count = sum(bool(re.match(r"# Probe \d+ \(", text)) for text in comments)
    headings = ["Time", *(f"probe_{index}" for index in range(probe_count))]
    table = _build_flat_table(path, headings, lines)
    indices = np.arange(1, table.column_count).reshape(probe_count, -1)
    group = indices[:, 0] if indices.shape[1] == 1 else indices
    return replace(table, column_groups={**table.column_groups, "": group})


def read_series(path: Path) -> Table:
    """Read forces, force coefficients, field values, residuals and the like."""
    comments, lines = split_comments(path)
    header = next(text for text in reversed(comments) if re.match(r"# *Time\b", text))
    table = _build_flat_table(path, _ITEM.findall(header.lstrip("#")), lines)
    return replace(table, block_indices=find_time_blocks(table.get_column(0)))


def _build_flat_table(path: Path, headings: list[str], lines: list[NumberedLine]) -> Table:
    """Give each component of a vector a column of its own."""
    items = _ITEM.findall(lines[0][1]) if lines else headings
    if len(items) != len(headings):
        raise InputError(
            f"{path}, line {lines[0][0]}: {len(items)} entries below {len(headings)} headings."
        )
    names, groups = list[str](), {}
    for heading, item in zip(headings, items, strict=True):
        quantities = _split_quantities(heading, item) if item.startswith("(") else {heading: []}
        for quantity, components in quantities.items():
            if components:
                groups[quantity] = len(names) + np.arange(len(components))
            names += components or [quantity]
    table = build_table(
        path, names, [(number, _remove_parentheses(text)) for number, text in lines]
    )
    return replace(table, coordinate_column=0, column_groups=groups)


def _remove_parentheses(text: str) -> str:
    """Remove the parentheses around numbers, but not those of a label such as mag(U)."""
    return _LABEL_OR_PARENTHESIS.sub(lambda match: match[1] or " ", text)


def _split_quantities(heading: str, item: str) -> dict[str, list[str]]:
    """Return the component names of each vector or tensor in the parenthesised `item`."""
    size = len(_remove_parentheses(item).split())
    prefix, _, inner = heading.removesuffix(")").partition("(")
    words = inner.replace(",", " ").split()
    if not prefix and len(words) == size:  # (total_x total_y total_z)
        return {words[0].rpartition("_")[0] or heading: words}
    quantities = [heading]
    if item.startswith("((") and words:  # forces(pressure viscous)
        quantities, size = [f"{prefix}_{word}" for word in words], size // len(words)
    suffixes = COMPONENT_NAMES.get(size, tuple(map(str, range(size))))
    return {name: [f"{name}_{suffix}" for suffix in suffixes] for name in quantities}
