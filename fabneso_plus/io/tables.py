"""Read a table in a known format, or else as solvers, spreadsheets and people write them."""

import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fabneso_plus.errors import InputError
from fabneso_plus.io.formats import array_files, lammps, workbook
from fabneso_plus.io.formats.registry import find_table_reader
from fabneso_plus.io.formats.text import open_text, read_head
from fabneso_plus.io.table import Table
from fabneso_plus.io.table_layout import TableLayout, count_filled_columns, find_layout

__all__ = ["MAX_FILE_BYTES", "Table", "read_table"]

MAX_FILE_BYTES = 500_000_000
# Titles and headers must be within this many lines. Three times as many determine the layout.
_HEADER_LINE_COUNT = 40
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")


def read_table(
    path: Path,
    *,
    positional: bool = False,
    by_step: bool = False,
    sheet: str | None = None,
    anchor: str | None = None,
) -> Table:
    """Read a table, with or without a header and a title above that.

    Args:
        positional: Whether the row index is significant. A row of empty cells is then a row of
            missing values; otherwise it is skipped.
        by_step: Whether rows are the steps of a filter, of which even the first or last may
            have no observation. In a single column, an empty line is then such a step.
        sheet: The worksheet of a workbook; by default the first.
        anchor: In a file of named arrays, the array whose length is the row count.
    """
    if not path.is_file():
        raise InputError(f"The file {path} does not exist.")
    try:
        head = read_head(path)
        if workbook.is_workbook(path, head):
            return _parse_lines(path, workbook.read_sheet_lines(path, sheet), positional, by_step)
        if sheet or path.suffix.lower() in _OTHER_SPREADSHEETS:
            raise InputError(f"{path} is not an .xlsx workbook. Save it as one, or as 'CSV UTF-8'.")
        if array_files.is_array_file(head):
            with array_files.open_array_file(path, head) as file:
                return array_files.convert_to_table(file, anchor)
        reader = find_table_reader(head)
        # A log is scanned as a stream, so its size is not limited.
        if reader is not lammps.read_log and path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES // 10**6} MB, the limit for a table.")
        return (
            reader(path) if reader else _parse_lines(path, _read_lines(path), positional, by_step)
        )
    except InputError:
        raise
    except (OSError, EOFError, ValueError, LookupError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is corrupt or unreadable: {error}.") from None


def _parse_lines(path: Path, lines: list[str], positional: bool, by_step: bool) -> Table:
    head, tail = lines[: 3 * _HEADER_LINE_COUNT], lines[_HEADER_LINE_COUNT:]
    values: NDArray = np.empty(0)
    if len(head) < len(lines):
        # NumPy parses the purely numeric tail of a long table ten times faster.
        with suppress(ValueError):
            layout = find_layout(path, dict(enumerate(head, start=1)), positional, by_step)
            values = np.loadtxt(tail, delimiter=layout.separator, comments=None, ndmin=2)
        if len(values) == len(tail):
            return _build_table(path, layout, values[2 * _HEADER_LINE_COUNT :])
    layout = find_layout(path, dict(enumerate(lines, start=1)), positional, by_step)
    return _build_table(path, layout, None)


def _read_lines(path: Path) -> list[str]:
    with open_text(path) as file:
        text = file.read()
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    return text.replace("\u2212", "-").rstrip("\n").split("\n")


def _build_table(path: Path, layout: TableLayout, tail_values: NDArray | None) -> Table:
    header, rows, _ = layout
    column_count = len(header) or max(map(count_filled_columns, rows.values()))
    for line, row in rows.items():
        if len(row) < column_count or count_filled_columns(row) > column_count:
            raise InputError(
                f"{path}, line {line}: {count_filled_columns(row)} values where the table has "
                f"{column_count} columns. Write NaN for a missing value, and # before a text line."
            )
    # An unnamed column is pandas' index, or a spreadsheet's empty margin.
    indices = [
        index
        for index in range(column_count)
        if (header[index] if header else any(row[index] for row in rows.values()) or index > 0)
    ]
    names = tuple(header[index] for index in indices) if header else ()
    cells = [[row[index] for index in indices] for row in rows.values()]
    tail_values = np.empty((0, column_count)) if tail_values is None else tail_values
    lines = [*rows, *range(max(rows) + 1, max(rows) + 1 + len(tail_values))]
    return Table(path, names, cells, tail_values[:, indices], lines)
