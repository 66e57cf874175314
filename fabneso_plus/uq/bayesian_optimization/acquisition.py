"""Batches by constrained expected improvement, shared between the best basin and the next."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.emulators.response_surface import ResponseSurface
from fabneso_plus.uq.optimization.random_search import RandomSearch


@dataclass(frozen=True)
class ExpectedImprovement:
    """Response 0 is minimised, and the others must be negative.

    Attributes:
        escape_fraction: Of each batch, placed outside the basin of the best point. Expected
            improvement alone keeps refining a local minimum.
        convergence_ratio: The whole batch escapes once the expected improvement within that basin
            is below this fraction of the objective's standard deviation over the runs.
        basin_radius: Of that basin in the unit cube, divided by the root of the dimension.
        feasibility_margin: In standard deviations, for the batch's point of lowest mean.
        start_count: The best runs from which the acquisition function is refined.
    """

    search: RandomSearch = field(default_factory=RandomSearch)
    escape_fraction: float = 0.25
    convergence_ratio: float = 0.01
    basin_radius: float = 0.25
    feasibility_margin: float = 1.0
    start_count: int = 3

    def select_batch(
        self,
        surface: ResponseSurface,
        points: FloatArray,
        count: int,
        is_last: bool,
        generator: np.random.Generator,
    ) -> FloatArray:
        """Return (count, parameters) points, given the successful runs' `points`.

        The first minimises the mean, so that every batch tests the emulator's optimum.
        """
        space, batch = surface.space, []
        escape_count = 0 if is_last else int(self.escape_fraction * count + generator.random())
        centre = space.map_to_unit_cube(points[rank_points(surface.predict_mean(points))[0]])
        if not is_last and self._is_basin_converged(surface, points, centre, generator):
            escape_count = count
        for index in range(count):
            unit, mean = space.map_to_unit_cube(points), surface.predict_mean(points)
            is_escape = index >= max(count - escape_count, 1)
            radius = self.basin_radius * np.sqrt(space.dimension) * is_escape
            order = [
                row for row in rank_points(mean) if np.linalg.norm(unit[row] - centre) >= radius
            ]
            is_feasible = bool(order) and (mean[order[0], 1:] <= 0).all()
            incumbent = mean[order[0], 0] if is_feasible else None

            compute_score = partial(
                self._score_positions, surface, centre, radius, incumbent, index == 0
            )
            position, _ = self.search.find_maximum(
                compute_score, unit[order[: self.start_count]], generator
            )
            batch.append(space.map_from_unit_cube(position[None]))
            surface, points = surface.condition_on_mean(batch[-1]), np.vstack([points, batch[-1]])
        return np.vstack(batch)

    def _is_basin_converged(
        self,
        surface: ResponseSurface,
        points: FloatArray,
        centre: FloatArray,
        generator: np.random.Generator,
    ) -> bool:
        mean = surface.predict_mean(points)
        best, radius = mean[rank_points(mean)[0]], self.basin_radius * np.sqrt(len(centre))
        scales = np.geomspace(1e-3, 0.5, 512)[:, None] * radius / np.sqrt(len(centre))
        positions = (centre + scales * generator.standard_normal((len(scales), len(centre)))).clip(
            0, 1
        )
        scores = self._score_positions(surface, centre, 0.0, best[0], False, positions)
        return bool(np.exp(scores.max()) < self.convergence_ratio * mean[:, 0].std())

    def _score_positions(
        self,
        surface: ResponseSurface,
        centre: FloatArray,
        radius: float,
        incumbent: float | None,
        is_greedy: bool,
        positions: FloatArray,
    ) -> FloatArray:
        """Score (n, parameters) positions of the unit cube, outside `radius` of `centre`."""
        points = surface.space.map_from_unit_cube(positions)
        mean, std = surface.predict_latent(points)
        std += 1e-150
        scores = log_ndtr(-mean[:, 1:] / std[:, 1:]).sum(axis=1)
        if incumbent is not None and is_greedy:
            is_safe = (mean[:, 1:] + self.feasibility_margin * std[:, 1:] <= 0).all(axis=1)
            scores = np.where(is_safe, incumbent - mean[:, 0], -1e100 * (1 - scores.clip(-1e100)))
        elif incumbent is not None:
            scores += np.log(std[:, 0]) + _compute_log_improvement(
                (incumbent - mean[:, 0]) / std[:, 0]
            )
        is_allowed = surface.space.contains(points) & ~surface.is_in_crash_region(points)
        is_allowed &= np.linalg.norm(positions - centre, axis=1) >= radius
        return np.where(is_allowed, scores, -np.inf)


def rank_points(responses: FloatArray) -> list[int]:
    """Order (points, responses): feasible points by objective, then the others by violation."""
    violations = (responses[:, 1:].clip(0) / (responses[:, 1:].std(axis=0) + 1e-300)).sum(axis=1)
    return np.lexsort([responses[:, 0], violations]).tolist()


def _compute_log_improvement(z: FloatArray) -> FloatArray:
    """Return log(phi(z) + z Phi(z)), without underflow far below 0 (Ament et al. 2023)."""
    low, high = z.clip(-1e4, -1), z.clip(-1, 1e100)
    tail = -(low**2 + np.log(2 * np.pi)) / 2 + np.log1p(
        low * np.sqrt(np.pi / 2) * erfcx(-low / 2**0.5)
    )
    return np.where(
        z < -1, tail, np.log(np.exp(-(high**2) / 2) / np.sqrt(2 * np.pi) + high * ndtr(high))
    )
