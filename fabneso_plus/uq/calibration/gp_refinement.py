"""The default strategy of active learning: full-metric GPs of the outputs or the log likelihood."""

from dataclasses import dataclass, field, replace

import numpy as np

from fabneso_plus.uq.calibration.active_learning import OUT_OF_RUNS, ActiveLearningState
from fabneso_plus.uq.calibration.confirmation import Confirmation, SurrogateAnswer
from fabneso_plus.uq.calibration.convergence import ConvergenceCriteria, RoundStatistics
from fabneso_plus.uq.calibration.full_metric_gp import KernelParameters
from fabneso_plus.uq.calibration.output_emulator import OutputEmulator
from fabneso_plus.uq.calibration.posterior import Posterior, build_posterior
from fabneso_plus.uq.calibration.problem import CalibrationProblem
from fabneso_plus.uq.calibration.surrogate_posterior import (
    AcquisitionCandidates,
    SurrogatePosterior,
    SurrogateSettings,
)
from fabneso_plus.uq.calibration.trust_region import TrustRegion
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, Severity

# The keys of a row of `history` in summary.json, and the fields of RoundStatistics that they store.
_HISTORY_KEYS = {
    "n_point": "point_count",
    "n_held": "inside_count",
    "n_inside": "validation_count",
    "surprise": "prediction_error",
    "error": "cross_validation_error",
    "uncertainty": "uncertainty",
    "shift": "shift",
    "elsewhere": "unexplored_fraction",
    "correction": "correction",
    "n_rival": "candidate_mode_count",
    "frontier": "boundary_fraction",
}


@dataclass(frozen=True)
class GPModel:
    """Posterior samples (n, d), and the log likelihood `predicted` for each point, or NaN.

    `answer` is set once the emulator has settled. The pending runs are drawn from it.
    """

    samples: FloatArray
    predicted: FloatArray
    kernel_parameters: dict[str, KernelParameters] = field(default_factory=dict)
    rounds: tuple[RoundStatistics, ...] = ()
    answer: SurrogateAnswer | None = None


