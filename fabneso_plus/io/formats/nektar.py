"""The text files of Nektar++'s filters."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from fabneso_plus.errors import InputError
from fabneso_plus.io.formats.text import (
    NumberedLine,
    build_table,
    find_time_blocks,
    iterate_lines,
    split_comments,
)
from fabneso_plus.io.table import Table

HISTORY_SIGNATURE = r"\A# History data for variables \("
ELECTROGRAM_SIGNATURE = r"\A# Electrogram data for variables \("
ENERGY_1D_SIGNATURE = r"\A##\n## Time = "
SERIES_SIGNATURE = "|".join(
    [
        r"\A# Time {2,}Kinetic energy",  # Energy
        r"\A# Time, +(?:Fourier Mode, +)?Energy *\n[^,;\n]*$",  # ModalEnergy
        r"\A# Time {2,}.* (?:length|area|volume) +\d\S* *$",  # Mean
        r"\A# Forces (?:and moments )?acting on bodies",  # AeroForces, AeroForcesSPM, MovingBody
        r"\A#Time C\[.*_integral *$",  # Integral
        r"\ATime \w+_L2 \w+_Linf\b",  # Error
    ]
)


def read_series(path: Path) -> Table:
    """Read a filter's time series. Rows that share a time are its Fourier modes or planes."""
    comments, lines = split_comments(path, "#T")
    header = next((text for text in comments if re.match(r"#? *Time\b", text)), "").lstrip("# ")
    header = re.sub(r" +(?:length|area|volume) +\d\S*$", "", header)
    names = re.split(r", *| {2,}", header) if re.search(",|Kinetic", header) else header.split()
    table = build_table(path, names, lines)
    return replace(table, coordinate_column=0, block_indices=find_time_blocks(table.get_column(0)))


def read_history_points(path: Path) -> Table:
    """Read HistoryPoints or CellHistoryPoints, with a block of points for each time."""
    comments, lines = split_comments(path)
    match = re.search(r"variables \(:?(.*?),?\)", comments[0])
    names = match[1].split(",") if match else []
    point_count = sum(bool(re.match(r"#\s+\d+\s", text)) for text in comments)
    if not (lines and point_count) or len(lines) % point_count or not _ends_with_newline(path):
        raise InputError(f"{path} is truncated within a time step.")
    return replace(
        build_table(path, ["Time", *names], lines),
        coordinate_column=0,
        block_indices=np.arange(len(lines)) // point_count,
        column_groups={"": np.array(1)} if len(names) == 1 else {},
    )


def read_electrogram(path: Path) -> Table:
    """Read Electrogram, with a column for each point."""
    table = build_table(path, (), split_comments(path)[1])
    indices = np.arange(1, table.column_count)
    names = ("Time", *(f"point_{index - 1}" for index in indices))
    return replace(table, names=names, coordinate_column=0, column_groups={"": indices})


def read_energy_1d(path: Path) -> Table:
    """Read Energy1D, with a block for each time of all elements' orthogonal coefficients."""
    lines, time, element = list[NumberedLine](), "nan", "nan"
    for number, text in iterate_lines(path):
        if text.startswith("## Time"):
            time = text.split()[-1]
        elif text.startswith("# Element"):
            element = text.split()[2]
        elif not text.startswith("#"):
            lines.append((number, f"{time} {element} {text}"))
    table = build_table(path, ("Time", "Element", "Coefficient"), lines)
    blocks = find_time_blocks(table.get_column(0))
    return replace(
        table, coordinate_column=0, block_indices=blocks, column_groups={"": np.array(2)}
    )


def _ends_with_newline(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-1, 2)
        return path.suffix == ".gz" or file.read() == b"\n"
