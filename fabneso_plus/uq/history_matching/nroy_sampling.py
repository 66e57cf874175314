"""Samples of the NROY space, and estimates of its volume."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.history_matching.implausibility import ImplausibilityModel
from fabneso_plus.uq.sampling import subset_simulation
from fabneso_plus.uq.sampling.mixture import combine_mixtures, fit_mixture
from fabneso_plus.uq.sampling.subset_simulation import SubsetLevel, SubsetSample, SubsetSimulation
from fabneso_plus.uq.sampling.weights import ImportanceWeights

# Draws that are generated and tested at once.
_BLOCK_SIZE = 5000


class NroySample(NamedTuple):
    """Prior samples (n, d) in the NROY space, its prior probability and that one's error."""

    points: FloatArray
    volume: float
    relative_error: float


@dataclass(frozen=True)
class NroySampler:
    """Subset simulation, refined by importance sampling if small and by rejection if large.

    Attributes:
        sample_count: The size of an importance resample.
        error_inflation: Corrects subset simulation's error for the correlation between levels.
        min_pass_fraction: Of the samples under the first and last waves' constraints, that must
            satisfy all waves'. Otherwise the search is repeated with all constraints.
        neighbourhood_misfit: Above the minimum, bounds the region that tests an empty space.
        min_rejection_volume: Larger spaces are sampled by rejection.
        chain_count, thinning, first_step: Of the chains that extend a sample.
        free_std, max_free_parameters: Importance sampling is skipped if more parameters than
            that have a larger standard deviation in the unit cube (uniform: 0.29).
        fit_count: The mixtures that are combined into the importance proposal.
        draw_count, max_rounds: The draws per round of importance sampling, and its rounds.
        min_nroy_draws, min_ess: Required of the draws for a round to succeed.
        truncated_weight_count: The largest weights, truncated before the proposal is refitted.
    """

    sample_count: int = 4000
    error_inflation: float = 2.0
    min_pass_fraction: float = 0.5
    neighbourhood_misfit: float = 0.5
    min_rejection_volume: float = 0.01
    chain_count: int = 2500
    thinning: int = 12
    first_step: float = 0.5
    free_std: float = 0.25
    max_free_parameters: int = 12
    fit_count: int = 3
    draw_count: int = 40_000
    max_rounds: int = 3
    min_nroy_draws: int = 1000
    min_ess: float = 400
    truncated_weight_count: int = 30
    subset: SubsetSimulation = field(default_factory=SubsetSimulation)

    def search_prior(
        self, model: ImplausibilityModel, min_volume: float, generator: Generator
    ) -> SubsetSample:
        """Locate the NROY space in the unit cube, down to a volume of `min_volume`."""

        def run_search(score: subset_simulation.ScoreFunction) -> SubsetSample:
            sample = self.subset.sample_sublevel_set(
                score, model.cutoff, model.space.dimension, min_volume, generator
            )
            return sample._replace(relative_error=self.error_inflation * sample.relative_error)

        # The first and last waves alone give a slightly larger space at a much lower cost.
        waves = (1, model.constraints[-1].wave)
        outer = tuple(constraint for constraint in model.constraints if constraint.wave in waves)
        sample = run_search(replace(model, constraints=outer).score_positions)
        if len(outer) == len(model.constraints) or sample.volume == 0:
            return sample
        mask = model.is_nroy(model.space.map_from_unit_cube(sample.positions))
        if mask.mean() < self.min_pass_fraction:
            return run_search(model.score_positions)
        return sample._replace(positions=sample.positions[mask], volume=sample.volume * mask.mean())

    def sample_neighbourhood(
        self, model: ImplausibilityModel, point: FloatArray, min_volume: float, generator: Generator
    ) -> FloatArray:
        """Return `point` (d,) and samples of almost as low a misfit, shape (n, d)."""

        def compute_score(positions: FloatArray, limit: float) -> FloatArray:
            return model.compute_misfit(model.space.map_from_unit_cube(positions))

        limit = float(model.compute_misfit(point[None])[0]) + self.neighbourhood_misfit
        sample = self.subset.sample_sublevel_set(
            compute_score, limit, len(point), min_volume, generator
        )
        return np.vstack([point, model.space.map_from_unit_cube(sample.positions)])

    def reweight_sample(
        self, model: ImplausibilityModel, sample: NroySample, generator: Generator
    ) -> NroySample:
        """Correct a small space's samples and volume by importance sampling, if a mixture fits.

        Subset simulation undersamples the tips of a curved space, and overestimates its volume.
        """
        stds = model.space.map_to_unit_cube(sample.points).std(axis=0)
        free_count = np.count_nonzero(stds > self.free_std)
        if sample.volume > self.min_rejection_volume or free_count > self.max_free_parameters:
            return sample
        mixed = positions = self._run_chains(model, sample.points, self.chain_count, generator)
        for _ in range(self.max_rounds):
            points, log_weights = self._draw_weighted(model, positions, generator)
            if len(points) < self.min_nroy_draws:
                break
            weights = ImportanceWeights(log_weights)
            if weights.ess >= self.min_ess:
                rows = generator.permutation(weights.draw_ancestors(generator, self.sample_count))
                volume = math.exp(weights.log_mean) * len(points) / self.draw_count
                error = math.sqrt(max(1 / weights.ess - 1 / self.draw_count, 0.0))
                return NroySample(points[rows], volume, error)
            # Large weights mark where the proposal is too low, so the next fit starts from them.
            max_log_weight = np.sort(log_weights)[-self.truncated_weight_count]
            weights = ImportanceWeights(np.minimum(log_weights, max_log_weight))
            rows = weights.draw_ancestors(generator, self.sample_count)
            positions = self._run_chains(model, points[rows], self.chain_count, generator)
        return sample._replace(points=model.space.map_from_unit_cube(mixed))

    def extend_sample(
        self, model: ImplausibilityModel, sample: NroySample, count: int, generator: Generator
    ) -> NroySample:
        """Return `count` new points of a located space, with a new estimate of its volume."""
        if sample.volume <= self.min_rejection_volume:
            sample = self.reweight_sample(model, sample, generator)
            positions = self._run_chains(model, sample.points, count, generator)
            return sample._replace(points=model.space.map_from_unit_cube(positions))
        blocks, accepted_count = [], 0
        while accepted_count < count:
            points = model.space.draw_samples(_BLOCK_SIZE, generator)
            blocks.append(points[model.is_nroy(points)])
            accepted_count += len(blocks[-1])
        volume = accepted_count / (_BLOCK_SIZE * len(blocks))
        error = math.sqrt((1 - volume) / accepted_count)
        return NroySample(np.vstack(blocks)[:count], volume, error)

    def _draw_weighted(
        self, model: ImplausibilityModel, positions: FloatArray, generator: Generator
    ) -> tuple[FloatArray, FloatArray]:
        """Draw from a fit to `positions`. Return the NROY points and their log weights."""
        weights, points, log_weights = np.ones(len(positions)), [], []
        fits = [fit_mixture(positions, weights, generator) for _ in range(self.fit_count)]
        proposal = combine_mixtures(*fits)
        for start in range(0, self.draw_count, _BLOCK_SIZE):
            draws = proposal.draw_samples(min(_BLOCK_SIZE, self.draw_count - start), generator)
            draws = draws[np.all((draws >= 0) & (draws <= 1), axis=1)]
            draws = draws[model.score_positions(draws, model.cutoff) <= model.cutoff]
            points.append(model.space.map_from_unit_cube(draws))
            log_weights.append(-proposal.compute_log_density(draws))
        return np.vstack(points), np.concatenate(log_weights)

    def _run_chains(
        self, model: ImplausibilityModel, points: FloatArray, count: int, generator: Generator
    ) -> FloatArray:
        """Return `count` unit-cube positions, from levels at the cutoff that start at `points`."""
        # An integer occupies a whole interval of the unit cube.
        jitter = generator.uniform(-0.5, 0.5, points.shape) * model.space.is_integer
        positions, blocks = model.space.map_to_unit_cube(points + jitter), []
        level = SubsetLevel(
            positions, np.zeros((len(points), 1)), len(points), 0, step=self.first_step
        )
        evaluator = subset_simulation.create_score_evaluator(model.score_positions, model.cutoff)
        kernel, shape = self.subset.select_kernel(points.shape[1]), (1, self.chain_count)
        for _ in range(0, count, self.chain_count):
            level = subset_simulation.advance_level(
                level, model.cutoff, evaluator, kernel, shape, generator, self.thinning
            )
            blocks.append(level.positions)
        return np.vstack(blocks)[:count]
