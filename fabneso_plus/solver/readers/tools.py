"""Read outputs through external programs: FieldConvert, and a config's extractor script."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fabneso_plus.config.model import OutputSpec
from fabneso_plus.errors import OutputError, suggest_name
from fabneso_plus.io.files import read_json
from fabneso_plus.solver.protocol import Outputs, OutputValue
from fabneso_plus.solver.readers.values import convert_named_values

_TIMEOUT_SECONDS = 3600


class FieldConvertSpec(NamedTuple):
    """How to call FieldConvert for a run."""

    command: Sequence[str]
    sessions: Sequence[str]
    environment: Mapping[str, str] | None


def run_extractor(script: Path, directory: Path) -> Outputs:
    """Call ``python script <run directory> <JSON file>``, which writes numbers by name."""
    target = directory / "outputs.json"
    target.unlink(missing_ok=True)
    _run_tool([sys.executable, "-B", script, directory, target], directory, None, script.name)
    try:
        return convert_named_values(read_json(target))
    except FileNotFoundError, ValueError, AttributeError:
        raise OutputError(f"{script.name} wrote no JSON mapping of names to numbers") from None


def sample_line(
    path: Path, spec: OutputSpec, directory: Path, tool: FieldConvertSpec
) -> OutputValue:
    """Sample a field along `spec.line`, which is (point_count, *start, *end)."""
    assert spec.line is not None
    line, variable = spec.line, spec.variable or ""
    target = directory / ".line.dat"
    line_text = ",".join([str(int(line[0])), *map(repr, line[1:])])
    # By default a point outside the mesh gives 0. Only the .dat format has full precision.
    module = (
        f"interppoints:fromxml={','.join(tool.sessions)}:fromfld={path.relative_to(directory)}"
        f":line={line_text}:defaultvalue=nan"
    )
    command = [*tool.command, "-f", "-m", module, f"{target.name}:dat:double"]
    _run_tool(command, directory, tool.environment, "FieldConvert")
    header, *rows = target.read_text().splitlines()
    target.unlink()
    names = header.partition("=")[2].replace(",", " ").split()
    table = np.loadtxt([row for row in rows if not row.startswith("Zone")], ndmin=2)
    values = table[:, find_variable(path, variable, names)]
    if np.isnan(values).any():
        raise OutputError("the line leaves the mesh, or the field is not finite")
    return OutputValue(values, np.linspace(*spec.line_limits, len(values)))


def find_variable(path: Path, name: str, names: list[str]) -> int:
    if name not in names:
        raise OutputError(f"{path.name} has no variable '{name}'. {suggest_name(name, names)}")
    return names.index(name)


def _run_tool(command: Sequence[str | Path], directory: Path, environment: Any, name: str) -> None:
    try:
        process = subprocess.run(
            command,
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise OutputError(f"{name} timed out after {_TIMEOUT_SECONDS} s") from None
    if process.returncode:
        last_line = (process.stderr.strip().splitlines() or [""])[-1]
        raise OutputError(f"{name} exited with status {process.returncode}: {last_line[:200]}")
