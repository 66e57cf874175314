"""A local polynomial of each order through every run, fitted to its stencil of neighbours."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.multi_indices import build_terms_within_budget

# A stored emulator holds only its runs, so these constants are part of its format.
# A stencil has more runs than terms, so its misfit tells how good the polynomial is.
_OVERSAMPLING = 1.6
_MAX_TERMS = 40
# A step of one standard deviation in the values counts as this far in the unit cube.
_HEIGHT_AS_DISTANCE = 0.4


@dataclass(frozen=True)
class Stencils:
    """Polynomials of one order, one about each run.

    Attributes:
        radii: The size of each stencil, which is its polynomial's unit of length.
        coefficients: Of the terms above the constant, shape (runs, terms, values).
        misfits: The root-mean-square misfit on each stencil, shape (runs, values).
        neighbours: The runs of each stencil, shape (runs, size).
    """

    points: FloatArray
    values: FloatArray
    powers: IntArray
    radii: FloatArray
    coefficients: FloatArray
    misfits: FloatArray
    neighbours: IntArray

    def __call__(self, owners: IntArray, locations: FloatArray) -> FloatArray:
        """Evaluate each owner's polynomial at its (owners, points, inputs) locations."""
        offsets = (locations - self.points[owners, None]) / self.radii[owners, None, None]
        terms = _evaluate_monomials(offsets, self.powers)
        return self.values[owners, None] + terms @ self.coefficients[owners]


def fit_stencils(
    points: FloatArray, values: FloatArray, heights: FloatArray, order: int
) -> list[Stencils]:
    """Return the stencils of each order up to `order` that the runs are enough for.

    `heights`, shape (runs, few), stand for the values, with a deviation of 1. Neighbours are
    those nearest in position and height together, so that a stencil keeps to its side of a jump, as
    an essentially non-oscillatory one does.
    """
    run_count, dimension = points.shape
    counts = [math.comb(dimension + p, p) for p in range(1, order + 1)]
    sizes = [math.ceil(_OVERSAMPLING * count) for count in counts if count <= _MAX_TERMS]
    sizes = [size for size in sizes if size < run_count] or [run_count - 1]
    lifted = np.hstack([points, _HEIGHT_AS_DISTANCE * heights])
    nearest = KDTree(lifted).query(lifted, k=sizes[-1] + 1)[1][:, 1:]
    return [_fit_order(points, values, nearest[:, :size], p) for p, size in enumerate(sizes, 1)]


def _fit_order(
    points: FloatArray, values: FloatArray, neighbours: IntArray, order: int
) -> Stencils:
    powers = build_terms_within_budget([np.arange(order + 1)] * points.shape[1], order)[1:]
    offsets = points[neighbours] - points[:, None]
    radii = np.linalg.norm(offsets, axis=2).max(axis=1)
    matrices = _evaluate_monomials(offsets / radii[:, None, None], powers)
    differences = values[neighbours] - values[:, None]
    coefficients = np.linalg.pinv(matrices, rcond=1e-7) @ differences
    residual_dof = max(neighbours.shape[1] - len(powers), 1)
    misfits = np.sqrt(np.sum((matrices @ coefficients - differences) ** 2, axis=1) / residual_dof)
    return Stencils(points, values, powers, radii, coefficients, misfits, neighbours)


def _evaluate_monomials(offsets: FloatArray, powers: IntArray) -> FloatArray:
    terms = np.ones((*offsets.shape[:-1], len(powers)))
    for axis, exponents in enumerate(powers.T):
        terms *= np.polynomial.polynomial.polyvander(offsets[..., axis], powers.max())[
            ..., exponents
        ]
    return terms
