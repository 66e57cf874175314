"""An expansion of a large output, whose coefficients are kept as a product of two matrices."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.reduced_basis import sum_product_squares
from fabneso_plus.uq.pce.expansion import Expansion


@dataclass(frozen=True)
class FactoredExpansion(Expansion):
    """Its `coefficients` are (terms, components), and its `loadings` (components, values)."""

    loadings: FloatArray = field(kw_only=True)

    def __call__(self, points: FloatArray) -> FloatArray:
        return super().__call__(points) @ self.loadings

    @cached_property
    def mean(self) -> FloatArray:
        return self.coefficients[0] @ self.loadings

    def select_columns(self, columns: IntArray | slice) -> Expansion:
        return replace(self, loadings=self.loadings[:, columns])

    def _iterate_sampled_blocks(
        self, samples: FloatArray, block_count: int
    ) -> Iterator[FloatArray]:
        scores = super().__call__(samples).T
        for block in np.array_split(self.loadings, block_count, axis=1):
            yield block.T @ scores

    def _sum_squares(self, term_mask: BoolArray) -> FloatArray:
        masks = np.atleast_2d(term_mask)
        sums = [sum_product_squares(self.coefficients[1:][mask], self.loadings) for mask in masks]
        return np.reshape(sums, (*term_mask.shape[:-1], -1))
