"""Loading the data that the `observations:` section of config.yml describes."""

import math
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.config.model import Config
from fabneso_plus.config.observations import (
    RELATIVE_STD,
    Numbers,
    ObservationSpec,
    read_observation_specs,
)
from fabneso_plus.errors import InputError
from fabneso_plus.io.expressions import parse_number
from fabneso_plus.io.numbers import mask_sentinels
from fabneso_plus.io.tables import read_table
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.distributions import Distribution, parse_value
from fabneso_plus.uq.core.observations import MAX_CORRELATED_VALUES, Observations, ObservedOutput
from fabneso_plus.workflows.observation_columns import read_role_columns
from fabneso_plus.workflows.observation_validation import validate_against_output


def read_observations(config: Config, output_names: Collection[str] | None) -> Observations:
    """Read all observations, and check them against `output_names` unless that is None."""
    read = _read_experiment_output if config.experiments else read_observed_output
    specs = read_observation_specs(config).items()
    outputs = tuple(read(name, spec, config.directory) for name, spec in specs)
    if output_names is not None:
        for observed in outputs:
            observed.require_output(output_names)
    for observed in () if config.experiments else outputs:
        validate_against_output(observed, config)
    return Observations(outputs)


def _read_experiment_output(name: str, spec: ObservationSpec, directory: Path) -> ObservedOutput:
    """Read ``<experiment>.<output>``, whose column is by default named after the output alone."""
    experiment, _, output = name.partition(".")
    try:
        return replace(read_observed_output(output, spec, directory), output=name)
    except InputError as error:
        raise InputError(f"Experiment {experiment}: {error}") from None


