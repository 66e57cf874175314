"""Screening by elementary effects (Morris 1991; Campolongo, Cariboni and Saltelli 2007)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, Severity
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.sampling.designs import sample_sobol

MIN_TRAJECTORIES = 2


class Trajectories(NamedTuple):
    """Paths that change every parameter once.

    Attributes:
        points: Shape (trajectories, parameters + 1, parameters).
        step_indices: The step at which each parameter changes, (trajectories, parameters).
        steps: Its change, in cumulative probability, of that shape too.
    """

    points: FloatArray
    step_indices: IntArray
    steps: FloatArray


class ElementaryEffects(NamedTuple):
    """Statistics of the change in an output per unit of probability: (parameters, values).

    `mu_star` is the mean absolute effect, and `mu_star_error` its standard error.
    """

    mu: FloatArray
    mu_star: FloatArray
    sigma: FloatArray
    mu_star_error: FloatArray


@dataclass(frozen=True)
class MorrisScreening:
    """Trajectories from Sobol points. More of them extend the design of fewer.

    Attributes:
        step_range: Steps are uniform in this range, and wrap around. Morris's one fixed step finds
            no effect of a parameter whose period equals it.
    """

    seed: int
    trajectory_count: int = 10
    step_range: tuple[float, float] = (0.25, 0.75)

    def build_trajectories(self, space: ParameterSpace) -> Trajectories:
        count, dimension = self.trajectory_count, space.dimension
        unit = sample_sobol(count, dimension, create_generator(self.seed, "morris starts"))
        draws = create_generator(self.seed, "morris steps").random((count, 2, dimension))
        low, high = self.step_range
        shifted = (unit + low + (high - low) * draws[:, 0]) % 1
        starts, ends = space.map_from_unit_cube(unit), space.map_from_unit_cube(shifted)
        # A step of an integer or a choice always reaches another value.
        for column in np.flatnonzero(space.is_integer):
            lower, upper = space.bounds[:, column]
            size, rows = upper - lower + 1, starts[:, column] == ends[:, column]
            ends[rows, column] = lower + (starts[rows, column] - lower + 1) % size
            is_ordered = not space.distributions[column].is_categorical
            distances = (ends - starts)[:, column] / max(size - 1, 1)
            shifted[:, column] = unit[:, column] + np.where(is_ordered and size > 1, distances, 1.0)
        step_indices = np.argsort(draws[:, 1], axis=1)
        has_changed = np.arange(dimension + 1)[:, None] > step_indices[:, None, :]
        points = np.where(has_changed, ends[:, None], starts[:, None])
        return Trajectories(points, step_indices, shifted - unit)

    def compute_effects(self, design: Trajectories, runs: Runs, name: str) -> ElementaryEffects:
        """`runs` are at the flattened points of `design`. A step with a failed run is omitted."""
        values = runs.stack_outputs([name]).reshape(*design.points.shape[:2], -1)
        rows, is_valid = np.arange(len(values)), self._find_valid_steps(design, runs)
        statistics = np.full((4, design.steps.shape[1], values.shape[2]), np.nan)
        for column, indices in enumerate(design.step_indices.T):
            changes = values[rows, indices + 1] - values[rows, indices]
            effects = (changes / design.steps[:, [column]])[is_valid[:, column]]
            if len(effects) >= MIN_TRAJECTORIES:
                error = np.abs(effects).std(axis=0, ddof=1) / np.sqrt(len(effects))
                means = effects.mean(axis=0), np.abs(effects).mean(axis=0)
                statistics[:, column] = *means, effects.std(axis=0, ddof=1), error
        return ElementaryEffects(*statistics)

    def check_design(self, space: ParameterSpace, design: Trajectories, runs: Runs) -> Diagnostic:
        """Report an error if failed runs leave some parameter under half of its effects."""
        counts = self._find_valid_steps(design, runs).sum(axis=0)
        limit, index = max(MIN_TRAJECTORIES, self.trajectory_count / 2), counts.argmin()
        severity: Severity = "info" if counts[index] >= limit else "error"
        return Diagnostic("effect_count", severity, float(counts[index]), limit, space.names[index])

    def _find_valid_steps(self, design: Trajectories, runs: Runs) -> BoolArray:
        ok = runs.ok.reshape(design.points.shape[:2])
        return np.take_along_axis(ok[:, 1:] & ok[:, :-1], design.step_indices, axis=1)
