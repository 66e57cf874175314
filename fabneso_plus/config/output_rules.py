"""How a run's stored outputs become those that are analysed: expressions and resampling."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import numpy as np

from fabneso_plus.config.model import Config
from fabneso_plus.errors import InputError
from fabneso_plus.io.expressions import find_variables, parse_number
from fabneso_plus.io.output_expressions import validate_output_expression
from fabneso_plus.uq.core.arrays import FloatArray

_MAX_RESAMPLED_POINTS = 10_000_000


@dataclass(frozen=True)
class OutputRules:
    """The settings of a config's outputs that need neither a run nor a run directory.

    Attributes:
        expressions: Of the derived outputs, each after those that it uses.
        grids: The coordinate that `resample` gives an output, shape (points,).
        stops_early: The outputs whose coordinates may end anywhere.
    """

    expressions: Mapping[str, str] = field(default_factory=dict)
    grids: Mapping[str, FloatArray] = field(default_factory=dict)
    stops_early: Collection[str] = ()

    @classmethod
    def from_config(cls, config: Config) -> OutputRules:
        specs = config.primary_output_specs
        expressions = {name: spec.expression for name, spec in specs.items() if spec.expression}
        grids = {name: _parse_grid(name, s.resample) for name, s in specs.items() if s.resample}
        stops_early = {name for name, spec in specs.items() if spec.stops_early}
        return cls(sort_expressions(expressions), grids, stops_early)

    def validate_expressions(self, known_names: Collection[str] | None) -> None:
        """Raise `InputError` unless each is valid. `known_names` is None if runs decide them."""
        for name, text in self.expressions.items():
            try:
                validate_output_expression(text, known_names)
            except InputError as error:
                raise InputError(f"outputs.{name}.expression: {error}") from None


def sort_expressions(expressions: Mapping[str, str]) -> dict[str, str]:
    """Return the expressions in an order in which they can be evaluated."""
    sorter = TopologicalSorter[str]()
    for name, text in expressions.items():
        sorter.add(name, *sorted(find_variables(text) & expressions.keys()))
    try:
        return {name: expressions[name] for name in sorter.static_order()}
    except CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise InputError(f"An output's expression uses itself: {cycle}. Rename one.") from None


def _parse_grid(name: str, text: str) -> FloatArray:
    try:
        low, high, count = map(parse_number, text.split(":"))
        if low != high and count % 1 == 0 and 2 <= count <= _MAX_RESAMPLED_POINTS:
            return np.linspace(low, high, int(count))
    except ValueError:
        pass
    raise InputError(
        f"outputs.{name}.resample={text}: write it as LO:HI:POINTS, such as 0:4:41, with 2 to "
        f"{_MAX_RESAMPLED_POINTS:,} points."
    )
