"""The interface of every emulator, and the data that it is fitted to."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray

MIN_TRAINING_RUNS = 4


class Prediction(NamedTuple):
    """The mean and variance of a new run's values, each of shape (points, values)."""

    mean: FloatArray
    variance: FloatArray


@dataclass(frozen=True)
class TrainingData:
    """The successful runs of one output.

    Attributes:
        points: Inputs scaled to about the unit cube, shape (runs, inputs).
        values: The output `name`, flattened and in its own units, shape (runs, values).
        coordinates: The abscissa of a profile's values, if known.
        outputs: Every output of the same runs by name, each of shape (runs, values).
        context: Facts about the solver and the design, for the kinds that need them.
        input_range_ratios: Upper over lower bound of each positive, linearly scaled input, else 1.
    """

    points: FloatArray
    values: FloatArray
    name: str = "y"
    input_names: tuple[str, ...] = ()
    coordinates: FloatArray | None = None
    outputs: Mapping[str, FloatArray] = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)
    input_range_ratios: FloatArray | None = None

    def __getitem__(self, rows: IntArray | BoolArray) -> TrainingData:
        outputs = {name: values[rows] for name, values in self.outputs.items()}
        return replace(self, points=self.points[rows], values=self.values[rows], outputs=outputs)


class Emulator:
    """A fitted emulator of one output, at (points, inputs). Subclasses are frozen dataclasses."""

    def predict(self, points: FloatArray) -> Prediction:
        raise NotImplementedError

    def predict_mean(self, points: FloatArray) -> FloatArray:
        return self.predict(points).mean

    def cross_validate(self) -> Prediction | None:
        """Predict each training run from the others. For None, the caller refits on folds."""
        return None

    def predict_variance_components(self, points: FloatArray) -> dict[str, FloatArray]:
        """Return named parts of the variance to report separately, each (points, values)."""
        return {}

    def describe(self) -> dict[str, Any]:
        """Return properties for the summary: numbers, strings and lists of them."""
        return {}

    def select_columns(self, columns: IntArray) -> Emulator:
        """Return an emulator of the values at these indices."""
        return ColumnSelection(self, columns)


@dataclass(frozen=True)
class ColumnSelection(Emulator):
    """A subset of another emulator's values."""

    emulator: Emulator
    columns: IntArray

    def predict(self, points: FloatArray) -> Prediction:
        return Prediction(*(array[:, self.columns] for array in self.emulator.predict(points)))


type FitFunction = Callable[[TrainingData, np.random.Generator], Emulator]


def iterate_blocks(row_count: int, width: int, block_size: int = 1 << 16) -> Iterator[slice]:
    """Yield row slices whose (rows, width) arrays have about `block_size` elements."""
    step = max(block_size // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, row_count, step))
