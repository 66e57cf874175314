"""Compile the LD_PRELOAD library that logs a solver's file accesses, once for each machine."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from fabneso_plus.io.files import SHIPPED_DIRECTORY, compute_digest, replace_atomically

LOG_FILE = ".reads"
_SOURCE = SHIPPED_DIRECTORY / "templates/trace_reads.c"
# cc is last, because on a Cray it is a wrapper that links MPI.
_COMPILERS = ("gcc", "clang", "cc")
_FLAGS = ("-std=gnu11", "-O1", "-shared", "-fPIC", "-U_FORTIFY_SOURCE")


@cache
def build_trace_library() -> Path | None:
    """Return the library's path, or None if this machine cannot compile or load it."""
    if sys.platform != "linux":
        return None
    digest = compute_digest(_SOURCE.read_text(), platform.machine(), platform.libc_ver())
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fabneso_plus"
    # Compute nodes see the package's directory, but may not see the home directory.
    directories = (Path(__file__).with_name("__pycache__"), user_cache)
    # LD_PRELOAD has no quoting for its separators.
    paths = [d / f"trace_{digest}.so" for d in directories if not re.search(r"[\s:]", str(d))]
    if existing := next((path for path in paths if os.access(path, os.R_OK)), None):
        return existing
    # A job's PATH may omit the system's directories.
    search_path = os.pathsep.join([os.defpath, os.environ.get("PATH", "")])
    compiler = next(filter(None, (shutil.which(n, path=search_path) for n in _COMPILERS)), None)
    for path in paths if compiler else ():
        with suppress(OSError, subprocess.CalledProcessError):
            _compile_library(str(compiler), path, search_path)
            return path
    return None


def _compile_library(compiler: str, path: Path, search_path: str) -> None:
    with replace_atomically(path) as temporary, tempfile.TemporaryDirectory() as directory:
        command = [compiler, *_FLAGS, str(_SOURCE), "-o", str(temporary), "-ldl"]
        subprocess.run(
            command, check=True, capture_output=True, env=os.environ | {"PATH": search_path}
        )
        (log := Path(directory, LOG_FILE)).touch()
        environment = add_trace_variables({}, temporary, log.parent, log.parent)
        subprocess.run(["/bin/sh", "-c", ":"], check=True, capture_output=True, env=environment)
        if not log.stat().st_size:
            raise OSError(f"{path} cannot be preloaded")


def add_trace_variables(
    environment: Mapping[str, str], library: Path, run_directory: Path, shared_directory: Path
) -> dict[str, str]:
    """Return `environment` with the variables that trace a run. The paths must be resolved."""
    return {
        **environment,
        "LD_PRELOAD": f"{environment.get('LD_PRELOAD', '')} {library}".lstrip(),
        # AddressSanitizer would abort because its runtime is not the first library.
        "ASAN_OPTIONS": f"verify_asan_link_order=0:{environment.get('ASAN_OPTIONS', '')}",
        "FABNESO_TRACE_LOG": f"{run_directory}/{LOG_FILE}",
        "FABNESO_TRACE_SHARED": str(shared_directory),
    }
