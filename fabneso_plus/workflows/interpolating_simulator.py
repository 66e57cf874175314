"""A study's simulator, with its outputs interpolated to the coordinates of the observations."""

import numpy as np

from fabneso_plus.config.observations import read_observation_specs
from fabneso_plus.runner.output_assembly import COORDINATE_SUFFIX
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.observations import Observations, ObservedOutput
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.workflows.study import Study

# Coordinates are often rounded, so they may exceed the solver's range by this fraction of it.
_RANGE_TOLERANCE = 1e-5


class InterpolatingSimulator:
    """Interpolates each output whose observations have coordinates. Other outputs pass through."""

    def __init__(self, study: Study, observations: Observations) -> None:
        self.space, self._study = study.space, study
        self._targets = [observed for observed in observations if observed.coordinates is not None]
        self._inner = study.create_simulator(study.space, with_coordinates=True)
        self._specs = read_observation_specs(study.config)

    def evaluate_points(self, points: FloatArray, replicas: IntArray | None = None) -> Runs:
        return self.interpolate_runs(self._inner.evaluate_points(points, replicas))

    def submit_runs(
        self, points: FloatArray, replicas: IntArray | None = None, depth: int = 0
    ) -> IntArray:
        return self._inner.submit_runs(points, replicas, depth)

    def collect_runs(self) -> tuple[IntArray, Runs]:
        tickets, runs = self._inner.collect_runs()
        return tickets, self.interpolate_runs(runs)

    def load_existing_runs(self) -> Runs:
        return self.interpolate_runs(self._study.load_existing_runs(self._inner))

    def interpolate_runs(self, runs: Runs) -> Runs:
        """Interpolate runs that hold their coordinates as the outputs ``<name>@coordinate``."""
        if not self._targets or not runs.outputs:
            return runs
        outputs = {k: v for k, v in runs.outputs.items() if COORDINATE_SUFFIX not in k}
        for observed in self._targets:
            observed.require_output(outputs)
            grids, values = self._get_grids(observed, runs), outputs[observed.output]
            outputs[observed.output] = result = np.full((len(runs), len(observed.values)), np.nan)
            for row in np.flatnonzero(runs.ok):
                result[row] = interpolate_output(observed, grids[row], values[row])
        return Runs(runs.points, outputs, runs.ok)

    def _get_grids(self, observed: ObservedOutput, runs: Runs) -> FloatArray:
        """Return each run's coordinates: the output's own, or an output named like the column."""
        output, outputs = observed.output, runs.outputs
        for name in (output + COORDINATE_SUFFIX, str(self._specs[output].coordinate)):
            if name in outputs and outputs[name].shape == outputs[output].shape[:2]:
                return outputs[name]
        raise observed.build_error(
            "they have coordinates, but the solver's output has none to interpolate from. "
            f"Add coordinate: to outputs.{output} in config.yml."
        )


def interpolate_output(
    observed: ObservedOutput, grid: FloatArray, output: FloatArray
) -> FloatArray:
    """Interpolate `output` (points, ...) linearly from `grid` (points,) to shape (values,)."""
    assert observed.coordinates is not None
    columns = output.reshape(len(grid), -1)
    if columns.shape[1] != observed.column_count:
        raise observed.build_error(
            f"there are {observed.column_count} values at each coordinate, but the solver gives "
            f"{columns.shape[1]}. Name that many with column: [A, B, ...]."
        )
    order = np.argsort(grid)[: np.isfinite(grid).sum()]
    grid, columns = grid[order], columns[order]
    present, margin = observed.coordinates[observed.is_present], _RANGE_TOLERANCE * np.ptp(grid)
    if present.min() < grid[0] - margin or present.max() > grid[-1] + margin:
        raise observed.build_error(
            f"their coordinates run from {present.min():g} to {present.max():g}, but the solver's "
            f"only from {grid[0]:g} to {grid[-1]:g}. Check the units, or drop the rows outside."
        )
    positions = observed.coordinates[:: observed.column_count]
    return np.column_stack([np.interp(positions, grid, column) for column in columns.T]).ravel()
