"""The strategy of active learning for any emulator kind, as for discontinuities or uneven noise."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fabneso_plus.uq.calibration.active_learning import ActiveLearningState
from fabneso_plus.uq.calibration.posterior import Posterior, compute_moment_shift
from fabneso_plus.uq.calibration.problem import CalibrationProblem
from fabneso_plus.uq.calibration.tmcmc import sample_emulator_posterior
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, check_upper_limit, has_errors
from fabneso_plus.uq.sampling.designs import select_farthest_points


class ObservationEmulator(NamedTuple):
    """Maps points (n, d) to each output's means, and to the variances of the values (n, values)."""

    predict_means: Callable[[FloatArray], Mapping[str, FloatArray]]
    predict_variances: Callable[[FloatArray], FloatArray]


@dataclass(frozen=True)
class EmulatorModel:
    """The latest round: its emulator, the posterior on that, and the checks of its batch."""

    emulator: ObservationEmulator
    posterior: Posterior
    point_count: int
    checks: tuple[Diagnostic, ...] = ()

    @property
    def relative_variance(self) -> float:
        """The emulator's variance in the posterior, relative to that of the stated errors."""
        return float(self.posterior.details["emulator_widening"] ** 2 - 1)


@dataclass(frozen=True)
class EmulatorRefinement:
    """Spreads each batch over the emulator's posterior, which its variance widens.

    Attributes:
        fit_emulator: Fits an emulator to all the runs that the problem's simulator has made.
        chain_count: The TMCMC chains that sample each posterior.
        max_relative_variance: The limit on the emulator's variance over the errors'. The default
            changes a posterior by about 5%.
        max_shift: The limit on a batch's change of the moments, in standard deviations.
        trimmed_fraction: The posterior mass whose variance is clipped. At a discontinuity the
            variance never falls, but so little mass cannot move the posterior.
    """

    fit_emulator: Callable[[], ObservationEmulator]
    seed: int = 0
    chain_count: int = 1000
    max_relative_variance: float = 0.1
    max_shift: float = 0.25
    trimmed_fraction: float = 0.05

    def refit_model(
        self,
        problem: CalibrationProblem,
        state: ActiveLearningState,
        batch_size: int,
        generator: np.random.Generator,
    ) -> ActiveLearningState:
        emulator, prior, space = self.fit_emulator(), problem.prior, problem.prior.space

        def predict_trimmed_variances(points: FloatArray) -> FloatArray:
            variances = emulator.predict_variances(points)
            return np.minimum(variances, np.quantile(variances, 1 - self.trimmed_fraction, axis=0))

        posterior = sample_emulator_posterior(
            problem, emulator.predict_means, predict_trimmed_variances, self.chain_count, self.seed
        )
        model = EmulatorModel(emulator, posterior, len(state.positions))
        samples = posterior.stack_samples(space.names)
        if state.model:
            model = replace(model, checks=self._check_batch(problem, state, model))
            if (check := model.checks[0]).code == "batch_error":
                state = replace(state, prediction_error=check.value or 0.0)
            if not has_errors(model.checks):
                return replace(state, model=model, stop_reason="confirmed")
        # Half of the batch covers the samples with half of the variance; the rest covers them all.
        variances, batch = emulator.predict_variances(samples).sum(axis=1), samples[:0]
        order = np.argsort(-variances)
        uncertain = order[: 1 + np.searchsorted(np.cumsum(variances[order]), variances.sum() / 2)]
        for pool, size in ((samples[uncertain], batch_size // 2), (samples, batch_size)):
            visited = space.map_to_unit_cube(
                np.vstack([prior.map_to_points(state.positions), batch])
            )
            rows = select_farthest_points(space.map_to_unit_cube(pool), size - len(batch), visited)
            batch = np.vstack([batch, pool[rows]])
        return replace(state, model=model, pending=prior.map_to_positions(batch))

    def build_posterior(
        self,
        problem: CalibrationProblem,
        state: ActiveLearningState,
        generator: np.random.Generator,
    ) -> Posterior:
        posterior, checks = state.model.posterior, state.model.checks
        if state.stop_reason == "confirmed" and (has_errors(checks) or not checks):
            checks = (Diagnostic("exhaustive_design", "info"),)
        return replace(posterior, diagnostics=(*checks, *posterior.diagnostics))

    def _check_batch(
        self, problem: CalibrationProblem, state: ActiveLearningState, model: EmulatorModel
    ) -> tuple[Diagnostic, ...]:
        """Check the latest runs against the previous round, which `state.model` still holds."""
        previous, observations = state.model, problem.likelihood.observations
        rows = previous.point_count + np.flatnonzero(
            ~np.isnan(state.predictions[previous.point_count :, 0])
        )
        if not len(rows):
            return (Diagnostic("validation_count", "error", 0, 1),)
        points, limit = (
            problem.prior.map_to_points(state.positions[rows]),
            self.max_relative_variance,
        )
        means = observations.select_values(previous.emulator.predict_means(points))
        stated = np.concatenate(list(map(previous.posterior.compute_error_variance, observations)))
        # The batch targets the largest variances, so the excess there is allowed for.
        excess = previous.emulator.predict_variances(points) - previous.relative_variance * stated
        squares = (state.predictions[rows] - means) ** 2 / (stated + excess.clip(0) / limit)
        error = squares.sum(axis=1).mean() / min(points.shape[1], len(stated))
        before, after = (
            m.posterior.stack_samples(problem.prior.space.names) for m in (previous, model)
        )
        checks = [
            check_upper_limit("batch_error", error, 2 * max(previous.relative_variance, limit)),
            check_upper_limit("shift", compute_moment_shift(before, after), self.max_shift),
        ]
        # A stochastic solver's own variance never falls, and correctly widens the posterior.
        if not problem.is_stochastic:
            checks.append(check_upper_limit("relative_variance", model.relative_variance, limit))
        return tuple(checks)
