"""Approximate Bayesian computation (ABC) by subset simulation (Chiachio et al. 2014)."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from scipy.special import chndtr

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.calibration.distances import Distance, EuclideanDistance, OutputValues
from fabneso_plus.uq.calibration.posterior import (
    PREDICTIVE_SAMPLE_COUNT,
    GoodnessOfFit,
    Posterior,
    estimate_moment_errors,
    resample_posterior,
)
from fabneso_plus.uq.calibration.problem import SolverEvaluator, require_successful_runs
from fabneso_plus.uq.calibration.regression_adjustment import RegressionAdjustment
from fabneso_plus.uq.calibration.weighted_sample import (
    PrecisionCriteria,
    WeightedSample,
    compute_mixture_log_weights,
)
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, Severity, check_upper_limit, has_errors
from fabneso_plus.uq.core.distributions import Distribution
from fabneso_plus.uq.core.observations import Observations
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs, Simulator
from fabneso_plus.uq.sampling.mcmc import MixtureKernel
from fabneso_plus.uq.sampling.subset_simulation import SubsetLevel, advance_level

# The number of simulated values of each output.
type OutputSizes = dict[str, int]
# Short chains from common ancestors are correlated, which about doubles a moment's variance.
_CHAIN_VARIANCE_FACTOR = 2.0


@dataclass(frozen=True)
class AbcProblem:
    """A simulated measurement: the solver's outputs plus the stated errors.

    Unless `distance` is Euclidean, an output may have another size than its observations.
    """

    simulator: Simulator
    observations: Observations
    distance: Distance
    replica_count: int = 1
    is_stochastic: bool = False

    @cached_property
    def space(self) -> ParameterSpace:
        """The solver's parameters, followed by the inferred noise levels."""
        priors = {
            f"noise_std.{observed.output}": observed.noise_std
            for observed in self.observations
            if isinstance(observed.noise_std, Distribution)
        }
        return self.simulator.space.add_parameters(priors)

    @property
    def is_euclidean(self) -> bool:
        return isinstance(self.distance, EuclideanDistance)

    @property
    def is_adjustable(self) -> bool:
        """Whether regression applies: continuous parameters, and one noisy simulation of each."""
        has_noise = self.observations.noise_variance + self.observations.discrepancy_variance > 0
        is_simple = self.space.names == self.simulator.space.names and self.replica_count == 1
        is_random = bool(has_noise.all()) or self.is_stochastic
        is_continuous = not (self.space.is_integer.any() or self.space.is_constrained)
        return self.is_euclidean and is_simple and is_random and is_continuous

    @property
    def has_likelihood(self) -> bool:
        """Whether a run's chance of acceptance is known: every error is stated and independent."""
        variances = self.observations.noise_variance + self.observations.discrepancy_variance
        is_independent = all(observed.correlation is None for observed in self.observations)
        is_stated = self.space.names == self.simulator.space.names and bool(variances.all())
        return self.is_euclidean and is_independent and is_stated and self.replica_count == 1

    def map_to_runs(self, positions: FloatArray, labels: IntArray) -> tuple[FloatArray, IntArray]:
        """Return the solver's point and first replica index for each unit-cube position."""
        points = self.space.map_from_unit_cube(positions)[:, : self.simulator.space.dimension]
        return points, labels * self.replica_count * self.is_stochastic

    def flatten_outputs(self, runs: Runs) -> OutputValues:
        """Return (runs, values) by output, without the missing values if the sizes agree."""
        outputs = {}
        for observed in self.observations:
            observed.require_output(runs.outputs)
            values = runs.stack_outputs([observed.output])
            if self.is_euclidean or values.shape[1] == len(observed.values):
                values = Observations((observed,)).select_values(runs.outputs)
            outputs[observed.output] = values
        return outputs

    def stack_outputs(self, sizes: OutputSizes, runs: Runs) -> FloatArray:
        if not runs.ok.any():
            return np.full((len(runs), sum(sizes.values())), np.nan)
        return np.hstack(list(self.flatten_outputs(runs).values()))

    def simulate_measurements(
        self,
        sizes: OutputSizes,
        seed: int,
        positions: FloatArray,
        labels: IntArray,
        runs: FloatArray,
    ) -> FloatArray:
        """Reduce runs (n, replicas, values) to rows: a distance, noisy values, exact values."""
        rows = np.full((len(labels), 1 + 2 * runs.shape[2]), np.nan)
        observations, points = self.observations, self.space.map_from_unit_cube(positions)
        data = {name: observations.values[span] for name, span in observations.slices.items()}
        for row, point, label, replicas in zip(rows, points, labels.tolist(), runs, strict=True):
            if len(exact := replicas[~np.isnan(replicas[:, 0])]):
                generator = create_generator(seed, "errors", label)
                noisy = exact + self.draw_errors(point, sizes, len(exact), generator)
                distance = self.distance(_split_outputs(noisy, sizes), data)
                row[:] = np.concatenate([[distance], noisy[0], exact[0]])
        return rows

    def draw_errors(
        self, point: FloatArray, sizes: OutputSizes, count: int, generator: np.random.Generator
    ) -> FloatArray:
        """Return the measurement errors of `count` replicas at `point`, shape (rows, values)."""
        errors = []
        for observed in self.observations:
            # The Euclidean distance averages the replicas into one measurement; others pool them.
            shape = (1 if self.is_euclidean else count, sizes[observed.output])
            noise, is_pointwise = generator.standard_normal(shape), shape[1] == observed.size
            if is_pointwise and observed.correlation is not None:
                noise = noise @ observed.correlation_factor.T
            std, discrepancy = observed.noise_std, observed.select_present(observed.discrepancy_std)
            if isinstance(std, Distribution):
                std = point[self.space.names.index(f"noise_std.{observed.output}")]
            std = observed.select_present(std)
            if not is_pointwise:
                std, discrepancy = np.sqrt(np.mean(std**2)), np.sqrt(np.mean(discrepancy**2))
            errors.append(std * noise + discrepancy * generator.standard_normal(shape))
        return np.hstack(errors)


