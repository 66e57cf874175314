"""Stationary correlation functions of the squared distance in units of length scales."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.emulator import iterate_blocks

# Smaller correlations are negligible, and subnormal numbers would slow down every product.
_MIN_EXPONENT = -100.0


@dataclass(frozen=True)
class Kernel:
    """A correlation p(s) exp(-s), whose derivative in the squared distance is q(s) exp(-s).

    For a Matern kernel, s is the distance times the root of `order`; for order 0, it is half the
    squared distance. The coefficients of p and q start with the highest power. The methods act
    elementwise on squared distances of any shape, which they overwrite.
    """

    order: int
    value_coefficients: tuple[float, ...]
    derivative_coefficients: tuple[float, ...]

    def compute_value(self, squared: FloatArray) -> FloatArray:
        return self._evaluate(squared, self.value_coefficients)[0]

    def compute_derivative(self, squared: FloatArray) -> FloatArray:
        return self._evaluate(squared, self.derivative_coefficients)[0]

    def compute_value_and_derivative(self, squared: FloatArray) -> list[FloatArray]:
        return self._evaluate(squared, self.value_coefficients, self.derivative_coefficients)

    def _evaluate(self, squared: FloatArray, *polynomials: tuple[float, ...]) -> list[FloatArray]:
        squared *= self.order or 0.5
        distance = np.sqrt(squared, out=squared) if self.order else squared
        factors = [_evaluate_polynomial(polynomial, distance) for polynomial in polynomials]
        np.negative(distance, out=distance)
        decay = np.exp(np.maximum(distance, _MIN_EXPONENT, out=distance), out=distance)
        # In place, unless the polynomial is constant and its value a scalar.
        for index in range(len(factors)):
            factors[index] *= decay
        return factors


def _evaluate_polynomial(coefficients: tuple[float, ...], argument: FloatArray) -> Any:
    total: Any = coefficients[0]
    for coefficient in coefficients[1:]:
        total *= argument
        total += coefficient
    return total


KERNELS = {
    "matern32": Kernel(3, (1, 1), (-3 / 2,)),
    "matern52": Kernel(5, (1 / 3, 1, 1), (-5 / 6, -5 / 6)),
    "squared_exponential": Kernel(0, (1,), (-1 / 2,)),
}


def compute_squared_distances(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return them for (left, inputs) and (right, inputs), shape (left, right), by one product.

    The points should be centred, or rounding in their norms dominates the short distances.
    """
    first, second = (np.ones((len(array), array.shape[1] + 2)) for array in (left, right))
    first[:, :-2], first[:, -2] = left, np.vecdot(left, left)
    second[:, :-2], second[:, -1] = -2 * right, np.vecdot(right, right)
    squared = first @ second.T
    return np.abs(squared, out=squared)


def find_nearest_indices(points: FloatArray, reference_points: FloatArray) -> IntArray:
    """Return the row of `reference_points` nearest to each of (points, inputs), shape (points,)."""
    blocks = (points[rows] for rows in iterate_blocks(len(points), len(reference_points)))
    squared = (compute_squared_distances(block, reference_points) for block in blocks)
    return np.concatenate([array.argmin(axis=1) for array in squared])


def compute_correlation(kernel: str, left: FloatArray, right: FloatArray) -> FloatArray:
    """Return the correlations, (left, right), of centred points in units of length scales."""
    return KERNELS[kernel].compute_value(compute_squared_distances(left, right))
