"""LAMMPS's logs, the files of its `fix ave/*` commands, and its text dumps."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fabneso_plus.errors import InputError
from fabneso_plus.io.formats.text import NumberedLine, build_table, iterate_lines, split_comments
from fabneso_plus.io.numbers import is_number
from fabneso_plus.io.table import Table

LOG_SIGNATURE = r"^LAMMPS \(|^Per MPI rank memory allocation"
AVERAGE_SIGNATURE = (
    r"\A# (?:Time-averaged|Chunk-averaged|Histogrammed|Time-correlated) data for fix"
)
DUMP_SIGNATURE = r"\AITEM: (?:TIMESTEP|TIME|UNITS)$"
_THERMO_START = ("Per MPI rank memory allocation", "Memory usage per processor")
_MULTI_STEP = re.compile(r"-+ Step +(\d+) -+ CPU")

type ThermoRow = tuple[int, dict[str, str]]


def read_log(path: Path) -> Table:
    """Read the thermodynamic output of the runs since the last change of its columns.

    A run replaces earlier rows from its first step on, as after `reset_timestep` or a restart.
    """
    names, lines, steps = list[str](), list[NumberedLine](), list[float]()
    for number, row in _iterate_thermo_rows(path):
        if list(row) != names:
            names, lines, steps = list(row), [], []
        if "Step" in row:
            while steps and steps[-1] >= float(row["Step"]):
                del steps[-1], lines[-1]
            steps.append(float(row["Step"]))
        lines.append((number, " ".join(row.values())))
    if not lines:
        raise InputError(f"{path} has no thermodynamic output.")
    table = build_table(path, names, lines)
    return replace(table, coordinate_column=table.find_column("Step"))


def _iterate_thermo_rows(path: Path) -> Iterator[ThermoRow]:
    """Yield the rows of the styles one, custom, multi and yaml, and skip other messages."""
    names, is_in_run = list[str](), False
    multi_row: ThermoRow | None = None
    for number, text in iterate_lines(path):
        if text.startswith(_THERMO_START):
            names, is_in_run, multi_row = [], True, None
            continue
        if not is_in_run or text.startswith("WARNING") or text == "---":
            continue
        step, is_in_run = _MULTI_STEP.match(text), not text.startswith("Loop time of")
        if multi_row and (step or not is_in_run):
            yield multi_row
        cells = _split_cells(text)
        if step:
            multi_row = number, {"Step": step[1]}
        elif multi_row:
            pairs = re.findall(r"(\S+) *= *(\S+)", text) if len(cells) % 3 == 0 else []
            multi_row[1].update(pair for pair in pairs if is_number(pair[1]))
        elif not names or (cells[0] in ("Step", "Time") and not any(map(is_number, cells))):
            names = cells
        elif len(cells) == len(names) and all(map(is_number, cells)):
            yield number, dict(zip(names, cells, strict=True))
    if is_in_run:
        raise InputError(f"{path} is truncated: its last run has no 'Loop time' line.")


def _split_cells(text: str) -> list[str]:
    if yaml_list := re.fullmatch(r"(?:keywords:|-) \[(.*)\]", text):
        return re.sub("[,']", " ", yaml_list[1]).split()
    return text.split()


def read_averages(path: Path) -> Table:
    """Read a `fix ave/*` file. In a file of blocks, TimeStep is appended as the last column."""
    comments, lines = split_comments(path)
    names = comments[-1].lstrip("#").split()
    if not any(re.search(r"Number-of-\w+", text) for text in comments):
        return replace(build_table(path, names, lines), coordinate_column=0)
    remaining, blocks = iter(lines), []
    for number, text in remaining:
        if not (match := re.match(r"(\d+) +(\d+)\b", text)):
            raise InputError(f"{path}, line {number}: expected a time step and a row count.")
        blocks.append(_read_block(path, remaining, match[1], int(match[2])))
    return _join_blocks(path, names, blocks)


def read_dump(path: Path) -> Table:
    """Read a dump of atoms, sorted by id, with TimeStep appended as the last column."""
    remaining, names, blocks, step, count = iterate_lines(path), list[str](), [], "0", 0
    for _, text in remaining:
        if text == "ITEM: TIMESTEP":
            step = next(remaining, (0, step))[1]
        elif text.startswith("ITEM: NUMBER OF"):
            count = int(next(remaining, (0, "0"))[1])
        elif text.startswith(("ITEM: ATOMS", "ITEM: ENTRIES")):
            names, block = text.split()[2:], _read_block(path, remaining, step, count)
            if "id" in names:
                ids = [float(row.split()[names.index("id")]) for _, row in block]
                block = [block[index] for index in np.argsort(ids)]
            blocks.append(block)
    return _join_blocks(path, names, blocks)


def _read_block(
    path: Path, remaining: Iterator[NumberedLine], step: str, row_count: int
) -> list[NumberedLine]:
    block = [(n, f"{text} {step}") for n, text in itertools.islice(remaining, row_count)]
    if len(block) < row_count:
        raise InputError(f"{path} is truncated within the time step {step}.")
    return block


def _join_blocks(path: Path, names: list[str], blocks: list[list[NumberedLine]]) -> Table:
    table = build_table(path, [*names, "TimeStep"], [line for block in blocks for line in block])
    indices = np.repeat(np.arange(len(blocks)), list(map(len, blocks)))
    return replace(table, coordinate_column=len(names), block_indices=indices)
