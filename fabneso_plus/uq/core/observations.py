"""Measurements of a solver's outputs, and their error models."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.uq.core.arrays import BoolArray, FloatArray
from fabneso_plus.uq.core.distributions import Distribution
from fabneso_plus.uq.core.simulator import Runs

MAX_CORRELATED_VALUES = 5000


@dataclass(frozen=True)
class ObservedOutput:
    """The measurements of one output. Each array is one number, or has an entry for each value.

    Attributes:
        values: Flat, in the order of the flattened output, with NaN where missing.
        noise_std: The measurement error, or a prior from which one common value is inferred.
        discrepancy_std: The model error, independent at each value.
        coordinates: The coordinate of each value.
        correlation: Between the measurement errors, shape (values, values).
        half_width: For a target that is an interval, whose midpoint is then in `values`.
        column_count: The values in each row, for an output with two axes.
    """

    output: str
    values: FloatArray
    noise_std: FloatArray | float | Distribution = 0.0
    discrepancy_std: FloatArray | float = 0.0
    coordinates: FloatArray | None = None
    correlation: FloatArray | None = None
    half_width: FloatArray | float = 0.0
    column_count: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", np.asarray(self.values, dtype=float).ravel())
        if np.isinf(self.values).any():
            raise self.build_error(
                "a value is infinite. Leave it empty or write NaN if it is missing."
            )
        if not self.is_present.any():
            raise self.build_error("every value is missing.")
        for name in ("noise_std", "discrepancy_std", "half_width"):
            self._validate_spread(name)
        if self.correlation is not None and self.size > MAX_CORRELATED_VALUES:
            raise self.build_error(
                f"correlated noise takes at most {MAX_CORRELATED_VALUES} values."
            )

    @cached_property
    def is_present(self) -> BoolArray:
        return ~np.isnan(self.values)

    @property
    def size(self) -> int:
        """The number of values that are not missing."""
        return int(self.is_present.sum())

    def select_present(self, array: FloatArray | float) -> FloatArray:
        return np.broadcast_to(np.ravel(array), self.values.shape)[self.is_present]

    @property
    def noise_variance(self) -> FloatArray:
        """Shape (size,). For inferred noise it is the prior's mean square."""
        if isinstance(self.noise_std, Distribution):
            scales = self.noise_std.compute_quantiles((np.arange(1000) + 0.5) / 1000)
            return self.select_present(np.mean(scales**2))
        return self.select_present(self.noise_std) ** 2

    @cached_property
    def correlation_factor(self) -> FloatArray:
        """A square root of the correlation of the present values, shape (size, size)."""
        assert self.correlation is not None
        eigenvalues, directions = np.linalg.eigh(
            self.correlation[np.ix_(self.is_present, self.is_present)]
        )
        return directions * np.sqrt(np.maximum(eigenvalues, 0.0))

    def require_output(self, outputs: Collection[str]) -> None:
        if self.output not in outputs:
            raise self.build_error(
                f"the solver has no such output. {suggest_name(self.output, outputs)}"
            )

    def build_error(self, reason: str) -> InputError:
        return InputError(f"Observations of '{self.output}': {reason}")

    def _validate_spread(self, name: str) -> None:
        spread = getattr(self, name)
        if isinstance(spread, Distribution):
            if spread.bounds[0] < 0 or spread.is_integer:
                raise self.build_error(
                    f"the prior of {name} must be on positive reals, not {spread}."
                )
        elif np.size(spread) not in (1, len(self.values)):
            raise self.build_error(
                f"{name} has {np.size(spread)} entries for {len(self.values)} values. "
                "Give one number, or one for each value."
            )
        elif not (
            np.isfinite(present_values := self.select_present(spread)) & (present_values >= 0)
        ).all():
            raise self.build_error(
                f"{name} must be finite and not negative at every measured value."
            )


@dataclass(frozen=True)
class Observations:
    """All measurements. Its arrays concatenate the outputs, without the missing values."""

    observed_outputs: tuple[ObservedOutput, ...]

    def __iter__(self) -> Iterator[ObservedOutput]:
        return iter(self.observed_outputs)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(observed.output for observed in self)

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Each output's slice of the concatenated values."""
        ends = np.cumsum([observed.size for observed in self]).tolist()
        return {
            observed.output: slice(end - observed.size, end)
            for observed, end in zip(self, ends, strict=True)
        }

    @cached_property
    def values(self) -> FloatArray:
        return np.concatenate([observed.values[observed.is_present] for observed in self])

    @cached_property
    def noise_variance(self) -> FloatArray:
        return np.concatenate([observed.noise_variance for observed in self])

    @cached_property
    def discrepancy_variance(self) -> FloatArray:
        return np.concatenate(
            [observed.select_present(observed.discrepancy_std) ** 2 for observed in self]
        )

    @cached_property
    def half_width(self) -> FloatArray:
        return np.concatenate([observed.select_present(observed.half_width) for observed in self])

    def extract_predictions(self, runs: Runs) -> FloatArray:
        """Return the runs' predictions, shape (runs, values), with NaN for failed runs."""
        if not runs.ok.any():
            return np.full((len(runs), len(self.values)), np.nan)
        predictions = self.select_values(runs.outputs)
        predictions[np.isnan(predictions).any(axis=1)] = np.nan
        return predictions

    def select_values(self, outputs: Mapping[str, FloatArray]) -> FloatArray:
        """Concatenate outputs (points, ...), or their variances, to shape (points, values)."""
        blocks = []
        for observed in self:
            observed.require_output(outputs)
            output = outputs[observed.output]
            if (size := math.prod(output.shape[1:])) != len(observed.values):
                raise observed.build_error(
                    f"there are {len(observed.values)} values, but the solver gives {size}. "
                    "Mark missing ones as NaN, or name a coordinate: column to interpolate to."
                )
            blocks.append(output.reshape(len(output), size)[:, observed.is_present])
        return np.hstack(blocks)

    def compute_distances(self, predictions: FloatArray) -> FloatArray:
        """Return the distance of predictions (n, values) from their values or intervals."""
        return np.maximum(np.abs(predictions - self.values) - self.half_width, 0.0)
