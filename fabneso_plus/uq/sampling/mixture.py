"""Mixtures of Student's t distributions, fitted to weighted samples to serve as proposals."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class StudentMixture:
    """Weights (components,), means (components, d) and scale factors (components, d, d)."""

    weights: FloatArray
    means: FloatArray
    cholesky_factors: FloatArray

    @property
    def degrees_of_freedom(self) -> int:
        """Low enough for tails that let an outlying chain return; it grows with the dimension."""
        return 6 + 2 * self.means.shape[1]

    @cached_property
    def inverse_factors(self) -> FloatArray:
        return np.linalg.inv(self.cholesky_factors)

    def compute_responsibilities(
        self, points: FloatArray, mask: BoolArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return responsibilities (components, n) and log densities (n,) of points (n, d).

        `mask`, shape (components, n), selects the components that count for each point.
        """
        dimension, dof = self.means.shape[1], self.degrees_of_freedom
        whitened = self.inverse_factors @ (points.T - self.means[:, :, None])
        decay = (dof + dimension) / 2 * np.log1p(np.einsum("kdn,kdn->kn", whitened, whitened) / dof)
        log_constant = math.lgamma((dof + dimension) / 2) - math.lgamma(dof / 2)
        log_constant -= dimension / 2 * math.log(dof * math.pi)
        log_scales = np.log(np.einsum("kii->ki", self.cholesky_factors)).sum(axis=1)
        log_terms = log_constant + (np.log(self.weights) - log_scales)[:, None] - decay
        if mask is not None:
            log_terms[~mask] = -np.inf
        log_max = log_terms.max(axis=0)
        terms = np.exp(log_terms - log_max)
        total = terms.sum(axis=0)
        return terms / total, log_max + np.log(total)

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        return self.compute_responsibilities(points)[1]

    def draw_samples(self, count: int, generator: Generator) -> FloatArray:
        """Return independent samples, shape (count, d)."""
        components = generator.choice(len(self.weights), count, p=self.weights)
        normals = generator.standard_normal((count, self.means.shape[1]))
        dof = self.degrees_of_freedom
        scales = np.sqrt(dof / generator.chisquare(dof, count))
        return self.means[components] + scales[:, None] * self.apply_factors(components, normals)

    def apply_factors(self, components: IntArray, normals: FloatArray) -> FloatArray:
        """Multiply rows (n, d) by their components' factors. Rounding is independent of n."""
        return (self.cholesky_factors[components] * normals[:, None, :]).sum(axis=2)

    def compute_squared_distances(self, components: IntArray, points: FloatArray) -> FloatArray:
        """Return squared Mahalanobis distances (n,). Rounding is independent of n."""
        offsets = points - self.means[components]
        return ((self.inverse_factors[components] * offsets[:, None, :]).sum(axis=2) ** 2).sum(1)


def combine_mixtures(*mixtures: StudentMixture) -> StudentMixture:
    """Return the equally weighted mixture of `mixtures`."""
    return StudentMixture(
        np.concatenate([mixture.weights for mixture in mixtures]) / len(mixtures),
        np.concatenate([mixture.means for mixture in mixtures]),
        np.concatenate([mixture.cholesky_factors for mixture in mixtures]),
    )


