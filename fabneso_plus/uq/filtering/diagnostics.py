"""Checks on a filter's history: weight collapse, divergence from the data, and coverage."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, Severity, has_errors
from fabneso_plus.uq.filtering.estimates import Estimate

Z_95 = 1.96


@dataclass(frozen=True)
class FilterCriteria:
    """Thresholds of the checks. A misfit is in forecast standard deviations, and should be near 1.

    Attributes:
        min_ess, min_ess_fraction: Weights have collapsed below this ESS, or below 1 plus this
            fraction of the particles if that is lower.
        outlier_nis: The filter has diverged if the NIS exceeds this at two consecutive steps. By
            chance, one sensor does so once in 400,000 steps.
        divergence_misfit: Or if most steps of a window exceed this misfit: (limit, window length).
        underdispersion_misfit: Likewise, for a warning that the intervals are too narrow.
        short_window, window_exponent: A shorter window is checked too. Its limit is multiplied by
            the ratio of the lengths to this power, as chance matters more there.
        persistent_fraction: A fault at more than this fraction of the steps is an error.
        min_coverage: The 95% intervals should contain this fraction of a known truth.
        min_wide_coverage: Intervals of 3 standard deviations must contain this fraction.
    """

    min_ess: float = 5
    min_ess_fraction: float = 0.125
    outlier_nis: float = 10
    divergence_misfit: tuple[float, int] = (2.0, 50)
    underdispersion_misfit: tuple[float, int] = (1.5, 100)
    short_window: int = 10
    window_exponent: float = 0.3
    persistent_fraction: float = 0.1
    min_coverage: float = 0.8
    min_wide_coverage: float = 0.7

    def compute_min_ess(self, member_count: int) -> float:
        return min(self.min_ess, 1 + member_count * self.min_ess_fraction)


@dataclass(frozen=True)
class FilterAssessment:
    """The statistics of the steps that have data, each of shape (steps,), and checks on them.

    `ess` is NaN for a filter without weights, and `rmse` and the coverages without a truth.
    """

    steps: IntArray
    ess: FloatArray
    nis: FloatArray
    observation_counts: IntArray
    member_count: int
    criteria: FilterCriteria = field(default_factory=FilterCriteria)
    rmse: float = np.nan
    coverage: float = np.nan
    wide_coverage: float = np.nan

    @classmethod
    def from_history(
        cls,
        history: Estimate,
        observations: FloatArray,
        truth: FloatArray | None,
        is_weighted: bool,
        criteria: FilterCriteria,
    ) -> FilterAssessment:
        counts = np.sum(~np.isnan(observations), axis=1)
        steps, scores = 1 + np.flatnonzero(counts), []
        if truth is not None:
            mean, std = history.mean[1 : len(truth)], np.sqrt(history.variance[1 : len(truth)])
            errors, rounding = np.abs(mean - truth[1:]), 1e-9 * np.abs(truth[1:])
            scores = [float(compute_rmse(mean, truth[1:]).mean())]
            scores += [float(np.mean(errors <= z * std + rounding)) for z in (Z_95, 3)]
        ess, member_count = history.ess[steps] * (is_weighted or np.nan), history.weights.shape[1]
        return cls(
            steps, ess, history.nis[steps], counts[steps - 1], member_count, criteria, *scores
        )

    @property
    def min_ess(self) -> float:
        return self.criteria.compute_min_ess(self.member_count)

    @property
    def collapsed_steps(self) -> IntArray:
        return self.steps[self.ess < self.min_ess]

    @cached_property
    def misfits(self) -> FloatArray:
        """The root NIS over its median under the model, by Wilson and Hilferty's approximation."""
        return np.sqrt(self.nis / (1 - 2 / (9 * self.observation_counts)) ** 3)

    @cached_property
    def diverged_steps(self) -> IntArray:
        is_outlier = np.pad(self.nis > self.criteria.outlier_nis, 1)
        is_repeated = is_outlier[1:-1] & (is_outlier[:-2] | is_outlier[2:])
        return self.steps[self._flag_windows(*self.criteria.divergence_misfit) | is_repeated]

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:
        criteria, misfit, ess = self.criteria, float(np.median(self.misfits)), float(self.ess.min())
        checks = [Diagnostic("forecast_misfit", "info", misfit)]
        if len(steps := self.collapsed_steps):
            checks.append(
                Diagnostic("weight_collapse", self._grade_fault(steps), ess, self.min_ess)
            )
        elif not np.isnan(ess):
            checks.append(Diagnostic("effective_sample_size", "info", ess, self.min_ess))
        if len(steps := self.diverged_steps):
            value = float(np.median(self.misfits[np.isin(self.steps, steps)]))
            limit = criteria.divergence_misfit[0]
            checks.append(Diagnostic("filter_divergence", self._grade_fault(steps), value, limit))
        if self.wide_coverage < (limit := criteria.min_wide_coverage):
            checks.append(Diagnostic("truth_wide_coverage", "error", self.wide_coverage, limit))
        if has_errors(checks):
            return checks
        limit, length = criteria.underdispersion_misfit
        if self._grade_fault(self.steps[self._flag_windows(limit, length)]) == "error":
            checks.append(Diagnostic("underdispersion", "warning", misfit, limit))
        elif self.coverage < (limit := criteria.min_coverage):
            checks.append(Diagnostic("truth_coverage", "warning", self.coverage, limit))
        return checks

    def _grade_fault(self, steps: IntArray) -> Severity:
        """A fault is an error if it is frequent, or affects the last estimate."""
        is_frequent = len(steps) > max(1, self.criteria.persistent_fraction * len(self.steps))
        return "error" if is_frequent or self.steps[-1] in steps else "warning"

    def _flag_windows(self, limit: float, max_length: int) -> BoolArray:
        """Flag the windows whose median misfit exceeds `limit`, except their steps below half."""
        flags, criteria = np.zeros(len(self.steps), dtype=bool), self.criteria
        for length in {min(size, len(flags)) for size in (criteria.short_window, max_length)}:
            threshold = limit * (max_length / length) ** criteria.window_exponent
            exceeds = np.convolve(self.misfits > threshold, np.ones(length), "valid") > length / 2
            flags |= (np.convolve(exceeds, np.ones(length)) > 0) & (self.misfits > limit / 2)
        return flags


def compute_rmse(means: FloatArray, truth: FloatArray) -> FloatArray:
    """Return each step's root-mean-square error, from arrays of shape (steps, values)."""
    return np.sqrt(np.mean((means - truth) ** 2, axis=1))
