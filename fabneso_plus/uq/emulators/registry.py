"""Resolves a specification such as ``gp:kernel=matern52:degree=0`` to a kind of emulator.

A kind is a module of `kinds`. The keyword-only parameters of its `fit` are its options. The other
functions are optional; the checks raise InputError before any run is made::

    def fit(training: TrainingData, generator: Generator, *, option: int = 1) -> Emulator
    def check_input_count(input_count: int) -> None
    def check_request(run_count: int, context: Mapping) -> None
    def extend_design(simulator, runs: Runs, run_count: int, seed: int, batch_size) -> Runs
"""

import importlib
import inspect
import pkgutil
import typing
from collections.abc import Callable, Mapping
from functools import partial
from types import ModuleType
from typing import Any

from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.uq.core.emulator import FitFunction

_KINDS_PACKAGE = f"{__package__}.kinds"


class RunLimitError(InputError):
    """A kind of emulator cannot be fitted to this many runs."""


def list_kind_names() -> list[str]:
    return sorted(
        module.name
        for module in pkgutil.iter_modules(importlib.import_module(_KINDS_PACKAGE).__path__)
    )


def resolve_fit_function(specification: str, input_count: int) -> FitFunction:
    """Return the kind's `fit` with its options bound, or raise InputError."""
    module, (name, *settings) = _import_kind(specification), specification.split(":")
    if hasattr(module, "check_input_count"):
        module.check_input_count(input_count)
    return partial(module.fit, **dict(_parse_option(name, module.fit, text) for text in settings))


def check_kind(
    specification: str, input_count: int, run_count: int, context: Mapping[str, Any]
) -> None:
    """Raise InputError unless the kind can be fitted to a design of this size."""
    resolve_fit_function(specification, input_count)
    if check_request := getattr(_import_kind(specification), "check_request", None):
        check_request(run_count, context)


def get_kind_design(specification: str) -> Callable[..., Any] | None:
    """Return the kind's `extend_design`, if it has a design rule of its own."""
    return getattr(_import_kind(specification), "extend_design", None)


def _import_kind(specification: str) -> ModuleType:
    if (name := specification.partition(":")[0]) not in (names := list_kind_names()):
        raise InputError(f"There is no emulator '{name}'. {suggest_name(name, names)}")
    return importlib.import_module(f"{_KINDS_PACKAGE}.{name}")


def _parse_option(kind: str, fit: FitFunction, setting: str) -> tuple[str, Any]:
    import pydantic

    key, _, text = setting.partition("=")
    if key not in (options := inspect.getfullargspec(fit).kwonlyargs):
        raise InputError(f"The {kind} emulator has no option '{key}'. {suggest_name(key, options)}")
    annotation = typing.get_type_hints(fit, include_extras=True)[key]
    try:
        return key, pydantic.TypeAdapter(annotation).validate_python(text)
    except pydantic.ValidationError as error:
        reason = error.errors()[0]["msg"]
        raise InputError(f"Invalid option {setting} of the {kind} emulator. {reason}.") from error
