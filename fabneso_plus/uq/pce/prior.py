"""A hierarchical prior on the size of each term's coefficient.

Coefficients are independent and normal, as in sparse Bayesian learning (Tipping 2001). Their log
variances are sums of effects that terms share, so evidence about one term informs related terms,
and far fewer runs than terms suffice. Effects are in units of their prior standard deviations.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.multi_indices import label_rows
from fabneso_plus.uq.pce.polynomials import MAX_ORDER


@dataclass(frozen=True)
class EffectScales:
    """The prior standard deviation of each kind of effect on a log variance.

    Attributes:
        overall, decay, interaction: Shared by all terms: constant, per extra degree, and per
            extra active parameter.
        parameter, parameter_decay, parity, degree: For each parameter: being active, per extra
            degree, odd against even degree, and each single degree.
        group, term: For each set of interacting parameters, and for each single term.
    """

    overall: float = 3.0
    decay: float = 1.0
    interaction: float = 1.5
    parameter: float = 3.0
    parameter_decay: float = 1.0
    parity: float = 3.2
    degree: float = 1.0
    group: float = 2.5
    term: float = 0.7

    def predict_log_variances(self, terms: IntArray, shared: FloatArray) -> FloatArray:
        """Return the log variances of non-constant terms from the shared effects: (terms,)."""
        rows, columns, weights = self.build_shared_map(terms)
        return _compute_baseline(terms) + np.bincount(rows, weights * shared[columns], len(terms))

    def build_shared_map(self, terms: IntArray) -> tuple[IntArray, IntArray, FloatArray]:
        """Return the sparse matrix from shared effects to log variances: rows, columns, values."""
        term_count, dimension = terms.shape
        rows, axes = np.nonzero(terms)
        degrees = terms[rows, axes].astype(int)
        all_rows, active_counts = np.arange(term_count), np.bincount(rows, minlength=term_count)
        zeros, ones = np.zeros(term_count, dtype=int), np.ones(len(rows))
        entries = [
            (all_rows, zeros, np.full(term_count, self.overall)),
            (all_rows, zeros + 1, self.decay * (terms.sum(axis=1) - active_counts)),
            (all_rows, zeros + 2, self.interaction * (active_counts - 1)),
            (rows, 3 + axes, self.parameter * ones),
            (rows, 3 + dimension + axes, self.parameter_decay * (degrees - 1)),
            (rows, 3 + 2 * dimension + axes, self.parity * (degrees % 2 - 0.5)),
            (rows, 2 + 3 * dimension + axes * MAX_ORDER + degrees, self.degree * ones),
        ]
        rows, columns, weights = map(np.concatenate, zip(*entries, strict=True))
        return rows, columns, weights


def count_shared_effects(dimension: int) -> int:
    """Return the number of effects whose meaning does not depend on the set of terms."""
    return 3 + dimension * (3 + MAX_ORDER)


class CoefficientPrior:
    """The prior of some non-constant terms. Its effects are the shared, group and term ones."""

    def __init__(self, terms: IntArray, scales: EffectScales) -> None:
        rows, columns, weights = scales.build_shared_map(terms)
        self._shared_indices, columns = np.unique(columns, return_inverse=True)
        groups = len(self._shared_indices) + label_rows(terms > 0)
        self._map = np.zeros((len(terms), groups.max(initial=-1) + 1))
        self._map[rows, columns] = weights
        self._map[np.arange(len(terms)), groups] = scales.group
        self._baseline, self._dimension = _compute_baseline(terms), terms.shape[1]
        self._term_scale = scales.term
        is_dual_cheaper = self._map.shape[1] > 0.6 * len(terms)
        self._covariance = self._map @ self._map.T if is_dual_cheaper else None

    def embed_shared(self, shared: FloatArray) -> FloatArray:
        effects = np.zeros(sum(self._map.shape))
        effects[: len(self._shared_indices)] = shared[self._shared_indices]
        return effects

    def extract_shared(self, effects: FloatArray) -> FloatArray:
        shared = np.zeros(count_shared_effects(self._dimension))
        shared[self._shared_indices] = effects[: len(self._shared_indices)]
        return shared

    def compute_log_variances(self, effects: FloatArray) -> FloatArray:
        joint, individual = np.split(effects, [self._map.shape[1]])
        return self._baseline + self._map @ joint + self._term_scale * individual

    def estimate_effects(self, log_variances: FloatArray, precisions: FloatArray) -> FloatArray:
        """Return the MAP effects, given (terms,) log variances measured with these precisions."""
        roots = np.sqrt(precisions / (1 + self._term_scale**2 * precisions))
        targets = roots * (log_variances - self._baseline)
        if self._covariance is None:
            weighted = roots[:, None] * self._map
            joint = _solve_regularised(weighted.T @ weighted, targets @ weighted)
            residuals = targets - weighted @ joint
        else:
            residuals = _solve_regularised(roots[:, None] * self._covariance * roots, targets)
            joint = (roots * residuals) @ self._map
        return np.concatenate([joint, self._term_scale * roots * residuals])


def _solve_regularised(matrix: FloatArray, right_side: FloatArray) -> FloatArray:
    matrix.flat[:: len(matrix) + 1] += 1
    return lapack.dposv(matrix.T, right_side, lower=1, overwrite_a=1)[1]


def _compute_baseline(terms: IntArray) -> FloatArray:
    """Return the prior mean of the log variances, for an output of variance 1."""
    return -terms.sum(axis=1) - math.log(terms.shape[1]) * np.count_nonzero(terms, axis=1)
