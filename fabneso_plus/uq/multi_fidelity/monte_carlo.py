"""Means by the multilevel best linear unbiased estimator, on scrambled Sobol points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, Severity
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.multi_fidelity import blue
from fabneso_plus.uq.multi_fidelity.simulator import FidelitySimulator, LevelRequest
from fabneso_plus.uq.sampling.designs import sample_sobol


@dataclass(frozen=True)
class MonteCarloProblem:
    """`output_names` are by default all. A stochastic solver gets a replica for each sample."""

    simulator: FidelitySimulator
    output_names: Sequence[str] | None = None
    is_stochastic: bool = False


@dataclass(frozen=True)
class GroupSample:
    """A group's successful samples: their `indices`, and outputs (samples, levels, values).

    The outputs of the fidelities outside the group are 0.
    """

    indices: IntArray
    outputs: dict[str, FloatArray]


@dataclass(frozen=True)
class MonteCarloState:
    """The `counts` (groups,) requested so far, and the samples of each group that has any."""

    counts: IntArray
    samples: dict[int, GroupSample]
    shapes: dict[str, tuple[int, ...]]
    is_complete: bool = False


@dataclass(frozen=True)
class MeanEstimate:
    """Statistics of the last fidelity, each in the shape of the output.

    Attributes:
        mean_error: The standard error of `mean`.
        half_width: Of its 95% confidence interval.
        correlations: Of each fidelity with the last in the pilot, shape (levels,).
    """

    mean: FloatArray
    mean_error: FloatArray
    half_width: FloatArray
    std: FloatArray
    correlations: FloatArray


@dataclass(frozen=True)
class MonteCarloResult:
    estimates: dict[str, MeanEstimate]
    pilot_count: int
    diagnostics: tuple[Diagnostic, ...]


@dataclass(frozen=True)
class MultilevelMonteCarlo:
    """An `Algorithm` that grows a pilot of all fidelities, then spends the rest in one round.

    Each group's points interleave independently scrambled Sobol sequences. The standard error is
    a jackknife over these replicates that refits the weights, so it includes their error.

    Attributes:
        max_cost: The budget in runs of the last fidelity, including the pilot.
        max_runs: Limits the runs of very cheap fidelities. It is at least `max_cost` for each.
        replicate_count: The scrambled sequences.
        pilot_growth: The factor by which the pilot grows, while that lowers the expected variance.
        min_group_size: A smaller group is dropped, since its variance could not be estimated.
        max_failure_fraction: With more failed samples, the result is an error.
        max_fee_steps, fee_tolerance: The search for an allocation within this multiple of
            `max_runs`, which is then scaled down.
    """

    max_cost: float
    seed: int = 0
    max_runs: int = 20_000
    replicate_count: int = 16
    pilot_growth: float = 1.5
    min_group_size: int = 8
    max_failure_fraction: float = 0.05
    max_fee_steps: int = 8
    fee_tolerance: float = 1.1

    @staticmethod
    def get_min_pilot_size(level_count: int) -> int:
        return max(2 * level_count + 2, 8)

    def list_requests(
        self, problem: MonteCarloProblem, level_count: int, group: int, start: int, stop: int
    ) -> list[LevelRequest]:
        """Return the runs of a group's samples from `start` to `stop`. Group 0 is the pilot."""
        space, groups = problem.simulator.space, blue.list_groups(level_count)
        length = -(-stop // self.replicate_count)
        sequences = [
            sample_sobol(length, space.dimension, create_generator(self.seed, "group", group, i))
            for i in range(min(self.replicate_count, stop))
        ]
        unit = np.stack(sequences, axis=1).reshape(-1, space.dimension)[start:stop]
        replicas = np.arange(start, stop) * len(groups) + group if problem.is_stochastic else None
        points, levels = space.map_from_unit_cube(unit), np.flatnonzero(groups[group]).tolist()
        return [LevelRequest(level, points, replicas) for level in levels]

    def create_state(self, problem: MonteCarloProblem) -> MonteCarloState:
        groups, costs = self._list_groups(problem)
        size, level_count = int(self.max_cost / costs[0] + 1e-9), groups.shape[1]
        if size < (min_size := self.get_min_pilot_size(level_count)):
            raise MethodError(
                f"max_cost={self.max_cost:g} is below the cost of a pilot of {min_size} samples. "
                f"Give at least {math.ceil(min_size * costs[0])}."
            )
        counts = np.zeros(len(groups), dtype=int)
        state = MonteCarloState(counts, {}, {}, is_complete=level_count == 1)
        pilot_size = size if state.is_complete else min_size
        return self._extend_samples(problem, state, np.array([pilot_size, *counts[1:]]))

    def advance_state(self, problem: MonteCarloProblem, state: MonteCarloState) -> MonteCarloState:
        groups, costs = self._list_groups(problem)
        pilot, level_count = state.samples[0], groups.shape[1]
        covariances = np.array(list(map(blue.estimate_covariance, pilot.outputs.values())))
        precisions = blue.invert_group_covariances(covariances, groups)

        def compute_expected_variance(pilot_count: int) -> float:
            """Include the loss from estimated weights (Lavenberg, Moeller and Welch 1982)."""
            min_counts = np.array([pilot_count, *state.counts[1:]], dtype=float)
            is_allowed = np.ones(len(groups), dtype=bool)
            counts = self._optimise_counts(precisions, groups, costs, min_counts, is_allowed)
            size = pilot_count * len(pilot.indices) / state.counts[0]
            loss = (size - 2) / max(size - level_count - 1, 0.5)
            return float(blue.compute_weights(precisions, counts)[1].sum()) * loss

        size = int(state.counts[0])
        larger = min(math.ceil(size * self.pilot_growth), int(self.max_cost / costs[0]))
        if larger > size and compute_expected_variance(larger) < compute_expected_variance(size):
            return self._extend_samples(problem, state, np.array([larger, *state.counts[1:]]))
        counts = self._allocate_samples(precisions, groups, costs, state.counts)
        return replace(self._extend_samples(problem, state, counts), is_complete=True)

    def is_finished(self, state: MonteCarloState) -> bool:
        return state.is_complete

    def build_result(self, problem: MonteCarloProblem, state: MonteCarloState) -> MonteCarloResult:
        groups = self._list_groups(problem)[0][list(state.samples)]
        samples, estimates = list(state.samples.values()), {}
        replicates = [sample.indices % self.replicate_count for sample in samples]
        for name, shape in state.shapes.items():
            # Subtracting a constant from each fidelity keeps large offsets out of the sums.
            offsets = samples[0].outputs[name].mean(axis=0)
            values = [s.outputs[name] - offsets for s in samples]
            mean, error, degrees = _estimate_with_jackknife(values, groups, replicates)
            squares = _estimate_mean([(v - mean) ** 2 for v in values], groups)
            # The control variates of few samples can make a variance negative.
            variance = np.where(squares > 0, squares, values[0][:, -1].var(axis=0)) + error**2
            covariance = blue.estimate_covariance(samples[0].outputs[name])
            statistics = mean + offsets[-1], error, stdtrit(degrees, 0.975) * error, variance**0.5
            correlations = covariance[-1] / np.sqrt(covariance.diagonal() * covariance[-1, -1])
            fields = [*(s.reshape(shape) for s in statistics), correlations]
            estimates[name] = MeanEstimate(*fields)
        fraction = max(1 - len(s.indices) / state.counts[g] for g, s in state.samples.items())
        severity: Severity = "error" if fraction > self.max_failure_fraction else "warning"
        failures = Diagnostic("failed_samples", severity, fraction, self.max_failure_fraction)
        return MonteCarloResult(estimates, int(state.counts[0]), (failures,) if fraction else ())

    def _list_groups(self, problem: MonteCarloProblem) -> tuple[BoolArray, FloatArray]:
        groups = blue.list_groups(len(problem.simulator.costs))
        return groups, groups @ problem.simulator.costs

    def _optimise_counts(
        self,
        precisions: FloatArray,
        groups: BoolArray,
        costs: FloatArray,
        min_counts: FloatArray,
        is_allowed: BoolArray,
    ) -> FloatArray:
        """Charge each run a rising fee, a Lagrange multiplier, until the runs are few enough."""
        sizes, fee = groups.sum(axis=1), 0.0
        max_runs = max(self.max_runs, groups.shape[1] * self.max_cost)
        for _ in range(self.max_fee_steps):
            budget = self.max_cost + fee * max_runs
            counts = blue.optimise_counts(
                precisions, costs + fee * sizes, min_counts, budget, is_allowed
            )
            if counts @ sizes <= self.fee_tolerance * max_runs:
                break
            fee = 4 * fee or self.max_cost / max_runs / 16
        extra, limits = counts - min_counts, ((costs, self.max_cost), (sizes, max_runs))
        factors = [
            (limit - min_counts @ unit) / max(extra @ unit, 1e-300) for unit, limit in limits
        ]
        return min_counts + np.clip(min(factors), 0, 1) * extra

    def _allocate_samples(
        self, precisions: FloatArray, groups: BoolArray, costs: FloatArray, pilot_counts: IntArray
    ) -> IntArray:
        """Drop the groups that are too small, smallest first, and round the others' counts."""
        is_allowed, min_counts = np.ones(len(costs), dtype=bool), pilot_counts.astype(float)
        while True:
            counts = self._optimise_counts(precisions, groups, costs, min_counts, is_allowed)
            is_small = is_allowed & (counts < self.min_group_size)
            if not is_small.any():
                return np.floor(counts + 1e-9).astype(int)
            is_allowed &= ~is_small | (counts > max(counts[is_small].min(), 0.5))

    def _extend_samples(
        self, problem: MonteCarloProblem, state: MonteCarloState, counts: IntArray
    ) -> MonteCarloState:
        groups, requests = self._list_groups(problem)[0], []
        growing = np.flatnonzero(counts > state.counts).tolist()
        for group in growing:
            limits = int(state.counts[group]), int(counts[group])
            requests += self.list_requests(problem, groups.shape[1], group, *limits)
        results = iter(problem.simulator.evaluate_levels(requests))
        samples, shapes = dict(state.samples), state.shapes
        for group in growing:
            runs = {level: next(results) for level in np.flatnonzero(groups[group])}
            ok = np.logical_and.reduce([level_runs.ok for level_runs in runs.values()])
            if not ok.any():
                continue
            finest = runs[max(runs)].outputs
            shapes = shapes or {k: finest[k].shape[1:] for k in problem.output_names or finest}
            indices, outputs = state.counts[group] + np.flatnonzero(ok), {}
            for name, shape in shapes.items():
                outputs[name] = np.zeros((len(indices), groups.shape[1], math.prod(shape)))
                for level, level_runs in runs.items():
                    outputs[name][:, level] = level_runs.stack_outputs([name])[ok]
            if previous := samples.get(group):
                indices = np.concatenate([previous.indices, indices])
                outputs = {k: np.concatenate([previous.outputs[k], outputs[k]]) for k in shapes}
            samples[group] = GroupSample(indices, outputs)
        success_count = len(samples[0].indices) if 0 in samples else 0
        if success_count < groups.shape[1] + 2:
            raise MethodError(
                f"Only {success_count} of the {counts[0]} pilot samples succeeded at every "
                f"fidelity, and {groups.shape[1] + 2} are needed. runs.csv gives the reasons."
            )
        return replace(state, counts=counts, samples=samples, shapes=shapes)


def _estimate_mean(values: Sequence[FloatArray], groups: BoolArray) -> FloatArray:
    """Combine each group's (samples, levels, values), with weights fitted to the first group."""
    precisions = blue.invert_group_covariances(blue.estimate_covariance(values[0])[None], groups)
    weights = blue.compute_weights(precisions, np.array(list(map(len, values)), dtype=float))[0][0]
    return np.einsum("gl,glv->v", weights, np.array([block.sum(axis=0) for block in values]))


def _estimate_with_jackknife(
    values: Sequence[FloatArray], groups: BoolArray, replicates: Sequence[IntArray]
) -> tuple[FloatArray, FloatArray, int]:
    """Return the mean and its standard error, each (values,), and the degrees of freedom."""
    labels = np.unique(np.concatenate(replicates))
    partial_means = [
        _estimate_mean([v[r != label] for v, r in zip(values, replicates, strict=True)], groups)
        for label in labels
    ]
    error = np.sqrt((len(labels) - 1) * np.var(partial_means, axis=0))
    return _estimate_mean(values, groups), error, len(np.unique(replicates[0])) - 1
