"""Errors in observations that the config's outputs show before any run."""

import numpy as np

from fabneso_plus.config.model import Config, OutputSpec
from fabneso_plus.uq.core.observations import ObservedOutput

# Coordinates are often rounded, so they may exceed the solver's range by this fraction of it.
RANGE_TOLERANCE = 1e-5


def validate_against_output(observed: ObservedOutput, config: Config) -> None:
    """Raise `InputError` if the declared output cannot be compared with `observed`."""
    stages = [stage for stage in config.stages if observed.output in stage.outputs]
    if not stages or len(specs := stages[-1].outputs[observed.output]) > 1:
        return
    spec = specs[0]
    if observed.coordinates is None:
        _validate_size(observed, spec)
        return
    column = str(config.observations[observed.output].coordinate)
    has_named_output = (config.directory / config.extractor).is_file() or any(
        column in stage.outputs for stage in config.stages
    )
    if _lacks_coordinate(spec) and not has_named_output:
        raise observed.build_error(
            "they have coordinates, but the solver's output has none to interpolate from. "
            f"Add coordinate: to outputs.{observed.output} in config.yml."
        )
    if spec.line and spec.index is None and "{step}" not in str(spec.file):
        _validate_range(observed, *spec.line_limits)


def _lacks_coordinate(spec: OutputSpec) -> bool:
    if spec.index is not None:
        return True
    file = spec.file or ""
    is_plain = not file or spec.pattern or file.endswith((".csv", ".tsv", ".json", ".xlsx"))
    return bool(is_plain) and not (spec.coordinate or spec.drop_missing or "{step}" in file)


def _validate_size(observed: ObservedOutput, spec: OutputSpec) -> None:
    if spec.index is not None or spec.drop_missing or spec.resample or "{step}" in str(spec.file):
        return
    size, row_count = len(observed.values), int(spec.line[0]) if spec.line else spec.length
    if row_count and (size != row_count if spec.line or spec.pattern else size % row_count):
        raise observed.build_error(
            f"there are {size} values, but outputs.{observed.output} has {row_count} rows. "
            "Mark missing ones as NaN, or name a coordinate: column to interpolate to."
        )


def _validate_range(observed: ObservedOutput, start: float, end: float) -> None:
    assert observed.coordinates is not None
    present, (lower, upper) = observed.coordinates[observed.is_present], sorted((start, end))
    margin = RANGE_TOLERANCE * (upper - lower)
    if np.min(present) < lower - margin or np.max(present) > upper + margin:
        raise observed.build_error(
            f"their coordinates run from {present.min():g} to {present.max():g}, but the solver's "
            f"only from {lower:g} to {upper:g}. Check the units, or drop the rows outside."
        )
