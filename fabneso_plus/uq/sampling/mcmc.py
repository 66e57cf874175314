"""Transition kernels that advance a population of Markov chains by equally many moves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.sampling.mixture import combine_mixtures, fit_mixture


class Evaluator(Protocol):
    """Asynchronously maps positions (n, d) to rows of values (n, values)."""

    def submit_positions(self, positions: FloatArray, labels: IntArray, depth: int = 0) -> None:
        """Start evaluations. A label identifies and seeds one; `depth` is as for a `Simulator`."""

    def collect_values(self) -> tuple[IntArray, FloatArray]:
        """Wait for one or more evaluations. Return their labels and values."""


class FunctionEvaluator:
    """An `Evaluator` of a cheap function from positions (n, d) to scalars (n,)."""

    def __init__(self, function: Callable[[FloatArray], FloatArray]) -> None:
        self._function = function
        self._pending: list[tuple[FloatArray, IntArray]] = []

    def submit_positions(self, positions: FloatArray, labels: IntArray, depth: int = 0) -> None:
        self._pending.append((positions, labels))

    def collect_values(self) -> tuple[IntArray, FloatArray]:
        positions, labels = map(np.concatenate, zip(*self._pending, strict=True))
        self._pending.clear()
        return labels, self._function(positions)[:, None]


def evaluate_positions(
    evaluator: Evaluator, positions: FloatArray, first_label: int = 0
) -> FloatArray:
    """Evaluate positions (n, d) concurrently, and return their values (n, values) in order."""
    evaluator.submit_positions(positions, first_label + np.arange(len(positions)))
    batches, pending_count = [], len(positions)
    while pending_count:
        batches.append(evaluator.collect_values())
        pending_count -= len(batches[-1][0])
    labels, values = map(np.concatenate, zip(*batches, strict=True))
    return values[np.argsort(labels)]


class TargetDensity(NamedTuple):
    """A prior over positions, times a factor that depends on the values from `evaluator`."""

    log_prior: Callable[[FloatArray], FloatArray]
    log_factor: Callable[[FloatArray], FloatArray]
    evaluator: Evaluator


class Population(NamedTuple):
    """Weighted samples of a target density, from which chains start.

    Attributes:
        positions, values, weights: Shapes (n, d), (n, values) and (n,).
        start_rows: The row at which each chain starts, shape (chains,).
        step: The initial step size.
        first_label: The first of the chains * moves labels that the chains use.
    """

    positions: FloatArray
    values: FloatArray
    weights: FloatArray
    start_rows: IntArray
    step: float
    first_label: int


@dataclass(frozen=True)
class ChainTrace:
    """The positions (moves, chains, d) and values (moves, chains, values) after every move.

    `acceptance` is the fraction of evaluated proposals accepted; `next_step` is adapted to it.
    """

    positions: FloatArray
    values: FloatArray
    acceptance: float
    next_step: float


@dataclass(frozen=True)
class MixtureTrace(ChainTrace):
    """Adds log ratios of the target to the proposal mixture, each of shape (moves, chains).

    They are taken at the states, and at the independent proposals (NaN for local moves).
    """

    state_log_ratios: FloatArray
    proposal_log_ratios: FloatArray


@dataclass(frozen=True)
class ConditionalKernel:
    """Adaptive conditional sampling (Papaioannou et al. 2015), for a uniform prior on [0, 1]^d.

    Its moves in probit space preserve the prior, so unconstrained parameters cost no acceptance.

    Attributes:
        target_acceptance: The acceptance rate to which the step size adapts after every move.
        adaptation_gain: The change in the log step size per unit error in the acceptance rate.
    """

    target_acceptance: float = 0.35
    adaptation_gain: float = 2.0

    def run_chains(
        self, population: Population, target: TargetDensity, move_count: int, generator: Generator
    ) -> ChainTrace:
        """Advance all chains synchronously, with steps scaled along their principal axes."""
        from scipy.special import ndtr, ndtri

        rows, step, states, acceptances = population.start_rows, population.step, [], []
        positions, values = population.positions[rows], population.values[rows]
        normals = ndtri(positions.clip(1e-15, 1 - 1e-15))
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(normals.T)))
        rotated, stds = normals @ axes, np.sqrt(variances.clip(1e-12))
        for move in range(move_count):
            steps = np.minimum(step * stds, 1.0)
            trials = np.sqrt(1 - steps**2) * rotated + steps * generator.normal(size=rotated.shape)
            proposals, label = ndtr(trials @ axes.T), population.first_label + move * len(rows)
            proposed_values = evaluate_positions(target.evaluator, proposals, label)
            log_slice = target.log_factor(values) - generator.standard_exponential(len(rows))
            is_accepted = (target.log_factor(proposed_values) > log_slice)[:, None]
            rotated = np.where(is_accepted, trials, rotated)
            positions = np.where(is_accepted, proposals, positions)
            values = np.where(is_accepted, proposed_values, values)
            states.append((positions, values))
            acceptances.append(is_accepted.mean())
            step *= math.exp(self.adaptation_gain * (acceptances[-1] - self.target_acceptance))
            step = min(step, 1 / stds.min())
        positions, values = map(np.array, zip(*states, strict=True))
        return ChainTrace(positions, values, float(np.mean(acceptances)), step)


@dataclass(frozen=True)
class MixtureKernel:
    """Metropolis-Hastings with proposals that preserve a mixture fitted to the population.

    A proposal is a Crank-Nicolson step within one component, or an independent draw. Each chain
    continues as soon as its evaluation returns. All random numbers are drawn in advance, so the
    result does not depend on the order of completion.

    Attributes:
        independence_probability: Of proposing an independent draw.
        target_acceptance: The acceptance rate of local moves to which the step size adapts.
        adaptation_exponent: The step scales by this power of the rate over its target.
        min_acceptance_ratio: The lower limit of that ratio.
        log_step_std: The standard deviation of the random jitter of the log step size.
        max_step: The upper limit of the step size, reached when the mixture fits the target.
    """

    independence_probability: float = 0.25
    target_acceptance: float = 0.35
    adaptation_exponent: float = 1.5
    min_acceptance_ratio: float = 0.1
    log_step_std: float = 0.5
    max_step: float = 2.0

    def run_chains(
        self, population: Population, target: TargetDensity, move_count: int, generator: Generator
    ) -> MixtureTrace:
        """Advance every chain asynchronously by `move_count` moves."""
        chains = _MixtureChains(self, population, target, move_count, generator)
        ready, pending_count = np.arange(len(population.start_rows)), 0
        evaluation_counts = np.zeros_like(ready)
        while True:
            if len(active := chains.propose_moves(ready)):
                labels = population.first_label + active * move_count + chains.move_indices[active]
                depth = int(evaluation_counts[active].max())
                target.evaluator.submit_positions(chains.proposals[active], labels, depth)
                pending_count += len(active)
            if not pending_count:
                break
            labels, values = target.evaluator.collect_values()
            ready = (labels - population.first_label) // move_count
            chains.resolve_moves(ready, values)
            pending_count -= len(ready)
            evaluation_counts[ready] += 1
        local = chains.is_accepted[~chains.is_independent]
        ratio = local.mean() / self.target_acceptance if local.size else 1.0
        step = population.step * max(ratio, self.min_acceptance_ratio) ** self.adaptation_exponent
        log_totals = np.log(chains.mixture.weights @ chains.mask)
        return MixtureTrace(
            chains.trace_positions,
            chains.trace_values,
            float(chains.is_accepted.sum() / max(int(evaluation_counts.sum()), 1)),
            float(min(step, self.max_step)),
            chains.trace_log_ratios + log_totals,
            np.where(chains.is_independent, chains.proposal_log_ratios + log_totals, np.nan),
        )


class _MixtureChains:
    """The mutable state of one `MixtureKernel.run_chains`. `chains` are arrays of indices."""

    def __init__(
        self,
        kernel: MixtureKernel,
        population: Population,
        target: TargetDensity,
        move_count: int,
        generator: Generator,
    ) -> None:
        positions, values, weights, rows, step, _ = population
        # Chains from even rows use a fit to the odd rows, and vice versa. A proposal fitted to a
        # chain's own start would bias volumes and evidences upwards, by 50% in ten dimensions.
        parity, dimension = np.arange(len(positions)) % 2, positions.shape[1]
        folds = [weights * (parity != fold) for fold in (0, 1)]
        if min(map(np.count_nonzero, folds)) < dimension + 2:
            folds = [weights, weights]
        fits = [fit_mixture(positions, fold, generator) for fold in folds]
        self.mixture = mixture = combine_mixtures(*fits)
        self.mask = np.repeat([0, 1], [len(fit.weights) for fit in fits])[:, None] == parity[rows]

        shape = (move_count, len(rows))
        self.is_independent = generator.random(shape) < kernel.independence_probability
        steps = step * np.exp(kernel.log_step_std * generator.standard_normal(shape))
        self.steps = np.where(self.is_independent, 1.0, np.minimum(1.0, steps))
        self.normals = generator.standard_normal((*shape, dimension))
        dof = mixture.degrees_of_freedom + dimension * ~self.is_independent
        self.chi_squares, self.uniforms = generator.chisquare(dof), generator.random(shape)
        self.log_uniforms = -generator.standard_exponential(shape)

        self.target, self.positions, self.values = target, positions[rows], values[rows]
        self.memberships, log_density = mixture.compute_responsibilities(self.positions, self.mask)
        log_target = target.log_prior(self.positions) + target.log_factor(self.values)
        self.log_ratios = log_target - log_density
        self.proposals, self.log_priors = np.empty_like(self.positions), np.empty(len(rows))
        self.move_indices, self.is_accepted = np.zeros(len(rows), int), np.zeros(shape, bool)
        self.proposal_log_ratios, self.trace_log_ratios = np.full((2, *shape), -np.inf)
        self.trace_positions = np.empty((*shape, dimension))
        self.trace_values = np.empty((*shape, values.shape[1]))

    def propose_moves(self, chains: IntArray) -> IntArray:
        """Return the chains that need an evaluation. Proposals outside the prior need none."""
        active = [chains[:0]]
        while len(chains := chains[self.move_indices[chains] < len(self.steps)]):
            self.proposals[chains] = proposals = self._draw_proposals(chains)
            self.log_priors[chains] = log_priors = self.target.log_prior(proposals)
            is_inside = log_priors > -np.inf
            active.append(chains[is_inside])
            chains = chains[~is_inside]
            self._record_states(chains)
        return np.concatenate(active)

    def resolve_moves(self, chains: IntArray, values: FloatArray) -> None:
        """Accept or reject the chains' proposals, given their values."""
        proposals, mask = self.proposals[chains], self.mask[:, chains]
        memberships, log_density = self.mixture.compute_responsibilities(proposals, mask)
        log_ratios = self.log_priors[chains] + self.target.log_factor(values) - log_density
        index = (self.move_indices[chains], chains)
        accept = log_ratios > self.log_ratios[chains] + self.log_uniforms[index]
        self.proposal_log_ratios[index], self.is_accepted[index] = log_ratios, accept
        moved = chains[accept]
        self.positions[moved], self.values[moved] = proposals[accept], values[accept]
        self.log_ratios[moved] = log_ratios[accept]
        self.memberships[:, moved] = memberships[:, accept]
        self._record_states(chains)

    def _draw_proposals(self, chains: IntArray) -> FloatArray:
        mixture, index = self.mixture, (self.move_indices[chains], chains)
        is_independent, steps = self.is_independent[index], self.steps[index]
        weights, current = mixture.weights[:, None] * self.mask[:, chains], self.positions[chains]
        cumulative = np.where(is_independent, weights, self.memberships[:, chains]).cumsum(axis=0)
        components = (cumulative <= self.uniforms[index] * cumulative[-1]).sum(axis=0)
        squares = np.where(
            is_independent, 0, mixture.compute_squared_distances(components, current)
        )
        scales = steps * np.sqrt((mixture.degrees_of_freedom + squares) / self.chi_squares[index])
        noise = scales[:, None] * mixture.apply_factors(components, self.normals[index])
        centres = mixture.means[components]
        return centres + np.sqrt(1 - steps * steps)[:, None] * (current - centres) + noise

    def _record_states(self, chains: IntArray) -> None:
        index = (self.move_indices[chains], chains)
        self.trace_positions[index] = self.positions[chains]
        self.trace_values[index] = self.values[chains]
        self.trace_log_ratios[index] = self.log_ratios[chains]
        self.move_indices[chains] += 1
