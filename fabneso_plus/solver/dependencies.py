"""The files outside a config that determine a solver's results."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from fabneso_plus.solver.chain import SolverChain
from fabneso_plus.solver.executable import ExecutableSolver
from fabneso_plus.solver.protocol import Solver

SCRIPT_SUFFIXES = (".py", ".sh", ".jl", ".m", ".R", ".pl")
# The files of one installation have a common prefix such as /opt/nektar, and not just /usr.
_MIN_PREFIX_PARTS = 3
_MAX_SCRIPT_BYTES = 100_000


def list_bundled_libraries(program: Path, environment: Mapping[str, str]) -> list[Path]:
    """Return the shared libraries that were installed with `program`.

    System libraries are excluded, or every system update would invalidate all runs.
    """
    if (ldd := shutil.which("ldd")) is None:
        return []
    listing = subprocess.run([ldd, program], capture_output=True, text=True, env=environment)
    paths = {Path(text).resolve() for text in re.findall(r"=> (/.*) \(0x", listing.stdout)}
    prefixes = {path: Path(os.path.commonpath([program.resolve(), path])) for path in paths}
    bundled = (path for path in paths if len(prefixes[path].parts) >= _MIN_PREFIX_PARTS)
    return sorted(bundled, key=lambda path: path.name)


def list_named_programs(scripts: Iterable[Path], search_path: str) -> set[str]:
    """Return the programs that `scripts` name, directly or through other scripts.

    It stands in for recording on a machine that cannot preload the library.
    """
    programs: set[str] = set()
    pending = list(scripts)
    while pending:
        with pending.pop().open("rb") as file:
            code = file.read(_MAX_SCRIPT_BYTES) if file.read(2) == b"#!" else b""
        words = re.findall(r"[\w./+~-]+", re.sub(r"(?m)(^|\s)#.*", "", os.fsdecode(code)))
        names = {str(Path(word).expanduser()) if word[:2] == "~/" else word for word in words}
        paths = {path for name in names if (path := shutil.which(name, path=search_path))}
        paths = {path for path in paths - programs if path[0] == "/" and os.access(path, os.R_OK)}
        programs |= paths
        pending += [Path(path) for path in paths if not path.startswith(("/usr/bin/", "/bin/"))]
    return programs


def list_external_files(solver: Solver) -> list[str]:
    """Return the absolute paths of scripts in the arguments and of files linked by sessions."""
    stages = solver.stages if isinstance(solver, SolverChain) else (solver,)
    names = []
    for inputs in (stage.inputs for stage in stages if isinstance(stage, ExecutableSolver)):
        # Any other argument might be an output path.
        names += [argument for argument in inputs.arguments if argument.endswith(SCRIPT_SUFFIXES)]
        names += [n for session in inputs.sessions.values() for n in session.list_linked_files()]
    return sorted({name for name in names if Path(name).is_absolute()})
