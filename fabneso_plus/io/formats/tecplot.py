"""Tecplot's ASCII format, with ordered or finite-element zones of nodal values."""

import math
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fabneso_plus.errors import InputError
from fabneso_plus.io.formats.text import find_time_blocks, open_text
from fabneso_plus.io.numbers import parse_float
from fabneso_plus.io.table import Table

SIGNATURE = r"(?i:\A(?:\s*(?:#|title\s*=|filetype\s*=).*\n)*\s*variables\s*=)"
_DATA_LINE = re.compile(r"^[ \t]*(?:[-+]?\.?\d|-?nan\b)", re.MULTILINE | re.IGNORECASE)
_UNSUPPORTED = re.compile(r"CELLCENTERED|VARSHARELIST|PASSIVEVARLIST|FEPOLY|\bD\s*=\s*\(", re.I)


def read_tecplot(path: Path) -> Table:
    """Join the zones' nodes. Several zones add the columns Zone and, if given, SolutionTime."""
    with open_text(path) as file:
        text = re.sub(r"(?im)^[ \t]*(?:#|title\s*=|(?:dataset|var)auxdata\b).*$", "", file.read())
    header, *zones = re.split(r"(?im)^[ \t]*zone\b", text)
    if not zones:
        header, data = _split_at_data(header)
        zones = [f"\n{data}"]
    declaration = re.split(r"(?i)variables\s*=", header, maxsplit=1)[1]
    names = [a or b for a, b in re.findall(r'"([^"]*)"|([^\s,"]+)', declaration)]
    blocks, times = zip(*(_read_zone(path, zone, len(names)) for zone in zones), strict=True)
    values, sizes = np.vstack(blocks), list(map(len, blocks))
    block_indices = coordinate_column = None
    if len(zones) > 1:
        names.append("Zone")
        values = np.column_stack([values, np.repeat(np.arange(len(zones)), sizes)])
    if len(set(times)) > 1 and not np.isnan(times).any():
        names.append("SolutionTime")
        values = np.column_stack([values, np.repeat(times, sizes)])
        block_indices, coordinate_column = find_time_blocks(values[:, -1]), len(names) - 1
    rows = list(range(1, len(values) + 1))
    return Table(path, tuple(names), [], values, rows, coordinate_column, block_indices)


def _split_at_data(text: str) -> tuple[str, str]:
    match = _DATA_LINE.search(text)
    start = match.start() if match else len(text)
    return text[:start], text[start:]


def _read_zone(path: Path, zone: str, variable_count: int) -> tuple[NDArray[np.float64], float]:
    """Return the values, shape (nodes, variables), and the solution time or NaN."""
    header, data = _split_at_data(zone)
    header = re.sub(r'"[^"]*"', '""', header)
    if unsupported := _UNSUPPORTED.search(header):
        raise InputError(f"{path} uses {unsupported[0]}. Write every variable at the nodes.")
    settings = dict(re.findall(r"(\w+)\s*=\s*([^\s,]+)", header.upper()))
    tokens = list[str]()
    for token in re.split(r"(?im)^[ \t]*(?:text|geometry)\b", data)[0].replace(",", " ").split():
        count, _, number = token.rpartition("*")
        tokens += [number] * int(count or 1)
    node_count = int(settings.get("N") or settings.get("NODES") or 0)
    has_connectivity = node_count > 0
    if not node_count and settings.keys() & {"I", "J", "K"}:
        node_count = math.prod(int(settings.get(axis, 1)) for axis in "IJK")
    node_count = node_count or max(len(tokens) // variable_count, 1)
    size = node_count * variable_count
    if len(tokens) < size or (len(tokens) > size and not has_connectivity):
        raise InputError(
            f"{path} has a zone of {len(tokens)} numbers, where {node_count} nodes of "
            f"{variable_count} variables need {size}."
        )
    values = np.array(list(map(parse_float, tokens[:size])))
    if not (packing := settings.get("DATAPACKING") or settings.get("F")):
        # Tecplot's default changed from POINT to BLOCK, so the lines' lengths decide.
        lines = data.replace(",", " ").strip().split("\n")[:node_count]
        lengths = {len(line.split()) for line in lines}
        packing = "POINT" if lengths == {variable_count} else "BLOCK"
    is_block = "BLOCK" in packing
    rows = values.reshape(variable_count, -1).T if is_block else values.reshape(node_count, -1)
    return rows, parse_float(settings.get("SOLUTIONTIME", "nan"))
