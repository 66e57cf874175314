"""Validated emulators of a solver's named outputs, as functions of parameter values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from fabneso_plus.errors import InputError, MethodError
from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.emulator import (
    MIN_TRAINING_RUNS,
    Emulator,
    Prediction,
    TrainingData,
    iterate_blocks,
)
from fabneso_plus.uq.core.error_bars import SurrogateError
from fabneso_plus.uq.core.lazy_rows import LazyRows
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.scale_groups import ScaleGroups, group_by_scale
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.emulators.registry import resolve_fit_function
from fabneso_plus.uq.emulators.validation import (
    CrossValidation,
    compute_voronoi_weights,
    cross_validate_emulator,
    sample_columns,
)
from fabneso_plus.uq.sampling.failure_region import FailureRegion, FailureRegionModel

_EXAMPLE_RUN_COUNT = 8


@dataclass(frozen=True)
class FittedOutput:
    """The emulator of an output of this `shape`, whose standard deviation `std_factor` scales.

    Attributes:
        validated_columns: For a large output, the sample of its values that `validation` holds.
        example_features: With those, the features of a few training runs.
    """

    emulator: Emulator
    shape: tuple[int, ...]
    validation: CrossValidation
    std_factor: float
    coordinates: FloatArray | None = None
    validated_columns: IntArray | None = None
    example_features: FloatArray | None = None

    @property
    def example_values(self) -> FloatArray:
        """Shape (runs, values): the training runs, or for a large output a few emulated ones."""
        if self.example_features is None:
            return self.validation.values
        return self.emulator.predict_mean(self.example_features)

    @cached_property
    def scale_groups(self) -> ScaleGroups:
        is_sampled = self.validated_columns is not None
        return group_by_scale(self.example_values) if is_sampled else self.validation.scale_groups

    def estimate_surrogate_error(self) -> SurrogateError:
        """For a large output, the errors between the validated columns are interpolated."""
        error = self.validation.estimate_surrogate_error()
        if (columns := self.validated_columns) is None:
            return error
        indices = np.arange(math.prod(self.shape))
        return replace(error, unexplained=np.interp(indices, columns, error.unexplained))

    def select_validated(self, values: FloatArray) -> FloatArray:
        """Return the columns of (runs, values) that `validation` holds."""
        return values if self.validated_columns is None else values[:, self.validated_columns]

    @property
    def coverage(self) -> float:
        """Of the calibrated 95% intervals, allowing for rounding at the run that defines them."""
        return self.validation.compute_coverage(self.std_factor * (1 + 1e-12))

    def predict(self, features: FloatArray) -> Prediction:
        """Return the mean and calibrated variance at encoded points, shape (points, values)."""
        mean, variance = self.emulator.predict(features)
        return Prediction(mean, variance * self.std_factor**2)


@dataclass(frozen=True)
class Surrogate:
    """Emulators of a solver. Points are parameter values, shape (points, parameters).

    Attributes:
        points: Those of the training runs.
        failed_points: Those of the failed runs, if the failures form a region.
        failure_fraction: The prior probability of that region.
        confirmation_error: The relative error at `confirmation_run_count` fresh runs, before they
            joined the training runs.
    """

    space: ParameterSpace
    kind: str
    points: FloatArray
    outputs: dict[str, FittedOutput]
    failed_points: FloatArray | None = None
    failure_fraction: float = 0.0
    confirmation_error: float = 0.0
    confirmation_run_count: int = 0

    def scale_inputs(self, points: FloatArray) -> FloatArray:
        """Return the features that the emulators take, in the shape of `points`.

        A DataFrame or a mapping is read by its column names, and holds choices by their values.
        """
        if hasattr(points, "keys"):
            points = self._encode_table(points)
        return self.space.encode_features(np.asarray(points, dtype=float))

    def _encode_table(self, table: Any) -> FloatArray:
        if missing := [name for name in self.space.names if name not in table]:
            raise InputError(f"The points have no column '{missing[0]}', which the emulator needs.")
        columns = [np.asarray(table[name]).tolist() for name in self.space.names]
        rows = (dict(zip(self.space.names, row, strict=True)) for row in zip(*columns, strict=True))
        points = np.reshape(list(map(self.space.encode_solver_inputs, rows)), (-1, len(columns)))
        if len(columns := np.flatnonzero(np.isnan(points).any(axis=0)).tolist()):
            raise InputError(
                f"The column '{self.space.names[columns[0]]}' has a missing or invalid value."
            )
        return points

    @property
    def nrmse_by_output(self) -> dict[str, float]:
        """The relative cross-validation error of each output that is not constant."""
        validations = ((name, fitted.validation) for name, fitted in self.outputs.items())
        return {name: result.nrmse for name, result in validations if not result.is_constant}

    @property
    def max_nrmse(self) -> float:
        return max(self.nrmse_by_output.values(), default=0.0)

    @property
    def is_validation_optimistic(self) -> bool:
        return any(fitted.validation.is_optimistic for fitted in self.outputs.values())

    def predict(self, points: FloatArray) -> dict[str, Prediction]:
        """Return each output's mean and variance, of shape (points, *output shape)."""
        features = self.scale_inputs(points)
        return {
            name: Prediction(*(array.reshape(-1, *fit.shape) for array in fit.predict(features)))
            for name, fit in self.outputs.items()
        }

    def predict_mean(self, points: FloatArray) -> dict[str, FloatArray]:
        features = self.scale_inputs(points)
        return {
            name: fit.emulator.predict_mean(features).reshape(-1, *fit.shape)
            for name, fit in self.outputs.items()
        }

    def compute_nrmse(self, runs: Runs, weights: FloatArray | None = None) -> float:
        """Return the worst output's relative error on new runs; infinite if none succeeded.

        `weights`, shape (runs,), are the prior's density over that of the runs.
        """
        weights = None if weights is None else weights[runs.ok]
        if not len(runs := runs.successful):
            return np.inf
        errors = [0.0]
        for name, fit in self.outputs.items():
            actual = np.asarray(fit.select_validated(runs.stack_outputs([name])))
            mean = fit.select_validated(fit.emulator.predict_mean(self.scale_inputs(runs.points)))
            values = np.vstack([fit.validation.values, actual])
            squares = np.average((mean - actual) ** 2, 0, weights)
            variances, groups = values.var(axis=0), group_by_scale(values).primary
            errors += [squares[columns].sum() / variances[columns].sum() for columns in groups]
        return float(np.sqrt(max(errors)))

    def is_outside_training_range(self, points: FloatArray) -> BoolArray:
        """Flag the (points, parameters) beyond the prior, or two mean spacings beyond the runs."""
        low, high = self.points.min(axis=0), self.points.max(axis=0)
        margin, (lower, upper) = (high - low) / (len(self.points) - 1) * 2, self.space.bounds
        lower, upper = np.clip(lower, low - margin, low), np.clip(upper, high, high + margin)
        return (points < lower) | (points > upper)

    def is_in_failure_region(self, points: FloatArray) -> BoolArray:
        """Flag the points where the solver fails and the emulators extrapolate, shape (points,)."""
        return self._failure_region.contains(self.scale_inputs(points))

    @cached_property
    def _failure_region(self) -> FailureRegion:
        failed = self.points[:0] if self.failed_points is None else self.failed_points
        # Replicates would be their own nearest neighbours, and so appear clustered.
        successes, failures = (np.unique(points, axis=0) for points in (self.points, failed))
        features = self.scale_inputs(np.vstack([successes, failures]))
        return FailureRegionModel().fit(features, np.arange(len(features)) < len(successes))


