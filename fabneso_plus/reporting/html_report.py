"""The campaign's offline report.html, rendered from each task's outcome.json and from runs.csv."""

import base64
import csv
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2

from fabneso_plus import __version__
from fabneso_plus.io.files import SHIPPED_DIRECTORY, read_json, write_text
from fabneso_plus.reporting.result import OUTCOME_FILE
from fabneso_plus.reporting.tables import format_cell

_MAX_ROWS, _MAX_COLUMNS = 200, 24
# runs.csv starts with the run, its status and its reason.
_TEXT_COLUMN_COUNT = 3


def write_html_report(directory: Path) -> None:
    outcomes = map(_read_outcome, directory.glob(f"*/{OUTCOME_FILE}"))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(SHIPPED_DIRECTORY / "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_cell"] = format_cell
    page = environment.get_template("report.html.j2").render(
        name=directory.name,
        version=__version__,
        outcomes=sorted(outcomes, key=lambda outcome: -outcome["time"]),
        **_read_run_rows(directory / "runs.csv"),
    )
    write_text(directory / "report.html", page)


def _read_run_rows(path: Path) -> dict[str, Any]:
    """Return the count of each status, and the first rows with the failed runs leading."""
    statuses, failed, succeeded = Counter[str](), list[list[str]](), list[list[str]]()
    with path.open(encoding="utf-8", newline="") as file:
        reader = csv.reader(file)
        header = next(reader)[:_MAX_COLUMNS]
        for row in reader:
            statuses[row[1]] += 1
            group = failed if row[2] else succeeded
            if len(group) < _MAX_ROWS:
                group.append(row)
    rows = [
        [*row[:_TEXT_COLUMN_COUNT], *map(_parse_cell, row[_TEXT_COLUMN_COUNT:_MAX_COLUMNS])]
        for row in [*failed, *succeeded][:_MAX_ROWS]
    ]
    return {"statuses": statuses, "header": header, "rows": rows}


def _parse_cell(cell: str) -> float | str | None:
    with suppress(ValueError):
        return int(cell) if cell.isdecimal() else float(cell)
    return cell or None


def _read_outcome(path: Path) -> dict[str, Any]:
    outcome = read_json(path)
    images = ((figure, path.with_name(figure["file"])) for figure in outcome["figures"])
    return outcome | {
        "date": time.strftime("%d %B %Y, %H:%M UTC", time.gmtime(outcome["time"])).lstrip("0"),
        "figures": [
            figure | {"image": base64.b64encode(image.read_bytes()).decode()}
            for figure, image in images
            if image.exists()
        ],
    }
