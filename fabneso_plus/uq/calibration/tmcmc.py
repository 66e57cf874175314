"""Transitional Markov chain Monte Carlo (TMCMC) on a solver or on an emulator of it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import logsumexp

from fabneso_plus.uq.calibration.likelihood import Likelihood
from fabneso_plus.uq.calibration.posterior import (
    PREDICTIVE_SAMPLE_COUNT,
    Posterior,
    build_posterior,
)
from fabneso_plus.uq.calibration.problem import (
    CalibrationProblem,
    SolverEvaluator,
    average_replicas,
    require_successful_runs,
)
from fabneso_plus.uq.calibration.weighted_sample import (
    PrecisionCriteria,
    WeightedSample,
    compute_mixture_log_weights,
)
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, check_upper_limit, has_errors
from fabneso_plus.uq.core.observations import Observations
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import FunctionSimulator
from fabneso_plus.uq.sampling.mcmc import TargetDensity
from fabneso_plus.uq.sampling.tempering import Tempering, TemperingStage


@dataclass(frozen=True)
class TmcmcState:
    """The latest `stages`, and the `checks` of their pooled samples once tempering has ended."""

    stages: tuple[TemperingStage, ...]
    history: tuple[dict[str, float], ...] = ()
    checks: tuple[Diagnostic, ...] = ()


@dataclass(frozen=True)
class TransitionalMCMC:
    """An `Algorithm` that tempers to the posterior, then samples it until its checks pass.

    The last stages below temperature 1 are reweighted and pooled with the posterior's, since they
    visit its thin tails far more often. Even and odd chains share no ancestor.

    Attributes:
        prior_samples_per_chain: Sets the size of the initial sample.
        min_step, min_stochastic_step: Limit the step size. A noisy likelihood rejects moves of
            any size, so the second is larger.
        parameters_per_extra_move: Lengthens chains of local moves, whose error accumulates.
        base_max_moves, max_moves_per_parameter: The chain length's limit is linear in d.
        final_length_factor: Multiplies the chain length and its limit in the final stage.
        max_autocorrelation: Of the final chains, unless within `max_standard_errors` of 0.
        pooled_stage_count: The stages below temperature 1 that are pooled.
        tempering: Shorter steps and longer chains than its defaults, which narrow a curved ridge.
        max_final_stages: The limit on the stages at temperature 1.
    """

    seed: int
    chain_count: int = 250
    max_stages: int = 200
    prior_samples_per_chain: int = 3
    min_step: float = 0.02
    min_stochastic_step: float = 0.3
    parameters_per_extra_move: int = 5
    base_max_moves: int = 10
    max_moves_per_parameter: int = 2
    final_length_factor: int = 2
    max_autocorrelation: float = 0.6
    max_standard_errors: float = 2.5
    pooled_stage_count: int = 4
    max_final_stages: int = 8
    precision: PrecisionCriteria = field(default_factory=PrecisionCriteria)
    tempering: Tempering = field(default_factory=lambda: Tempering(0.7, target_autocorrelation=0.1))

    def create_state(self, problem: CalibrationProblem) -> TmcmcState:
        count = self.prior_samples_per_chain * self.chain_count
        positions = problem.prior.draw_samples(count, create_generator(self.seed, "prior"))
        stage = self.tempering.create_stage(_create_evaluator(problem), positions)
        require_successful_runs(stage.values)
        return TmcmcState((stage,))

    def advance_state(self, problem: CalibrationProblem, state: TmcmcState) -> TmcmcState:
        stage, prior, move_count = state.stages[-1], problem.prior, state.stages[-1].move_count
        max_moves = self.base_max_moves + self.max_moves_per_parameter * prior.dimension
        if is_final := stage.temperature == 1:
            move_count *= self.final_length_factor
            max_moves *= self.final_length_factor
        elif stage.step < self.tempering.kernel.max_step:
            extra_moves = prior.dimension // self.parameters_per_extra_move
            move_count = max(move_count, self.tempering.min_moves + extra_moves)
        min_step = self.min_stochastic_step if problem.is_stochastic else self.min_step
        stage = replace(stage, step=max(stage.step, min_step), move_count=move_count)
        evaluator = _create_evaluator(problem)
        target = TargetDensity(prior.compute_log_density, problem.likelihood, evaluator)
        generator = create_generator(self.seed, "stage", stage.index)
        stage = self.tempering.advance_stage(
            stage, target, prior.is_flat, self.chain_count, max_moves, generator
        )
        row = {
            "stage": stage.index,
            "temperature": stage.temperature,
            "moves": len(stage.positions) // stage.chain_count,
            "acceptance": stage.acceptance,
            "memory": stage.autocorrelation,  # A stored key of summary.json.
        }
        stages = (*(earlier for earlier in state.stages if earlier.index), stage)
        stages = stages[-self.pooled_stage_count :] if stage.temperature < 1 else stages
        checks = self._check_stages(problem, stages) if is_final else ()
        return TmcmcState(stages, (*state.history, row), checks)

    def is_finished(self, state: TmcmcState) -> bool:
        final_count = sum(stage.temperature == 1 for stage in state.stages)
        is_exhausted = final_count == self.max_final_stages or len(state.history) == self.max_stages
        return is_exhausted or (bool(state.checks) and not has_errors(state.checks))

    def build_result(self, problem: CalibrationProblem, state: TmcmcState) -> Posterior:
        stage, sample = state.stages[-1], _pool_stages(problem, state.stages)
        values = np.concatenate([pooled.values for pooled in state.stages])
        generator, is_complete = create_generator(self.seed, "posterior"), stage.temperature == 1
        return replace(
            build_posterior(problem, sample, lambda rows: values[rows], generator),
            log_evidence=stage.log_evidence if is_complete else math.nan,
            log_evidence_error=math.sqrt(stage.log_evidence_variance),
            diagnostics=self._check_stages(problem, state.stages)
            if is_complete
            else (Diagnostic("temperature", "error", stage.temperature, 1),),
            details={"stages": stage.index, "effective_samples": sample.effective_size},
            history=state.history,
        )

    def _check_stages(
        self, problem: CalibrationProblem, stages: tuple[TemperingStage, ...]
    ) -> tuple[Diagnostic, ...]:
        limit = max(self.max_autocorrelation, self.max_standard_errors / self.chain_count**0.5)
        autocorrelation, is_noisy = stages[-1].autocorrelation, problem.is_stochastic
        return (
            check_upper_limit("autocorrelation", autocorrelation, limit, is_noisy=is_noisy),
            *self.precision.check_sample(_pool_stages(problem, stages)),
        )


def _pool_stages(problem: CalibrationProblem, stages: tuple[TemperingStage, ...]) -> WeightedSample:
    """Reweight all samples to the last stage's temperature. A group is a chain of one stage."""
    log_likelihoods = np.concatenate([problem.likelihood(stage.values) for stage in stages])
    last, counts = stages[-1], [len(stage.positions) for stage in stages]
    temperatures, own = np.array([(stage.temperature, stage.log_evidence) for stage in stages]).T
    # A stage that missed a narrow mode has too low an evidence, which the last stage reveals.
    steps = np.outer(temperatures - last.temperature, log_likelihoods[-counts[-1] :])
    totals = np.maximum(own, last.log_evidence + logsumexp(steps, axis=1) - math.log(counts[-1]))
    log_densities = list(np.outer(temperatures, log_likelihoods) - totals[:, None])
    log_target = last.temperature * log_likelihoods + np.repeat(own - totals, counts)
    groups = [
        index * last.chain_count + np.arange(count) % last.chain_count
        for index, count in enumerate(counts)
    ]
    return WeightedSample(
        problem.prior.map_to_points(np.concatenate([stage.positions for stage in stages])),
        compute_mixture_log_weights(log_target, log_densities, counts),
        np.concatenate(groups),
        # Each stage's chains start from the previous stage's, and partly repeat their error.
        1 / (1 - min(max(last.autocorrelation, 0.0), 0.9)),
    )


