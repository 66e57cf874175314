"""Sparse regression of one output on runs at any points, validated by refitting on folds."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.lazy_rows import LazyRows
from fabneso_plus.uq.core.multi_indices import DEGREE_DTYPE, label_rows
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.reduced_basis import BlockwiseReduction, ReducedBasis, sum_product_squares
from fabneso_plus.uq.core.scale_groups import group_by_scale
from fabneso_plus.uq.pce.adaptive_basis import BasisSelector
from fabneso_plus.uq.pce.basis import evaluate_basis, has_tails, map_tails_to_probabilities
from fabneso_plus.uq.pce.evidence import BayesianFit
from fabneso_plus.uq.pce.expansion import Expansion, is_varying
from fabneso_plus.uq.pce.factored_expansion import FactoredExpansion
from fabneso_plus.uq.pce.validation import ValidatedExpansion, estimate_level_truncation


class ScoreDecomposition(NamedTuple):
    """Values as `mean + scores @ loadings`. The (runs, components) scores have a mean square of 1.

    They keep their relative sizes, so the leading components decide the terms.
    """

    mean: FloatArray
    scores: FloatArray
    loadings: FloatArray
    is_factored: bool = False

    @classmethod
    def split_basis(cls, basis: ReducedBasis) -> list[ScoreDecomposition]:
        """Return one for each group of a large output, about a mean of 0."""
        decompositions = []
        for start, stop in pairwise([0, *np.cumsum(basis.counts)]):
            sizes = basis.sizes[start:stop] / np.sqrt(np.mean(basis.sizes[start:stop] ** 2))
            scores, loadings = basis.scores[:, start:stop] * sizes, basis.loadings[start:stop]
            decompositions.append(cls(np.zeros(0), scores, loadings / sizes[:, None], True))
        return decompositions

    @classmethod
    def from_values(cls, values: FloatArray) -> ScoreDecomposition:
        """Scale each column alike, so that a growing series is also fitted where it is small."""
        mean = values[0] + (values - values[0]).mean(axis=0)
        centred = values - mean
        scales = np.abs(centred).max(axis=0)
        columns = is_varying(mean, scales)
        if not columns.any():
            return cls(mean, centred[:, :0], centred[:0])
        left, sizes, _ = np.linalg.svd(centred[:, columns] / scales[columns], full_matrices=False)
        is_resolved = sizes**2 > 1e-16 * sizes[0] ** 2
        left, sizes = left[:, is_resolved], sizes[is_resolved]
        sizes = sizes * np.sqrt(len(values) / np.mean(sizes**2))
        return cls(mean, left * sizes, (left / sizes).T @ centred)


class _RegressionProblem(NamedTuple):
    space: ParameterSpace
    points: FloatArray
    decomposition: ScoreDecomposition
    weights: FloatArray


class _PartialFit(NamedTuple):
    """The fields of a `ValidatedExpansion`, for some of an output's values."""

    expansion: Expansion
    squared_errors: FloatArray
    run_errors: FloatArray


def _join_fits(fits: list[_PartialFit], parts: list[IntArray]) -> _PartialFit:
    """Join the fits of the columns `parts` on the union of their terms."""
    if len(fits) == 1:
        return fits[0]
    stacked = np.vstack([fit.expansion.terms for fit in fits])
    terms, rows = np.unique(stacked, axis=0, return_inverse=True)
    coefficients = np.zeros((len(terms), sum(map(len, parts))))
    squared_errors = np.zeros(coefficients.shape[1])
    for fit, columns in zip(fits, parts, strict=True):
        own_rows, rows = np.split(rows.ravel(), [len(fit.expansion.terms)])
        coefficients[np.ix_(own_rows, columns)] = fit.expansion.coefficients
        squared_errors[columns] = fit.squared_errors
    expansion = Expansion(fits[0].expansion.space, terms, coefficients)
    return _PartialFit(expansion, squared_errors, fits[0].run_errors)


