"""The Delaunay triangulation of some runs, in one dimension or more."""

import math

import numpy as np
from scipy.spatial import Delaunay, QhullError

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.core.arrays import FloatArray, IntArray


class Mesh:
    """`simplices` holds the rows of each element's corners, shape (elements, inputs + 1)."""

    def __init__(self, points: FloatArray) -> None:
        self._points = points
        if points.shape[1] == 1:
            self._order = np.argsort(points[:, 0])
            self.simplices = np.column_stack([self._order[:-1], self._order[1:]])
            return
        try:
            self._delaunay = Delaunay(points)
        except QhullError as error:
            raise MethodError(
                f"The {len(points)} successful runs are too few to fill {points.shape[1]} inputs "
                "with simplices. Add runs."
            ) from error
        self.simplices = self._delaunay.simplices

    def locate(self, points: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return each point's element, or -1 outside all, and its weights on the corners."""
        if points.shape[1] == 1:
            nodes, locations = self._points[self._order, 0], points[:, 0]
            elements = np.searchsorted(nodes, locations).clip(1, len(nodes) - 1) - 1
            fraction = (locations - nodes[elements]) / np.diff(nodes)[elements]
            inside = (fraction >= 0) & (fraction <= 1)
            return np.where(inside, elements, -1), np.column_stack([1 - fraction, fraction])
        elements = self._delaunay.find_simplex(points, tol=1e-9)
        maps = self._delaunay.transform[elements]
        weights = np.einsum("pij,pj->pi", maps[:, :-1], points - maps[:, -1])
        return elements, np.column_stack([weights, 1 - weights.sum(axis=1)]).clip(0, 1)

    def compute_volumes(self, points: FloatArray) -> FloatArray:
        """Return the volume of each element, with its corners at (runs, inputs) `points`."""
        corners = points[self.simplices]
        sizes = np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1]))
        return sizes / math.factorial(points.shape[1])
