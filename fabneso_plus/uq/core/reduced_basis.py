"""Principal components of an output that is read in blocks, from the Gram matrix of its runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.emulator import iterate_blocks
from fabneso_plus.uq.core.lazy_rows import iterate_column_blocks

_BLOCK_VALUES = 1 << 21


class ReducedBasis(NamedTuple):
    """values = mean + scores @ loadings + residual, with each group's components in turn.

    Attributes:
        mean: Shape (values,), as is `residual_variance`, that of a new run's residual.
        scores: Shape (runs, components), with unit variance.
        loadings: Shape (components, values). A component is 0 outside its group's columns.
        sizes: The singular value of each component, shape (components,).
        counts: The number of components of each group.
    """

    mean: FloatArray
    scores: FloatArray
    loadings: FloatArray
    sizes: FloatArray
    counts: list[int]
    residual_variance: FloatArray


@dataclass(frozen=True)
class BlockwiseReduction:
    """Reads the values three times, and holds only one block of their columns.

    Attributes:
        max_components: Of each group. What they omit is counted in the residual variance.
        tolerance: The fraction of a group's scaled variance that may be omitted. A Gram matrix
            resolves about 1e-15.
    """

    max_components: int = 64
    tolerance: float = 1e-12

    def reduce_values(
        self, values: Any, groups: Sequence[IntArray], min_scales: Sequence[float]
    ) -> ReducedBasis:
        """Reduce the columns `groups` of (runs, values), each group by itself.

        A column is divided by its standard deviation, but by no less than its group's entry in
        `min_scales` times the group's largest.
        """
        run_count, value_count = values.shape
        mean, scales, labels = (
            np.empty(value_count),
            np.empty(value_count),
            np.full(value_count, -1),
        )
        for columns, block in iterate_column_blocks(values):
            mean[columns] = block[0] + (block - block[0]).mean(axis=0)
            scales[columns] = block.std(axis=0)
        for label, (group, min_scale) in enumerate(zip(groups, min_scales, strict=True)):
            labels[group] = label
            scales[group] = np.maximum(scales[group], min_scale * scales[group].max())
        grams = np.zeros((len(groups), run_count, run_count))
        for columns, block in iterate_column_blocks(values):
            scaled = (block - mean[columns]) / np.where(labels[columns] < 0, 1.0, scales[columns])
            for label in set(np.unique(labels[columns]).tolist()) - {-1}:
                part = scaled.compress(labels[columns] == label, axis=1)
                grams[label] += part @ part.T
        parts = list(map(self._decompose_gram, grams))
        counts = [len(sizes) for _, sizes in parts]
        scores = np.hstack([np.empty((run_count, 0)), *(scores for scores, _ in parts)])
        owners = np.repeat(np.arange(len(groups)), counts)[:, None]
        loadings, squares = np.empty((len(owners), value_count)), np.empty(value_count)
        for columns, block in iterate_column_blocks(values):
            centred = block - mean[columns]
            loadings[:, columns] = scores.T @ centred / run_count * (owners == labels[columns])
            residuals = centred - scores @ loadings[:, columns]
            squares[columns] = np.einsum("ij,ij->j", residuals, residuals)
        degrees_of_freedom = np.maximum(run_count - 1 - np.array([*counts, 0])[labels], 1)
        sizes = np.concatenate([[], *(sizes for _, sizes in parts)])
        variance = squares / degrees_of_freedom * (labels >= 0)
        return ReducedBasis(mean, scores, loadings, sizes, counts, variance)

    def _decompose_gram(self, gram: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the leading scores, shape (runs, components), and their singular values."""
        energies, vectors = np.linalg.eigh(gram)
        tail_sums = np.cumsum(energies.clip(0))
        resolved_count = int((tail_sums > self.tolerance * tail_sums[-1]).sum())
        count = min(self.max_components, len(gram) - 1, resolved_count)
        return vectors[:, ::-1][:, :count] * np.sqrt(len(gram)), np.sqrt(energies[::-1][:count])


def sum_product_squares(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return the column sums of ``(left @ right) ** 2`` without forming that product."""
    factor = np.linalg.qr(left, mode="r") if len(left) > left.shape[1] else left
    blocks = iterate_blocks(right.shape[1], len(factor), _BLOCK_VALUES)
    return np.concatenate([((factor @ right[:, columns]) ** 2).sum(axis=0) for columns in blocks])
