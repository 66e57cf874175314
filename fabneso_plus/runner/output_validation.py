"""Checking that a run's outputs are complete and finite, which exit status 0 does not prove."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fabneso_plus.campaign.array_store import StoredArray, is_finite
from fabneso_plus.campaign.imported_runs import IMPORTED, ImportedOutputs
from fabneso_plus.campaign.run_store import RunRecord
from fabneso_plus.config.output_rules import OutputRules
from fabneso_plus.errors import InputError, MethodError, OutputError
from fabneso_plus.io.expressions import find_variables
from fabneso_plus.runner.coordinates import CommonCoordinate, Extent
from fabneso_plus.solver.protocol import OK, OutputValue, Solver
from fabneso_plus.uq.core.arrays import FloatArray

# A run's outputs by name, or the reason that it failed.
type RunResult = Mapping[str, OutputValue] | str


class OutputSchemaChangedError(Exception):
    """New runs have invalidated outputs that the task has used, so it must restart."""


def validate_record(solver: Solver, record: RunRecord) -> RunResult:
    """Apply the checks that need no other run."""
    if record.status != OK:
        return record.reason
    if isinstance(imported := (record.sources or {}).get(IMPORTED), dict):
        return ImportedOutputs(imported)
    try:
        outputs = solver.select_outputs(record.sources or {})
    except OutputError as error:
        return str(error)
    for name, (values, coordinate, _) in outputs.items():
        if not values.size:
            return f"output {name} is empty"
        if not is_finite(values):
            has_some_values = values.size > 1 and np.isfinite(np.asarray(values)).any()
            hint = " (if NaN or fill values are intended, set drop_missing: true)"
            return f"output {name} is not finite{hint if has_some_values else ''}"
        if coordinate is not None and not is_finite(coordinate):
            return f"the coordinate of output {name} is not finite"
    return outputs


class OutputSchema:
    """The extent of each output over all runs, and its common coordinate. A run with less is short.

    Attributes:
        shapes: Of each output as the methods have received it.
        grids: The common coordinate of each such output that has coordinates.
        varying_coordinates: The names of the outputs whose coordinates differ between runs.
        partial_names: The outputs that some imported runs lack, or that only such runs have.
        failure_reasons: By run key, why an expression or an interpolation failed.
    """

    def __init__(self, rules: OutputRules | None = None) -> None:
        self.rules = rules or OutputRules()
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.grids: dict[str, CommonCoordinate] = {}
        self.varying_coordinates: set[str] = set()
        self.failure_reasons: dict[str, str] = {}
        self.partial_names: set[str] = set()
        self._imported_layouts: set[frozenset[str]] = set()
        self._solver_names: set[str] = set()
        self._largest_outputs: dict[str, OutputValue] = {}
        self._last_steps: dict[str, float] = {}
        self._furthest_extents: dict[tuple[str, int], Extent] = {}
        self._accepted_extents: defaultdict[str, set[Extent]] = defaultdict(set)
        self._stored_extents: dict[str, Extent] = {}
        self._has_accepted_run = False

    @property
    def coordinates(self) -> dict[str, FloatArray]:
        return {name: grid.points for name, grid in self.grids.items()}

    def update_and_validate(self, results: Iterable[RunResult]) -> list[RunResult]:
        """Extend the schema to cover `results`, then validate them against it."""
        results = list(results)
        has_grown = [self._extend_schema(r) for r in results if not isinstance(r, str)]
        has_grown.append(self._update_partial_names())
        extents = ((name, e) for name, accepted in self._accepted_extents.items() for e in accepted)
        if self._has_accepted_run and (any(has_grown) or any(self._is_short(*e) for e in extents)):
            self._has_accepted_run = False
            for state in (
                self.shapes,
                self.grids,
                self.varying_coordinates,
                self._accepted_extents,
            ):
                state.clear()
            raise OutputSchemaChangedError(
                "New runs have outputs that earlier ones lack in whole or in part"
            )
        results = self.validate_results(results)
        for result in results:
            for name, output in () if isinstance(result, str) else result.items():
                self._has_accepted_run = True
                if extent := self._get_extent(name, output):
                    self._accepted_extents[name].add(extent)
        return results

    def validate_results(self, results: Iterable[RunResult]) -> list[RunResult]:
        """Return `results`, with each truncated run replaced by its failure reason."""
        results = (r if isinstance(r, str) else self._add_coordinates(r) for r in results)
        return [r if isinstance(r, str) else self._find_truncation(r) or r for r in results]

    def _add_coordinates(self, outputs: Mapping[str, OutputValue]) -> Mapping[str, OutputValue]:
        """Lend a format's default coordinate to a run that release 0.2.0 stored without it."""
        for name, largest in self._largest_outputs.items():
            output = None if largest.coordinate is None else outputs.get(name)
            if output and output.coordinate is None and output.values.shape == largest.values.shape:
                replacement = output._replace(coordinate=largest.coordinate)
                mapping_type = ImportedOutputs if isinstance(outputs, ImportedOutputs) else dict
                outputs = mapping_type({**outputs, name: replacement})
        return outputs

    def update_grids(
        self, runs: Sequence[Mapping[str, OutputValue]], native_names: Collection[str] = ()
    ) -> None:
        """Choose each output's common coordinate, or narrow it to the range that `runs` cover.

        The outputs `native_names` stay on each run's own coordinate, and so narrow nothing.
        """
        narrowed_names = []
        for name, output in runs[0].items() if runs else ():
            resampled = self.rules.grids.get(name)
            if output.coordinate is None:
                if resampled is not None:
                    raise InputError(f"outputs.{name} has resample, but no coordinate. Add one.")
            elif resampled is not None:
                self.grids.setdefault(name, CommonCoordinate(resampled))
            elif self._fit_grid(name, [run[name].coordinate for run in runs], name in native_names):
                narrowed_names.append(name)
        if narrowed_names:
            names = ", ".join(narrowed_names)
            raise OutputSchemaChangedError(f"The common coordinate of {names} has narrowed")

    def _fit_grid(self, name: str, coordinates: list[Any], is_native: bool) -> bool:
        """Return whether a grid that is already in use has lost points."""
        is_used = name in self.grids
        grid = self.grids[name] if is_used else CommonCoordinate.from_finest(coordinates)
        if others := [item for item in coordinates if not grid.is_equal_to(item)]:
            self.varying_coordinates.add(name)
        narrowed = grid if is_native else grid.restrict_to(others)
        if not len(narrowed.points):
            raise MethodError(f"The coordinates of output {name} have no range common to all runs.")
        self.grids[name] = narrowed
        return is_used and narrowed is not grid

    def _update_partial_names(self) -> bool:
        """Return whether more outputs have turned out not to be common to all runs."""
        expressions, count = self.rules.expressions, len(self.partial_names)
        solver_layouts = [self._solver_names] if self._solver_names else []
        for layout in [*self._imported_layouts, *solver_layouts] if self._imported_layouts else ():
            missing = self._largest_outputs.keys() - layout - expressions.keys()
            for name, text in expressions.items():
                if name not in layout and find_variables(text) & missing:
                    missing.add(name)
            self.partial_names |= missing
        return len(self.partial_names) > count

    def _get_extent(self, name: str, output: OutputValue) -> Extent | None:
        _, coordinate, end = output
        if isinstance(end, Sequence):
            return Extent.from_coordinate(np.array(end))
        if coordinate is None or name in self.rules.stops_early:
            return None
        if not isinstance(coordinate, StoredArray):
            return Extent.from_coordinate(coordinate)
        if coordinate.digest not in self._stored_extents:
            self._stored_extents[coordinate.digest] = Extent.from_coordinate(np.asarray(coordinate))
        return self._stored_extents[coordinate.digest]

    def _is_short(self, name: str, extent: Extent) -> bool:
        return extent.is_short_of(self._furthest_extents.get((name, extent.direction), extent))

    def _extend_schema(self, outputs: Mapping[str, OutputValue]) -> bool:
        """Return whether a shape or a last step has grown, which makes all earlier runs short."""
        has_grown = False
        if isinstance(outputs, ImportedOutputs):
            self._imported_layouts.add(frozenset(outputs))
        else:
            self._solver_names.update(outputs)
        for name, output in outputs.items():
            largest, end = self._largest_outputs.get(name), output.end
            if largest is None or _rank_layout(output) > _rank_layout(largest):
                self._largest_outputs[name], has_grown = output, True
            if isinstance(end, int | float) and end > self._last_steps.get(name, -math.inf):
                self._last_steps[name], has_grown = end, True
            if extent := self._get_extent(name, output):
                furthest = self._furthest_extents.get(key := (name, extent.direction), extent)
                self._furthest_extents[key] = Extent._make(map(max, extent, furthest, strict=True))
        return has_grown

    def _find_truncation(self, outputs: Mapping[str, OutputValue]) -> str | None:
        for name, largest in self._largest_outputs.items():
            if name not in outputs and (
                isinstance(outputs, ImportedOutputs) or name not in self._solver_names
            ):
                continue
            if name not in outputs:
                return f"output {name} is missing, and other runs have it"
            output, end = outputs[name], outputs[name].end
            if _rank_layout(output) != _rank_layout(largest):
                shapes = output.values.shape, largest.values.shape
                actual, expected = (" x ".join(map(str, shape)) or 1 for shape in shapes)
                return f"output {name} is short: {actual} values, and other runs have {expected}"
            if isinstance(end, int | float) and end < self._last_steps.get(name, end):
                return _describe_early_end(name, f"step {end:g}", self._last_steps[name])
            if (extent := self._get_extent(name, output)) and self._is_short(name, extent):
                sign, furthest = extent.direction, self._furthest_extents[name, extent.direction]
                return _describe_early_end(name, f"{sign * extent.last:g}", sign * furthest.last)
        return None


def _rank_layout(output: OutputValue) -> tuple[bool, int, tuple[int, ...]]:
    """Order outputs by size. An axis that has a coordinate may have any length."""
    if output.coordinate is None:
        return False, output.values.size, output.values.shape
    return True, math.prod(output.values.shape[1:]), output.values.shape[1:]


def _describe_early_end(name: str, actual: str, expected: float) -> str:
    return (
        f"output {name} is short: it ends at {actual}, and other runs at {expected:g} (if that "
        "is intended, set stops_early: true)"
    )
