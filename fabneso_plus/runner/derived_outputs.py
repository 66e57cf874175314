"""Evaluating the derived outputs of one run, on its own coordinates."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fabneso_plus.errors import OutputError
from fabneso_plus.io.expressions import find_variables
from fabneso_plus.io.output_expressions import evaluate_output_expression
from fabneso_plus.io.series import Series
from fabneso_plus.solver.protocol import OutputValue


def derive_outputs(
    outputs: Mapping[str, OutputValue],
    parameters: Mapping[str, Any],
    expressions: Mapping[str, str],
    names: Iterable[str],
    other_names: Iterable[str] = (),
) -> dict[str, OutputValue]:
    """Return the outputs `names`, evaluating only the `expressions` that they need.

    An output shadows a parameter of its name. Raise `OutputError` if a value is undefined, or
    if it is among `other_names`, the outputs that only other runs have.
    """
    derived: dict[str, OutputValue] = {}

    def get_output(name: str) -> OutputValue:
        if name in expressions and name not in derived:
            derived[name] = evaluate_output(name, expressions[name])
        if name not in derived and name not in outputs:
            raise OutputError(f"output {name} is missing, and other runs have it")
        return derived[name] if name in derived else outputs[name]

    def evaluate_output(name: str, text: str) -> OutputValue:
        variables: dict[str, Any] = dict.fromkeys([*outputs, *expressions, *other_names], np.nan)
        for key in find_variables(text):
            if key in variables:
                variables[key] = _convert_to_variable(get_output(key))
            elif not isinstance(value := parameters.get(key), str | None):
                variables[key] = _convert_to_variable(OutputValue(np.asarray(value, dtype=float)))
        try:
            result = evaluate_output_expression(text, variables)
        except OutputError as error:
            raise OutputError(f"output {name} = {text}: {error}") from None
        is_series = isinstance(result, Series)
        output = (
            OutputValue(result.values, result.coordinate)
            if is_series
            else OutputValue(np.array(result))
        )
        if not np.isfinite(output.values).all():
            raise OutputError(f"output {name} = {text} is not finite")
        return output

    return {name: get_output(name) for name in names}


def _convert_to_variable(output: OutputValue) -> float | Series:
    return load_series(output) if output.values.ndim else float(output.values)


def load_series(output: OutputValue) -> Series:
    coordinate = None if output.coordinate is None else np.asarray(output.coordinate)
    return Series(np.asarray(output.values), coordinate)
