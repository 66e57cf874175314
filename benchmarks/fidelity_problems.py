"""Models of several fidelities on the unit cube, coarsest first, for tests and benchmarks."""

from functools import partial

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.multi_fidelity.simulator import FunctionFidelities


def compute_forrester(points: FloatArray) -> FloatArray:
    return (6 * points[:, 0] - 2) ** 2 * np.sin(12 * points[:, 0] - 4)


def compute_coarse_forrester(points: FloatArray) -> FloatArray:
    return 0.5 * compute_forrester(points) + 10 * (points[:, 0] - 0.5) - 5


def compute_currin(points: FloatArray) -> FloatArray:
    x, y = points.T
    ratio = np.polyval([2300, 1900, 2092, 60], x) / np.polyval([100, 500, 4, 20], x)
    return (1 - np.exp(-0.5 / np.maximum(y, 1e-12))) * ratio


def compute_coarse_currin(points: FloatArray) -> FloatArray:
    shifts = [(dx, dy) for dx in (-0.05, 0.05) for dy in (-0.05, 0.05)]
    return np.mean([compute_currin(points + shift) for shift in shifts], axis=0)


def compute_park(points: FloatArray) -> FloatArray:
    a, b, c, d = points.T
    return (np.sqrt(a**2 + (b + c**2) * d) - a) / 2 + (a + 3 * d) * np.exp(1 + np.sin(c))


def compute_coarse_park(points: FloatArray) -> FloatArray:
    a, b, c, _ = points.T
    return (1 + np.sin(a) / 10) * compute_park(points) - 2 * a + b**2 + c**2 + 0.5


def compute_unrelated(points: FloatArray) -> FloatArray:
    return 3 * np.sin(7 * points.sum(axis=1) + 1) + 2 * np.cos(5 * points[:, -1])


# The coarse and the fine model, the dimension, and their run counts in a fixed design.
PAIRS = {
    "Forrester": (compute_coarse_forrester, compute_forrester, 1, 11, 4),
    "Currin": (compute_coarse_currin, compute_currin, 2, 40, 8),
    "Park": (compute_coarse_park, compute_park, 4, 40, 8),
}


def create_fidelities(functions, dimension: int, costs) -> FunctionFidelities:
    space = ParameterSpace.parse(**{f"x{index}": "0:1" for index in range(dimension)})
    outputs = [partial(lambda f, points: {"y": f(points)}, function) for function in functions]
    return FunctionFidelities(space, outputs, costs)


def create_polynomial_ensemble() -> FunctionFidelities:
    """x, x^2, ..., x^5 on U(0, 1), each ten times dearer. The last has the mean 1/6."""
    functions = [partial(lambda k, points: points[:, 0] ** k, power) for power in range(1, 6)]
    return create_fidelities(functions, 1, 10.0 ** np.arange(-4, 1))
