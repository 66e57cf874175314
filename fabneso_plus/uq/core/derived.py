"""Parameters that are expressions in other parameters."""

import graphlib
import math
import re
from collections.abc import Mapping
from typing import Any

from fabneso_plus.errors import InputError
from fabneso_plus.io.expressions import CONSTANTS, evaluate_expression, find_names

EXPRESSION_PREFIX = "expression:"
_ROUNDED_EXPRESSION = re.compile(r"\b(floor|ceil|round)\b")


class DerivedParameter(str):
    """The text ``expression:...`` of a parameter. It is a `str`, so it is reported as written."""

    @property
    def expression(self) -> str:
        return self.removeprefix(EXPRESSION_PREFIX)


def evaluate_with_parameters(text: str, variables: Mapping[str, Any]) -> Any:
    """Evaluate an expression in which a parameter, such as E, hides the constant of its name."""
    for name in CONSTANTS.keys() & variables.keys():
        text = re.sub(rf"(?<![\w.]){name}\b", f"{name}__", text)
        variables = {**variables, f"{name}__": variables[name]}
    return evaluate_expression(text, variables)


def sort_derived_parameters(values: Mapping[str, Any]) -> list[str]:
    """Return the names of the derived parameters, each after those that it uses."""
    derived = {name: item for name, item in values.items() if isinstance(item, DerivedParameter)}
    graph = {name: find_names(item.expression) & derived.keys() for name, item in derived.items()}
    try:
        return list(
            graphlib.TopologicalSorter({k: sorted(v) for k, v in graph.items()}).static_order()
        )
    except graphlib.CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise InputError(f"The derived parameters form a cycle: {cycle}.") from None


def evaluate_derived_parameters(
    values: Mapping[str, Any], defaults: Mapping[str, float | None]
) -> dict[str, Any]:
    """Return one run's `values` with each derived one evaluated. `defaults` are the solver's."""
    result = dict(values)
    if not any(isinstance(value, DerivedParameter) for value in result.values()):
        return result
    variables = {
        k: float(v) for k, v in {**defaults, **values}.items() if isinstance(v, int | float)
    }
    for name in sort_derived_parameters(values):
        expression = values[name].expression
        arguments = {key: variables[key] for key in sorted(find_names(expression) & {*variables})}
        try:
            value = evaluate_with_parameters(expression, variables)
            if isinstance(value, complex) or not math.isfinite(value):
                raise InputError("it has no finite value. Narrow the ranges, or add a constraint.")
        except InputError as error:
            location = ", ".join(f"{key}={number:g}" for key, number in arguments.items())
            prefix = f"Parameter {name}={values[name]}" + (f", at {location}" if location else "")
            raise InputError(f"{prefix}: {error}") from None
        variables[name] = float(value)
        is_integer = value % 1 == 0 and _ROUNDED_EXPRESSION.search(expression)
        result[name] = int(value) if is_integer else float(value)
    return result
