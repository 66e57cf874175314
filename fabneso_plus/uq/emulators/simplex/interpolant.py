"""A piecewise polynomial on simplices that never overshoots.

Each element takes the best of its corners' polynomials that the local extremum conserving limiter
lets pass: within the element it must stay between the values at the corners. Where none does, as
across a jump, the element is linear.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.emulator import Emulator, Prediction, iterate_blocks
from fabneso_plus.uq.core.scale_groups import compute_scale_weights
from fabneso_plus.uq.emulators.output_basis import fit_principal_components
from fabneso_plus.uq.emulators.simplex.mesh import Mesh
from fabneso_plus.uq.emulators.simplex.stencils import Stencils, fit_stencils

# A stored emulator holds only its runs, so these constants are part of its format.
# The typical error of a plane across a jump, relative to the jump's height.
_LINEAR_ERROR = 0.25
_NEIGHBOUR_ERROR_FRACTION = 0.2
_MAX_COMPONENTS = 4
# Where several orders fit exactly, the lowest is kept.
_ROUNDING = 1e-10


class ElementPolynomials(NamedTuple):
    """For each element: its polynomial's order and owner, and its error on the scale of `heights`.

    Order 0 marks plain linear interpolation.
    """

    orders: IntArray
    owners: IntArray
    errors: FloatArray


@dataclass(frozen=True)
class SimplexEmulator(Emulator):
    """Interpolates values, (runs, values), at distinct points, (runs, inputs)."""

    points: FloatArray
    values: FloatArray
    order: int

    def predict(self, points: FloatArray) -> Prediction:
        mean, std = np.empty((2, len(points), self.values.shape[1]))
        elements, weights = self.mesh.locate(points)
        for rows in iterate_blocks(
            len(points), self._stencils[-1].coefficients[0].size, block_size=1 << 22
        ):
            mean[rows], std[rows] = self._interpolate(points[rows], elements[rows], weights[rows])
            outside = rows.start + np.flatnonzero(elements[rows] < 0)
            mean[outside], std[outside] = self._extrapolate(points[outside])
        return Prediction(mean, std**2)

    def describe(self) -> dict[str, Any]:
        counts = np.bincount(np.maximum(self.polynomials.orders, 1))[1:]
        return {"elements": len(self.mesh.simplices), "elements_by_order": counts.tolist()}

    @cached_property
    def mesh(self) -> Mesh:
        return Mesh(self.points)

    @cached_property
    def heights(self) -> FloatArray:
        """A few numbers for each run that stand for its values, with a deviation of 1 in all."""
        values = self.values * np.sqrt(compute_scale_weights(self.values))
        components = fit_principal_components(values, _MAX_COMPONENTS)
        sizes = np.linalg.norm(components.basis, axis=1)
        if not len(sizes):
            return np.zeros((len(self.points), 1))
        return components.compute_scores(values) * sizes / np.linalg.norm(sizes)

    @cached_property
    def polynomials(self) -> ElementPolynomials:
        height_stencils = fit_stencils(self.points, self.heights, self.heights, self.order)
        simplices = self.mesh.simplices
        parts = [
            _select_polynomials(height_stencils, simplices[rows])
            for rows in iterate_blocks(
                len(simplices), len(height_stencils[-1].powers) * 20, block_size=1 << 20
            )
        ]
        return ElementPolynomials(*map(np.concatenate, zip(*parts, strict=True)))

    @cached_property
    def _stencils(self) -> list[Stencils]:
        return fit_stencils(self.points, self.values, self.heights, self.order)

    @cached_property
    def _neighbour_errors(self) -> FloatArray:
        """A fraction of the largest error of each element's neighbours: a jump may curve in."""
        simplices, max_errors = self.mesh.simplices, np.zeros(len(self.points))
        np.maximum.at(max_errors, simplices, self.polynomials.errors[:, None])
        return _NEIGHBOUR_ERROR_FRACTION * max_errors[simplices].max(axis=1)

    def _interpolate(
        self, points: FloatArray, elements: IntArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        corners = self.mesh.simplices[elements]
        orders, owners, errors = (item[elements] for item in self.polynomials)
        corner_values = self.values[corners]
        mean = np.einsum("pc,pcv->pv", weights, corner_values)
        for order, stencils in enumerate(self._stencils, 1):
            rows = np.flatnonzero(orders == order)
            locations = np.concatenate([self.points[corners[rows]], points[rows, None]], axis=1)
            mean[rows] += _subtract_plane(stencils(owners[rows], locations), weights[rows, None])[
                :, 0
            ]
        mean = mean.clip(corner_values.min(axis=1), corner_values.max(axis=1))
        std = np.maximum(errors, self._neighbour_errors[elements])[:, None] * self.values.std(
            axis=0
        )
        return mean, std * np.sqrt(2 * (1 - np.sum(weights**2, axis=1, keepdims=True)).clip(1e-12))

    def _extrapolate(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Continue the nearest run's polynomial, within the values of its stencil."""
        distances, owners = KDTree(self.points).query(points)
        stencils = self._stencils[:2][-1]
        corner_values = self.values[np.column_stack([owners, stencils.neighbours[owners]])]
        unclipped = stencils(owners, points[:, None])[:, 0]
        mean = unclipped.clip(corner_values.min(axis=1), corner_values.max(axis=1))
        relative_distance = (distances / stencils.radii[owners])[:, None]
        spread = stencils.misfits[owners] + relative_distance * corner_values.std(axis=1)
        return mean, np.abs(unclipped - mean) + spread * np.sqrt(relative_distance)


def _subtract_plane(polynomial: FloatArray, weights: FloatArray) -> FloatArray:
    """Return how far a polynomial lies from the plane through its values at the corners.

    It is given at the corners and then at points whose weights are (..., points, corners).
    """
    corner_count = weights.shape[-1]
    return polynomial[:, corner_count:] - weights @ polynomial[:, :corner_count]


def _select_polynomials(height_stencils: list[Stencils], simplices: IntArray) -> ElementPolynomials:
    element_count, corner_count = simplices.shape
    corners, corner_values = (
        height_stencils[0].points[simplices],
        height_stencils[0].values[simplices],
    )
    probes = _build_probe_weights(corner_count)
    locations, planes = np.concatenate([corners, probes @ corners], axis=1), probes @ corner_values
    low, high = corner_values.min(axis=1, keepdims=True), corner_values.max(axis=1, keepdims=True)
    errors = _LINEAR_ERROR * np.linalg.norm(high - low, axis=2)[:, 0]
    orders, owners = np.zeros((2, element_count), dtype=int)
    for (order, stencils), corner in itertools.product(enumerate(height_stencils, 1), simplices.T):
        polynomial = stencils(corner, locations)
        mismatch = np.linalg.norm(polynomial[:, :corner_count] - corner_values, axis=2).max(axis=1)
        error = np.maximum(mismatch, np.linalg.norm(stencils.misfits[corner], axis=1))
        inner = planes + _subtract_plane(polynomial, probes)
        excess = np.maximum(inner - high, low - inner).max(axis=(1, 2))
        is_better = (excess <= error) & (error < errors - _ROUNDING)
        orders[is_better], owners[is_better], errors[is_better] = (
            order,
            corner[is_better],
            error[is_better],
        )
    return ElementPolynomials(orders, owners, errors)


def _build_probe_weights(corner_count: int) -> FloatArray:
    """Return the weights of the centre and the middle of each edge."""
    edges = np.eye(corner_count)[list(itertools.combinations(range(corner_count), 2))].mean(axis=1)
    return np.vstack([np.full(corner_count, 1 / corner_count), edges])
