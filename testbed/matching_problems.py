"""History-matching problems on the unit cube whose true sets are known in closed form."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.observations import Observations, ObservedOutput
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import FunctionSimulator, Runs, Simulator
from fabneso_plus.uq.emulators.surrogate import fit_surrogate
from fabneso_plus.uq.history_matching.waves import HistoryMatchProblem


def build_match_problem(
    simulator: Simulator, observations: Observations, seed: int = 0
) -> HistoryMatchProblem:
    """Return a problem with GP emulators and no existing runs."""
    space = simulator.space
    no_runs = Runs(np.empty((0, space.dimension)), {}, np.empty(0, bool))
    return HistoryMatchProblem(
        simulator, observations, lambda runs: fit_surrogate(space, runs, "gp", seed), no_runs
    )


@dataclass(frozen=True)
class ReferenceCase:
    """Each output is tanh(`steepness` * feature), and matches if |feature| <= its half-width.

    `draw_true_samples(generator, count)` is uniform on the set where all outputs match.
    """

    name: str
    dimension: int
    compute_features: Callable[[FloatArray], FloatArray]
    half_widths: tuple[float, ...]
    volume: float
    draw_true_samples: Callable[[np.random.Generator, int], FloatArray]
    steepness: float

    def build_simulator(self) -> FunctionSimulator:
        space = ParameterSpace.parse(**{f"x{index}": "0:1" for index in range(self.dimension)})
        return FunctionSimulator(space, lambda points, _: self._compute_outputs(points))

    def build_observations(self) -> Observations:
        stds = np.tanh(self.steepness * np.array(self.half_widths)) / 3
        return Observations(
            tuple(ObservedOutput(f"y{index}", np.zeros(1), std) for index, std in enumerate(stds))
        )

    def _compute_outputs(self, points: FloatArray) -> dict[str, FloatArray]:
        values = np.tanh(self.steepness * self.compute_features(points))
        return {f"y{index}": column for index, column in enumerate(values.T)}


def _build_sheared_case(
    name: str, dimension: int, half_widths: tuple[float, ...], steepness: float
) -> ReferenceCase:
    """Each leading input must equal a sinusoid of the later ones. Shears preserve volume."""
    indices = range(len(half_widths))

    def compute_centre(points: FloatArray, index: int) -> FloatArray:
        weights = 1 / np.arange(1, dimension - index)
        return 0.45 + 0.25 * np.sin(3 * points[:, index + 1 :] @ weights + index)

    def compute_features(points: FloatArray) -> FloatArray:
        return np.column_stack([points[:, i] - compute_centre(points, i) for i in indices])

    def draw_samples(generator: np.random.Generator, count: int) -> FloatArray:
        points = generator.random((count, dimension))
        for i in reversed(indices):
            points[:, i] = compute_centre(points, i) + half_widths[i] * (2 * points[:, i] - 1)
        return points

    volume = math.prod(2 * half_width for half_width in half_widths)
    return ReferenceCase(
        name, dimension, compute_features, half_widths, volume, draw_samples, steepness
    )


def _build_two_arc_case() -> ReferenceCase:
    """The intersection of an annulus with a central strip, sheared along a third input."""
    squared_radius, half_widths = 0.1, (0.01, 0.04)

    def compute_features(points: FloatArray) -> FloatArray:
        x, y = points[:, 0] - 0.5 - 0.1 * np.sin(5 * points[:, 2]), points[:, 1] - 0.5
        return np.column_stack([x**2 + y**2 - squared_radius, y])

    def draw_samples(generator: np.random.Generator, count: int) -> FloatArray:
        points = generator.random((400 * count, 3))
        return points[(np.abs(compute_features(points)) <= half_widths).all(axis=1)][:count]

    def compute_strip_area(offset: float) -> float:
        height, square = half_widths[1], squared_radius + offset
        angle = math.asin(height / math.sqrt(square))
        return 2 * (height * math.sqrt(square - height**2) + square * angle)

    volume = compute_strip_area(half_widths[0]) - compute_strip_area(-half_widths[0])
    name = "two pieces, 3 inputs"
    return ReferenceCase(name, 3, compute_features, half_widths, volume, draw_samples, 6.0)


REFERENCE_CASES = (
    _build_sheared_case("a thin curve, 4 inputs", 4, (0.01, 0.01, 0.01), 2.0),
    _build_two_arc_case(),
    _build_sheared_case("10 inputs", 10, (0.05, 0.05, 0.05), 1.0),
)
