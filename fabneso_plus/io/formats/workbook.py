"""Excel workbooks, as the tab-separated lines that the generic table reader takes."""

import datetime
import warnings
import zipfile
from pathlib import Path
from typing import Any

from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.io.numbers import is_number


def is_workbook(path: Path, head: bytes) -> bool:
    if not (head.startswith(b"PK\3\4") and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return "xl/workbook.xml" in archive.namelist()


def read_sheet_lines(path: Path, sheet: str | None) -> list[str]:
    """Return a line for each row of `sheet`, by default the first visible one with numbers."""
    sheet, values = _read_cells(path, sheet, data_only=True)
    _, formulas = _read_cells(path, sheet, data_only=False)
    for number, rows in enumerate(zip(values, formulas, strict=True), start=1):
        for cell, formula in zip(*rows, strict=True):
            # A formula whose result is empty text has the type "str".
            if cell.value is None and formula.value is not None and cell.data_type != "str":
                raise InputError(
                    f"{path}, row {number}: the formula {formula.value} has no stored result. "
                    "Open the workbook in a spreadsheet program, and save it again."
                )
    width = max(map(len, values), default=0) + 1
    texts = [[_format_cell(cell.value) for cell in row] for row in values]
    while texts and not any(texts[-1]):
        texts.pop()
    return ["\t".join(row + [""] * (width - len(row))) for row in texts]


def _read_cells(path: Path, sheet: str | None, *, data_only: bool) -> tuple[str, list[Any]]:
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=data_only)
        sheets = {worksheet.title: worksheet for worksheet in workbook.worksheets}
        for worksheet in sheets.values():
            # Some programs store wrong dimensions, which would truncate the sheet.
            worksheet.reset_dimensions()
        visible = [name for name in sheets if sheets[name].sheet_state == "visible"]
        sheet = sheet or next((name for name in visible if _has_numbers(sheets[name])), visible[0])
        if sheet not in sheets:
            raise InputError(f"{path} has no sheet '{sheet}'. {suggest_name(sheet, sheets)}")
        return sheet, list(sheets[sheet].iter_rows())


def _has_numbers(worksheet: Any) -> bool:
    rows = worksheet.iter_rows(values_only=True)
    return any(is_number(_format_cell(value)) for row in rows for value in row)


def _format_cell(value: Any) -> str:
    if isinstance(value, datetime.date):
        return value.isoformat()
    return (
        ""
        if value is None
        else " ".join(str(value).replace('"', "'").replace("\u2212", "-").split())
    )
