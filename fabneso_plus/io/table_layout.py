"""Detect the separator, header and data rows among the lines of a table."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from fabneso_plus.errors import InputError
from fabneso_plus.io.numbers import MISSING_VALUE_TOKENS, is_number

_SEPARATORS = ("\t", ";", "|", ",")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|(?:DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC)!|NAME\?)", re.I)
_MISTYPED_DECIMAL = re.compile(r"[-+(<>~]?\d*[.,\uff0e]\d\S*")
_COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_UNIT_SYMBOL = (
    r"(?:[pnu\u00b5\u03bcmcdhkMGT]?(?:m|s|g|Pa|bar|Hz|eV|mol|Wb|[AJKNTVWL])|deg|\u00b0"
    r"|(?:\u00b0|deg ?)?[CF]|rad|sr|sec|min|h|hr|hours?|days?|yr|years?"
    r"|atm|psi|ppm|rpm|ohm|a\.u\.|counts|%|-|1)"
    r"(?:\^?-?\d|[\u207b\u00b9\u00b2\u00b3]+)?"
)
_BRACKETED_UNIT = re.compile(r"[\[(].*[\])]|-?")
_UNIT = re.compile(
    rf"{_BRACKETED_UNIT.pattern}|(?:10\^-?\d+ ?|1e\d+ ?)?"
    rf"{_UNIT_SYMBOL}(?:[/*. \u00b7]{_UNIT_SYMBOL})*"
)
# Fortran's fixed-width fields have no space before a minus sign, and it writes 3*0.5 for repeats.
_FUSED_NUMBERS = re.compile(r"(?<=\d[EeDd][-+]\d\d)(?=-\d?\.\d)")
_REPEATED_NUMBER = re.compile(r"(?<!\S)([1-9]\d{0,3})\*([-+]?\d*\.\d\S*)")

# The cells of each row, by 1-based line number.
type Rows = dict[int, list[str]]


class TableLayout(NamedTuple):
    """A table's cells. `separator` is None for whitespace."""

    header: list[str]
    rows: Rows
    separator: str | None


def find_layout(path: Path, lines: dict[int, str], positional: bool, by_step: bool) -> TableLayout:
    separator = _detect_separator(lines)
    cells = {n: _split_line(line, separator) for n, line in lines.items() if not _is_comment(line)}
    first = _find_first_data_line(path, cells)
    names = _find_header(lines, first, separator, count_filled_columns(cells[first]))
    body = {n: row for n, row in cells.items() if n >= first}
    if by_step:
        body = _select_step_rows(cells, max(names, default=0), first)
    elif positional:
        body = _select_leading_empty_rows(path, cells, max(names, default=0), first) | body
    header = next(iter(names.values()), [])
    is_mixed = 0 < sum(map(is_number, header)) < len(header)
    if is_mixed and (is_number(header[0]) or all(map(_contains_number, header))):
        raise InputError(
            f"{path}, line {max(names)}: '{lines[max(names)]}' could be a header or a row of "
            "data. Write plain numbers there, or put a header above it."
        )
    _reject_second_table(path, lines, first, header, separator)
    rows = _select_data_rows(path, body, positional or by_step)
    rows = _convert_decimal_commas(path, rows, separator)
    # Above one column, a phrase may be a title with a gap below it, and not the column's name.
    if min(rows) < first and len(header) == 1 and re.search(r"\w\W? \w", header[0]):
        raise InputError(
            f"{path}, line {min(rows)}: an empty row below '{header[0]}' could be a missing value "
            "or just a gap. Write NaN there, or delete the line."
        )
    return TableLayout(header, rows, separator)


def _reject_second_table(
    path: Path, lines: dict[int, str], first: int, header: list[str], separator: str | None
) -> None:
    """Reject a comment among the rows that is a header with some other column names."""
    for n in (n for n, line in lines.items() if n > first and _is_comment(line)):
        names = _split_line(lines[n].lstrip().lstrip("#%"), separator)
        if len(names) == len(header) > 1 and names != header and names[0] == header[0]:
            raise InputError(
                f"{path}, line {n}: '{lines[n]}' starts a table with other columns. "
                "Write each table to a file of its own."
            )


def _is_comment(line: str) -> bool:
    text = line.lstrip()
    return text.startswith(("#", "%")) and not _SPREADSHEET_ERROR.match(text)