def _join_factored_fits(fits: list[_PartialFit], basis: ReducedBasis) -> _PartialFit:
    """Add the fits of a large output's groups, its mean, and the variance that `basis` omits."""
    expansions = cast(list[FactoredExpansion], [fit.expansion for fit in fits])
    score_fits = [
        _PartialFit(
            Expansion(e.space, e.terms, e.coefficients), np.zeros(count), fits[0].run_errors
        )
        for e, count in zip(expansions, basis.counts, strict=True)
    ]
    parts = np.split(np.arange(sum(basis.counts)), np.cumsum(basis.counts)[:-1])
    joined = _join_fits(score_fits, parts).expansion
    coefficients = np.hstack([np.eye(len(joined.terms), 1), joined.coefficients])
    loadings = np.vstack([basis.mean, *(expansion.loadings for expansion in expansions)])
    expansion = FactoredExpansion(joined.space, joined.terms, coefficients, loadings=loadings)
    squared_errors = sum((fit.squared_errors for fit in fits), basis.residual_variance)
    return _PartialFit(expansion, squared_errors, fits[0].run_errors)


@dataclass(frozen=True)
class SparseRegression:
    """A sparse Bayesian expansion with a cross-validated error.

    Attributes:
        order: The maximum total degree, or None for no limit.
        min_held_out_runs: Only as many of the `fold_count` folds are refitted as hold this many.
        pruning_fraction: Terms that together hold less of the squared error are dropped.
        transform_threshold: Above this error, polynomials in the cumulative probabilities are
            tried too. They are kept if they reduce the error by `transform_gain`.
    """

    order: int | None = None
    selector: BasisSelector = field(default_factory=BasisSelector)
    fold_count: int = 10
    min_held_out_runs: int = 60
    pruning_fraction: float = 1e-4
    transform_threshold: float = 1e-4
    transform_gain: float = 2.0

    def fit_expansion(
        self,
        space: ParameterSpace,
        points: FloatArray,
        values: FloatArray,
        weights: FloatArray,
        generator: np.random.Generator,
    ) -> ValidatedExpansion:
        """Fit (runs, values). The (runs,) `weights` are the prior's density over the design's."""
        groups, basis = group_by_scale(values), None
        # The minor values are fitted apart, since their noise would spoil the shared prior.
        parts = [np.setdiff1d(np.arange(values.shape[1]), groups.minor), groups.minor]
        if isinstance(cast(Any, values), LazyRows) and groups.primary:
            varying = [part for part in (np.concatenate(groups.primary), groups.minor) if len(part)]
            basis = BlockwiseReduction().reduce_values(values, varying, [0.0] * len(varying))
            decompositions = ScoreDecomposition.split_basis(basis)
        else:
            decompositions = [
                ScoreDecomposition.from_values(
                    values[:, columns] if len(groups.minor) else np.asarray(values)
                )
                for columns in parts
                if len(columns)
            ]
        order = generator.permutation(len(points))
        folds = np.array_split(order, min(len(points), self.fold_count))

        def fit_parts(
            space: ParameterSpace, points: FloatArray, weights: FloatArray
        ) -> ValidatedExpansion:
            problems = (_RegressionProblem(space, points, item, weights) for item in decompositions)
            fits = [self._fit_problem(problem, folds) for problem in problems]
            joined = _join_fits(fits, parts) if basis is None else _join_factored_fits(fits, basis)
            return ValidatedExpansion(*joined, groups)

        fit = fit_parts(space, points, weights)
        if self.order is None and has_tails(space).any() and fit.error > self.transform_threshold:
            # Polynomials of the probability follow an output that saturates in the tails, but miss
            # one that grows there, so runs in the tails get their full weight.
            other = fit_parts(*map_tails_to_probabilities(space, points), np.maximum(weights, 1.0))
            if self.transform_gain * other.error < fit.error:
                expansion = replace(other.expansion, space=space, in_probabilities=True)
                return replace(other, expansion=expansion)
        return fit

    def _fit_problem(self, problem: _RegressionProblem, folds: list[IntArray]) -> _PartialFit:
        space, points, (mean, scores, loadings, is_factored), weights = problem
        if not len(loadings):
            constant = np.zeros((1, space.dimension), dtype=DEGREE_DTYPE)
            expansion = Expansion(space, constant, mean[None])
            return _PartialFit(expansion, np.zeros(len(mean)), np.zeros(len(points)))
        fit = self.selector.fit_terms(space, points, scores, self.order)
        errors, instability = self._cross_validate(problem, fit, folds)
        measured = np.average(errors**2, axis=0, weights=weights).mean()
        weighted_errors = np.sqrt(weights / weights.sum())[:, None] * errors
        squared_errors = sum_product_squares(weighted_errors, loadings)
        squared_errors *= max(max(fit.posterior_variance, instability) / max(measured, 1e-300), 1.0)
        sizes = np.mean(fit.ridge.coefficients**2, axis=1)
        is_significant = sizes > self.pruning_fraction * np.mean(fit.loo_errors**2) / len(sizes)
        is_significant[0] = True
        terms, coefficients = fit.terms[is_significant], fit.ridge.coefficients[is_significant]
        if is_factored:
            expansion = FactoredExpansion(space, terms, coefficients, loadings=loadings)
        else:
            expansion = Expansion(space, terms, coefficients @ loadings)
            expansion.coefficients[0] += mean
        squared_errors += estimate_level_truncation(expansion, points)
        return _PartialFit(
            expansion, squared_errors, np.sum(errors @ (loadings @ loadings.T) * errors, axis=1)
        )

    def _cross_validate(
        self, problem: _RegressionProblem, fit: BayesianFit, folds: list[IntArray]
    ) -> tuple[FloatArray, float]:
        """Return the held-out error of the scores at each run, shape (runs, components), and
        the mean squared distance of the refits from `fit` over the whole prior. That reveals
        polynomials that diverge beyond the outermost runs.

        Leave-one-out errors are optimistic, by up to fifty times, since the terms and the prior
        depend on every run. So the folds with the largest errors are refitted from scratch, and
        their ratio corrects the errors of the other folds.
        """
        space, points, (_, scores, *_), weights = problem
        loo_errors, distances = fit.loo_errors, []
        loo_squares = weights * np.sum(loo_errors**2, axis=1)
        effective_size = weights.sum() ** 2 / (weights @ weights)
        refit_count = max(2, math.ceil(len(folds) * self.min_held_out_runs / effective_size))
        folds = sorted(folds, key=lambda fold: -loo_squares[fold].sum())[:refit_count]
        errors = loo_errors.copy()
        for fold in folds:
            training = np.delete(points, fold, 0), np.delete(scores, fold, 0)
            refit = self.selector.fit_terms(space, *training, self.order)
            matrix = evaluate_basis(space, refit.terms, points[fold])
            errors[fold] = scores[fold] - matrix @ refit.ridge.coefficients
            distances.append(_compute_squared_distance(fit, refit))
        rows = np.concatenate(folds)
        refit_square = weights[rows] @ np.sum(errors[rows] ** 2, axis=1)
        optimism = max(refit_square / max(loo_squares[rows].sum(), 1e-300), 1.0)
        errors[np.setdiff1d(np.arange(len(points)), rows)] *= math.sqrt(optimism)
        return errors, float(np.mean(distances))


def _compute_squared_distance(first: BayesianFit, second: BayesianFit) -> float:
    """Return the mean square of the difference over the prior, averaged over the columns."""
    labels = label_rows(np.vstack([first.terms, second.terms]))
    difference = np.zeros((labels.max() + 1, first.ridge.coefficients.shape[1]))
    difference[labels[: len(first.terms)]] = first.ridge.coefficients
    difference[labels[len(first.terms) :]] -= second.ridge.coefficients
    return float(np.sum(difference**2, axis=0).mean())
