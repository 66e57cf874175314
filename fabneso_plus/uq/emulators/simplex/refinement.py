"""Choose runs in batches, splitting the elements that hold the most error."""

import itertools
from dataclasses import dataclass

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.scale_groups import compute_scale_weights
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.emulators.simplex.interpolant import SimplexEmulator
from fabneso_plus.uq.gp.fitting import find_varying_columns
from fabneso_plus.uq.sampling import designs


@dataclass(frozen=True)
class SimplexRefinement:
    """The adaptive design of simplex stochastic collocation.

    Attributes:
        initial_fraction, growth: Of the budget in the first batch, and of the runs in later ones.
        tail_probability: Where the corners of an unbounded parameter lie.
        hidden_slope: Assumed between runs that agree, in standard deviations across the space.
        failure_penalty, batch_penalty: Factors on the score of a candidate beside a failed run,
            and beside another point of the batch.
    """

    order: int = 4
    initial_fraction: float = 0.2
    growth: float = 0.15
    tail_probability: float = 1e-3
    hidden_slope: float = 0.1
    failure_penalty: float = 0.01
    batch_penalty: float = 0.1

    def sample_initial_points(
        self, space: ParameterSpace, budget: int, generator: np.random.Generator
    ) -> FloatArray:
        """Return the corners of the space, followed by a maximin design: (points, parameters)."""
        tails = np.where(np.isfinite(space.bounds).all(axis=0), 0.0, self.tail_probability)
        corners = designs.build_tensor_product([np.array([tail, 1 - tail]) for tail in tails])
        count = max(round(self.initial_fraction * budget), space.dimension + 1)
        inner = designs.sample_maximin(
            max(min(count, budget - len(corners)), 0), space.dimension, generator
        )
        return space.map_from_unit_cube(np.vstack([corners, inner]))

    def propose_points(
        self, space: ParameterSpace, runs: Runs, count: int, generator: np.random.Generator
    ) -> FloatArray:
        """Split an edge of each of the `count` worst elements, or of as many as can be split."""
        valid = runs.successful
        valid = valid[np.unique(valid.points, axis=0, return_index=True)[1]]
        unit = space.map_to_unit_cube(valid.points)
        values = np.hstack([_standardise(valid.stack_outputs([name])) for name in valid.outputs])
        emulator = SimplexEmulator(space.encode_features(valid.points), values, self.order)
        pairs = np.array(list(itertools.combinations(range(space.dimension + 1), 2)))
        edges = np.sort(emulator.mesh.simplices[:, pairs], axis=2)
        lengths = np.linalg.norm(np.diff(unit[edges], axis=2)[:, :, 0], axis=2)
        jumps = np.linalg.norm(np.diff(emulator.heights[edges], axis=2)[:, :, 0], axis=2)
        orders, _, errors = emulator.polynomials
        scores = errors**2 + (self.hidden_slope * lengths.max(axis=1)) ** 2
        edge_scores = lengths * np.where(orders[:, None] == 0, jumps + 1e-9, 1.0)
        best_edges = edges[np.arange(len(edges)), edge_scores.argmax(axis=1)]
        ends, labels = np.unique(best_edges, axis=0, return_inverse=True)
        scores = np.bincount(labels.ravel(), emulator.mesh.compute_volumes(unit) * scores)
        vectors = unit[ends[:, 1]] - unit[ends[:, 0]]
        midpoints = unit[ends[:, 0]] + generator.uniform(0.45, 0.55, (len(ends), 1)) * vectors
        points, radii = space.map_from_unit_cube(midpoints), np.linalg.norm(vectors, axis=1) / 3
        unit = space.map_to_unit_cube(points)
        for failure in space.map_to_unit_cube(runs.points[~runs.ok]):
            scores[np.linalg.norm(unit - failure, axis=1) < radii] *= self.failure_penalty
        existing = set(map(tuple, runs.points.tolist()))
        scores[[tuple(point) in existing for point in points.tolist()]] = -np.inf
        selected: list[int] = []
        while len(selected) < count and scores.max() > -np.inf:
            selected.append(int(scores.argmax()))
            distances = np.linalg.norm(unit - unit[selected[-1]], axis=1)
            scores[distances < radii] *= self.batch_penalty
            scores[distances == 0] = -np.inf
        return points[selected]


def _standardise(values: FloatArray) -> FloatArray:
    centred = np.where(find_varying_columns(values), values - values.mean(axis=0), 0.0)
    centred *= np.sqrt(compute_scale_weights(values))
    return centred / (np.linalg.norm(centred) or 1.0)
