"""Sets of multi-indices. A term is a row that holds the polynomial degree of each parameter."""

from collections.abc import Sequence

import numpy as np

from fabneso_plus.uq.core.arrays import IntArray

DEGREE_DTYPE = np.int8


def count_terms_within_budget(costs: Sequence[IntArray], budget: int) -> int:
    """Return the length of `build_terms_within_budget`, without building it."""
    # Python integers, as the count can overflow 64 bits.
    counts = np.ones(1, dtype=object)
    for axis in costs:
        counts = np.convolve(counts, np.bincount(axis).astype(object))[: budget + 1]
    return counts.sum()


def build_terms_within_budget(costs: Sequence[IntArray], budget: int) -> IntArray:
    """Return the terms whose cost is at most `budget`, constant first: (terms, parameters).

    `costs[i][k]` is what degree k of parameter i adds to a term's cost.
    """
    terms, totals = np.zeros((1, 0), dtype=DEGREE_DTYPE), np.zeros(1, dtype=int)
    for axis in costs:
        rows, degrees = np.nonzero(totals[:, None] + axis <= budget)
        terms = np.column_stack([terms[rows], degrees.astype(DEGREE_DTYPE)])
        totals = totals[rows] + axis[degrees]
    return terms


def label_rows(rows: IntArray) -> IntArray:
    """Number the distinct rows from 0, in sorted order: shape (rows,)."""
    packed = np.ascontiguousarray(rows, dtype=DEGREE_DTYPE).view(f"V{rows.shape[1]}").ravel()
    return np.unique(packed, return_inverse=True)[1]
