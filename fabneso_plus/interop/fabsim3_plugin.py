"""Installation of this package as a plugin of a FabSim3 clone."""

import shutil
import sys
from pathlib import Path

import yaml

from fabneso_plus.errors import InputError
from fabneso_plus.interop.fabsim3 import PLUGIN_NAME, find_fabsim3, get_fabsim3_home
from fabneso_plus.io.files import PACKAGE_DIRECTORY, SHIPPED_DIRECTORY, write_json, write_text

_REGISTRY_FILE = "fabsim/deploy/plugins.yml"
# sys.path[0] is removed so that files in the working directory cannot shadow libraries.
_ENTRY_CODE = "import sys; del sys.path[0]; from fabneso_plus.cli.main import fabneso; fabneso()"


def install_plugin(clone: Path | None) -> Path:
    """Install the plugin in `clone`, by default the installed FabSim3, and return its directory."""
    script = None if clone else find_fabsim3()
    home = clone.expanduser() if clone else get_fabsim3_home(script) if script else None
    if home is None or not (home / _REGISTRY_FILE).is_file():
        problem = f"{home} is not a FabSim3 clone. " if home else ""
        raise InputError(f"{problem}Pass the clone's directory, as in register_plugin:~/FabSim3.")
    directory = home / "plugins" / PLUGIN_NAME
    if (directory / PACKAGE_DIRECTORY.name).exists():
        raise InputError(f"{directory} is a clone, from install_plugin. Remove it first.")
    directory.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(SHIPPED_DIRECTORY / f"{PLUGIN_NAME}.py", directory / f"{PLUGIN_NAME}.py")
    command, tasks = [sys.executable, "-c", _ENTRY_CODE], str(PACKAGE_DIRECTORY / "tasks")
    write_json(directory / "installation.json", {"command": command, "tasks": tasks})
    registry = (home / _REGISTRY_FILE).read_text(encoding="utf-8")
    if PLUGIN_NAME not in (yaml.safe_load(registry) or {}):
        entry = yaml.safe_load((SHIPPED_DIRECTORY / "plugins.yml").read_text(encoding="utf-8"))
        if (PACKAGE_DIRECTORY.parent / ".git").exists():
            entry[PLUGIN_NAME]["repository"] = str(PACKAGE_DIRECTORY.parent)
        # The last plugin listed takes precedence, so FabNESO's task names resolve to ours.
        write_text(home / _REGISTRY_FILE, f"{registry.rstrip()}\n\n{yaml.safe_dump(entry)}")
    return home
