"""Adaptive likelihood tempering from a prior to a posterior (Ching and Chen 2007).

All chains of a stage have the same length, which removes the original's bias (Wu et al. 2018).
Every state joins the next stage's population (Dau and Chopin 2022). The evidence is a product
over the stages, pooled at temperature 1 with a bridge-sampling estimate.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.sampling import mcmc
from fabneso_plus.uq.sampling.mixture import StudentMixture
from fabneso_plus.uq.sampling.probit import ProbitTransform
from fabneso_plus.uq.sampling.weights import ImportanceWeights, find_next_temperature

type LogDensity = Callable[[FloatArray], FloatArray]


@dataclass(frozen=True)
class TemperingStage:
    """Equally weighted samples of the prior times the likelihood to the power `temperature`.

    Attributes:
        positions: Shape (moves * chains, d), with the chain index varying fastest.
        values: The evaluator's row for each sample.
        label_count: The number of evaluator labels used so far.
        move_count: The chain length that the next stage needs.
        log_evidence: Of the tempered likelihood.
        autocorrelation: The maximum correlation between the chains' first and last states.
    """

    positions: FloatArray
    values: FloatArray
    chain_count: int
    label_count: int
    move_count: int
    index: int = 0
    temperature: float = 0.0
    log_evidence: float = 0.0
    log_evidence_variance: float = 0.0
    acceptance: float = 1.0
    autocorrelation: float = 0.0
    step: float = 1.0


@dataclass(frozen=True)
class Tempering:
    """The reweight, resample and move step of a tempered sampler.

    Attributes:
        ess_fraction: The effective sample size that a temperature increment retains.
        min_moves: The minimum chain length, which at most doubles from stage to stage.
        target_autocorrelation: The chain length adapts to reach this.
        autocorrelation_bias: The upward bias of a maximum of correlations, in standard errors.
        autocorrelation_range: The limits of the estimate, in that adaptation.
        max_carryover: The limit of the autocorrelation that inflates the evidence's variance.
        max_step_independence: The kernel's independence probability at its maximum step.
        min_probit_std: Columns with a larger standard deviation (uniform: 0.29) use probits...
        min_probit_columns: ...if there are this many, since probits bend a linear ridge.
        bridge_iterations: Of bridge sampling's fixed-point iteration.
        max_bridge_variance: A bridge estimate with a larger variance is unreliable, and unused.
        max_bridge_autocorrelation: Likewise for chains that mix more slowly than this.
    """

    ess_fraction: float = 0.5
    min_moves: int = 3
    target_autocorrelation: float = 0.2
    autocorrelation_bias: float = 1.5
    autocorrelation_range: tuple[float, float] = (0.05, 0.95)
    max_carryover: float = 0.9
    max_step_independence: float = 0.9
    min_probit_std: float = 0.2
    min_probit_columns: int = 5
    bridge_iterations: int = 20
    max_bridge_variance: float = 0.05
    max_bridge_autocorrelation: float = 0.4
    kernel: mcmc.MixtureKernel = field(default_factory=mcmc.MixtureKernel)

    def create_stage(self, evaluator: mcmc.Evaluator, positions: FloatArray) -> TemperingStage:
        """Evaluate prior samples, shape (n, d)."""
        values, count = mcmc.evaluate_positions(evaluator, positions), len(positions)
        return TemperingStage(positions, values, count, count, self.min_moves + 1)

    def advance_stage(
        self,
        stage: TemperingStage,
        target: mcmc.TargetDensity,
        is_flat: BoolArray,
        chain_count: int,
        max_moves: int,
        generator: Generator,
    ) -> TemperingStage:
        """Raise the temperature, resample and move. `is_flat` (d,) marks U(0, 1) priors."""
        # Recomputed for the whole population, since rounding depends on the batch size.
        log_likelihoods = target.log_factor(stage.values)
        temperature, weights = 1.0, ImportanceWeights.create_uniform(len(log_likelihoods))
        if stage.temperature < 1:
            temperature = find_next_temperature(
                log_likelihoods, stage.temperature, self.ess_fraction
            )
            weights = ImportanceWeights((temperature - stage.temperature) * log_likelihoods)
        rows = _resample_by_parity(weights, chain_count + chain_count % 2, generator)
        columns = np.flatnonzero(is_flat & (stage.positions[rows].std(0) > self.min_probit_std))
        columns = columns if len(columns) >= self.min_probit_columns else columns[:0]
        probit, kernel = ProbitTransform(columns, target), self.kernel
        if stage.step == kernel.max_step:
            kernel = replace(kernel, independence_probability=self.max_step_independence)
        probits = probit.map_to_probits(stage.positions)
        move_count = min(stage.move_count, max_moves)
        population = mcmc.Population(
            probits, stage.values, weights.normalised, rows, stage.step, stage.label_count
        )
        tempered = mcmc.TargetDensity(
            probit.compute_log_prior, lambda values: temperature * target.log_factor(values), probit
        )
        trace = kernel.run_chains(population, tempered, move_count, generator)
        autocorrelation = _compute_max_correlation(
            np.column_stack([probits[rows], log_likelihoods[rows]]),
            np.column_stack([trace.positions[-1], target.log_factor(trace.values[-1])]),
        )
        chain_weights = weights.normalised.reshape(-1, stage.chain_count).sum(axis=0)
        variance = float(chain_weights.var() * stage.chain_count)
        # The log of a sample mean is biased low by half of its variance.
        log_evidence = stage.log_evidence + weights.log_mean + variance / 2
        # Autocorrelated chains carry a stage's error over into the next.
        variance /= 1 - np.clip(autocorrelation, 0.0, self.max_carryover)
        variance += stage.log_evidence_variance
        if temperature == 1 and autocorrelation < self.max_bridge_autocorrelation:
            log_evidence, variance = self._pool_with_bridge(log_evidence, variance, trace)
        return TemperingStage(
            positions=probit.map_to_positions(np.concatenate(trace.positions)),
            values=np.concatenate(trace.values),
            chain_count=len(rows),
            label_count=stage.label_count + len(rows) * move_count,
            move_count=self._adapt_move_count(move_count, autocorrelation, len(rows)),
            index=stage.index + 1,
            temperature=temperature,
            log_evidence=log_evidence,
            log_evidence_variance=variance,
            acceptance=trace.acceptance,
            autocorrelation=autocorrelation,
            step=trace.next_step,
        )

    def _adapt_move_count(self, move_count: int, autocorrelation: float, chain_count: int) -> int:
        unbiased = autocorrelation - self.autocorrelation_bias * chain_count**-0.5
        log_decay = math.log(np.clip(unbiased, *self.autocorrelation_range))
        required_count = move_count * math.log(self.target_autocorrelation) / log_decay
        return max(math.ceil(min(required_count, 2 * move_count)), self.min_moves)

    def _pool_with_bridge(
        self, log_evidence: float, variance: float, trace: mcmc.MixtureTrace
    ) -> tuple[float, float]:
        """Pool an estimate with bridge sampling's (Meng and Wong 1996), weighted by precision."""
        is_draw, estimate = ~np.isnan(trace.proposal_log_ratios), log_evidence
        log_ratios = np.where(is_draw, trace.proposal_log_ratios, -np.inf)
        for _ in range(self.bridge_iterations):
            forward = expit(log_ratios - estimate)
            reverse = expit(estimate - trace.state_log_ratios)
            if not (forward.any() and reverse.any()):
                return log_evidence, variance
            # Half steps never overshoot.
            estimate += (math.log(forward[is_draw].mean()) - math.log(reverse.mean())) / 2
        # Summed by chain, since a chain's states include the draws that it accepted.
        errors = forward / forward.sum() - is_draw / is_draw.sum() - reverse / reverse.sum()
        bridge_variance = float(errors.sum(axis=0).var() * errors.shape[1])
        if not 0 < bridge_variance < self.max_bridge_variance:
            return log_evidence, variance
        weight = variance / (variance + bridge_variance)
        return log_evidence + weight * (estimate - log_evidence), weight * bridge_variance