@dataclass(frozen=True)
class MixtureEstimator:
    """Expectation maximisation (EM), with the number of components chosen by BIC.

    Attributes:
        component_counts: The candidates, in ascending order.
        max_failures: The search ends after this many consecutive candidates without improvement.
        min_points_per_term: The effective points required per component and dimension.
        max_iterations: Of EM, per candidate.
        max_points: Larger samples are subsampled to about this size.
        min_gap: The narrowest gap that separates clusters, in standard deviations.
        gap_spacings: A gap must also exceed this many standard deviations over the point count.
        regularisation: The relative diagonal loading of a rank-deficient covariance.
    """

    component_counts: tuple[int, ...] = (2, 3, 5, 8, 13, 21, 34)
    max_failures: int = 2
    min_points_per_term: int = 3
    max_iterations: int = 8
    max_points: int = 1000
    min_gap: float = 0.3
    gap_spacings: float = 30
    regularisation: float = 0.1

    def fit_mixture(
        self, points: FloatArray, weights: FloatArray, generator: Generator
    ) -> StudentMixture:
        """Fit points (n, d) with non-negative, unnormalised weights (n,)."""
        points, weights = self._merge_duplicates(points, weights, generator)
        ess, dimension = 1 / (weights**2).sum(), points.shape[1]
        penalty = (dimension + 1) * (dimension + 2) / 4 * math.log(ess + 1) / ess
        best = self._estimate_moments(points, weights[None, :])
        best_score, failure_count = float(weights @ best.compute_log_density(points)) - penalty, 0
        whitened = (points - best.means) @ best.inverse_factors[0].T
        if len(clusters := self._split_at_gaps(points)) > 1:
            mixture, score = self._run_em(points, weights, clusters, penalty, best_score)
            if score > best_score:
                best, best_score = mixture, score
        for count in [count for count in self.component_counts if count > len(best.weights)]:
            min_ess = self.min_points_per_term * count * (dimension + 1)
            if failure_count == self.max_failures or ess < min_ess:
                break
            clusters = _seed_clusters(whitened, weights, count, generator)
            mixture, score = self._run_em(points, weights, clusters, penalty, best_score)
            failure_count += 1
            if score > best_score:
                best, best_score, failure_count = mixture, score, 0
        return best

    def _merge_duplicates(
        self, points: FloatArray, weights: FloatArray, generator: Generator
    ) -> tuple[FloatArray, FloatArray]:
        # Duplicates from resampling and rejected moves would be mistaken for tight clusters.
        points, weights = points[weights > 0], weights[weights > 0]
        keys = points @ generator.standard_normal((points.shape[1],))
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        points, weights = points[first], np.bincount(inverse, weights) / weights.sum()
        if len(points) > self.max_points:
            probabilities = np.minimum(1, self.max_points * weights)
            selected = generator.random(len(points)) < probabilities
            points, weights = points[selected], weights[selected] / probabilities[selected]
        return points, weights / weights.sum()

    def _split_at_gaps(self, points: FloatArray) -> BoolArray:
        """Return clusters (clusters, n) separated along a coordinate or the principal axis.

        Whitening flattens modes that differ in one direction, and k-means then misses them.
        """
        offsets = points - points.mean(axis=0)
        principal_axis = np.linalg.eigh(offsets.T @ offsets)[1][:, -1]
        axes, min_size = np.column_stack([offsets, offsets @ principal_axis]), points.shape[1] + 3
        inner = np.sort(axes, axis=0)[min_size - 1 : 1 - min_size]
        min_gaps = max(self.min_gap, self.gap_spacings / len(points)) * axes.std(axis=0)
        rows, columns = np.nonzero(np.diff(inner, axis=0) > min_gaps)
        if not len(rows):
            return np.ones((1, len(points)), dtype=bool)
        labels = np.unique(axes[:, columns] > inner[rows, columns], axis=0, return_inverse=True)[1]
        return labels.ravel() == np.arange(labels.max() + 1)[:, None]

    def _run_em(
        self,
        points: FloatArray,
        weights: FloatArray,
        clusters: FloatArray,
        penalty: float,
        best: float,
    ) -> tuple[StudentMixture, float]:
        """Return a mixture and its penalised score. Stop early if that cannot reach `best`."""
        score = -math.inf
        for remaining_count in reversed(range(self.max_iterations)):
            masses = clusters * weights
            sizes = masses.sum(axis=1) ** 2 / ((masses**2).sum(axis=1) + 1e-300)
            is_populated = sizes >= min(points.shape[1] + 3, sizes.max())
            mixture = self._estimate_moments(points, masses[is_populated])
            clusters, log_densities = mixture.compute_responsibilities(points)
            previous, score = score, float(weights @ log_densities) - penalty * len(mixture.weights)
            if score + remaining_count * (score - previous) < best:
                break
        return mixture, score

    def _estimate_moments(self, points: FloatArray, masses: FloatArray) -> StudentMixture:
        totals = masses.sum(axis=1)
        masses = masses / totals[:, None]
        means = masses @ points
        offsets = points.T - means[:, :, None]
        covariances = (offsets * masses[:, None, :]) @ offsets.transpose(0, 2, 1)
        is_deficient = (masses**2).sum(axis=1) * (points.shape[1] + 2) > 1
        diagonals = np.einsum("kii->ki", covariances)
        diagonals += np.where(is_deficient, self.regularisation, 1e-10)[:, None] * diagonals + 1e-26
        return StudentMixture(totals / totals.sum(), means, np.linalg.cholesky(covariances))


fit_mixture = MixtureEstimator().fit_mixture


def _seed_clusters(
    points: FloatArray, weights: FloatArray, count: int, generator: Generator
) -> BoolArray:
    """Assign the points to `count` k-means++ centres. The result has shape (count, n)."""
    distances, probabilities = [], weights
    for _ in range(count):
        cumulative = np.cumsum(probabilities)
        centre = points[np.searchsorted(cumulative, generator.random() * cumulative[-1])]
        distances.append(((points - centre) ** 2).sum(axis=1))
        probabilities = weights * np.min(distances, axis=0)
    return np.argmin(distances, axis=0) == np.arange(count)[:, None]
