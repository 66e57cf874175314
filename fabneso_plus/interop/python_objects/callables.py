"""Any callable as a solver: a config directory that holds it, pickled by value.

The pickle is an input file, so a changed body or captured value gives new runs. It is made
reproducible, so the same definition in another process or notebook cell finds the same runs.
"""

import inspect
import io
import pickle
import re
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from fabneso_plus.errors import InputError
from fabneso_plus.interop.python_objects.staging import stage_files

_CONFIG = 'solver: {python: "model.py:simulate", inputs: [function.pickle]}\n'
_MODULE = '''"""Calls the function in function.pickle."""

import pathlib
import pickle


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, identifier):
        set_type, items = identifier
        return set_type(items)


with pathlib.Path(__file__).with_name("function.pickle").open("rb") as _file:
    _function = _Unpickler(_file).load()


def simulate({parameters}):
    return _function({arguments})
'''


class _ReproduciblePickler(cloudpickle.Pickler):
    """Omits what varies between processes: file names, line numbers, set order and class ids."""

    def persistent_id(self, value: Any) -> Any:
        is_set = type(value) in (set, frozenset)
        return (type(value), sorted(value, key=repr)) if is_set else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            code = value.replace(co_filename="<function>", co_firstlineno=1)
            return self.dispatch_table[CodeType](code)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduced, tuple):
            arguments = tuple(
                value.__qualname__
                if isinstance(item, str) and re.fullmatch("[0-9a-f]{32}", item)
                else item
                for item in reduced[1]
            )
            if len(reduced) > 2:
                reduced[2][0].pop("__firstlineno__", None)
            return reduced[0], arguments, *reduced[2:]
        return reduced


def stage_callable(function: Callable[..., Any]) -> Path:
    """Return a config directory whose solver calls `function`."""
    name = re.sub(r"\W", "", getattr(function, "__name__", type(function).__name__)) or "function"
    buffer, modules = io.BytesIO(), _list_user_modules(function)
    try:
        source = _render_module(inspect.signature(function))
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        _ReproduciblePickler(buffer).dump(function)
    except (TypeError, ValueError, pickle.PicklingError) as error:
        raise InputError(
            f"The solver {name} cannot be sent to another process: {error}. Give it named "
            "parameters, and open files, locks and connections inside it."
        ) from None
    finally:
        for module in modules:
            if module.__name__ in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.unregister_pickle_by_value(module)
    contents = {"config.yml": _CONFIG.encode(), "model.py": source.encode()}
    return stage_files(name, contents | {"function.pickle": buffer.getvalue()})


def _render_module(signature: inspect.Signature) -> str:
    """A parameter whose default is not a number or a string keeps it, and cannot be varied."""
    parameters, arguments = [], []
    for name, parameter in signature.parameters.items():
        default = parameter.default
        default = default.item() if isinstance(default, np.generic) else default
        if parameter.kind is parameter.VAR_KEYWORD:
            parameters.append(f"**{name}")
            arguments.append(f"**{name}")
        elif parameter.kind is parameter.VAR_POSITIONAL:
            continue
        elif default is parameter.empty or type(default) in (int, float, str) or name == "seed":
            is_plain = type(default) in (int, float, str)
            parameters.append(f"{name}={_format_literal(default)}" if is_plain else name)
            arguments.append(
                name if parameter.kind is parameter.POSITIONAL_ONLY else f"{name}={name}"
            )
    if parameters and not parameters[0].startswith("**"):
        parameters.insert(0, "*")
    return _MODULE.format(parameters=", ".join(parameters), arguments=", ".join(arguments))


def _format_literal(value: float | str) -> str:
    return f"float({str(value)!r})" if repr(value) in ("inf", "-inf", "nan") else repr(value)


def _list_user_modules(function: Callable[..., Any]) -> list[ModuleType]:
    """Return the user's own modules, which a solver's process could not import."""
    installed = [
        Path(sysconfig.get_path(key)).resolve() for key in ("stdlib", "purelib", "platlib")
    ]
    roots = {Path.cwd(), Path(sys.path[0]).resolve()}
    modules = []
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if (
            not isinstance(file, str)
            or not file.endswith(".py")
            or name.startswith(("fabneso_plus", "__main__"))
        ):
            continue
        path = Path(file)
        is_own = name == getattr(function, "__module__", None) or any(
            root / name.partition(".")[0] in (path.with_suffix(""), *path.parents) for root in roots
        )
        if (
            is_own
            and module.__name__ == name
            and not any(map(path.resolve().is_relative_to, installed))
        ):
            modules.append(module)
    return modules
