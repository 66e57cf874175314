"""Tests an expansion on fresh runs, drawn where its variance lies."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs, Simulator
from fabneso_plus.uq.pce.analysis import PceResult
from fabneso_plus.uq.pce.sampling import RegressionDesign, WeightedRuns
from fabneso_plus.uq.sampling import confirmation
from fabneso_plus.uq.sampling.failure_region import is_nearest_run_failed


@dataclass(frozen=True)
class PceConfirmation:
    """Draws the runs, refits, and raises each error that they show to be too low.

    Attributes:
        run_fraction: Their number over the fit's, between `min_runs` and `max_runs`.
        candidate_count: The points from which they are drawn.
        tail_shift: How many standard deviations the outermost candidates move outwards.
        max_outputs: Those of largest error, which decide where the runs lie.
    """

    run_fraction: float = 0.125
    min_runs: int = 4
    max_runs: int = 24
    candidate_count: int = 2048
    tail_shift: float = 2.0
    max_outputs: int = 8

    def confirm_result(
        self,
        result: PceResult,
        sample: WeightedRuns,
        simulator: Simulator,
        seed: int,
        budget: int,
        refit: Callable[[WeightedRuns], PceResult],
    ) -> tuple[PceResult, WeightedRuns]:
        """Test `result` on at most `budget` runs. Return a fit and a sample with them."""
        space, generator = result.space, create_generator(seed, "confirmation", len(sample.runs))
        design = RegressionDesign(int(generator.integers(1 << 32)), tail_shift=self.tail_shift)
        points, weights = design.sample_points(space, self.candidate_count)
        rows = confirmation.find_new_rows(points, sample.runs.points)
        if len(rows) and not sample.runs.ok.all():
            rows = rows[~is_nearest_run_failed(space, points[rows], sample.runs)]
        if not len(rows):
            return result, sample
        points, weights = points[rows], weights[rows]
        fits = sorted(result.fits.values(), key=lambda fit: -fit.error)[: self.max_outputs]
        predictions = (
            fit.expansion.select_columns(
                confirmation.select_probe_columns(len(fit.squared_errors))
            )(points)
            for fit in fits
        )
        count = np.clip(self.run_fraction * len(sample.runs), self.min_runs, self.max_runs)
        rows, weights = confirmation.select_confirmation_rows(
            predictions, weights, min(int(count), budget), generator
        )
        fresh = simulator.evaluate_points(points[rows])
        sample = WeightedRuns(
            Runs.concatenate(sample.runs, fresh), np.append(sample.weights, weights)
        )
        if not fresh.ok.any():
            return result, sample
        runs, final = fresh.successful, refit(sample)
        for name, fit in result.fits.items():
            squares = (fit.expansion(runs.points) - runs.stack_outputs([name])) ** 2
            # The two estimates are averaged, since a few runs give a noisy one.
            errors = final.fits[name].squared_errors
            pooled = (weights[fresh.ok] @ squares / len(runs) + errors) / 2
            final.fits[name] = replace(final.fits[name], squared_errors=np.maximum(errors, pooled))
        return replace(final, check_run_count=len(runs)), sample
