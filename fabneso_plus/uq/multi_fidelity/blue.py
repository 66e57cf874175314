"""The multilevel best linear unbiased estimator (Schaden and Ullmann 2020), and its allocation.

A group is a set of fidelities that are run at the same points. `groups` is a boolean array
(groups, levels), and covariances between the fidelities have shape (outputs, levels, levels).
"""

import itertools

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray

# Relative to the variances. It bounds the condition number where fidelities are collinear.
_RIDGE = 1e-10
# With more fidelities, only consecutive ones form groups.
_MAX_LEVELS_FOR_ALL_SUBSETS = 6


def list_groups(level_count: int) -> BoolArray:
    """Return the candidate groups. The first has every fidelity, and is the pilot."""
    if level_count <= _MAX_LEVELS_FOR_ALL_SUBSETS:
        return np.array(list(itertools.product([True, False], repeat=level_count))[:-1])
    levels = np.arange(level_count)
    ranges = [(low, high) for low in levels for high in levels[::-1] if low <= high]
    return np.array([(low <= levels) & (levels <= high) for low, high in ranges])


def estimate_covariance(values: FloatArray) -> FloatArray:
    """Return the covariance of (runs, levels, values), summed over the values: (levels, levels).

    It is relative to the last fidelity's variance. A constant fidelity is treated as uncorrelated.
    """
    centred = values - values.mean(axis=0)
    covariance = np.einsum("ilv,imv->lm", centred, centred)
    is_constant = covariance.diagonal() <= 1e-26 * np.einsum("ilv,ilv->l", values, values)
    covariance *= np.outer(~is_constant, ~is_constant)
    covariance /= covariance[-1, -1] or 1.0
    return covariance + np.diag(np.where(is_constant, 1.0, _RIDGE * covariance.diagonal()))


def invert_group_covariances(covariances: FloatArray, groups: BoolArray) -> FloatArray:
    """Return each group's precision, padded with zeros: (outputs, groups, levels, levels)."""
    mask = groups[:, :, None] & groups[:, None, :]
    return np.linalg.inv(np.where(mask, covariances[:, None], np.eye(groups.shape[1]))) * mask


def compute_weights(precisions: FloatArray, counts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the weight of one sample, (outputs, groups, levels), and the variances (outputs,).

    The estimate of the last fidelity's mean is the weighted sum of all samples of all groups.
    """
    information = np.einsum("g,oglm->olm", counts, precisions)
    solution = np.linalg.solve(information, np.eye(information.shape[-1])[-1])
    return np.einsum("oglm,om->ogl", precisions, solution), solution[:, -1]


def optimise_counts(
    precisions: FloatArray,
    group_costs: FloatArray,
    min_counts: FloatArray,
    budget: float,
    is_allowed: BoolArray,
    iteration_count: int = 100,
) -> FloatArray:
    """Return the real counts (groups,) that minimise the summed variances within `budget`.

    This is a convex c-optimal design, solved by the multiplicative algorithm. Only the groups
    that `is_allowed` marks grow beyond `min_counts`.
    """
    spare = budget - group_costs @ min_counts
    if spare <= 0 or not is_allowed.any():
        return min_counts
    fractions = is_allowed / is_allowed.sum()
    for _ in range(iteration_count):
        counts = min_counts + spare * fractions / group_costs
        information = np.einsum("g,oglm->olm", counts, precisions)
        solution = np.linalg.solve(information, np.eye(information.shape[-1])[-1])
        gains = np.einsum("ol,oglm,om->g", solution, precisions, solution)
        fractions = fractions * np.sqrt(np.maximum(gains, 1e-300) / group_costs)
        fractions /= fractions.sum()
    return min_counts + spare * fractions / group_costs