@dataclass(frozen=True)
class AbcState:
    """The latest `levels`, and the `checks` made at each since the acceptance rate became low."""

    levels: tuple[SubsetLevel, ...]
    sizes: OutputSizes
    history: tuple[dict[str, float], ...] = ()
    checks: tuple[Diagnostic, ...] = ()
    extra_count: int = 0
    is_final: bool = False


@dataclass(frozen=True)
class SubsetABC:
    """An `Algorithm` that lowers the tolerance level by level, until few moves are accepted.

    The remaining tolerance is removed by importance weights where those are known and even enough.
    Otherwise a coverage test measures its effect. A failed check adds levels.

    Attributes:
        sample_count: Per level. The closest 1 / `chain_length` of them start its chains.
        min_step: Of the step size, since simulation noise rejects moves of any size.
        min_acceptance: The rate below which it stops.
        min_adjusted_acceptance: Replaces that under regression, which needs distinct samples.
        max_extra_levels: The limit on the levels that failed checks add.
        pooled_level_count: The levels that are weighted together, besides the extra ones.
        min_ess: The required effective sample size. A last level below it is discarded.
        held_out_fraction: The closest simulations, on which the coverage is tested.
        max_coverage_shift: The limit on the difference of their moments from the other samples',
            less two standard errors.
    """

    seed: int
    sample_count: int = 2000
    chain_length: int = 5
    max_levels: int = 20
    min_step: float = 0.7
    min_acceptance: float = 0.05
    min_adjusted_acceptance: float = 0.15
    min_ess: float = 20
    max_extra_levels: int = 8
    pooled_level_count: int = 2
    held_out_fraction: float = 0.15
    max_coverage_shift: float = 0.15
    precision: PrecisionCriteria = field(default_factory=lambda: PrecisionCriteria(0.1, 0.5))
    kernel: MixtureKernel = field(default_factory=MixtureKernel)
    adjustment: RegressionAdjustment = field(default_factory=RegressionAdjustment)

    def create_state(self, problem: AbcProblem) -> AbcState:
        count, labels = self.sample_count, np.arange(self.sample_count)
        positions = create_generator(self.seed, "prior").random((count, problem.space.dimension))
        points, first_replicas = problem.map_to_runs(positions, labels)
        rows, offsets = np.divmod(np.arange(count * problem.replica_count), problem.replica_count)
        runs = problem.simulator.evaluate_points(points[rows], first_replicas[rows] + offsets)
        require_successful_runs(np.where(runs.ok, 0.0, np.nan)[:, None])
        sizes = {name: values.shape[1] for name, values in problem.flatten_outputs(runs).items()}
        outputs = problem.stack_outputs(sizes, runs).reshape(count, problem.replica_count, -1)
        values = problem.simulate_measurements(sizes, self.seed, positions, labels, outputs)
        return AbcState((SubsetLevel(positions, values, count, count),), sizes)

    def advance_state(self, problem: AbcProblem, state: AbcState) -> AbcState:
        previous = state.levels[-1]
        tolerance = previous.find_next_threshold(1 / self.chain_length)
        if state.checks and state.checks[0].code == "monte_carlo_error":
            tolerance = previous.threshold  # The weights need more samples, not closer ones.
        if tolerance is None:
            return replace(state, is_final=True)
        evaluator = SolverEvaluator(
            problem.simulator,
            problem.replica_count,
            problem.map_to_runs,
            partial(problem.stack_outputs, state.sizes),
            partial(problem.simulate_measurements, state.sizes, self.seed),
        )
        level = replace(previous, step=max(previous.step, self.min_step))
        shape = (self.chain_length, math.ceil(self.sample_count / self.chain_length))
        generator = create_generator(self.seed, "level", level.index)
        level = advance_level(level, tolerance, evaluator, self.kernel, shape, generator)
        row = {"level": level.index, "tolerance": tolerance, "acceptance": level.acceptance}
        state = replace(
            state,
            history=(*state.history, row),
            is_final=not state.checks and level.index == self.max_levels,
        )
        levels = (*state.levels, level)[-self.pooled_level_count - state.extra_count :]
        if not state.checks and level.acceptance >= self._get_min_acceptance(problem):
            return replace(state, levels=levels)
        is_closer = level.index > 1 and tolerance < previous.threshold
        is_stalled = is_closer and _estimate_sample_size(level) < self.min_ess
        levels = state.levels if is_stalled else levels
        state = replace(state, levels=levels, extra_count=state.extra_count + 1)
        checks = self.build_result(problem, state).diagnostics[1:]
        is_final = not has_errors(checks) or state.extra_count > self.max_extra_levels
        is_final |= is_stalled and checks[0].code != "monte_carlo_error"
        return replace(state, checks=checks, is_final=state.is_final or is_final)

    def is_finished(self, state: AbcState) -> bool:
        return state.is_final

    def build_result(self, problem: AbcProblem, state: AbcState) -> Posterior:
        level, generator = state.levels[-1], create_generator(self.seed, "posterior")
        rows = np.flatnonzero(level.scores <= level.threshold)
        if not len(rows):
            raise MethodError("The distance is NaN for every run, so no sample is accepted.")
        values, positions, data = (
            level.values[rows],
            level.positions[rows],
            problem.observations.values,
        )
        (noisy, exact), distance = np.hsplit(values[:, 1:], 2), problem.distance
        p_value = _estimate_p_value(
            distance, state.sizes, generator.permutation(noisy), values[:, 0].min()
        )
        fit, log_evidence, code = GoodnessOfFit(len(data), p_value), level.log_volume, "abc_wide"
        if isinstance(distance, EuclideanDistance):
            log_evidence -= distance.compute_log_ball_volume(level.threshold)
            if problem.is_adjustable and fit.is_good:
                residuals = (exact - data) / distance.scales, (noisy - data) / distance.scales
                positions = self.adjustment.adjust_positions(positions, *residuals, generator)
                code = "abc_adjusted"
        points = problem.space.map_from_unit_cube(positions)
        sample = WeightedSample(
            points, 0.0 * rows, rows % level.chain_count, _CHAIN_VARIANCE_FACTOR
        )
        ess = _estimate_sample_size(level)
        severity: Severity = "error" if ess < self.min_ess else "info"
        checks: tuple[Diagnostic, ...] = (
            self._check_coverage(sample, values[:, 0]),
            Diagnostic("sample_size", severity, ess, self.min_ess),
            Diagnostic(code, "warning", level.threshold),
        )
        if problem.has_likelihood and level.index:
            weighted, pooled_values = _weight_levels(problem, state.levels)
            precision_checks = self.precision.check_sample(weighted)
            if weighted.weights.ess >= self.precision.min_ess * (1 + problem.is_stochastic):
                sample, values, log_evidence = weighted, pooled_values, weighted.log_total
                checks = (*precision_checks, Diagnostic("abc_weighted", "info", level.threshold))
                ess = sample.effective_size
            elif not problem.is_stochastic:
                # Without noise in the solver, only too large a tolerance makes the weights uneven.
                checks = (*precision_checks, checks[0], checks[-1])
        rows = resample_posterior(sample, generator)
        samples = dict(zip(problem.space.names, sample.points[rows].T, strict=True))
        exact = np.hsplit(values[rows[:PREDICTIVE_SAMPLE_COUNT], 1:], 2)[1]
        # The accepted simulations lie too near the data to serve as predictions of it.
        errors = [
            problem.draw_errors(point, state.sizes, 1, generator)[0]
            for point in sample.points[rows[: len(exact)]]
        ]
        return Posterior(
            samples=samples,
            predictions=_split_outputs(exact, state.sizes),
            fits={", ".join(state.sizes): fit},
            moment_errors=estimate_moment_errors(sample, rows, samples),
            measurements=_split_outputs(exact + errors, state.sizes),
            is_pointwise=problem.is_euclidean,
            log_evidence=log_evidence,
            log_evidence_error=math.sqrt(level.log_volume_variance),
            diagnostics=(self._check_termination(problem, state), *checks),
            details={"tolerance": level.threshold, "levels": level.index, "effective_samples": ess},
            history=state.history,
        )

    def _check_coverage(self, sample: WeightedSample, distances: FloatArray) -> Diagnostic:
        """Hold out the simulations closest to the data, whose true parameters are known.

        If the tolerance is small enough, those parameters are distributed like the other samples
        (Prangle et al. 2014). Intervals that are too wide cover too many of them.
        """
        is_held_out = distances <= np.quantile(distances, self.held_out_fraction)
        is_other = ~is_held_out | is_held_out.all()
        held_out, rest = (
            sample.reweight(np.where(m, 0.0, -np.inf)) for m in (is_held_out, is_other)
        )
        size = _count_distinct(np.column_stack([sample.points, distances])[is_held_out])
        shifts = np.abs(held_out.moments - rest.moments) / sample.moments[1]
        shift = max((shifts - 2 / np.sqrt([[size], [2 * size]])).max(), 0.0)
        lower, upper = np.quantile(sample.points[is_other], [0.05, 0.95], axis=0)
        coverage = ((sample.points >= lower) & (sample.points <= upper))[is_held_out].mean()
        return check_upper_limit("abc_coverage", shift, self.max_coverage_shift, coverage=coverage)

    def _get_min_acceptance(self, problem: AbcProblem) -> float:
        return self.min_adjusted_acceptance if problem.is_adjustable else self.min_acceptance

    def _check_termination(self, problem: AbcProblem, state: AbcState) -> Diagnostic:
        level, limit = state.levels[-1], self._get_min_acceptance(problem)
        rate = state.history[-1]["acceptance"] if state.history else level.acceptance
        check = check_upper_limit("abc_acceptance", rate, limit, level_count=len(state.history))
        # Below the level limit, it may also have stopped because no distance was smaller.
        return (
            check
            if level.index == self.max_levels and not state.checks
            else replace(check, severity="info")
        )


