"""Fresh runs that test a surrogate where its own answer has weight."""

from collections.abc import Iterable

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.scale_groups import compute_scale_weights


def select_confirmation_rows(
    predictions: Iterable[FloatArray],
    weights: FloatArray,
    count: int,
    generator: np.random.Generator,
) -> tuple[IntArray, FloatArray]:
    """Draw half from the prior, and half in proportion to the contribution to the variance.

    The draw is systematic in that contribution, so a tail with 2 / `count` of the variance always
    gets a run.

    Args:
        predictions: Of each output at the candidates, each of shape (candidates, values).
        weights: The prior's density over that of the candidates, shape (candidates,).

    Returns:
        At most `count` distinct rows, and the prior's density over that of the draw at each.
    """
    prior, contributions = weights / weights.sum(), np.zeros(len(weights))
    for values in predictions:
        squares = (values - prior @ values) ** 2 @ compute_scale_weights(values)
        contributions += squares / (prior @ squares or 1.0)
    ratios = 1 + contributions / (prior @ contributions or 1.0)
    order = np.argsort(ratios, kind="stable")
    cumulative = np.cumsum((prior * ratios)[order])
    levels = (np.arange(count) + generator.random()) / count * cumulative[-1]
    rows, repeats = np.unique(order[np.searchsorted(cumulative, levels)], return_counts=True)
    return rows, repeats * cumulative[-1] / ratios[rows]


def find_new_rows(candidates: FloatArray, existing: FloatArray) -> IntArray:
    """Return the distinct rows of (candidates, parameters) that are not in `existing`, in order."""
    first = np.unique(np.vstack([existing, candidates]), axis=0, return_index=True)[1]
    return np.sort(first[first >= len(existing)]) - len(existing)


def select_probe_columns(value_count: int, max_count: int = 256) -> IntArray:
    """Return evenly spaced columns that represent a large output."""
    return np.linspace(0, value_count - 1, min(value_count, max_count)).astype(int)