def _contains_number(cell: str) -> bool:
    return is_number(cell) or bool(re.search(r"(?<![\w=])\d*[.,]\d", cell))


def count_filled_columns(row: list[str]) -> int:
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def _detect_separator(lines: dict[int, str]) -> str | None:
    """Return the cell separator, or None for whitespace."""
    texts = [line.strip(" ") for line in lines.values() if line.strip() and not _is_comment(line)]
    numeric = [text for text in texts if re.search(r"(?<![\w.])[-+]?\.?\d", text)]
    sample = numeric[len(numeric) // 2 :][:200]
    majority = (s for s in _SEPARATORS if 2 * sum(s in text for text in sample) > len(sample))
    separator = next(majority, None)
    if separator == "\t" and all(",\t" in text or ";\t" in text for text in sample):
        return ";" if ";" in sample[0] else ","
    return None if separator == "," and _has_only_decimal_commas(texts, sample) else separator


def _has_only_decimal_commas(texts: list[str], sample: list[str]) -> bool:
    tokens = [token for text in sample for token in text.split()]
    if not all(_COMMA_NUMBER.fullmatch(t) or t.lstrip("+-").isdecimal() for t in tokens):
        return False
    headings = [text for text in texts if not is_number(text.split()[0])]
    return len(tokens) > len(sample) or bool(headings and "," not in headings[-1])


def _split_line(line: str, separator: str | None) -> list[str]:
    if not line.strip(" "):
        return []
    if separator is None:
        line = _FUSED_NUMBERS.sub(" ", line)
        line = _REPEATED_NUMBER.sub(lambda match: f"{match[2]} " * int(match[1]), line)
        return [token.strip('"') for token in re.findall(r'"[^"]*"|\S+', line)]
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    rows = csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(rows)]