@dataclass(frozen=True)
class GPRefinement:
    """About half of a batch is targeted at a specific defect, and the rest reduces the variance.

    Attributes:
        candidate_count: The samples of the posterior, and of the exploration density, to rank.
        max_routine_modes: The candidate modes in a batch before the posterior has settled.
        min_variance_points: The points that are still drawn from the answer during a mode search.
    """

    surrogate: SurrogateSettings = field(default_factory=SurrogateSettings)
    criteria: ConvergenceCriteria = field(default_factory=ConvergenceCriteria)
    trust_region: TrustRegion = field(default_factory=TrustRegion)
    confirmation: Confirmation = field(default_factory=Confirmation)
    candidate_count: int = 200
    max_routine_modes: int = 2
    min_variance_points: int = 3

    def refit_model(
        self,
        problem: CalibrationProblem,
        state: ActiveLearningState,
        batch_size: int,
        generator: np.random.Generator,
    ) -> ActiveLearningState:
        model = state.model or GPModel(state.positions[:0], np.full(len(state.positions), np.nan))
        surrogate = self._fit_surrogate(problem, state, model)
        candidates = surrogate.find_candidates(model.samples, generator)
        latest = self.criteria.assess_round(surrogate, candidates, model.predicted, model.samples)
        answer, predicted, batch = model.answer, model.predicted, state.positions[:0]
        if answer:
            correction = self.confirmation.estimate_correction(
                answer, surrogate, problem.is_stochastic
            )
            probes = surrogate.log_likelihoods[len(state.positions) - answer.probe_count :]
            latest = replace(
                latest, correction=correction, probe_count=int(np.isfinite(probes).sum())
            )
        rounds = (*model.rounds, latest)
        stop_reason = self.criteria.get_stop_reason(rounds, problem)
        if answer and stop_reason:
            answer = answer.reweight(surrogate.compute_log_likelihood(answer.positions))
        elif batch_size <= 0:
            answer = surrogate.draw_answer(candidates, generator)
        else:
            batch = self._select_targets(
                problem, surrogate, candidates, rounds, batch_size, generator
            )
            if self.criteria.is_settled(latest):
                answer = surrogate.draw_answer(candidates, generator)
                visited = np.vstack([state.positions, batch])
                probes = self.confirmation.select_batch(answer, visited, batch_size - len(batch))
                batch = np.vstack([batch, probes])
                at_runs = surrogate.compute_log_likelihood(np.vstack([visited, probes]))
                answer = replace(answer, at_runs=at_runs, probe_count=len(probes))
            else:
                batch = self._fill_batch(surrogate, candidates, batch, batch_size)
                answer = None if len(batch) else surrogate.draw_answer(candidates, generator)
        if len(batch):
            predicted = np.append(predicted, surrogate.predict_log_likelihood(batch))
        parameters = surrogate.emulator.kernel_parameters
        model = GPModel(candidates.samples, predicted, parameters, rounds, answer)
        state = replace(state, model=model, prediction_error=latest.prediction_error)
        return replace(state, pending=batch, stop_reason=stop_reason)

    def build_posterior(
        self,
        problem: CalibrationProblem,
        state: ActiveLearningState,
        generator: np.random.Generator,
    ) -> Posterior:
        surrogate, rounds = self._fit_surrogate(problem, state, state.model), state.model.rounds
        answer, emulator = state.model.answer, surrogate.emulator
        if not isinstance(emulator, OutputEmulator):
            emulator = OutputEmulator(problem.likelihood, *surrogate.training_data)
        posterior = build_posterior(
            problem,
            answer.sample,
            lambda rows: emulator.predict_values(answer.positions[rows]),
            generator,
        )
        diagnostics, latest = self.criteria.check_rounds(rounds), rounds[-1]
        if state.stop_reason == "noisy":
            diagnostics = [Diagnostic("steady_posterior", "info", latest.cross_validation_error)]
        elif state.stop_reason == "confirmed" and any(check.is_error for check in diagnostics):
            diagnostics = [Diagnostic("exhaustive_design", "info")]
        if latest.candidate_mode_count:
            severity: Severity = "error" if state.stop_reason == OUT_OF_RUNS else "warning"
            diagnostics.append(
                Diagnostic("unresolved_modes", severity, latest.candidate_mode_count)
            )
        return replace(
            posterior,
            log_evidence=answer.sample.log_total,
            log_evidence_error=answer.log_evidence_error,
            diagnostics=tuple(diagnostics),
            history=tuple({k: getattr(row, v) for k, v in _HISTORY_KEYS.items()} for row in rounds),
        )

    def _fit_surrogate(
        self, problem: CalibrationProblem, state: ActiveLearningState, model: GPModel
    ) -> SurrogatePosterior:
        runs = state.positions, state.predictions
        return SurrogatePosterior(problem, *runs, self.surrogate, model.kernel_parameters)

    def _select_targets(
        self,
        problem: CalibrationProblem,
        surrogate: SurrogatePosterior,
        candidates: AcquisitionCandidates,
        rounds: tuple[RoundStatistics, ...],
        size: int,
        generator: np.random.Generator,
    ) -> FloatArray:
        prior, emulator, visited = problem.prior, surrogate.emulator, surrogate.positions
        half, modes = (size + len(rounds) % 2) // 2, candidates.modes
        if self.criteria.is_inaccurate(rounds[-1]):
            batch = self.trust_region.select_batch(
                problem, *surrogate.training_data, half, generator
            )
        elif isinstance(emulator, OutputEmulator) and self.criteria.should_search_modes(rounds):
            count = max(size - self.min_variance_points, half)
            batch = self.surrogate.mode_search.select_batch(
                emulator, prior, modes, count, generator
            )
        else:
            batch = np.vstack([modes[: self.max_routine_modes], candidates.boundary_samples])[:half]
        return _drop_visited(prior.round_integers(batch), visited)

    def _fill_batch(
        self,
        surrogate: SurrogatePosterior,
        candidates: AcquisitionCandidates,
        batch: FloatArray,
        size: int,
    ) -> FloatArray:
        """Add the positions that most reduce the variance, until `batch` has `size` rows."""
        populations = candidates.samples, candidates.exploration_samples
        pool = np.vstack([rows[: self.candidate_count] for rows in populations])
        visited = np.vstack([surrogate.positions, batch])
        pool = _drop_visited(surrogate.prior.round_integers(pool), visited)
        count = min(size - len(batch), len(pool))
        return (
            np.vstack([batch, pool[surrogate.emulator.select_batch(pool, count)]])
            if count
            else batch
        )


def _drop_visited(candidates: FloatArray, visited: FloatArray) -> FloatArray:
    _, indices = np.unique(np.vstack([visited, candidates]), axis=0, return_index=True)
    return candidates[np.sort(indices[indices >= len(visited)]) - len(visited)]
