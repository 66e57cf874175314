"""Trust-region steps on a local emulator, for when no global one is accurate enough to descend."""

from dataclasses import dataclass

import numpy as np

from fabneso_plus.uq.calibration.output_emulator import OutputEmulator
from fabneso_plus.uq.calibration.problem import CalibrationProblem
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.sampling.designs import select_farthest_points


@dataclass(frozen=True)
class TrustRegion:
    """A region with the shape of the best runs, which shrinks as runs gather at the best one.

    Attributes:
        radii: Tried in turn, relative to the distance of the best run's (d + 2)th neighbour.
        elite_factor: This times d + 1 best runs give the shape.
        neighbour_factor: This times d + 1 nearest runs train the local emulator.
        candidate_count: The random candidates for each new point.
        shortlist_size: The best of those, of which the farthest from all runs is selected.
    """

    radii: tuple[float, ...] = tuple(1.5 * 0.45**power for power in range(4))
    elite_factor: int = 3
    neighbour_factor: int = 4
    candidate_count: int = 600
    shortlist_size: int = 6

    def select_batch(
        self,
        problem: CalibrationProblem,
        positions: FloatArray,
        predictions: FloatArray,
        count: int,
        generator: np.random.Generator,
    ) -> FloatArray:
        """Return up to `count` positions, given successful runs: (runs, d) and (runs, values)."""
        prior, dimension = problem.prior, problem.prior.dimension
        order = np.argsort(-problem.likelihood(predictions))
        offsets = positions - positions[order[0]]
        elite = offsets[order[: self.elite_factor * (dimension + 1)]]
        scatter = elite.T @ elite
        axes = np.linalg.cholesky(scatter + np.diag(0.05 * scatter.diagonal() + 1e-24))
        whitened = np.linalg.solve(axes, offsets.T).T
        distances = np.linalg.norm(whitened, axis=1)
        neighbours = np.argsort(distances)[: self.neighbour_factor * (dimension + 1)]
        # The emulator expects positions of unit extent, so the reference distance becomes 1/4.
        scale = 4 * distances[neighbours[: dimension + 2]].max() + 1e-12
        visited, batch = whitened[neighbours] / scale, np.empty((0, dimension))
        emulator = OutputEmulator(problem.likelihood, visited, predictions[neighbours])
        for radius in np.resize(self.radii, count) / 4:
            steps = generator.standard_normal((self.candidate_count, dimension))
            lengths = radius * generator.random(self.candidate_count) ** (1 / dimension)
            steps *= (lengths / np.linalg.norm(steps, axis=1))[:, None]
            candidates = positions[order[0]] + scale * steps @ axes.T
            scores = emulator.compute_plugin_log_likelihood(steps)
            scores += prior.compute_log_density(candidates)
            rows = np.argsort(-scores)[: min(self.shortlist_size, int(np.isfinite(scores).sum()))]
            row = rows[select_farthest_points(steps[rows], 1, visited)]
            visited, batch = np.vstack([visited, steps[row]]), np.vstack([batch, candidates[row]])
        return batch
