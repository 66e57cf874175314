"""Parsing the parameters' text into a space and fixed values, under the solver's own names."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fabneso_plus.config.model import validate_name
from fabneso_plus.config.priors import is_random_field, parse_random_field
from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.io import expressions
from fabneso_plus.solver.executable import ExecutableSolver
from fabneso_plus.solver.protocol import Solver
from fabneso_plus.uq.core.derived import (
    EXPRESSION_PREFIX,
    DerivedParameter,
    sort_derived_parameters,
)
from fabneso_plus.uq.core.distributions import Distribution, parse_value
from fabneso_plus.uq.core.parameter_space import ParameterSpace

MAX_PARAMETERS = 5000
TEXT_PREFIX = "text:"
# Nektar++ and NESO silently round these parameters, so a range of them is a range of integers.
_INTEGER_NAMES = re.compile(
    r"NumSteps|IO_\w+Steps|num_particles_\w+|particle_num_\w+|particle_output_freq|\w+_seed"
    r"|NUMMODES|TimeIntegrationOrder",
    re.I,
)
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[-+]?\d)")
_NUMBER = r"(-?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?)"
_DASHED_RANGE = re.compile(rf"{_NUMBER} *(?:-|\u2013|\.\.\.?|to) *{_NUMBER}")
_BRACKETED_RANGE = re.compile(rf"[\[(]{_NUMBER}, *{_NUMBER}[\])]")


def resolve_parameters(
    solver: Solver,
    layers: Iterable[Mapping[str, str]],
    option_names: Iterable[str],
    directory: Path = Path(),
) -> tuple[ParameterSpace, dict[str, Any]]:
    """Return the varied and the fixed parameters. Later `layers` override earlier ones.

    Derived parameters are among the fixed ones. A random field's files are in `directory`.
    """
    layers, texts = list(layers), dict[str, str]()
    own_names = _list_own_names(solver, layers)
    for layer in layers:
        names = [resolve_parameter_name(solver, name, option_names, own_names) for name in layer]
        if len(set(names)) < len(names):
            duplicate = next(name for name in names if names.count(name) > 1)
            raise InputError(f"Parameter {duplicate} is given twice, in two spellings. Keep one.")
        texts |= zip(names, map(str.strip, layer.values()), strict=True)
    if len(texts) > MAX_PARAMETERS:
        raise InputError(f"There are {len(texts):,} parameters; the limit is {MAX_PARAMETERS:,}.")
    fields = {name: text for name, text in texts.items() if is_random_field(text)}
    values = {k: _parse_parameter(solver, k, text) for k, text in texts.items() if k not in fields}
    varied = {name: value for name, value in values.items() if isinstance(value, Distribution)}
    fixed = {name: value for name, value in values.items() if name not in varied}
    space = ParameterSpace(tuple(varied), tuple(varied.values()))
    for name, text in fields.items():
        from fabneso_plus.workflows.random_fields import add_random_field

        space = add_random_field(space, name, parse_random_field(name, text), directory)
    _validate_derived_parameters(solver, values)
    return space, fixed


def resolve_parameter_name(
    solver: Solver, name: str, option_names: Iterable[str] = (), own_names: Container[str] = ()
) -> str:
    """Return the solver's spelling of `name`. If it is unknown, raise with a suggestion.

    `own_names` are valid although the solver has no such parameters.
    """
    validate_name("parameter", name)
    if solver_name := solver.match_parameter(name):
        return solver_name
    if name in own_names:
        return name
    hint = suggest_name(name, [*solver.known_parameters, *option_names])
    if not hint.startswith("Did"):
        hint = f"The solver's parameters: {', '.join(solver.known_parameters) or 'none'}."
    raise InputError(f"Unknown option or parameter '{name}'. {hint}")


def _list_own_names(solver: Solver, layers: Sequence[Mapping[str, str]]) -> set[str]:
    """Return the arguments of derived parameters, and the fields that reach a program as files."""
    names = set()
    for name, text in (item for layer in layers for item in layer.items()):
        if text.strip().startswith(EXPRESSION_PREFIX):
            names |= expressions.find_names(text.strip().removeprefix(EXPRESSION_PREFIX))
        elif is_random_field(text.strip()) and isinstance(solver, ExecutableSolver):
            names.add(name)
    return names


def _validate_derived_parameters(solver: Solver, values: Mapping[str, Any]) -> None:
    """Reject arguments that are words, and defaults that may follow other parameters."""
    sessions = solver.inputs.sessions.values() if isinstance(solver, ExecutableSolver) else ()
    formulas = {entry.name: entry.expression for session in sessions for entry in session.entries}
    for name in sort_derived_parameters(values):
        for argument in sorted(expressions.find_names(values[name].expression)):
            value, label = values.get(argument), f"Parameter {name}={values[name]}"
            if type(value) is str or (isinstance(value, Distribution) and value.is_categorical):
                raise InputError(f"{label}: {argument}={value} is text, not a number.")
            formula = formulas.get(argument, "") if value is None else ""
            if expressions.find_names(formula) & formulas.keys():
                raise InputError(
                    f"{label}: the session computes {argument} from other parameters. "
                    f"Add {argument}=expression:{formula}."
                )


def _parse_parameter(solver: Solver, name: str, text: str) -> Any:
    if text.startswith(EXPRESSION_PREFIX):
        return DerivedParameter(text)
    if text.startswith(TEXT_PREFIX):
        return text.removeprefix(TEXT_PREFIX)
    if re.fullmatch(r"[-+]?\d{1,15}", text):
        return int(text)
    in_session = isinstance(solver, ExecutableSolver) and name in solver.inputs.session_names
    if in_session and ":" not in text and expressions.find_names(text) & {*solver.known_parameters}:
        # The solver evaluates this expression, so that it follows the parameters that it names.
        return text
    if text.lower().startswith("choice:"):
        return parse_value(name, text)
    is_setting = isinstance(solver, ExecutableSolver) and name in solver.inputs.setting_defaults
    if is_setting and text.isidentifier():
        return text
    _reject_ambiguous_text(name, text)
    value = parse_value(name, _FORTRAN_EXPONENT.sub("e", text))
    if (
        (in_session or is_setting)
        and isinstance(value, Distribution)
        and _INTEGER_NAMES.fullmatch(name)
    ):
        is_integer_range = value.kind == "uniform" and not any(b % 1 for b in value.arguments)
        return replace(value, kind="integer") if is_integer_range else value
    return value


def _reject_ambiguous_text(name: str, text: str) -> None:
    """Reject a bare word, and a range in another notation: 5-20 would evaluate to -15."""
    bounds = _DASHED_RANGE.fullmatch(text) or _BRACKETED_RANGE.fullmatch(text)
    if bounds and float(bounds[1]) < float(bounds[2]):
        raise InputError(
            f"Parameter {name}={text}: write a range as {bounds[1]}:{bounds[2]}, and a difference "
            "in round brackets."
        )
    if text.isidentifier() and text not in expressions.CONSTANTS:
        raise InputError(f"Parameter {name}={text} is not a number. For text, write text:{text}.")
