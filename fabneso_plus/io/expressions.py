"""Expressions in Nektar++'s syntax, such as ``2*PI`` or ``a^2``, evaluated without `eval`."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from fabneso_plus.errors import InputError, suggest_name

CONSTANTS = {"PI": math.pi, "E": math.e, "GAMMA": 0.5772156649015329}
MAX_EXPRESSION_LENGTH = 1000

_TOKEN = re.compile(r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|(?P<name>[^\W\d]\w*)")
_FUNCTIONS = {
    **{name: name for name in ("abs", "ceil", "cos", "cosh", "exp", "floor", "fmod", "log")},
    **{name: name for name in ("log10", "sign", "sin", "sinh", "sqrt", "tan", "tanh", "fabs")},
    **{name: f"arc{name[1:]}" for name in ("acos", "asin", "atan", "atan2")},
    "max": "maximum",
    "min": "minimum",
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def find_names(text: str) -> set[str]:
    """Return every name that an expression mentions, functions and constants included."""
    return {match["name"] for match in _TOKEN.finditer(text) if match["name"]}


def find_variables(text: str) -> set[str]:
    """Return the names that an expression mentions other than as a function."""
    matches = (match for match in _TOKEN.finditer(text) if match["name"])
    return {match[0] for match in matches if not text[match.end() :].lstrip().startswith("(")}


def evaluate_expression(
    text: str,
    variables: Mapping[str, Any] | None = None,
    *,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Any:
    """Return the value of an expression. Variables may be arrays; comparisons give 0 or 1.

    Args:
        functions: Used instead of Nektar++'s functions.
        overrides: Variables that shadow the constants, which `variables` do not.
    """
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise InputError(f"'{text[:30]}...' is longer than {MAX_EXPRESSION_LENGTH} characters.")
    try:
        tree = ast.parse(_translate_to_python(text), mode="eval")
        namespace = {**(variables or {}), **CONSTANTS, **(overrides or {})}
        return _evaluate_node(tree.body, namespace, functions)
    except InputError as error:
        raise InputError(f"In '{text}': {error}") from None
    except SyntaxError, ValueError, TypeError, RecursionError, MemoryError:
        raise InputError(f"'{text}' is not a number, or arithmetic such as 2*PI.") from None
    except ArithmeticError:
        raise InputError(f"'{text}' has no finite value.") from None


def parse_number(text: str) -> float:
    """Return the finite value of a constant expression such as ``PI/2``."""
    value = evaluate_expression(text)
    if isinstance(value, complex) or not math.isfinite(value):
        raise InputError(f"'{text}' has no finite value.")
    return float(value)


def _translate_to_python(text: str) -> str:
    # The prefix keeps names such as `lambda` from being keywords; floats make 9^9^9 overflow.
    def translate_token(match: re.Match[str]) -> str:
        if math.isinf(number := float(match["number"] or 0)):
            raise OverflowError(text)
        return f" _{match['name']}" if match["name"] else f" {number!r} "

    if "#" in text:
        raise SyntaxError(text)
    return " ".join(_TOKEN.sub(translate_token, text).replace("^", "**").split())


def _evaluate_node(
    node: ast.expr, variables: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]] | None
) -> Any:
    def evaluate_child(child: ast.expr) -> Any:
        return _evaluate_node(child, variables, functions)

    match node:
        case ast.Constant(value=float() as value):
            return value
        case ast.Name(id=name):
            return _look_up_name(name[1:], variables)
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](evaluate_child(operand))
        case ast.BinOp(left=left, op=ast.Mod(), right=right):
            return _call_function("fmod", [evaluate_child(left), evaluate_child(right)])
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](evaluate_child(left), evaluate_child(right))
        case ast.Compare(ops=ops) if all(type(op) in _OPERATORS for op in ops):
            operands = [evaluate_child(operand) for operand in (node.left, *node.comparators)]
            results = (_OPERATORS[type(op)](*operands[i : i + 2]) for i, op in enumerate(ops))
            return math.prod(results, start=1.0)
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if functions:
            return _look_up_name(name[1:], functions)(*map(evaluate_child, arguments))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            return _call_function(name[1:], [*map(evaluate_child, arguments)])
    raise SyntaxError(node)


def _look_up_name(name: str, namespace: Mapping[str, Any]) -> Any:
    if name not in namespace:
        raise InputError(f"the name '{name}' is unknown. {suggest_name(name, namespace)}")
    return namespace[name]


def _call_function(name: str, arguments: list[Any]) -> Any:
    import numpy as np

    function = getattr(np, _look_up_name(name, _FUNCTIONS))
    if len(arguments) != function.nin:
        raise InputError(f"{name} takes {function.nin} argument(s), not {len(arguments)}.")
    with np.errstate(all="ignore"):
        return function(*arguments)
