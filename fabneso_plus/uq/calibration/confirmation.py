"""The confirmation of an emulator's posterior by fresh runs, drawn from that posterior itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from fabneso_plus.uq.calibration.weighted_sample import WeightedSample
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.gp.kernels import compute_squared_distances


class FittedSurrogate(Protocol):
    """An emulated log likelihood, and the runs with their exact ones: (runs, d) and (runs,)."""

    positions: FloatArray
    log_likelihoods: FloatArray
    training_rows: IntArray

    @property
    def compute_log_likelihood(self) -> Callable[[FloatArray], FloatArray]: ...


@dataclass(frozen=True)
class SurrogateAnswer:
    """An emulator's posterior, whose weights sum to the evidence.

    Attributes:
        positions, log_likelihoods: Of each row of `sample`, shapes (n, d) and (n,).
        at_runs: That emulator's log likelihood at each run, including the pending ones.
        probe_count: The last of those, which were drawn from this answer.
    """

    positions: FloatArray
    log_likelihoods: FloatArray
    sample: WeightedSample
    log_evidence_error: float
    at_runs: FloatArray | None = None
    probe_count: int = 0

    def reweight(self, log_likelihoods: FloatArray) -> SurrogateAnswer:
        """Return the posterior under other `log_likelihoods` (n,), by importance weights."""
        sample = self.sample.reweight(log_likelihoods - self.log_likelihoods)
        return replace(self, log_likelihoods=log_likelihoods, sample=sample)

    def compute_distances(self, first: FloatArray, second: FloatArray) -> FloatArray:
        """Return squared distances (m, k) of positions (m, d) and (k, d), in posterior stds."""
        return compute_squared_distances(first @ self._whitening, second @ self._whitening)

    @cached_property
    def _whitening(self) -> FloatArray:
        covariance = np.cov(self.positions.T, aweights=self.sample.weights.normalised, ddof=0)
        variances, axes = np.linalg.eigh(np.atleast_2d(covariance))
        return axes / np.sqrt(np.maximum(variances, 1e-10 * variances.max() + 1e-20))


@dataclass(frozen=True)
class Confirmation:
    """Draws runs from every mode and tail of an answer, and measures how they would change it.

    Attributes:
        candidate_count: The samples of each kind from which a batch is selected.
        log_reach: A run does not correct samples whose log likelihood exceeds its own by more.
    """

    candidate_count: int = 300
    log_reach: float = 3.0

    def select_batch(self, answer: SurrogateAnswer, visited: FloatArray, count: int) -> FloatArray:
        """Return up to `count` positions that minimise the distance from a sample to a run.

        Samples count alternately by their mass, and by their influence on the moments, so a thin
        tail or a distant mode receives runs if it matters. `visited` (runs, d) are the runs so far.
        """
        tails = answer.sample.reweight(np.log1p((answer.sample.scores**2).max(axis=1)))
        size, generator = self.candidate_count, np.random.default_rng(0)
        pool = answer.positions[
            np.r_[tails.draw_rows(size, generator), answer.sample.draw_rows(size, generator)]
        ]
        rows: list[int] = []
        distances: Any = answer.compute_distances(pool, pool) ** 0.5
        nearest: Any = answer.compute_distances(pool, visited).min(axis=1) ** 0.5
        is_new: Any = ~(pool[:, None] == visited).all(axis=2).any(axis=1)
        while len(rows) < count and is_new.any():
            is_counted = np.arange(2 * size) // size == len(rows) % 2
            costs = np.minimum(distances, nearest) @ is_counted
            is_eligible = is_new & is_counted if (is_new & is_counted).any() else is_new
            rows.append(row := int(np.where(is_eligible, costs, np.inf).argmin()))
            nearest = np.minimum(nearest, distances[row])
            is_new &= (pool != pool[row]).any(axis=1)
        return pool[rows]

    def estimate_correction(
        self, answer: SurrogateAnswer, refitted: FittedSurrogate, is_stochastic: bool
    ) -> float:
        """Return the shift of the moments by importance weights: the larger of two estimates.

        One takes the weights from the `refitted` emulator. That may treat a run as noise, so the
        other gives each sample the weight of the nearest run, which needs a deterministic solver.
        """
        assert answer.at_runs is not None
        estimates = [refitted.compute_log_likelihood(answer.positions)]
        if not np.isfinite(estimates[0]).any():
            return math.inf
        if not is_stochastic:
            rows = refitted.training_rows
            rows = rows[
                answer.compute_distances(answer.positions, refitted.positions[rows]).argmin(axis=1)
            ]
            floor = answer.log_likelihoods - self.log_reach
            actual = np.logaddexp(refitted.log_likelihoods[rows], floor)
            estimates.append(
                answer.log_likelihoods + actual - np.logaddexp(answer.at_runs[rows], floor)
            )
        return max(
            answer.sample.compute_shift(answer.reweight(values).sample) for values in estimates
        )
