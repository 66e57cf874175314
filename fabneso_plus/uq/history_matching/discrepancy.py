"""Analysis of an empty NROY space: the closest point, and the discrepancy that it needs."""

from dataclasses import dataclass

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.history_matching.implausibility import ImplausibilityModel


@dataclass(frozen=True)
class OutputMismatch:
    """An output that rules a point out, and the discrepancy with which it would match."""

    output: str
    implausibility: float
    discrepancy_std: float


@dataclass(frozen=True)
class DiscrepancyAnalysis:
    """Minimises the misfit by differential evolution, and attributes it to outputs.

    Attributes:
        population_size, min_population_per_parameter, max_generations, tolerance: Of the search.
        min_cutoff_ratio: Smaller violations are ignored: the search ends on other boundaries.
        margin: Multiplies the required distance, so that the reconciled space has a volume.
    """

    population_size: int = 200
    min_population_per_parameter: int = 10
    max_generations: int = 300
    tolerance: float = 1e-3
    min_cutoff_ratio: float = 1.05
    margin: float = 1.1

    def find_closest_point(
        self, model: ImplausibilityModel, position: FloatArray, generator: np.random.Generator
    ) -> FloatArray:
        """Return the point (d,) of minimum misfit, starting from a unit-cube `position` (d,)."""
        from scipy.optimize import differential_evolution

        result = differential_evolution(
            lambda positions: model.compute_misfit(model.space.map_from_unit_cube(positions.T)),
            [(0.0, 1.0)] * len(position),
            x0=position,
            popsize=max(self.population_size // len(position), self.min_population_per_parameter),
            maxiter=self.max_generations,
            tol=self.tolerance,
            polish=False,
            vectorized=True,
            updating="deferred",
            rng=generator,
        )
        return model.space.map_from_unit_cube(result.x)

    def find_mismatches(
        self, model: ImplausibilityModel, point: FloatArray
    ) -> list[OutputMismatch]:
        """Return the outputs that rule out `point` (d,), by descending implausibility."""
        by_output, mismatches = model.compute_by_output(point[None])[0], []
        features = model.space.encode_features(point[None])
        for constraint, value in zip(model.latest_constraints, by_output, strict=True):
            if value >= min(self.min_cutoff_ratio * model.cutoff, by_output.max()):
                target = constraint.target
                distances = target.compute_distances(constraint.emulator.predict_mean(features))
                stds = self.margin * distances / (model.cutoff * target.bonferroni_factor)
                discrepancy = np.sqrt(max((stds**2 - target.noise_variance).max(), 0.0))
                mismatches.append(OutputMismatch(target.output, float(value), float(discrepancy)))
        return sorted(mismatches, key=lambda mismatch: -mismatch.implausibility)
