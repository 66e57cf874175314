"""The tensor-product polynomial basis of a parameter space."""

import math

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.distributions import Distribution
from fabneso_plus.uq.core.multi_indices import count_terms_within_budget
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.pce.polynomials import get_family


def list_max_degrees(space: ParameterSpace, limit: int) -> list[int]:
    return [min(get_family(marginal).max_degree, limit) for marginal in space.distributions]


def build_total_degree_costs(space: ParameterSpace, order: int) -> list[IntArray]:
    return [np.arange(degree + 1) for degree in list_max_degrees(space, order)]


def count_terms(space: ParameterSpace, order: int) -> int:
    """Return the number of terms whose total degree is at most `order`."""
    return count_terms_within_budget(build_total_degree_costs(space, order), order)


def evaluate_basis(space: ParameterSpace, terms: IntArray, points: FloatArray) -> FloatArray:
    """Return the value of each of (terms, parameters) at each point, shape (points, terms)."""
    matrix = np.ones((len(terms), len(points)))
    for degrees, values, marginal in zip(terms.T, points.T, space.distributions, strict=True):
        rows = np.flatnonzero(degrees)
        if len(rows):
            table = get_family(marginal).evaluate_polynomials(values, int(degrees.max()))
            matrix[rows] *= table[degrees[rows]]
    return matrix.T


def count_combinations(space: ParameterSpace) -> float:
    """Return the number of distinct points in the space: infinite unless all are integers."""
    lower, upper = space.bounds
    return math.prod((upper - lower + 1).tolist()) if space.is_integer.all() else math.inf


def count_distinct_values(points: FloatArray) -> IntArray:
    """Return how many distinct values each parameter takes, shape (parameters,)."""
    return 1 + np.count_nonzero(np.diff(np.sort(points, axis=0), axis=0), axis=0)


def has_tails(space: ParameterSpace) -> BoolArray:
    return np.array([not marginal.is_flat for marginal in space.distributions])


def map_tails_to_probabilities(
    space: ParameterSpace, points: FloatArray
) -> tuple[ParameterSpace, FloatArray]:
    """Replace each parameter that has tails by its cumulative probability, which is uniform."""
    unit = Distribution("uniform", (0.0, 1.0))
    marginals = tuple(marginal if marginal.is_flat else unit for marginal in space.distributions)
    points = np.where(has_tails(space), space.map_to_unit_cube(points), points)
    return ParameterSpace(space.names, marginals), points
