"""The placeholders {last}, {step} and {all} in the names of files and datasets."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fabneso_plus.errors import OutputError
from fabneso_plus.solver.protocol import OutputValue

_PLACEHOLDER = re.compile(r"\{(last|step|all)\}")
# An integer, or a time as in the names of OpenFOAM's directories.
_STEP = r"(\d+(?:\.\d+)?(?:e[-+]\d+)?)"


def expand_steps(template: str, list_names: Callable[[str], Iterable[str]]) -> dict[Any, str]:
    """Return the paths that match `template`, by ascending step; None without a placeholder."""
    placeholder = _PLACEHOLDER.search(template)
    parent, slash, _ = template[: placeholder.start() if placeholder else None].rpartition("/")
    name, _, suffix = template[len(parent + slash) :].partition("/")
    names = list_names(parent or slash)
    if not placeholder:
        return {None: template} if name in names else {}
    pattern = re.compile(_STEP.join(map(re.escape, _PLACEHOLDER.split(name)[::2])))
    matches = filter(None, map(pattern.fullmatch, names))
    steps = sorted((int(m[1]) if m[1].isdecimal() else float(m[1]), m[0]) for m in matches)
    steps = steps[-1:] if placeholder[1] == "last" else steps
    return {step: f"{parent}{slash}{name}/{suffix}".rstrip("/") for step, name in steps}


def combine_steps(template: str, outputs: dict[Any, OutputValue]) -> OutputValue:
    """Stack the outputs of ``{step}``, join those of ``{all}``, or note the step of ``{last}``."""
    last_step, last = list(outputs.items())[-1]
    if "{all}" in template:
        return _join_series(list(outputs.values()))
    if "{step}" not in template:
        return last if last_step is None else last._replace(end=last_step)
    if len({output.values.shape for output in outputs.values()}) > 1:
        raise OutputError("its steps differ in shape")
    series = np.array([output.values for output in outputs.values()])
    return OutputValue(series, np.array(list(outputs), dtype=float))


def _join_series(parts: list[OutputValue]) -> OutputValue:
    """Concatenate the series of a restarted run. A later part replaces the rows that it repeats."""
    values, coordinates, limit = [], [], np.inf
    for part in reversed(parts):
        if part.coordinate is None:
            raise OutputError("{all} joins series along their coordinate, so set coordinate")
        is_retained = part.coordinate < limit
        values.append(np.atleast_1d(part.values)[is_retained])
        coordinates.append(part.coordinate[is_retained])
        limit = min(limit, part.coordinate[0])
    return OutputValue(np.concatenate(values[::-1]), np.concatenate(coordinates[::-1]))
