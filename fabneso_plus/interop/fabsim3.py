"""Locating and executing an installed FabSim3, whose command has the same name as ours."""
# Importing pathlib would slow every start.
# ruff: noqa: PTH111, PTH113, PTH118, PTH123

import os
import sys
from typing import TYPE_CHECKING

from fabneso_plus.errors import InputError

if TYPE_CHECKING:
    from pathlib import Path

PLUGIN_NAME = "FabNESOPlus"
_RECURSION_GUARD_VARIABLE = "FABNESO_HANDED_OVER"


def find_fabsim3() -> str | None:
    """Return FabSim3's command: that of FABSIM3_HOME, or another ``fabsim`` on the PATH."""
    if home := os.environ.get("FABSIM3_HOME"):
        script = os.path.join(os.path.expanduser(home), "fabsim", "bin", "fabsim")
        if not _is_executable(script):
            raise InputError(
                f"FABSIM3_HOME is {home}, but {script} is not executable. Fix it, or use fabneso."
            )
        return script
    scripts = (os.path.join(directory, "fabsim") for directory in os.get_exec_path())
    return next((path for path in scripts if _is_executable(path) and not _is_ours(path)), None)


def _is_executable(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK | os.R_OK)


def _is_ours(script: str) -> bool:
    with open(script, "rb") as file:
        return b"fabneso_plus.cli" in file.read(4096)


def get_fabsim3_home(script: str) -> Path:
    from pathlib import Path

    return Path(script).resolve().parent.parent.parent


def exec_fabsim3(arguments: list[str]) -> None:
    """Replace this process with FabSim3. Return only if none is installed."""
    # A version manager's shim may execute this command again.
    is_recursive = os.environ.get(_RECURSION_GUARD_VARIABLE) == repr(arguments)
    if is_recursive or not (script := find_fabsim3()):
        return
    plugins = get_fabsim3_home(script) / "plugins"
    if plugins.is_dir() and not (plugins / PLUGIN_NAME).exists():
        print(
            "This is FabSim3. For the tasks of fabneso_plus, use fabneso, or add them with "
            "'fabneso localhost register_plugin'.",
            file=sys.stderr,
            flush=True,
        )
    # FabSim3 locates its code relative to the script's path, without resolving symlinks.
    path = os.path.realpath(script) if plugins.is_dir() else script
    os.execve(path, [path, *arguments], os.environ | {_RECURSION_GUARD_VARIABLE: repr(arguments)})
