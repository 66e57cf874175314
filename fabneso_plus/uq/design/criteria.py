"""Greedy batch selection: each point conditions the covariance for the next."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import entr

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.design.candidate_covariance import (
    CandidateCovariance,
    ScoreGroup,
    list_score_groups,
)
from fabneso_plus.uq.design.transitions import DEFAULT_SHARPNESS, predict_group_transitions
from fabneso_plus.uq.emulators.surrogate import Surrogate
from fabneso_plus.uq.gp.kernels import compute_squared_distances
from fabneso_plus.uq.sampling.designs import select_farthest_points

# A covariance, and a function that scores every candidate under its current value.
type Acquisition = tuple[CandidateCovariance, Callable[[], FloatArray]]


@dataclass(frozen=True)
class BatchSelector:
    """Selects the candidates that maximise an acquisition criterion.

    Attributes:
        sharpness: Defines a transition for the "gradient" criterion; see `transitions`.
        exploration_period: One run in so many is space-filling, to find unobserved features.
        max_groups: The number of processes that are scored, those of largest error first.
        gradient_point_count: The number of candidates of highest entropy whose gradients count.
        difference_step: Of the finite differences there, in encoded units.
        value_weight: On the values, relative to the gradients, whose accuracy depends on them.
        min_transition_weight: A candidate's score is multiplied by this plus its probability of
            lying in a transition times a power of its steepness. The probability alone is also
            high where the emulator is merely uncertain.
        steep_quantile, steepness_exponent: Steepness is the norm of the mean gradient over this
            quantile of the candidates' norms, up to 1.
    """

    criterion: Literal["variance", "alc", "mice", "gradient"] = "alc"
    sharpness: float = DEFAULT_SHARPNESS
    exploration_period: int = 4
    max_groups: int = 6
    gradient_point_count: int = 100
    difference_step: float = 0.01
    value_weight: float = 0.5
    min_transition_weight: float = 1e-3
    steep_quantile: float = 0.9
    steepness_exponent: float = 4.0

    def select_batch(self, surrogate: Surrogate, candidates: FloatArray, size: int) -> IntArray:
        """Return up to `size` rows of distinct prior samples, (candidates, parameters)."""
        points, existing = map(surrogate.scale_inputs, (candidates, surrogate.points))
        groups = [
            group for name in surrogate.outputs for group in list_score_groups(surrogate, name)
        ]
        groups.sort(key=ScoreGroup.compute_held_out_variance, reverse=True)
        acquisitions = [self._build_acquisition(g, points) for g in groups[: self.max_groups]]
        selected: list[int] = []
        for run_index in range(len(existing), len(existing) + min(size, len(candidates))):
            if run_index % self.exploration_period == 0 or not groups:
                index = select_farthest_points(points, 1, np.vstack([existing, points[selected]]))[
                    0
                ]
            else:
                scores = np.sum([compute_scores() for _, compute_scores in acquisitions], axis=0)
                if self.criterion == "gradient":
                    scores *= self._compute_spacing_factors(points, existing, points[selected])
                scores[selected] = -np.inf
                index = scores.argmax()
            selected.append(int(index))
            for covariance, _ in acquisitions:
                covariance.condition_on_run(index)
        return np.array(selected, dtype=int)

    def _compute_spacing_factors(self, points: FloatArray, *designs: FloatArray) -> FloatArray:
        """Return factors, (candidates,), that fall to 0 at the runs, so that they spread out."""
        squared = compute_squared_distances(points, np.vstack(designs)).min(axis=1)
        return np.minimum(squared / (np.median(squared) + 1e-300), 1.0)

    def _build_acquisition(self, group: ScoreGroup, points: FloatArray) -> Acquisition:
        if self.criterion == "gradient":
            return self._build_gradient_acquisition(group, points)
        covariance, weights = CandidateCovariance.from_group(group, points), np.ones(len(points))
        if self.criterion == "alc":
            return covariance, lambda: covariance.compute_variance_reductions(weights)
        if self.criterion == "mice":
            # A candidate's precision given the others, with nugget 1 (Beck and Guillas 2016).
            priors = [gp.compute_prior_correlation(x, x) for gp, x in group.list_members(points)]
            weights = np.linalg.inv(np.mean(priors, axis=0) + np.eye(len(points))).diagonal()
        return covariance, lambda: weights * covariance.variances

    def _build_gradient_acquisition(self, group: ScoreGroup, points: FloatArray) -> Acquisition:
        """Score the reduction of the gradient's variance, weighted by the transition entropy.

        Maximising the entropy itself would cluster runs, but a gradient needs runs on both sides.
        """
        probability, gradients = predict_group_transitions(group, points, self.sharpness)
        entropy, count = entr(probability) + entr(1 - probability) + 1e-12, len(points)
        rows = np.argsort(-entropy)[: self.gradient_point_count]
        norms = np.linalg.norm(gradients, axis=1) + 1e-300
        steps = self.difference_step * gradients[rows] / norms[rows, None]
        extended = np.vstack([points, points[rows] + steps, points[rows] - steps])
        covariance = CandidateCovariance.from_group(group, extended).difference_pairs(len(rows))
        value_variances, gradient_variances = np.split(covariance.variances + 1e-300, [count])
        weights = np.full(count, self.value_weight / value_variances.sum())
        weights = np.append(weights, entropy[rows] / entropy[rows].sum() / gradient_variances)
        steepness = np.minimum(norms / np.quantile(norms, self.steep_quantile), 1.0)
        factors = probability * steepness**self.steepness_exponent + self.min_transition_weight
        return covariance, lambda: factors * covariance.compute_variance_reductions(weights)[:count]
