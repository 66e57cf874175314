"""Nektar++'s modified bases on reference elements (Karniadakis and Sherwin 2005, chapter 3).

Fields are represented by nodal values, which have positions, unlike modal coefficients. Nodes on a
shared edge coincide, so a smooth function of position stays continuous.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

SEGMENT, TRIANGLE, QUADRILATERAL, HEXAHEDRON = "Segment", "Triangle", "Quadrilateral", "Hexahedron"
AXIS_COUNTS = {SEGMENT: 1, TRIANGLE: 2, QUADRILATERAL: 2, HEXAHEDRON: 3}
# The facets that meet at each corner, with the corners in the order of the linear modes.
CORNER_FACETS: dict[str, list[tuple[int, ...]]] = {
    SEGMENT: [(0,), (1,)],
    TRIANGLE: [(0, 2), (1, 2), (0, 1)],
    QUADRILATERAL: [(0, 3), (0, 1), (2, 3), (1, 2)],
    HEXAHEDRON: list(itertools.product((0, 5), (1, 3), (4, 2))),
}


@dataclass(frozen=True)
class ReferenceElement:
    """A shape with `mode_count` modes along each axis. Its coordinates run from -1 to 1."""

    shape: str
    mode_count: int

    @cached_property
    def nodes(self) -> NDArray:
        """Chebyshev points, shape (nodes, axes); on triangles after Blyth and Pozrikidis (2006)."""
        line = -np.cos(np.linspace(0, np.pi, self.mode_count))
        if self.shape != TRIANGLE:
            return np.array(list(itertools.product(line, repeat=AXIS_COUNTS[self.shape])))[:, ::-1]
        degree = self.mode_count - 1
        i, j = np.array([(i, j) for j in range(degree + 1) for i in range(degree + 1 - j)]).T
        a, b, c = line[i], line[j], line[degree - i - j]
        return np.column_stack([2 * a - b - c - 1, 2 * b - a - c - 1]) / 3

    @cached_property
    def modal_to_nodal(self) -> NDArray:
        return self.evaluate_modes(self.nodes)

    @cached_property
    def nodal_to_modal(self) -> NDArray:
        return np.linalg.inv(self.modal_to_nodal)

    def evaluate_modes(self, points: NDArray) -> NDArray:
        """Map points of shape (points, axes) to shape (points, modes), in field file order."""
        if self.shape == TRIANGLE:
            return _evaluate_triangle_modes(points, self.mode_count)
        modes = np.ones((len(points), 1))
        for coordinates in points.T:
            line = _evaluate_line_modes(coordinates, self.mode_count)
            modes = (line[:, :, None] * modes[:, None]).reshape(len(points), -1)
        return modes

    def compute_corner_weights(self, points: NDArray) -> NDArray:
        """Return the linear shape functions at `points`, shape (points, corners)."""
        return ReferenceElement(self.shape, 2).evaluate_modes(points)

    def locate_point(self, corners: NDArray, point: NDArray) -> NDArray | None:
        """Invert the element map by Newton's method: shape (axes,), or None if outside."""
        axis_count = AXIS_COUNTS[self.shape]
        position = np.full(axis_count, -0.3)
        for _ in range(20):
            stencil = position - np.eye(axis_count + 1, axis_count, -1)
            origin, *shifted = self.compute_corner_weights(stencil) @ corners
            position = position + np.linalg.lstsq((origin - np.array(shifted)).T, point - origin)[0]
        weights = self.compute_corner_weights(position[None])[0]
        residual = np.linalg.norm(weights @ corners - point) / np.ptp(corners, axis=0).max()
        return position if weights.min() > -1e-8 and residual < 1e-8 else None


def _evaluate_line_modes(x: NDArray, mode_count: int) -> NDArray:
    left, right = (1 - x) / 2, (1 + x) / 2
    bubbles = [left * right * _evaluate_jacobi(degree, 1, x) for degree in range(mode_count - 2)]
    return np.column_stack([left, right, *bubbles])


def _evaluate_triangle_modes(points: NDArray, mode_count: int) -> NDArray:
    x, y = points.T
    below, above = (1 - y) / 2, (1 + y) / 2
    line = _evaluate_line_modes((1 + x) / np.where(below == 0, 1, below) - 1, mode_count)
    modes = []
    for p in range(mode_count):
        edge = line[:, p] * below ** max(p, 1)
        bubble_count, alpha = mode_count - 1 - max(p, 1), max(2 * p - 1, 1)
        bubbles = [edge * above * _evaluate_jacobi(q, alpha, y) for q in range(bubble_count)]
        modes += [edge, above, *bubbles] if p == 0 else [edge, *bubbles]
    return np.column_stack(modes)


def _evaluate_jacobi(degree: int, alpha: int, coordinates: NDArray) -> NDArray:
    from scipy.special import eval_jacobi

    return eval_jacobi(degree, alpha, 1, coordinates)