def _weight_levels(
    problem: AbcProblem, levels: tuple[SubsetLevel, ...]
) -> tuple[WeightedSample, FloatArray]:
    """Weight each run by its likelihood over its chance of acceptance. Also return their values."""
    levels = tuple(level for level in levels if level.index)
    values, data = np.vstack([level.values for level in levels]), problem.observations.values
    scales, counts = (
        EuclideanDistance(problem.observations).scales,
        [len(level.values) for level in levels],
    )
    squares = (((values[:, -len(data) :] - data) / scales) ** 2).sum(axis=1)
    log_likelihoods = -squares / 2 - np.log(scales * math.sqrt(2 * math.pi)).sum()
    # The limits avoid arguments at which chndtr is slow, undefined or zero.
    log_densities = [
        np.log(
            np.nan_to_num(
                chndtr(level.threshold**2, len(data), squares.clip(0, 1e6)), nan=1.0
            ).clip(1e-300)
        )
        - level.log_volume
        for level in levels
    ]
    sample = WeightedSample(
        problem.space.map_from_unit_cube(np.vstack([level.positions for level in levels])),
        compute_mixture_log_weights(log_likelihoods, log_densities, counts),
        np.arange(len(values)) % levels[-1].chain_count,
        _CHAIN_VARIANCE_FACTOR,
    )
    return sample, values


