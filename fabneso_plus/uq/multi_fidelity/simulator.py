"""The interface between a method and several fidelities of one model."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import FunctionSimulator, Runs


class LevelRequest(NamedTuple):
    """Runs at (points, parameters) of the fidelity with the index `level`, 0 being the coarsest."""

    level: int
    points: FloatArray
    replicas: IntArray | None = None


class FidelitySimulator(Protocol):
    """Fidelities over one space, whose outputs have the same names and shapes."""

    @property
    def space(self) -> ParameterSpace: ...

    @property
    def costs(self) -> FloatArray:
        """The cost of a run of each fidelity, shape (levels,). The last is 1."""

    def evaluate_levels(self, requests: Sequence[LevelRequest]) -> list[Runs]:
        """Make the runs of all requests in one round."""


class FunctionFidelities:
    """A `FidelitySimulator` around cheap functions of (points, parameters), coarsest first."""

    def __init__(
        self,
        space: ParameterSpace,
        functions: Sequence[Callable[[FloatArray], Mapping[str, FloatArray]]],
        costs: Sequence[float],
    ) -> None:
        self.space, self.costs = space, np.array(costs, dtype=float)
        self._simulators = [FunctionSimulator(space, _ignore_replicas(f)) for f in functions]

    @property
    def run_counts(self) -> IntArray:
        return np.array([simulator.run_count for simulator in self._simulators])

    def evaluate_levels(self, requests: Sequence[LevelRequest]) -> list[Runs]:
        return [self._simulators[r.level].evaluate_points(r.points, r.replicas) for r in requests]


def _ignore_replicas[Value](
    function: Callable[[FloatArray], Value],
) -> Callable[[FloatArray, IntArray], Value]:
    return lambda points, _: function(points)
