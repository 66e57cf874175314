"""Select the terms of a sparse regression: fit, then replace the smallest terms by neighbours."""

import math
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.multi_indices import (
    DEGREE_DTYPE,
    build_terms_within_budget,
    count_terms_within_budget,
    label_rows,
)
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.pce.basis import count_distinct_values, evaluate_basis, list_max_degrees
from fabneso_plus.uq.pce.evidence import BayesianFit, EvidenceOptimiser
from fabneso_plus.uq.pce.prior import count_shared_effects


@dataclass(frozen=True)
class BasisSelector:
    """Searches for the set of terms with the highest evidence.

    Attributes:
        max_degree: In any one parameter.
        min_size, max_size, size_per_run: The basis size, before 2 more for each parameter.
        initial_size_factor: How much larger than that the first basis may be.
        min_gain, min_gain_per_run: It stops when a pass improves the log evidence by less.
        max_candidates: The neighbours generated in a pass, from at most `max_parents` terms.
        max_screening_runs: The runs on which candidates are correlated with the residuals.
    """

    optimiser: EvidenceOptimiser = field(default_factory=EvidenceOptimiser)
    max_degree: int = 30
    min_size: int = 200
    max_size: int = 400
    size_per_run: int = 3
    initial_size_factor: float = 1.3
    max_passes: int = 4
    min_gain: float = 2.0
    min_gain_per_run: float = 0.05
    max_candidates: int = 6000
    max_parents: int = 100
    max_screening_runs: int = 1000

    def fit_terms(
        self, space: ParameterSpace, points: FloatArray, values: FloatArray, order: int | None
    ) -> BayesianFit:
        """Fit (runs, columns) values of variance about 1, with one set of terms for all columns.

        No term has a total degree above `order`, or a degree that the points cannot determine.
        """
        order, count = order or self.max_degree * space.dimension, len(points)
        limits = list_max_degrees(space, min(order, self.max_degree))
        limits = np.minimum(limits, count_distinct_values(points) - 1).tolist()
        size = min(max(self.size_per_run * count, self.min_size), self.max_size) + 2 * len(limits)

        def fit_basis(terms: IntArray, start: FloatArray) -> BayesianFit:
            matrix = evaluate_basis(space, terms, points)
            return self.optimiser.fit_coefficients(terms, matrix, values, start)

        # Fewer terms than runs are much faster to fit.
        initial_size = self.initial_size_factor * size
        initial_size = count - 1 if size < count < initial_size else int(initial_size)
        terms = _build_initial_terms(tuple(limits), initial_size)
        start = np.zeros(1 + count_shared_effects(space.dimension))
        best = fit_basis(terms[terms.sum(axis=1) <= order], start)
        for _ in range(self.max_passes - 1):
            importance = best.ridge.variances + np.mean(best.ridge.coefficients**2, axis=1)
            ranked = best.terms[np.append(0, 1 + np.argsort(-importance[1:], kind="stable"))]
            candidates = self._find_neighbours(ranked, limits, order)
            if not len(candidates):
                break
            matrix = evaluate_basis(space, candidates, points[: self.max_screening_runs])
            added = self._screen_candidates(candidates, matrix, best, size)
            trial = fit_basis(np.vstack([ranked[: size - len(added)], added]), best.effects)
            gain, best = best.cost - trial.cost, min(best, trial, key=lambda fit: fit.cost)
            if gain < max(self.min_gain, self.min_gain_per_run * count):
                break
        return best

    def _find_neighbours(self, ranked: IntArray, limits: list[int], order: int) -> IntArray:
        """Return new terms one degree above the leading ones, or two for odd or even outputs."""
        dimension = len(limits)
        step = np.eye(dimension, dtype=DEGREE_DTYPE)
        parents = ranked[: max(min(self.max_candidates // (2 * dimension), self.max_parents), 5)]
        raised = (parents[:, None] + np.vstack([step, 2 * step])).reshape(-1, dimension)
        raised = raised[np.all(raised <= limits, axis=1) & (raised.sum(axis=1) <= order)]
        combined = np.vstack([ranked, raised])
        first_rows = np.unique(label_rows(combined), return_index=True)[1]
        return combined[first_rows[first_rows >= len(ranked)]]

    def _screen_candidates(
        self, candidates: IntArray, matrix: FloatArray, fit: BayesianFit, size: int
    ) -> IntArray:
        """Keep a third of `size` by prior variance, and a twentieth by residual correlation."""
        expected = self.optimiser.scales.predict_log_variances(candidates, fit.effects[1:])
        scores = np.sum((matrix.T @ fit.ridge.dual_weights[: len(matrix)]) ** 2, axis=1)
        scores /= np.einsum("ij,ij->j", matrix, matrix) + 0.1 * len(matrix)
        rows = np.union1d(np.argsort(-expected)[: size // 3], np.argsort(-scores)[: size // 20])
        return candidates[rows]


@lru_cache(maxsize=16)
def _build_initial_terms(limits: tuple[int, ...], max_count: int) -> IntArray:
    """Return the terms of largest prior variance, including each parameter's first two degrees."""
    entry_cost = round(math.log(len(limits)))
    costs = [np.append(0, np.arange(1, limit + 1) + entry_cost) for limit in limits]
    budget = entry_cost + 2
    while (
        count_terms_within_budget(costs, budget)
        < count_terms_within_budget(costs, budget + entry_cost + 1)
        and count_terms_within_budget(costs, budget + 1) <= max_count
    ):
        budget += 1
    return build_terms_within_budget(costs, budget)
