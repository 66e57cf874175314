"""Import a user's function into this process."""

import importlib.util
import itertools
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from fabneso_plus.errors import InputError
from fabneso_plus.io.files import compute_digest


def load_function(path: Path, name: str) -> Callable[..., Any]:
    """Import the function `name` from the file `path`, which may import sibling modules."""
    module_name = f"user_{compute_digest(path)}"
    try:
        if module_name not in sys.modules:
            spec = importlib.util.spec_from_file_location(module_name, path)
            if spec is None or spec.loader is None:
                raise ImportError("it is not a Python file")
            _unload_other_user_modules(path.parent)
            module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
            sys.path.append(str(path.parent))
            spec.loader.exec_module(module)
        return getattr(sys.modules[module_name], name)
    except Exception as error:
        sys.modules.pop(module_name, None)
        raise InputError(f"{path.name}:{name} cannot be loaded: {error!r}.") from error


def _unload_other_user_modules(directory: Path) -> None:
    """Unload user modules from outside `directory`, or an edited helper module would be stale."""
    paths = {
        name: Path(module.__dict__.get("__file__") or "")
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType)
    }
    roots = {paths[n].parent for n in paths if re.fullmatch("user_[0-9a-f]{16}", n)} - {directory}
    for (name, path), root in itertools.product(paths.items(), roots):
        package = root / name.partition(".")[0]
        is_entry_module = name.startswith("user_") and path.parent == root
        if is_entry_module or path == package.with_suffix(".py") or package in path.parents:
            del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if Path(entry) not in roots]
