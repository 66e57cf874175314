"""The FabSim3 plugin of fabneso_plus. docs/coming-from-fabneso.md says how to register it.

FabSim3 imports this on every command, so it imports nothing of the package. A task runs in the
package's own Python, which leaves FabSim3's free to hold EasyVVUQ and the old NumPy that it needs.
This file must stay compatible with Python 3.8.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from fabsim.base.decorators import task
from fabsim.base.env import env
from fabsim.deploy.machines import add_plugin_environment_variable

_NAME = "FabNESOPlus"
_PLUGIN_DIRECTORY = Path(env.plugins_root, _NAME)
# To replace one of FabSim3's own tasks would replace it for every other plugin too.
_FABSIM3_TASKS = ("stat", "wait_complete", "fetch_results", "cancel_job")


def _read_installation() -> dict[str, Any]:
    """Return what register_plugin recorded. A clone by install_plugin has no such record."""
    record = _PLUGIN_DIRECTORY / "installation.json"
    if record.exists():
        return json.loads(record.read_text())
    return {"command": None, "tasks": str(_PLUGIN_DIRECTORY / "fabneso_plus" / "tasks")}


def _find_command() -> list[str]:
    if command := _read_installation()["command"]:
        return command
    scripts = _PLUGIN_DIRECTORY / ".venv" / "bin"
    directories = [str(scripts), str(Path(sys.executable).parent), os.environ.get("PATH", "")]
    if executable := shutil.which("fabneso", path=os.pathsep.join(directories)):
        return [executable]
    print(f"Installing fabneso_plus in {scripts.parent}. This takes a few minutes, once.")
    # FabSim3's Python may be too old for the package, so it only bootstraps the installer.
    installer = ["sh", str(_PLUGIN_DIRECTORY / "scripts" / "install")]
    subprocess.run(installer, env={**os.environ, "PYTHON": sys.executable}, check=True)
    return [str(scripts / "fabneso")]


def _run_task(arguments: list[str]) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        for plugin in ("FabNESO", _NAME):
            add_plugin_environment_variable(plugin)
    configs = [Path(env.plugins_root, "FabNESO", "config_files"), *env.local_config_file_path]
    with tempfile.NamedTemporaryFile("w") as settings:
        json.dump(env, settings, default=str)
        settings.flush()
        variables = {
            "FABNESO_FABSIM3_SETTINGS": settings.name,
            "FABNESO_CONFIG_PATH": os.pathsep.join(map(str, configs)),
        }
        sys.stdout.flush()
        process = subprocess.Popen(
            [*_find_command(), env.host, *arguments], env={**os.environ, **variables}
        )
        # The task receives Ctrl-C itself, and needs time to stop its solvers.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        status = process.wait()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _prepare_for_fetching()
    if status:
        sys.exit(status)


def _prepare_for_fetching() -> None:
    """Create the source directories without which FabSim3's fetch_results fails on localhost."""
    if env.host == "localhost" and os.access(env.home_path, os.W_OK):
        for marker in Path(env.local_results).glob("*/campaign.json"):
            Path(env.results_path, marker.parent.name).mkdir(parents=True, exist_ok=True)


def _declare_task(name: str, alias: str) -> Any:
    def call_task(*values: object, **keywords: object) -> None:
        if env.task == alias and sys.argv[2:] and sys.argv[2].startswith(alias):
            # FabSim3 drops all but the first word, and splits at commas within brackets.
            return _run_task([name + sys.argv[2][len(alias) :], *sys.argv[3:]])
        return _run_task(
            [name, *map(str, values), *(f"{key}={value}" for key, value in keywords.items())]
        )

    call_task.__name__ = alias
    declared_task = task(call_task)
    declared_task.task_type, declared_task.plugin_name = "Plugin", _NAME
    return declared_task


_ALIASES = {
    f"fabneso_{path.stem}" if path.stem in _FABSIM3_TASKS else path.stem: path.stem
    for path in sorted(Path(_read_installation()["tasks"]).glob("[!_]*.py"))
}
globals().update({alias: _declare_task(name, alias) for alias, name in _ALIASES.items()})
__all__ = list(_ALIASES)
