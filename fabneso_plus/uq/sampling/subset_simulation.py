"""Subset simulation (Au and Beck 2001): uniform samples and the volume of a small sublevel set.

The set is the part of the unit cube where a score is at most a threshold. Each level starts
Markov chains from the previous level's lowest scores, so the volume is a product of fractions.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.sampling import mcmc

# Maps positions (n, d) and a limit to scores (n,), which need not be exact above the limit.
type ScoreFunction = Callable[[FloatArray, float], FloatArray]


@dataclass(frozen=True)
class SubsetLevel:
    """Uniform samples of the set where the score is at most `threshold`.

    Attributes:
        positions: Shape (states * chains, d), with the chain index varying fastest.
        values: A row per sample, with the score first. A NaN score is outside every set.
        label_count: The number of evaluator labels used so far.
        log_volume_variance: The Monte Carlo variance, ignoring correlation between levels.
    """

    positions: FloatArray
    values: FloatArray
    chain_count: int
    label_count: int
    index: int = 0
    threshold: float = math.inf
    log_volume: float = 0.0
    log_volume_variance: float = 0.0
    acceptance: float = 1.0
    step: float = 1.0

    @property
    def scores(self) -> FloatArray:
        return self.values[:, 0]

    def find_next_threshold(self, fraction: float) -> float | None:
        """Return the scores' `fraction` quantile, or None if none is below `threshold`."""
        scores = np.sort(self.scores[self.scores < self.threshold])
        count = min(math.ceil(fraction * len(self.scores)), len(scores))
        return float(scores[count - 1]) if count else None


def advance_level(
    level: SubsetLevel,
    threshold: float,
    evaluator: mcmc.Evaluator,
    kernel: mcmc.MixtureKernel | mcmc.ConditionalKernel,
    shape: tuple[int, int],
    generator: Generator,
    thinning: int = 1,
) -> SubsetLevel:
    """Run chains from the samples within `threshold`. `shape` is (retained states, chains)."""
    move_count, chain_count = shape[0] * thinning, shape[1]
    is_inside = level.scores <= threshold
    rows = np.resize(generator.permutation(np.flatnonzero(is_inside)), chain_count)
    population = mcmc.Population(
        level.positions, level.values, is_inside.astype(float), rows, level.step, level.label_count
    )
    target = mcmc.TargetDensity(
        lambda unit: np.where(((unit >= 0) & (unit <= 1)).all(axis=1), 0.0, -np.inf),
        lambda values: np.where(values[:, 0] <= threshold, 0.0, -np.inf),
        evaluator,
    )
    trace = kernel.run_chains(population, target, move_count, generator)
    chain_fractions = is_inside.reshape(-1, level.chain_count).mean(axis=0)
    variance = float(chain_fractions.var() / level.chain_count / is_inside.mean() ** 2)
    return SubsetLevel(
        positions=np.concatenate(trace.positions[thinning - 1 :: thinning]),
        values=np.concatenate(trace.values[thinning - 1 :: thinning]),
        chain_count=chain_count,
        label_count=level.label_count + chain_count * move_count,
        index=level.index + 1,
        threshold=threshold,
        log_volume=level.log_volume + math.log(is_inside.mean()),
        log_volume_variance=level.log_volume_variance + variance,
        acceptance=trace.acceptance,
        step=trace.next_step,
    )


class SubsetSample(NamedTuple):
    """Uniform samples (n, d) of a set in random order, its volume, and the best position (d,).

    `relative_error` is the volume's standard error over the volume. An empty set has n = 0.
    """

    positions: FloatArray
    volume: float
    relative_error: float
    best_position: FloatArray


@dataclass(frozen=True)
class SubsetSimulation:
    """Subset simulation of a cheap score, which must decrease towards the set.

    Attributes:
        chain_count: Per level; an even number.
        chain_length: The retained states per chain, and the volume ratio between levels.
        prior_oversampling: The size of the initial sample relative to a level.
        mixture_thinning, conditional_thinning: The moves per retained state, by kernel.
        max_thinning: Replaces them in the last level, and after a level of low acceptance.
        min_acceptance: The acceptance rate below which a level counts as such.
        max_mixture_dimension: Above this, mixture proposals undersample the corners of the
            cube, and conditional sampling is used.
    """

    chain_count: int = 1000
    chain_length: int = 4
    prior_oversampling: int = 4
    mixture_thinning: int = 2
    conditional_thinning: int = 4
    max_thinning: int = 8
    min_acceptance: float = 0.3
    max_mixture_dimension: int = 11
    mixture_kernel: mcmc.MixtureKernel = field(default_factory=mcmc.MixtureKernel)
    conditional_kernel: mcmc.ConditionalKernel = field(default_factory=mcmc.ConditionalKernel)

    def select_kernel(self, dimension: int) -> mcmc.MixtureKernel | mcmc.ConditionalKernel:
        is_low = dimension <= self.max_mixture_dimension
        return self.mixture_kernel if is_low else self.conditional_kernel

    def sample_sublevel_set(
        self,
        score: ScoreFunction,
        cutoff: float,
        dimension: int,
        min_volume: float,
        generator: Generator,
    ) -> SubsetSample:
        """Sample {score <= cutoff}. It is empty if the score stalls or `min_volume` is reached."""
        kernel, shape = self.select_kernel(dimension), (self.chain_length, self.chain_count)
        is_mixture = kernel is self.mixture_kernel
        min_thinning = self.mixture_thinning if is_mixture else self.conditional_thinning
        count = self.prior_oversampling * math.prod(shape)
        positions = generator.random((count, dimension))
        level = SubsetLevel(positions, score(positions, math.inf)[:, None], count, count)
        while level.threshold > cutoff and level.log_volume > math.log(min_volume):
            quantile = level.find_next_threshold(self.chain_count / len(level.scores))
            if quantile is None:
                break
            threshold = max(quantile, cutoff)
            needs_mixing = threshold == cutoff or level.acceptance < self.min_acceptance
            thinning = self.max_thinning if needs_mixing else min_thinning
            evaluator = create_score_evaluator(score, threshold)
            level = advance_level(level, threshold, evaluator, kernel, shape, generator, thinning)
        rows = np.flatnonzero(level.scores <= cutoff)
        return SubsetSample(
            level.positions[generator.permutation(rows)[: math.prod(shape)]],
            math.exp(level.log_volume) * len(rows) / len(level.scores),
            math.sqrt(level.log_volume_variance),
            level.positions[np.argsort(level.scores)[0]],
        )


def create_score_evaluator(score: ScoreFunction, limit: float) -> mcmc.Evaluator:
    return mcmc.FunctionEvaluator(lambda positions: score(positions, limit))