def run_tempering(
    log_base: LogDensity,
    log_ratio: LogDensity,
    positions: FloatArray,
    generator: Generator,
    *,
    is_flat: BoolArray,
    chain_count: int,
    max_moves: int,
    final_move_count: int = 0,
    ess_fraction: float = 0.25,
) -> TemperingStage:
    """Temper samples (n, d) of a base density to the base times a cheap ratio.

    A positive `final_move_count` adds a stage of that chain length at temperature 1.
    """
    tempering, evaluator = Tempering(ess_fraction), mcmc.FunctionEvaluator(log_ratio)
    target = mcmc.TargetDensity(log_base, lambda values: values[:, 0], evaluator)
    stage = tempering.create_stage(evaluator, positions)
    while stage.temperature < 1:
        stage = tempering.advance_stage(stage, target, is_flat, chain_count, max_moves, generator)
    if not final_move_count:
        return stage
    stage = replace(stage, move_count=final_move_count)
    return tempering.advance_stage(stage, target, is_flat, chain_count, final_move_count, generator)


def temper_from_mixture(
    base: StudentMixture,
    log_posterior: LogDensity,
    generator: Generator,
    *,
    is_flat: BoolArray,
    chain_count: int,
    final_move_count: int,
    max_moves: int = 6,
) -> TemperingStage:
    """Temper from a mixture that approximates a cheap posterior, which preserves its modes."""
    return run_tempering(
        base.compute_log_density,
        lambda positions: log_posterior(positions) - base.compute_log_density(positions),
        base.draw_samples(max_moves * chain_count, generator),
        generator,
        is_flat=is_flat,
        chain_count=chain_count,
        max_moves=max_moves,
        final_move_count=final_move_count,
    )


def _resample_by_parity(weights: ImportanceWeights, count: int, generator: Generator) -> IntArray:
    """Draw even chains from even rows and odd chains from odd rows.

    The kernel's two folds then have no common ancestor, which would narrow the posterior.
    """
    folds = [weights.log_weights[parity::2] for parity in (0, 1)]
    if min(fold.max() for fold in folds) == -math.inf:
        return weights.draw_ancestors(generator, count)
    ancestors = [ImportanceWeights(fold).draw_ancestors(generator, count // 2) for fold in folds]
    return (2 * np.column_stack(ancestors) + [0, 1]).ravel()


def _compute_max_correlation(initial: FloatArray, final: FloatArray) -> float:
    initial, final = initial - initial.mean(axis=0), final - final.mean(axis=0)
    scales = initial.std(axis=0) * final.std(axis=0)
    correlations = (initial * final).mean(axis=0) / np.maximum(scales, 1e-300)
    # A constant coordinate means stuck chains; a constant likelihood (last column) does not.
    return 1.0 if (scales[:-1] == 0).any() else float(correlations.max())
