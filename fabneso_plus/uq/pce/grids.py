"""Tensor and sparse quadrature grids, and the polynomials that pass through values on them.

Coefficients come from interpolation, axis by axis. On Gauss nodes that is the same as projection
by quadrature. It also stays exact on the rounded nodes of an integer parameter, and on a sparse
grid, where applying the grid's weights to every term aliases (Conrad and Marzouk 2013).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.multi_indices import (
    DEGREE_DTYPE,
    build_terms_within_budget,
    count_terms_within_budget,
    label_rows,
)
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.pce.basis import list_max_degrees
from fabneso_plus.uq.pce.polynomials import MAX_ORDER, get_family
from fabneso_plus.uq.sampling.designs import build_tensor_product, validate_design_size


@dataclass(frozen=True)
class Grid:
    """Points made of each parameter's nodes.

    Attributes:
        nodes: Each parameter's nodes, as values.
        terms: Which node of each parameter a point has, shape (points, parameters). Read as
            degrees, these rows are also the terms that the grid determines.
    """

    space: ParameterSpace
    order: int
    is_sparse: bool
    nodes: tuple[FloatArray, ...]
    terms: IntArray

    def __len__(self) -> int:
        return len(self.terms)

    @cached_property
    def points(self) -> FloatArray:
        return np.column_stack([axis[self.terms[:, i]] for i, axis in enumerate(self.nodes)])

    @cached_property
    def weights(self) -> FloatArray:
        """Quadrature weights, which sum to 1. Some on a sparse grid are negative."""
        weights = np.eye(len(self), 1)
        for axis, matrix in reversed(self._steps):
            weights = self._apply_along_axis(axis, matrix.T, weights)
        return weights[:, 0]

    def compute_coefficients(self, values: FloatArray) -> FloatArray:
        """Turn values at the points, (points, columns), into coefficients, (terms, columns)."""
        # Subtracting one run first keeps a large mean out of the other terms' rounding.
        compute_coefficients = values - values[0]
        for axis, matrix in self._steps:
            compute_coefficients = self._apply_along_axis(axis, matrix, compute_coefficients)
        compute_coefficients[0] += values[0]
        return compute_coefficients

    @cached_property
    def _steps(self) -> list[tuple[int, FloatArray]]:
        tables = [
            get_family(distribution).evaluate_polynomials(nodes, len(nodes) - 1).T
            for distribution, nodes in zip(self.space.distributions, self.nodes, strict=True)
        ]
        if not self.is_sparse:
            return list(enumerate(map(_invert_scaled, tables)))
        # Triangular factors act on a line's first nodes alone, so short lines need no others.
        lower, upper = zip(*map(_invert_lu_factors, tables), strict=True)
        return [*enumerate(lower), *enumerate(upper)]

    def _apply_along_axis(self, axis: int, matrix: FloatArray, values: FloatArray) -> FloatArray:
        """Apply a matrix to each line of points along an axis."""
        if not self.is_sparse:
            leading_size = math.prod(map(len, self.nodes[:axis]))
            return (matrix @ values.reshape(leading_size, len(matrix), -1)).reshape(values.shape)
        result = values.copy()
        for lines in self._lines[axis]:
            result[lines] = matrix[: lines.shape[1], : lines.shape[1]] @ values[lines]
        return result

    @cached_property
    def _lines(self) -> list[list[IntArray]]:
        """For each axis, the rows on its lines: an array (lines, nodes) for each length."""
        lines = []
        for axis in range(self.space.dimension):
            rows = np.flatnonzero((self.terms[:, axis] > 0) | (self.levels < self.order))
            others = self.terms[rows]
            others[:, axis] = 0
            labels = label_rows(others)
            order = np.argsort(labels, kind="stable")
            lengths = np.bincount(labels)[labels[order]]
            lines.append([rows[order][lengths == n].reshape(-1, n) for n in np.unique(lengths)])
        return lines

    @cached_property
    def levels(self) -> IntArray:
        """The order at which each point joins a sparse grid."""
        return ((self.terms + 1) // 2).sum(axis=1)


def build_tensor_grid(space: ParameterSpace, order: int) -> Grid:
    """Return the tensor grid of Gauss rules, with order + 1 nodes for each parameter."""
    _validate_order(order)
    validate_design_size(count_grid_points(space, order, False), f"A tensor grid of order {order}")
    nodes = tuple(
        get_family(marginal).compute_gauss_nodes(order + 1) for marginal in space.distributions
    )
    terms = build_tensor_product([np.arange(len(axis), dtype=DEGREE_DTYPE) for axis in nodes])
    return Grid(space, order, False, nodes, terms)


def build_sparse_grid(space: ParameterSpace, order: int) -> Grid:
    """Return Smolyak's grid on nested nodes, two more a level, so a higher order reuses all runs.

    It determines every polynomial of total degree `order`, and twice that in one parameter.
    """
    _validate_order(order)
    validate_design_size(count_grid_points(space, order, True), f"A sparse grid of order {order}")
    nodes = tuple(
        get_family(marginal).compute_leja_nodes(2 * order + 1) for marginal in space.distributions
    )
    return Grid(
        space,
        order,
        True,
        nodes,
        build_terms_within_budget(_build_level_costs(space, order), order),
    )


def count_grid_points(space: ParameterSpace, order: int, is_sparse: bool) -> int:
    if is_sparse:
        return count_terms_within_budget(_build_level_costs(space, order), order)
    return math.prod(degree + 1 for degree in list_max_degrees(space, order))


def _build_level_costs(space: ParameterSpace, order: int) -> list[IntArray]:
    return [(np.arange(degree + 1) + 1) // 2 for degree in list_max_degrees(space, 2 * order)]


def _validate_order(order: int) -> None:
    if not 0 <= order <= MAX_ORDER:
        raise InputError(f"The polynomial order {order} must lie between 0 and {MAX_ORDER}.")


def _invert_scaled(table: FloatArray) -> FloatArray:
    # Rows of far nodes are huge under distributions without bounds.
    scales = np.linalg.norm(table, axis=1)
    return np.linalg.inv(table / scales[:, None]) / scales


def _invert_lu_factors(table: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the inverses of L, with a unit diagonal, and of U, where table = LU."""
    upper, elimination = table.copy(), np.eye(len(table))
    for k in range(len(table) - 1):
        factors = upper[k + 1 :, k, None] / upper[k, k]
        upper[k + 1 :] -= factors * upper[k]
        elimination[k + 1 :] -= factors * elimination[k]
    return elimination, np.linalg.inv(np.triu(upper))


GRID_BUILDERS = {"quadrature": build_tensor_grid, "sparse_grid": build_sparse_grid}
