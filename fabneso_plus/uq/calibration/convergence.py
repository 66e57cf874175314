"""The criteria by which new runs confirm the emulator of a calibration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from fabneso_plus.uq.calibration.posterior import compute_moment_shift
from fabneso_plus.uq.calibration.problem import CalibrationProblem
from fabneso_plus.uq.calibration.surrogate_posterior import (
    AcquisitionCandidates,
    SurrogatePosterior,
)
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, check_upper_limit


@dataclass(frozen=True)
class RoundStatistics:
    """Errors are standard deviations of the log likelihood, over runs inside the posterior.

    An error of 0.2 moves a posterior mean by at most about 0.2 standard deviations.

    Attributes:
        inside_count: The runs inside the posterior.
        validation_count: The latest of those, which were predicted before they were made.
        prediction_error: The error of those predictions.
        cross_validation_error: The leave-one-out error.
        uncertainty: The effect of the emulator's variance on the log density.
        shift: The largest change of a mean or standard deviation, in standard deviations.
        unexplored_fraction: The fraction of the exploration density outside the posterior.
        boundary_fraction: The fraction of the posterior at the boundary of the failure region.
        correction: The shift of the previous round's answer by the runs drawn from it, if any.
        probe_count: The successful runs among those.
    """

    point_count: int
    inside_count: int
    validation_count: int
    prediction_error: float
    cross_validation_error: float
    uncertainty: float
    shift: float
    unexplored_fraction: float
    candidate_mode_count: int
    boundary_fraction: float
    correction: float = math.inf
    probe_count: int = 0


@dataclass(frozen=True)
class ConvergenceCriteria:
    """Each `max_<name>` is the limit on that field of `RoundStatistics`.

    Attributes:
        rough_error: The cross-validation error that marks a settled emulator as too smooth. It
            grows with the square root of the runs, whose errors average out.
        inaccurate_limits: The prediction error, or with no validation runs the uncertainty, that
            calls for trust-region steps.
        min_probe_count: The runs drawn from the answer, in consecutive rounds, that confirm it.
        steady_shift: The correction below which a noisy solver's posterior is unchanged.
        steady_points: The points in such rounds, plus an eighth of all, that end the calibration:
            for a deterministic solver, and for a stochastic one.
        min_noisy_run_factor: A deterministic solver also needs this times d + 1 runs inside.
        max_mode_search_points: The budget for candidate modes, which can be endless.
        validation_window: The minimum number of latest runs that may validate the emulator.
        sample_count: The samples from which the statistics are estimated.
        log_margin: A run is inside if within this of the density that 99% of samples exceed.
    """

    max_correction: float = 0.15
    max_uncertainty: float = 0.15
    max_shift: float = 0.5
    max_unexplored_fraction: float = 0.1
    max_boundary_fraction: float = 0.1
    rough_error: float = 0.2
    inaccurate_limits: tuple[float, float] = (10.0, 1.0)
    min_probe_count: int = 6
    steady_shift: float = 0.3
    steady_points: tuple[int, int] = (32, 8)
    min_noisy_run_factor: int = 10
    max_mode_search_points: int = 24
    validation_window: int = 8
    sample_count: int = 1000
    log_margin: float = 2.0

    def assess_round(
        self,
        surrogate: SurrogatePosterior,
        candidates: AcquisitionCandidates,
        predicted: FloatArray,
        previous_samples: FloatArray,
    ) -> RoundStatistics:
        """`predicted` (runs,) holds the log likelihood that was expected of each run, or NaN."""
        rows, compute_density = surrogate.training_rows, surrogate.compute_log_density
        samples = surrogate.prior.round_integers(candidates.samples[: self.sample_count])
        threshold = np.quantile(compute_density(samples), 0.01) - self.log_margin
        is_inside = np.zeros(count := len(predicted), dtype=bool)
        is_inside[rows] = compute_density(surrogate.positions[rows]) > threshold
        is_latest = np.arange(count) >= count - max(self.validation_window, count // 8)
        errors = (predicted - surrogate.log_likelihoods)[
            is_inside & is_latest & ~np.isnan(predicted)
        ]
        loo_errors = surrogate.compute_cross_validation_errors()[is_inside[rows]]
        exploration = compute_density(candidates.exploration_samples[: self.sample_count])
        return RoundStatistics(
            point_count=count,
            inside_count=int(is_inside.sum()),
            validation_count=len(errors),
            prediction_error=_compute_std(errors),
            cross_validation_error=_compute_std(loo_errors),
            uncertainty=surrogate.emulator.estimate_uncertainty(samples),
            shift=compute_moment_shift(previous_samples, candidates.samples),
            unexplored_fraction=float(np.mean(exploration < threshold - 1)),
            candidate_mode_count=len(candidates.modes),
            boundary_fraction=len(candidates.boundary_samples) / len(candidates.samples),
        )

    def check_rounds(self, rounds: Sequence[RoundStatistics]) -> list[Diagnostic]:
        """Return the checks that together confirm the emulator."""
        latest, passed = (
            rounds[-1],
            takewhile(lambda r: r.correction <= self.max_correction, rounds[::-1]),
        )
        count = max(sum(row.probe_count for row in passed), latest.probe_count)
        if count < self.min_probe_count:
            return [Diagnostic("validation_count", "error", count, self.min_probe_count)]
        limits = {
            "correction": self.max_correction,
            "cross_validation_error": self._compute_rough_limit(latest),
            "uncertainty": self.max_uncertainty,
            "shift": self.max_shift,
            "unexplored_fraction": self.max_unexplored_fraction,
            "boundary_fraction": self.max_boundary_fraction,
        }
        return [check_upper_limit(name, getattr(latest, name), limits[name]) for name in limits]

    def is_inaccurate(self, latest: RoundStatistics) -> bool:
        if latest.validation_count >= 2:
            return latest.prediction_error > self.inaccurate_limits[0]
        return latest.uncertainty > self.inaccurate_limits[1]

    def is_settled(self, latest: RoundStatistics) -> bool:
        is_certain = latest.uncertainty <= self.max_uncertainty
        return is_certain and latest.unexplored_fraction <= self.max_unexplored_fraction

    def should_search_modes(self, rounds: Sequence[RoundStatistics]) -> bool:
        is_due = [self.is_settled(row) and row.candidate_mode_count > 0 for row in rounds]
        spent_count = np.diff([row.point_count for row in rounds]) @ is_due[:-1]
        return is_due[-1] and bool(spent_count < self.max_mode_search_points)

    def get_stop_reason(
        self, rounds: Sequence[RoundStatistics], problem: CalibrationProblem
    ) -> str:
        """Return "confirmed"; "noisy" if many runs left the posterior unchanged; or ""."""
        latest = rounds[-1]
        if not any(check.is_error for check in self.check_rounds(rounds)):
            return "" if self.should_search_modes(rounds) else "confirmed"
        min_count = self.min_noisy_run_factor * (problem.prior.dimension + 1)
        if not problem.is_stochastic and latest.inside_count < min_count:
            return ""
        changed = [
            r for r in rounds if not (self.is_settled(r) and r.correction < self.steady_shift)
        ]
        steady_count = latest.point_count - (changed or rounds[:1])[-1].point_count
        required_count = self.steady_points[problem.is_stochastic] + latest.point_count // 8
        return "noisy" if steady_count > required_count else ""

    def _compute_rough_limit(self, latest: RoundStatistics) -> float:
        return self.rough_error * min(max(1.0, latest.inside_count / 12) ** 0.5, 2.5)


def _compute_std(errors: FloatArray) -> float:
    return float(errors.std(ddof=1)) if len(errors) > 1 else math.inf