def _estimate_sample_size(level: SubsetLevel) -> float:
    """Bound the effective sample size by the chain means, and by the duplicates."""
    chains = np.arange(len(level.positions)) % level.chain_count
    sample = WeightedSample(level.positions, 0.0 * chains, chains)
    return min(sample.effective_size, _count_distinct(level.positions))


def _count_distinct(rows: FloatArray) -> float:
    """Return the effective number of distinct rows, given how often each repeats."""
    counts = np.unique(rows, axis=0, return_counts=True)[1]
    return float(len(rows) ** 2 / (counts @ counts))


def _split_outputs(values: FloatArray, sizes: OutputSizes) -> dict[str, FloatArray]:
    blocks = np.split(values, np.cumsum(list(sizes.values()))[:-1], axis=-1)
    return dict(zip(sizes, blocks, strict=True))


def _estimate_p_value(
    distance: Distance, sizes: OutputSizes, simulations: FloatArray, min_distance: float
) -> float:
    """Return how often two simulations are as far apart as the closest one is from the data."""
    rows = np.sort(np.unique(simulations, axis=0, return_index=True)[1])[:PREDICTIVE_SAMPLE_COUNT]
    distances = [
        distance(_split_outputs(first[None], sizes), _split_outputs(second, sizes))
        for first, second in pairwise(simulations[rows])
    ]
    return float(np.mean(np.array(distances) >= min_distance)) if distances else 1.0