def fit_surrogate(
    space: ParameterSpace,
    runs: Runs,
    kind: str,
    seed: int,
    *,
    output_names: Sequence[str] | None = None,
    coordinates: Mapping[str, FloatArray] | None = None,
    context: Mapping[str, Any] | None = None,
    widen: bool = True,
    samples: FloatArray | None = None,
    probe_count: int = 256,
) -> Surrogate:
    """Fit and validate an emulator of each named output, by default all, on the successful runs.

    Errors are averaged over `samples`, (samples, parameters), or else the prior, excluding any
    failure region. About `probe_count` of them give the predictive variance at new points.
    """
    fit, failed_points = (
        resolve_fit_function(kind, len(space.feature_columns)),
        runs.points[~runs.ok],
    )
    runs = drop_duplicate_runs(runs.successful)
    if (point_count := len(np.unique(runs.points, axis=0))) < MIN_TRAINING_RUNS:
        raise MethodError(
            f"An emulator needs at least {MIN_TRAINING_RUNS} distinct points with a successful "
            f"run, but there are {point_count}."
        )
    if samples is None:
        samples = space.draw_samples(10 * len(runs) + 2000, create_generator(seed, "validation"))
    surrogate = Surrogate(space, kind, runs.points, {}, failed_points)
    is_failing = surrogate.is_in_failure_region(samples)
    features = surrogate.scale_inputs(runs.points)
    targets = surrogate.scale_inputs(samples if is_failing.all() else samples[~is_failing])
    weights = compute_voronoi_weights(features, targets)
    probes = targets[:: max(len(targets) // probe_count, 1)]
    flattened = {name: runs.stack_outputs([name]) for name in runs.outputs}
    if kind.partition(":")[0] != "gp":
        # Only this kind reads a large output in blocks.
        flattened = {name: np.asarray(values) for name, values in flattened.items()}
    ratios, outputs = _compute_range_ratios(space), {}
    for name in runs.outputs if output_names is None else output_names:
        values, abscissa = flattened[name], (coordinates or {}).get(name)
        training = TrainingData(
            features, values, name, space.feature_names, abscissa, flattened, context or {}, ratios
        )
        generator = create_generator(seed, "emulator", name)
        emulator = validated = fit(training, generator)
        columns = examples = None
        if isinstance(cast(Any, values), LazyRows):
            examples = features[:: max(len(features) // _EXAMPLE_RUN_COUNT, 1)]
            columns = sample_columns(emulator.predict_mean(examples))
            validated = emulator.select_columns(columns)
            training = replace(training, values=values[:, columns])
        blocks = iterate_blocks(len(probes), training.values.shape[1], 1 << 20)
        total = float(sum(validated.predict(probes[rows]).variance.sum() for rows in blocks))
        validation = cross_validate_emulator(validated, fit, training, generator)
        validation = replace(validation, weights=weights, new_point_variance=total / len(probes))
        std_factor = _calibrate_std(emulator, validation) if widen else 1.0
        shape = runs.outputs[name].shape[1:]
        outputs[name] = FittedOutput(
            emulator, shape, validation, std_factor, abscissa, columns, examples
        )
    region_points = failed_points if is_failing.any() else None
    return Surrogate(space, kind, runs.points, outputs, region_points, float(is_failing.mean()))


def _calibrate_std(
    emulator: Emulator, validation: CrossValidation, max_extra: float = 1.5
) -> float:
    """Return the factor on the standard deviation that gives 95% coverage at new points.

    A squared-exponential process that needs widening is too smooth for the output. Its variance
    then falls faster between the runs than its error does, so it gets up to `max_extra` times more.
    """
    factor = validation.widening_factor
    if emulator.describe().get("kernel") == "squared_exponential":
        factor *= min(factor**0.5, max_extra)
    return factor * validation.narrowing_factor


def _compute_range_ratios(space: ParameterSpace) -> FloatArray:
    lower, upper = space.feature_bounds
    is_positive = (space.bounds[0] >= 0) & (lower > 0) & ~space.is_logarithmic
    return np.divide(upper, lower, out=np.ones(len(lower)), where=is_positive)[
        space.feature_columns
    ]


def drop_duplicate_runs(runs: Runs) -> Runs:
    """Drop the repeats of a deterministic solver, which would predict one another exactly."""
    _, first, groups = np.unique(runs.points, axis=0, return_index=True, return_inverse=True)
    originals = first[groups.ravel()]
    repeats = np.flatnonzero(originals != np.arange(len(runs)))
    if not len(repeats) or all(
        np.array_equal(v[repeats], v[originals[repeats]]) for v in runs.outputs.values()
    ):
        return runs[np.sort(first)]
    return runs
