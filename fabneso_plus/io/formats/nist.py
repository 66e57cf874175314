"""The data files of NIST's Statistical Reference Datasets."""

import re
from pathlib import Path

from fabneso_plus.errors import InputError
from fabneso_plus.io.formats.text import build_table, iterate_lines
from fabneso_plus.io.table import Table

SIGNATURE = r"\A\s*NIST/ITL StRD"


def read_reference_dataset(path: Path) -> Table:
    """Read the rows below the last ``Data:`` line, and not the certified values above it."""
    lines = list(iterate_lines(path))
    headers = [index for index, (_, text) in enumerate(lines) if text.startswith("Data:")]
    if not headers:
        raise InputError(f"{path} has no line 'Data:' that names its columns.")
    rows = [line for line in lines[headers[-1] + 1 :] if line[1].strip("-")]
    preamble = "\n".join(text for _, text in lines[: headers[-1]])
    declared = re.search(r"Data\s+\(lines\s+(\d+)\s+to\s+(\d+)\)", preamble)
    if declared and len(rows) != (count := int(declared[2]) - int(declared[1]) + 1):
        raise InputError(f"{path} declares {count} rows of data, but has {len(rows)}.")
    return build_table(path, lines[headers[-1]][1].split()[1:], rows)