def read_observed_output(name: str, spec: ObservationSpec, directory: Path) -> ObservedOutput:
    """Read one output's observations. Paths in `spec` are relative to `directory`."""
    try:
        values, half_width, columns = _read_values(name, spec, directory)
        shape = (len(values), values.size // max(len(values), 1))
        values = mask_sentinels(values, spec.missing).reshape(shape)
        coordinates = _read_coordinates(spec, columns.get("coordinate"), values)
        noise_std, correlation = _read_noise(
            spec, columns.get("noise_std"), directory, values, coordinates
        )
        discrepancy_std = _read_std(spec.discrepancy_std, columns.get("discrepancy_std"), values)
        relative_std = compute_relative_std(spec.noise_std, values)
        if relative_std is not None and not discrepancy_std.any() and (relative_std == 0).any():
            raise InputError(
                f"value number {np.argmax(relative_std == 0) + 1} has no noise under "
                f"noise_std={spec.noise_std}. Add an absolute term, as in '5% + 0.01'."
            )
    except InputError as error:
        raise InputError(f"Observations of '{name}': {error}") from None
    coordinates = None if coordinates is None else np.repeat(coordinates, shape[1])
    return ObservedOutput(
        name, values, noise_std, discrepancy_std, coordinates, correlation, half_width, shape[1]
    )


def _read_values(
    name: str, spec: ObservationSpec, directory: Path
) -> tuple[FloatArray, FloatArray, dict[str, FloatArray]]:
    """Return the values, the half-width of their intervals, and the columns that keys name."""
    if spec.file:
        table = read_table(
            directory / Path(spec.file).expanduser(),
            positional=spec.coordinate is None and not spec.where,
            sheet=spec.sheet,
            anchor=next(iter(spec.column_names), name),
        )
        values, columns = read_role_columns(name, spec, table.select_rows(spec.where))
        return values, np.zeros(1), columns
    if spec.interval:
        lower, upper = map(_parse_numbers, spec.interval)
        if lower.shape != upper.shape or (lower > upper).any():
            raise InputError("write the interval as [LO, HI], with LO at most HI.")
        return (lower + upper) / 2, (upper - lower) / 2, {}
    if spec.value is None:
        raise InputError("give a file, a value or an interval.")
    return _parse_numbers(spec.value), np.zeros(1), {}


def _parse_numbers(numbers: Numbers) -> FloatArray:
    """Return a number or nested lists of numbers as an array, with NaN for missing entries."""

    def parse_item(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return list(map(parse_item, item))
        is_missing = item is None or str(item).lower().lstrip(".") == "nan"
        return math.nan if is_missing else parse_number(str(item))

    parsed = parse_item(numbers)
    try:
        return np.atleast_1d(np.array(parsed, dtype=float))
    except ValueError:
        raise InputError("the rows of a list of lists must have the same length.") from None


def compute_relative_std(std: Numbers | None, values: FloatArray) -> FloatArray | None:
    """Return the flat standard deviations for a `std` such as ``5% + 0.1``, or else None."""
    if not (match := RELATIVE_STD.fullmatch(str(std))):
        return None
    fraction, floor = parse_number(match[1]) / 100, parse_number(match[2] or "0")
    if fraction < 0 or floor < 0:
        raise InputError(f"the standard deviation {std} must not be negative.")
    return fraction * np.abs(values).ravel() + floor


def _read_std(std: Numbers, column: FloatArray | None, values: FloatArray) -> FloatArray:
    """Return one standard deviation, or one per value. One per row is repeated along its row."""
    if (relative := compute_relative_std(std, values)) is not None:
        return relative
    stds = _parse_numbers(std).ravel() if column is None else column
    return np.repeat(stds, values.shape[1]) if len(stds) == len(values) else stds


def _read_coordinates(
    spec: ObservationSpec, coordinates: FloatArray | None, values: FloatArray
) -> FloatArray | None:
    if spec.coordinate is None:
        return None
    if coordinates is None:
        coordinates = _parse_numbers(spec.coordinate).ravel()
    if len(coordinates) != len(values):
        raise InputError(f"there are {len(coordinates)} coordinates for {len(values)} values.")
    if (is_invalid := ~np.isfinite(coordinates) & ~np.isnan(values).all(axis=1)).any():
        raise InputError(f"value number {is_invalid.argmax() + 1} has no finite coordinate.")
    return coordinates


def _read_noise(
    spec: ObservationSpec,
    column: FloatArray | None,
    directory: Path,
    values: FloatArray,
    coordinates: FloatArray | None,
) -> tuple[FloatArray | Distribution, FloatArray | None]:
    """Return the noise's standard deviation or its prior, and its correlation matrix."""
    shape, size, std, correlation = values.shape, values.size, spec.noise_std, None
    if (spec.noise_covariance or spec.noise_correlation_length) and size > MAX_CORRELATED_VALUES:
        raise InputError(f"correlated noise takes at most {MAX_CORRELATED_VALUES} values.")
    if spec.noise_covariance:
        return _read_covariance(directory / Path(spec.noise_covariance).expanduser(), size)
    if length := spec.noise_correlation_length:
        positions = np.arange(shape[0]) if coordinates is None else np.nan_to_num(coordinates)
        row_correlation = np.exp(-np.abs(positions[:, None] - positions) / length)
        correlation = np.kron(row_correlation, np.eye(shape[1]))
    if isinstance(std, str) and ":" in std and column is None:
        prior = parse_value("noise_std", std)
        assert isinstance(prior, Distribution)
        return prior, correlation
    return _read_std(std or 0.0, column, values), correlation


def _read_covariance(path: Path, size: int) -> tuple[FloatArray, FloatArray]:
    covariance = read_table(path).values
    if covariance.shape != (size, size):
        raise InputError(f"{path.name} must be {size} by {size}, not {covariance.shape}.")
    if not (np.isfinite(covariance).all() and (covariance.diagonal() > 0).all()):
        raise InputError(f"{path.name} must hold finite numbers, with a positive diagonal.")
    stds = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(stds, stds)
    if np.abs(correlation - correlation.T).max() > 1e-6:
        raise InputError(f"The covariance matrix in {path.name} is not symmetric.")
    if np.linalg.eigvalsh(correlation)[0] <= 0:
        raise InputError(f"The covariance matrix in {path.name} is not positive definite.")
    return stds, correlation
