"""A fitted expansion of one output, and the statistics that its coefficients give."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.pce.basis import evaluate_basis, map_tails_to_probabilities
from fabneso_plus.uq.sampling import designs

# A standard deviation below this fraction of a value's own size is rounding.
_ROUNDING = 1e-11
_MAX_DIMENSION_FOR_ALL_PAIRS = 12
_BLOCK_SIZE = 2**22


def is_varying(mean: FloatArray, std: FloatArray) -> BoolArray:
    """Return which values of an output change by more than rounding."""
    return std > _ROUNDING * (np.abs(mean) + std)


@dataclass(frozen=True)
class Expansion:
    """An output as a sum of orthonormal polynomials. Every statistic has the output flattened.

    Attributes:
        terms: Shape (terms, parameters). The first is the constant.
        coefficients: Shape (terms, values).
        in_probabilities: Whether the polynomials take each parameter's cumulative probability in
            place of its value. That changes no moment and no Sobol index.
    """

    space: ParameterSpace
    terms: IntArray
    coefficients: FloatArray
    in_probabilities: bool = False

    def __call__(self, points: FloatArray) -> FloatArray:
        """Return the values at some points, shape (points, values)."""
        space = self.space
        if self.in_probabilities:
            space, points = map_tails_to_probabilities(space, points)
        block_count = 1 + len(points) * len(self.terms) // _BLOCK_SIZE
        blocks = np.array_split(points, block_count)
        return np.vstack(
            [evaluate_basis(space, self.terms, block) @ self.coefficients for block in blocks]
        )

    @property
    def mean(self) -> FloatArray:
        return self.coefficients[0]

    @cached_property
    def variance(self) -> FloatArray:
        return self._sum_squares(np.ones(len(self.terms) - 1, dtype=bool))

    @property
    def std(self) -> FloatArray:
        return np.sqrt(self.variance)

    @cached_property
    def is_varying(self) -> BoolArray:
        return is_varying(self.mean, self.std)

    @property
    def sobol_first(self) -> FloatArray:
        """Each parameter's variance fraction, shape (parameters, values); NaN if constant."""
        return self._compute_variance_fractions(self._active & (self._active.sum(axis=0) == 1))

    @property
    def sobol_total(self) -> FloatArray:
        """As `sobol_first`, with the interactions that each parameter takes part in."""
        return self._compute_variance_fractions(self._active)

    @property
    def sobol_second(self) -> dict[tuple[int, int], FloatArray]:
        """Each pair's index, shape (values,). With many parameters, only nonzero pairs."""
        in_pair = self._active & (self._active.sum(axis=0) == 2)
        pairs = list(itertools.combinations(range(self.space.dimension), 2))
        if self.space.dimension > _MAX_DIMENSION_FOR_ALL_PAIRS:
            present = np.unique(np.nonzero(in_pair.T)[1].reshape(-1, 2), axis=0)
            pairs = [(first, second) for first, second in present.tolist()]
        return {(i, j): self._compute_variance_fractions(in_pair[i] & in_pair[j]) for i, j in pairs}

    def select_columns(self, columns: IntArray | slice) -> Expansion:
        return replace(self, coefficients=self.coefficients[:, columns])

    def sum_variance_by_label(self, labels: IntArray) -> FloatArray:
        """Sum the variance of terms with the same label, from 0 up: shape (labels, values)."""
        return self._sum_squares(np.arange(labels.max() + 1)[:, None] == labels[1:])

    def sample_points(self, generator: np.random.Generator) -> FloatArray:
        """Return evenly spread points to take quantiles over; fewer for a very large output."""
        limits = 2**32 // (len(self.terms) * len(self.mean)), 2**24 // len(self.mean)
        sample_count = 2 ** int(np.log2(np.clip(min(limits), 2**12, 2**16)))
        return self.space.map_from_unit_cube(
            designs.sample_sobol(sample_count, self.space.dimension, generator)
        )

    def compute_quantiles(self, levels: Sequence[float], samples: FloatArray) -> FloatArray:
        """Return quantiles over the draws, shape (levels, values)."""
        ranks = (np.array(levels) * len(samples)).astype(int)
        block_count = 1 + len(self.mean) * len(samples) // _BLOCK_SIZE
        quantiles = []
        for values in self._iterate_sampled_blocks(samples, block_count):
            values.sort(axis=1)
            quantiles.append(values[:, ranks])
        return np.vstack(quantiles).T

    def _iterate_sampled_blocks(
        self, samples: FloatArray, block_count: int
    ) -> Iterator[FloatArray]:
        """Yield consecutive values at all `samples`, shape (values of a block, samples)."""
        for block in np.array_split(self.coefficients, block_count, axis=1):
            yield np.ascontiguousarray(replace(self, coefficients=block)(samples).T)

    def _sum_squares(self, term_mask: BoolArray) -> FloatArray:
        """Sum the variance of the terms (..., terms - 1) after the first, to (..., values)."""
        return term_mask.astype(float) @ self._squares

    @cached_property
    def _squares(self) -> FloatArray:
        return self.coefficients[1:] ** 2

    @cached_property
    def _active(self) -> BoolArray:
        return self.terms[1:].T > 0

    def _compute_variance_fractions(self, term_mask: BoolArray) -> FloatArray:
        return self._sum_squares(term_mask) / np.where(self.is_varying, self.variance, np.nan)
