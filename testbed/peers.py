"""Separate environments for the peer libraries."""

import fcntl
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

EASYVVUQ_REQUIREMENTS = ("easyvvuq==1.3", "six", "setuptools<80")
# EasyVVUQ needs NumPy 1, which has no build for a later Python.
_NUMPY_1_PYTHON = ">=3.10,<3.13"


def create_peer_environment(
    name: str, requirements: Sequence[str], python_version: str | None = None
) -> Path:
    """Return the interpreter of a cached environment with `requirements`, creating it if needed.

    `python_version` is a uv request, such as "3.11". By default the peer gets this interpreter.
    """
    if python_version is None and EASYVVUQ_REQUIREMENTS[0] in requirements:
        python_version = _NUMPY_1_PYTHON
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    directory = cache / "fabneso_plus" / "peers" / name
    python, stamp = directory / "bin" / "python", directory / "requirements.txt"
    expected, uv = "\n".join(requirements), [sys.executable, "-m", "uv", "--quiet"]
    directory.parent.mkdir(parents=True, exist_ok=True)
    with directory.with_name(f".{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (python.exists() and stamp.exists() and stamp.read_text() == expected):
            options = [
                "--no-project",
                "--clear",
                "--seed",
                f"--python={python_version or sys.executable}",
            ]
            subprocess.run([*uv, "venv", *options, directory], cwd=directory.parent, check=True)
            install = [*uv, "pip", "install", f"--python={python}", *requirements]
            subprocess.run(install, cwd=directory.parent, check=True)
            stamp.write_text(expected)
    return python
