"""GROMACS's xvg files."""

import re
from dataclasses import replace
from pathlib import Path

from fabneso_plus.errors import InputError
from fabneso_plus.io.formats.text import build_table, split_comments
from fabneso_plus.io.table import Table

SIGNATURE = r'^@\s*(?:title\s+"|[xy]axis\s+label\s+"|TYPE\s+xy|s\d+\s+legend\s+")'


def read_xvg(path: Path) -> Table:
    """Name the first column after the x axis, and the others after their legends."""
    comments, lines = split_comments(path, "#@")
    lines = lines[:-1] if lines and lines[-1][1] == "&" else lines
    for number, text in lines:
        if text == "&":
            raise InputError(f"{path}, line {number}: a second data set. Write one for each file.")
    table, directives = build_table(path, (), lines), "\n".join(comments)
    labels = dict(re.findall(r'(?m)^@\s*([xy])axis\s+label\s+"(.*)"', directives))
    legends = dict(
        re.findall(r'(?m)^@\s*(?:s|legend string )(\d+)\s+(?:legend\s+)?"(.*)"', directives)
    )
    if table.column_count == 2 and labels.get("y"):
        legends.setdefault("0", labels["y"])
    names = [legends.get(str(index), f"s{index}") for index in range(table.column_count - 1)]
    return replace(table, names=(labels.get("x") or "x", *names), coordinate_column=0)