def _find_first_data_line(path: Path, cells: Rows) -> int:
    """Return the first line with numbers where the later rows have them, and no text there."""
    numeric = [n for n, row in cells.items() if any(map(is_number, row))]
    if not numeric:
        raise InputError(f"{path} holds no numbers. Write a row of numbers on each line.")
    median_row = cells[numeric[len(numeric) // 2]]
    for n in numeric:
        pairs = zip(cells[n], median_row, strict=False)
        tokens = [cell for cell, other in pairs if is_number(other) and not is_number(cell)]
        # A cell that starts like a number is a mistyped value, to be reported and not skipped.
        is_data = all(_is_number_placeholder(c) or re.match(r"[-+]?\.?\d", c) for c in tokens)
        if (is_data and not _is_pandas_header(cells[n])) or _follows_header(cells, n, median_row):
            return _include_placeholder_rows(cells, n)
    raise InputError(f"{path} has a header but no rows of numbers.")


def _include_placeholder_rows(cells: Rows, first: int) -> int:
    """Extend the data upwards over rows such as NA or #DIV/0!, which are not headers or titles."""
    for n in reversed([n for n, row in cells.items() if n < first and any(row)]):
        if len(cells[n]) != len(cells[first]) or not all(map(_is_number_placeholder, cells[n])):
            break
        first = n
    return first


def _is_number_placeholder(cell: str) -> bool:
    # Na is sodium, and a likely name for a column.
    is_missing = cell.lower() in MISSING_VALUE_TOKENS and cell != "Na"
    is_overflow = set(cell) == {"*"} and len(cell) <= 24
    return (
        is_missing
        or is_overflow
        or bool(_SPREADSHEET_ERROR.match(cell) or _MISTYPED_DECIMAL.fullmatch(cell))
    )


def _follows_header(cells: Rows, line: int, median_row: list[str]) -> bool:
    above, below = cells.get(line - 1, []), cells.get(line + 1, [])
    has_same_width = count_filled_columns(above) == count_filled_columns(median_row)
    return has_same_width and not any(map(is_number, above)) and any(map(is_number, below))


def _is_pandas_header(row: list[str]) -> bool:
    return len(row) > 1 and row == ["", *map(str, range(len(row) - 1))]


def _find_header(
    lines: dict[int, str], first: int, separator: str | None, column_count: int
) -> Rows:
    """Return the header by line number, if one of the lines just above the data is wide enough."""
    candidates = [n for n in range(first - 1, 0, -1) if lines[n].strip(' \t;,"')]
    # Rows with only missing values may lie between the header and the first number.
    for n in sorted(candidates, key=lambda n: _is_comment(lines[n])):
        row = _split_header(lines[n], separator, column_count)
        width = count_filled_columns(row)
        is_wide_enough = width == column_count or (separator and width > column_count)
        if all(map(_BRACKETED_UNIT.fullmatch, row)) or not is_wide_enough:
            continue
        if n - 1 in candidates and _is_unit_row(lines, n, separator, width):
            continue
        return {n: row[:width]}
    return {}


def _split_header(line: str, separator: str | None, column_count: int) -> list[str]:
    text = line.lstrip().lstrip("#%") if _is_comment(line) else line
    if separator is None and column_count == 1 and not _is_comment(line):
        return [text.strip(' \t"')]
    row = _split_line(text, separator)
    if len(row) == column_count or (separator and len(row) > column_count):
        return row
    # Among spaces, a unit belongs to the name before it, and a name may have single spaces.
    with_units = re.findall(r"[^\s\[(]+(?:\s*(?:\[[^\]]*\]|\([^)]*\)))?", text)
    alternatives = [_split_line(text, ","), _split_line(text, None), with_units]
    alternatives.append(re.split(r"\s{2,}", text.strip()))
    return next((cells for cells in alternatives if len(cells) == column_count), row)


def _is_unit_row(lines: dict[int, str], n: int, separator: str | None, width: int) -> bool:
    """Return whether line `n` holds only units, below a line that holds as many names."""
    units, names = (_split_header(lines[k], separator, width) for k in (n, n - 1))
    if _is_comment(lines[n - 1]) != _is_comment(lines[n]) or count_filled_columns(names) != width:
        return False
    is_title = (
        any(map(is_number, names)) or not all(names[1:width]) or (width == 1 and " " in names[0])
    )
    return not is_title and all(map(_UNIT.fullmatch, units))


def _select_step_rows(cells: Rows, header_line: int, first: int) -> Rows:
    """Return the rows below the header, with NaN for each step that has no observation."""
    start = header_line + 1 if header_line else first
    while not header_line and cells.get(start - 1) and not any(cells[start - 1]):
        start -= 1
    last = max(n for n, row in cells.items() if row)
    rows = {n: row for n, row in cells.items() if start <= n <= last}
    rows = {n: row for n, row in rows.items() if n >= first or not any(row)}
    is_double_spaced = len(rows) > 4 and not any(row and rows.get(n + 1) for n, row in rows.items())
    blank = ["nan"] if len(cells[first]) == 1 and not is_double_spaced else []
    width = max(map(count_filled_columns, rows.values()))
    return {
        n: row if any(row) else (["nan"] * width + row[width:] if row else blank)
        for n, row in rows.items()
    }


def _select_leading_empty_rows(path: Path, cells: Rows, header_line: int, first: int) -> Rows:
    above = {n: row for n, row in cells.items() if header_line < n < first and row}
    empty = {n: row for n, row in above.items() if not any(row)}
    if empty and empty == above and not header_line:
        raise InputError(
            f"{path}, line {min(empty)}: empty cells above the first numbers could be missing "
            "values or just a margin. Write NaN there, or delete the line."
        )
    return empty if header_line else {}


def _select_data_rows(path: Path, body: Rows, positional: bool) -> Rows:
    last = max(n for n, row in body.items() if any(row))
    if not positional:
        return {n: row for n, row in body.items() if any(row)}
    blank = [n for n, row in body.items() if not row and n < last]
    if blank and max(map(len, body.values())) == 1:
        raise InputError(
            f"{path}, line {blank[0]}: an empty line could be a missing value or just a gap. "
            "Write NaN there, or delete the line."
        )
    return {n: row for n, row in body.items() if row and n <= last}


def _convert_decimal_commas(path: Path, rows: Rows, separator: str | None) -> Rows:
    commas = [(n, c) for n, row in rows.items() for c in row if "," in c and is_number(c)]
    if not commas:
        return rows
    has_points = any("." in cell and is_number(cell) for row in rows.values() for cell in row)
    if has_points or (separator != ";" and all(_THOUSANDS.fullmatch(cell) for _, cell in commas)):
        line, cell = commas[0]
        raise InputError(
            f"{path}, line {line}: the comma in '{cell}' could mark decimals or thousands. "
            "Write numbers as 1234.5."
        )
    return {n: [c.replace(",", ".") if is_number(c) else c for c in row] for n, row in rows.items()}
