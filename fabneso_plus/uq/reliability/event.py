"""A failure event on emulated responses, in the space of independent standard normal variables."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.emulators.response_surface import ResponseSurface

# The event occurs if, for some clause, every response whose index it lists is negative.
type Clauses = tuple[tuple[int, ...], ...]


def combine_margins(clauses: Clauses, margins: FloatArray) -> FloatArray:
    """Reduce (..., responses) to the system's margin, (...), which is negative in the event."""
    return np.min([margins[..., list(clause)].max(axis=-1) for clause in clauses], axis=0)


def map_normals_to_points(space: ParameterSpace, normals: FloatArray) -> FloatArray:
    """Return feasible points. A normal that violates a constraint maps to another point."""
    return space.map_from_unit_cube(ndtr(normals))


def map_points_to_normals(space: ParameterSpace, points: FloatArray) -> FloatArray:
    return ndtri(space.map_to_unit_cube(points).clip(1e-15, 1 - 1e-15))


@dataclass(frozen=True)
class EmulatedEvent:
    """`std_factors`, shape (responses,), scale each emulator's standard deviation."""

    surface: ResponseSurface
    clauses: Clauses
    std_factors: FloatArray

    def predict_margins(self, normals: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean and standard deviation at (n, parameters), each (n, responses)."""
        space = self.surface.space
        points = map_normals_to_points(space.unconstrained_space, normals)
        mean, std = self.surface.predict_latent(points)
        # The event cannot occur outside the prior's support.
        mean[~space.is_feasible(points)] = 1e150
        return mean, std * self.std_factors + 1e-150

    def compute_probabilities(self, mean: FloatArray, std: FloatArray) -> FloatArray:
        """Return the event's probability at each of n points, for independent clauses."""
        single = ndtr(-mean / std)
        survivals = [1 - single[:, list(clause)].prod(axis=1) for clause in self.clauses]
        return 1 - np.prod(survivals, axis=0)
