"""Adaptive multiple importance sampling on the solver itself (Cornuet et al. 2012)."""

from dataclasses import dataclass, field, replace

import numpy as np

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.calibration.problem import CalibrationProblem, require_successful_runs
from fabneso_plus.uq.calibration.weighted_sample import (
    PrecisionCriteria,
    WeightedSample,
    compute_mixture_log_weights,
)
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, check_upper_limit
from fabneso_plus.uq.sampling.mixture import StudentMixture, combine_mixtures, fit_mixture
from fabneso_plus.uq.sampling.weights import ImportanceWeights, find_next_temperature


@dataclass(frozen=True)
class ImportanceState:
    """The runs so far: positions (n, d), predictions (n, values) and log posteriors (n,).

    `counts` are the draws from each of `proposals`, including those outside the prior.
    """

    base: StudentMixture
    positions: FloatArray
    predictions: FloatArray
    log_posteriors: FloatArray
    proposals: tuple[StudentMixture, ...] = ()
    counts: tuple[int, ...] = ()
    previous_count: int = 0

    def compute_log_weights(self, log_target: FloatArray) -> FloatArray:
        log_densities = [mixture.compute_log_density(self.positions) for mixture in self.proposals]
        return compute_mixture_log_weights(log_target, log_densities, list(self.counts))

    def build_sample(self, problem: CalibrationProblem) -> WeightedSample:
        sample = WeightedSample.create_uniform(problem.prior.map_to_points(self.positions))
        return sample.reweight(self.compute_log_weights(self.log_posteriors))


@dataclass(frozen=True)
class AdaptiveImportanceSampling:
    """Each batch is drawn from mixtures fitted to the weighted runs, and to their tails.

    Attributes:
        min_batch_size: Later batches are `growth_fraction` of the runs so far, if that is more.
        tail_widths: The factors by which copies of the mixture are widened, in one dimension.
        ess_per_term: Weights are flattened until their effective size is this times d + 1.
        max_draws_per_run: Limits the draws, of which those outside the prior cost no run.
        max_shift: The limit on the latest batch's change of the moments.
    """

    min_batch_size: int = 200
    growth_fraction: float = 0.4
    tail_widths: tuple[float, ...] = (1.0, 1.0, 3.0, 20.0)
    ess_per_term: int = 10
    max_draws_per_run: int = 100
    max_shift: float = 0.12
    precision: PrecisionCriteria = field(default_factory=lambda: PrecisionCriteria(0.05))

    def create_state(self, problem: CalibrationProblem, base: StudentMixture) -> ImportanceState:
        predictions = np.empty((0, len(problem.likelihood.observations.values)))
        return ImportanceState(base, base.means[:0], predictions, np.empty(0))

    def add_runs(
        self,
        problem: CalibrationProblem,
        state: ImportanceState,
        max_points: int,
        generator: np.random.Generator,
    ) -> ImportanceState:
        """Run one more batch, of at most `max_points`."""
        prior, count = problem.prior, len(state.positions)
        mixture = self._fit_proposal(problem, state, generator) if count else state.base
        scales = np.array(self.tail_widths) ** (prior.dimension**-0.5)
        proposal = combine_mixtures(
            *(replace(mixture, cholesky_factors=s * mixture.cholesky_factors) for s in scales)
        )
        size = min(max(self.min_batch_size, int(self.growth_fraction * count)), max_points)
        draws, rows = state.positions[:0], np.empty(0, dtype=int)
        while len(rows) < size and len(draws) < self.max_draws_per_run * size:
            draws = np.vstack([draws, proposal.draw_samples(size, generator)])
            rows = np.flatnonzero(prior.compute_log_density(draws) > -np.inf)[:size]
        if len(rows) < min(2, size):
            raise MethodError("The Gaussian at the optimum lies almost wholly outside the prior.")
        predictions = problem.evaluate_positions(batch := draws[rows])
        require_successful_runs(all_predictions := np.vstack([state.predictions, predictions]), 2)
        values = prior.compute_log_density(batch) + problem.likelihood(predictions)
        return ImportanceState(
            state.base,
            np.vstack([state.positions, batch]),
            all_predictions,
            np.append(state.log_posteriors, values),
            (*state.proposals, proposal),
            (*state.counts, int(rows[-1]) + 1),
            count,
        )

    def check_runs(
        self, problem: CalibrationProblem, state: ImportanceState
    ) -> tuple[Diagnostic, ...]:
        """Check the precision, and that the latest batch did not find further mass."""
        sample, count, shift = state.build_sample(problem), state.previous_count, np.inf
        if count:
            positions, values = state.positions[:count], state.log_posteriors[:count]
            previous = ImportanceState(
                state.base, positions, positions, values, state.proposals[:-1], state.counts[:-1]
            )
            shift = sample.compute_shift(previous.build_sample(problem))
        shift_check = check_upper_limit("shift", shift, self.max_shift)
        return (*self.precision.check_sample(sample), shift_check)

    def _fit_proposal(
        self, problem: CalibrationProblem, state: ImportanceState, generator: np.random.Generator
    ) -> StudentMixture:
        """Fit the posterior, and its product with each run's influence on the variances."""
        sample, positions = state.build_sample(problem), state.positions
        fraction = min(self.ess_per_term * (problem.prior.dimension + 1) / len(positions), 0.5)
        mixtures = []
        for log_weights in sample.log_weights + np.outer(
            [0, 1], np.log1p((sample.scores**2).max(1))
        ):
            power = find_next_temperature(log_weights, 0.0, fraction)
            weights = ImportanceWeights(power * log_weights).normalised
            mixtures.append(fit_mixture(positions, weights, generator))
        return combine_mixtures(*mixtures)