def sample_emulator_posterior(
    problem: CalibrationProblem,
    predict_means: Callable[[FloatArray], Mapping[str, FloatArray]],
    predict_variances: Callable[[FloatArray], FloatArray],
    chain_count: int,
    seed: int,
    max_rounds: int = 3,
    variance_tolerance: float = 0.1,
) -> Posterior:
    """Run TMCMC on an emulator's means, with the errors inflated by its variances (n, values).

    Their correlation is unknown, so all variance is assigned to the directions that constrain
    the parameters. Rounds repeat until the inflation grows by less than `variance_tolerance`.
    """
    space, observations = problem.simulator.space, problem.likelihood.observations
    simulator = FunctionSimulator(space, lambda points, _: predict_means(points))
    likelihood, next_ratio = problem.likelihood, 0.0
    for _ in range(max_rounds):
        emulated, ratio = CalibrationProblem(simulator, likelihood), next_ratio
        posterior = run_algorithm(
            TransitionalMCMC(seed, chain_count, tempering=Tempering()), emulated
        )
        variances = np.concatenate(list(map(posterior.compute_error_variance, observations)))
        points = posterior.stack_samples(space.names)[:PREDICTIVE_SAMPLE_COUNT]
        next_ratio = float((predict_variances(points) / variances).sum(axis=1).mean())
        next_ratio /= min(space.dimension, len(variances))
        if 1 + next_ratio < (1 + variance_tolerance) * (1 + ratio):
            break
        inflated = []
        for observed in observations:
            extra, columns = np.zeros(len(observed.values)), observations.slices[observed.output]
            extra[observed.is_present] = next_ratio * variances[columns]
            std = np.sqrt(observed.discrepancy_std**2 + extra)
            inflated.append(replace(observed, discrepancy_std=std))
        likelihood = Likelihood(Observations(tuple(inflated)), likelihood.smooth_discrepancy)
    widening = (1 + ratio) ** 0.5
    diagnostics = (*posterior.diagnostics, Diagnostic("emulator_widening", "warning", widening))
    details = posterior.details | {"emulator_widening": widening}
    return replace(posterior, diagnostics=diagnostics, details=details)


def _create_evaluator(problem: CalibrationProblem) -> SolverEvaluator:
    # With new replicas at every label the chains are pseudo-marginal, and so exact.
    stride = problem.replica_count if problem.is_stochastic else 0
    return SolverEvaluator(
        problem.simulator,
        problem.replica_count,
        lambda positions, labels: (problem.prior.map_to_points(positions), stride * labels),
        problem.likelihood.observations.extract_predictions,
        lambda positions, labels, predictions: average_replicas(predictions),
    )
