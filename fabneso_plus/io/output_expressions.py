"""Expressions over one run's outputs and parameters, such as ``max(E) / mean(E, 2, 4)``."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from fabneso_plus.errors import InputError, OutputError
from fabneso_plus.io import series
from fabneso_plus.io.expressions import evaluate_expression, find_variables
from fabneso_plus.io.series import Series

_REDUCTIONS: dict[str, Callable[[Series], Any]] = {
    "min": lambda item: item.values.min(axis=0),
    "max": lambda item: item.values.max(axis=0),
    "argmax": series.locate_maximum,
    "argmin": lambda item: series.locate_maximum(-item),
    "mean": series.compute_mean,
    "std": series.compute_std,
    "integral": series.compute_integral,
    "growth_rate": series.fit_growth_rate,
    "frequency": series.fit_frequency,
}
# A fit uses only the rows that the solver wrote.
_FITS = ("growth_rate", "frequency")
_ELEMENTWISE_FORMS = {"min": np.minimum, "max": np.maximum}


def evaluate_output_expression(text: str, variables: Mapping[str, Any]) -> Any:
    """Return a float or a `Series`. `variables` holds both kinds, and shadows PI and E.

    Raise `InputError` if the expression is invalid, and `OutputError` if these values do not
    define it, as when a window exceeds their coordinate.
    """
    with np.errstate(all="ignore"):
        values = {k: v if isinstance(v, Series) else np.float64(v) for k, v in variables.items()}
        result = evaluate_expression(text, functions=_FUNCTIONS, overrides=values)
    if isinstance(result, complex):
        raise InputError(f"'{text}' has no real value.")
    return result if isinstance(result, Series) else float(result)


def validate_output_expression(text: str, known_names: Collection[str] | None) -> None:
    """Raise `InputError` for bad syntax, a bad call, or a name that is not in `known_names`."""
    names = find_variables(text) if known_names is None else known_names
    functions = {name: partial(_validate_call, name) for name in _FUNCTIONS}
    with np.errstate(all="ignore"):
        evaluate_expression(text, functions=functions, overrides=dict.fromkeys(names, np.nan))


def _validate_call(name: str, *arguments: Any) -> float:
    counts = {1, 3} if name in _REDUCTIONS else {getattr(_UFUNCS.get(name), "nin", 2)}
    if name in _ELEMENTWISE_FORMS:
        counts.add(2)
    if len(arguments) not in counts:
        expected = " or ".join(map(str, sorted(counts)))
        raise InputError(f"{name} takes {expected} argument(s), not {len(arguments)}.")
    return np.nan


def _call_function(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    _validate_call(name, *arguments)
    return function(*arguments)


def _require_series(name: str, value: Any, *scalars: Any) -> Series:
    if not isinstance(value, Series):
        raise OutputError(f"the first argument of {name} is one number, and must be an array")
    if any(isinstance(scalar, Series) for scalar in scalars):
        raise OutputError(f"only the first argument of {name} can be an array")
    return value


def _wrap_result(values: Any) -> Any:
    return Series(values) if np.size(values) > 1 else np.float64(np.ravel(values)[0])


def _reduce_series(name: str, value: Any, *window: Any) -> Any:
    if len(window) == 1:
        return _ELEMENTWISE_FORMS[name](value, *window)
    item = _require_series(name, value, *window)
    if window:
        has_ends = name not in _FITS
        is_unweighted = item.coordinate is None and name in ("mean", "std")
        item = item.select_window(*window, with_ends=has_ends)
        item = Series(item.values) if is_unweighted else item
    return _wrap_result(_REDUCTIONS[name](item))


def _interpolate_at(value: Any, position: Any) -> Any:
    item = _require_series("at", value, position)
    return _wrap_result(item.interpolate_values(np.array([position]))[0])


def _select_column(value: Any, index: Any) -> Series:
    item = _require_series("column", value, index)
    if item.values.ndim < 2 or index not in range(item.values.shape[1]):
        raise OutputError(f"an array of shape {item.values.shape} has no column {index:g}")
    return Series(item.values[:, int(index)], item.coordinate)


_UFUNCS = {
    name: function
    for name, function in vars(np).items()
    if isinstance(function, np.ufunc) and function.nout == 1 and function.signature is None
}
_IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {
    **_UFUNCS,
    **{name: partial(_reduce_series, name) for name in _REDUCTIONS},
    "at": _interpolate_at,
    "column": _select_column,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: partial(_call_function, name, function) for name, function in _IMPLEMENTATIONS.items()
}
