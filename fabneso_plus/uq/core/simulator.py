"""The interface between a method and a solver: points in, values and success flags out."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.lazy_rows import LazyRows
from fabneso_plus.uq.core.parameter_space import ParameterSpace


@dataclass(frozen=True)
class Runs:
    """Solver runs as arrays, each with the run along its first axis.

    Attributes:
        points: The parameter values really run, shape (runs, parameters).
        outputs: Each output by name, shape (runs, ...), NaN where the run failed. It is empty
            until some run has succeeded, since no shape is known before then. A large one may be
            `LazyRows`, which selecting, stacking it alone and concatenating do not load.
        ok: Whether each run succeeded.
    """

    points: FloatArray
    outputs: Mapping[str, FloatArray]
    ok: BoolArray

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, indices: IntArray | BoolArray | slice) -> Runs:
        outputs = {name: values[indices] for name, values in self.outputs.items()}
        return Runs(self.points[indices], outputs, self.ok[indices])

    @property
    def successful(self) -> Runs:
        return self[self.ok]

    def stack_outputs(self, names: Sequence[str] | None = None) -> FloatArray:
        """Return the named outputs, by default all, flattened side by side: (runs, values)."""
        blocks = [self.outputs[name] for name in (self.outputs if names is None else names)]
        if len(blocks) == 1 and isinstance(lazy := cast(Any, blocks[0]), LazyRows):
            return cast(FloatArray, lazy.flatten_rows())
        return np.hstack(
            [values.reshape(len(self), math.prod(values.shape[1:])) for values in blocks]
        )

    @staticmethod
    def concatenate(*run_sets: Runs) -> Runs:
        """Join sets of runs. An output's second axis is padded with NaN to its longest."""
        shapes: dict[str, tuple[int, ...]] = {}
        for name, values in (item for runs in run_sets for item in runs.outputs.items()):
            shapes[name] = max(shapes.get(name, ()), values.shape[1:])
        outputs = {
            name: _concatenate_rows([runs._get_output_or_nan(name, shape) for runs in run_sets])
            for name, shape in shapes.items()
        }
        points = np.concatenate([runs.points for runs in run_sets])
        return Runs(points, outputs, np.concatenate([runs.ok for runs in run_sets]))

    def _get_output_or_nan(self, name: str, shape: tuple[int, ...]) -> FloatArray:
        if (values := self.outputs.get(name)) is not None and values.shape[1:] == shape:
            return values
        padded = np.full((len(self), *shape), np.nan)
        if values is not None:
            padded[:, : values.shape[1]] = values
        return padded


def _concatenate_rows(arrays: Sequence[Any]) -> Any:
    is_lazy = any(isinstance(array, LazyRows) for array in arrays)
    return LazyRows.concatenate(arrays) if is_lazy else np.concatenate(arrays)


class Simulator(Protocol):
    """A solver over a space of parameters. A run made before costs nothing to ask for again.

    `replicas` numbers the random realisations of a stochastic solver, one for each point, and is
    0 by default. The same point and replica always give the same values. How many runs go at
    once is hidden on purpose: no result may depend on it.
    """

    @property
    def space(self) -> ParameterSpace: ...

    def evaluate_points(self, points: FloatArray, replicas: IntArray | None = None) -> Runs:
        """Run (points, parameters), and wait for all of them."""

    def submit_runs(
        self, points: FloatArray, replicas: IntArray | None = None, depth: int = 0
    ) -> IntArray:
        """Start the points without waiting. Return a ticket for each, counting up from 0.

        Args:
            depth: The length of the longest chain of runs that these depend on, since the last call
                with 0. Rounds are counted from it, so that they do not depend on timing.
        """

    def collect_runs(self) -> tuple[IntArray, Runs]:
        """Wait for one or more submitted runs. Return their tickets and values, in any order."""


class FunctionSimulator:
    """A `Simulator` around a cheap function of (points, replicas), such as an emulator's mean.

    A row with any value that is not finite counts as a failed run.
    """

    def __init__(
        self,
        space: ParameterSpace,
        function: Callable[[FloatArray, IntArray], Mapping[str, FloatArray]],
    ) -> None:
        self.space = space
        self.run_count = 0
        self.round_count = 0
        self._function = function
        self._ticket_count = 0
        self._pending: list[tuple[FloatArray, IntArray]] = []

    def evaluate_points(self, points: FloatArray, replicas: IntArray | None = None) -> Runs:
        points = self.space.round_integers(points)
        self.run_count += len(points)
        self.round_count += 1
        results = self._function(points, resolve_replicas(points, replicas))
        outputs = {name: np.array(values, dtype=float) for name, values in results.items()}
        ok = np.ones(len(points), dtype=bool)
        ok &= np.isfinite(Runs(points, outputs, ok).stack_outputs()).all(axis=1)
        for values in outputs.values():
            values[~ok] = np.nan
        return Runs(points, outputs, ok)

    def submit_runs(
        self, points: FloatArray, replicas: IntArray | None = None, depth: int = 0
    ) -> IntArray:
        self._pending.append((points, resolve_replicas(points, replicas)))
        self._ticket_count += len(points)
        return np.arange(self._ticket_count - len(points), self._ticket_count)

    def collect_runs(self) -> tuple[IntArray, Runs]:
        points, replicas = map(np.concatenate, zip(*self._pending, strict=True))
        self._pending.clear()
        tickets = np.arange(self._ticket_count - len(points), self._ticket_count)
        return tickets, self.evaluate_points(points, replicas)


def resolve_replicas(points: FloatArray, replicas: IntArray | None) -> IntArray:
    return np.zeros(len(points), dtype=int) if replicas is None else np.asarray(replicas)
