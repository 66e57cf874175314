"""The gradient and Hessian of an expensive function, by extrapolated central differences."""

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray


def build_stencil(dimension: int, steps: FloatArray) -> FloatArray:
    """Return offsets (1 + steps * d * (d + 1), d), the origin first. Each step halves the last."""
    axes = np.eye(dimension)
    rows, columns = np.triu_indices(dimension, 1)
    directions = np.vstack([axes, axes[rows] + axes[columns]])
    offsets = steps[:, None, None, None] * np.array([directions, -directions])
    return np.vstack([np.zeros(dimension), offsets.reshape(-1, dimension)])


def estimate_derivatives(
    values: FloatArray, dimension: int, steps: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the gradient (d,), the Hessian (d, d) and its estimated errors (d, d).

    `values` lie on the stencil, with NaN for failures. Entries that they leave undefined are NaN.
    """
    forward, backward = values[1:].reshape(len(steps), 2, -1).transpose(1, 0, 2)
    gradient, _ = _extrapolate(((forward - backward) / (2 * steps[:, None]))[:, :dimension])
    curvatures, errors = _extrapolate((forward + backward - 2 * values[0]) / steps[:, None] ** 2)
    rows, columns = np.triu_indices(dimension, 1)
    hessian, hessian_errors = np.diag(curvatures[:dimension]), np.diag(errors[:dimension])
    mixed = (curvatures[dimension:] - curvatures[rows] - curvatures[columns]) / 2
    hessian[rows, columns] = hessian[columns, rows] = mixed
    hessian_errors[rows, columns] = hessian_errors[columns, rows] = errors[dimension:] / 2
    return gradient, hessian, hessian_errors


def _extrapolate(estimates: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return for each column the entry of Romberg's table closest to its parents, and its error."""
    # An unextrapolated estimate is the fallback for when failures leave no two adjacent steps.
    candidates, errors = [estimates], [np.abs(estimates) + 1e100]
    for order in range(1, len(estimates)):
        coarse, fine = candidates[-1][:-1], candidates[-1][1:]
        candidates.append(fine + (fine - coarse) / (4**order - 1))
        errors.append(np.abs(fine - coarse))
    table, error = np.vstack(candidates), np.nan_to_num(np.vstack(errors), nan=np.inf)
    best = error.argmin(axis=0), np.arange(table.shape[1])
    return table[best], np.where(error[best] < 1e100, error[best], 0.0)
