"""The posterior implied by an emulator of the runs so far, and the samplers that explore it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from fabneso_plus.uq.calibration.confirmation import SurrogateAnswer
from fabneso_plus.uq.calibration.full_metric_gp import KernelParameters
from fabneso_plus.uq.calibration.log_density_emulator import LogDensityEmulator
from fabneso_plus.uq.calibration.mode_search import ModeSearch
from fabneso_plus.uq.calibration.output_emulator import (
    EmulatorSettings,
    OutputEmulator,
    select_training_rows,
)
from fabneso_plus.uq.calibration.problem import CalibrationProblem
from fabneso_plus.uq.calibration.residual_gp import ResidualFitter
from fabneso_plus.uq.calibration.weighted_sample import (
    WeightedSample,
    compute_mixture_log_weights,
)
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.sampling.failure_region import FailureRegionModel
from fabneso_plus.uq.sampling.mixture import StudentMixture, combine_mixtures, fit_mixture
from fabneso_plus.uq.sampling.tempering import TemperingStage, run_tempering

type LogDensity = Callable[[FloatArray], FloatArray]


@dataclass(frozen=True)
class SurrogateSettings:
    """The tuning parameters of a surrogate posterior. Each pair is (chains, moves).

    Attributes:
        target: The quantity to emulate.
        max_training_runs: The limit on the runs that the emulator is fitted to.
        implausibility_penalty: Subtracted from the log exploration density beyond each plausible
            bound. The posterior ignores those bounds.
        prior_sample_count: The initial population of a search from the prior.
        prior_chains: For each stage of that search.
        exploration_chains: For the exploration density.
        posterior_chains: For the posterior of each round.
        seed_count: The samples of each earlier population that guide the exploration.
        answer_chains: For the answer, and again for its tails.
        tail_width: The tails are sampled at the temperature 1 / (1 + this / sqrt(d)).
    """

    target: Literal["outputs", "log_density"] = "outputs"
    max_training_runs: int = 400
    implausibility_penalty: float = 4.0
    prior_sample_count: int = 2000
    prior_chains: tuple[int, int] = (200, 5)
    exploration_chains: tuple[int, int] = (400, 3)
    posterior_chains: tuple[int, int] = (400, 8)
    seed_count: int = 600
    answer_chains: tuple[int, int] = (800, 8)
    tail_width: float = 3.0
    emulator: EmulatorSettings = field(default_factory=EmulatorSettings)
    residual_fitter: ResidualFitter = field(default_factory=ResidualFitter)
    mode_search: ModeSearch = field(default_factory=ModeSearch)
    failure_model: FailureRegionModel = field(default_factory=FailureRegionModel)


class AcquisitionCandidates(NamedTuple):
    """Positions (n, d) at which a run may be useful.

    Attributes:
        samples: Of the posterior, in random order.
        exploration_samples: Of every region that the emulator cannot yet exclude, likewise.
        modes: Candidates for modes that `samples` lacks.
        boundary_samples: The `samples` at the boundary of the failure region.
    """

    samples: FloatArray
    exploration_samples: FloatArray
    modes: FloatArray
    boundary_samples: FloatArray


class SurrogatePosterior:
    """Fitted to positions (runs, d) and predictions (runs, values), in the order of the runs."""

    def __init__(
        self,
        problem: CalibrationProblem,
        positions: FloatArray,
        predictions: FloatArray,
        settings: SurrogateSettings,
        warm_starts: Mapping[str, KernelParameters],
    ) -> None:
        self.prior, self.positions, self._settings = problem.prior, positions, settings
        self.log_likelihoods = exact = problem.likelihood(predictions)
        self.training_rows = rows = select_training_rows(
            positions, exact, settings.max_training_runs
        )
        self.training_data = positions[rows], predictions[rows]
        emulator_type = OutputEmulator if settings.target == "outputs" else LogDensityEmulator
        self.emulator: OutputEmulator | LogDensityEmulator = emulator_type(
            problem.likelihood, *self.training_data, settings.emulator, warm_starts
        )
        # The later runs lie near the posterior, where the failure boundary matters.
        recent, self._residual_gp = positions[len(positions) // 2 :], None
        self._failure_region = settings.failure_model.fit(positions, exact > -np.inf, recent)
        if not problem.is_stochastic:
            emulated = self.emulator.compute_plugin_log_likelihood(positions[rows])
            residuals = [t.compute_residuals(predictions[rows]) for t in problem.likelihood.terms]
            self._residual_gp = settings.residual_fitter.fit(
                positions[rows], np.hstack(residuals), exact[rows], emulated
            )
        self.compute_log_likelihood = self._restrict(
            lambda x: self.emulator.compute_log_likelihood(x) + self._predict_correction(x)
        )

    def compute_log_density(self, positions: FloatArray) -> FloatArray:
        return self.prior.compute_log_density(positions) + self.compute_log_likelihood(positions)

    def predict_log_likelihood(self, positions: FloatArray) -> FloatArray:
        """Return the log likelihood (n,) expected of runs at positions (n, d)."""
        smooth = self.emulator.compute_plugin_log_likelihood(positions)
        return smooth + self._predict_correction(positions)

    def compute_cross_validation_errors(self) -> FloatArray:
        """Return the leave-one-out error of the log likelihood at each of `training_rows`."""
        errors = self.emulator.cross_validate() - self.log_likelihoods[self.training_rows]
        if self._residual_gp:
            errors[self._residual_gp.rows] = self._residual_gp.errors
        return errors

    def find_candidates(
        self, previous_samples: FloatArray, generator: np.random.Generator
    ) -> AcquisitionCandidates:
        """Explore the emulator, given the previous round's samples (n, d), where n may be 0."""
        exploration = self._sample_exploration_density(previous_samples, generator)
        stage, modes = self._sample_posterior(
            [exploration, previous_samples], self._settings.posterior_chains, generator
        )
        samples, search = generator.permutation(stage.positions), self._settings.mode_search
        if isinstance(self.emulator, OutputEmulator):
            modes = search.select_candidate_modes(self.emulator, self.prior, modes, samples)
        modes = modes[~self._failure_region.contains(modes)]
        boundary = samples[self._failure_region.is_near_boundary(samples)]
        return AcquisitionCandidates(samples, exploration, modes, boundary)

    def draw_answer(
        self, candidates: AcquisitionCandidates, generator: np.random.Generator
    ) -> SurrogateAnswer:
        """Pool samples of the posterior with those of a tempered one, which visit thin tails."""
        chains, populations = self._settings.answer_chains, [candidates.samples]
        temperature = 1 / (1 + self._settings.tail_width / self.prior.dimension**0.5)
        core, _ = self._sample_posterior(populations, chains, generator)
        prior_samples = self.prior.draw_samples(self._settings.seed_count, generator)
        populations += [candidates.exploration_samples, prior_samples]
        tails, _ = self._sample_posterior(populations, chains, generator, temperature)
        positions = self.prior.round_integers(np.vstack([core.positions, tails.positions]))
        values, count = self.compute_log_likelihood(positions), len(core.positions)
        log_densities = [values - core.log_evidence, temperature * values - tails.log_evidence]
        sample = WeightedSample(
            self.prior.map_to_points(positions),
            compute_mixture_log_weights(values, log_densities, [count, count]),
            np.arange(2 * count) % chains[0],
        )
        return SurrogateAnswer(positions, values, sample, core.log_evidence_variance**0.5)

    def _sample_posterior(
        self,
        populations: list[FloatArray],
        chains: tuple[int, int],
        generator: np.random.Generator,
        temperature: float = 1.0,
    ) -> tuple[TemperingStage, FloatArray]:
        """Temper from `populations` and the known modes. Also return the misfit's minima."""
        base, positions = _fit_base_density(populations, generator), self.positions[:0]
        if isinstance(self.emulator, OutputEmulator):
            search = self._settings.mode_search
            minima = search.find_minima(self.emulator, self.prior, generator)
            log_densities = self.compute_log_density(minima.positions)
            if known_modes := search.build_mode_mixture(self.emulator, minima, log_densities):
                base = combine_mixtures(base, known_modes)
            positions = self.prior.round_integers(minima.positions)
        stage = self.prior.sample_posterior(
            lambda x: temperature * self.compute_log_likelihood(x), base, generator, chains
        )
        return stage, positions

    def _sample_exploration_density(
        self, previous_samples: FloatArray, generator: np.random.Generator
    ) -> FloatArray:
        settings, count = self._settings, self._settings.seed_count
        compute_plugin = self._restrict(self.emulator.compute_plugin_log_likelihood)
        plugin = self._temper_from_prior(compute_plugin, generator)
        peak = max(plugin.values.max(), compute_plugin(self.training_data[0]).max())
        lower, upper = self.prior.map_from_unit_cube(self.prior.plausible_quantiles)

        @self._restrict
        def compute_density(positions: FloatArray) -> FloatArray:
            violation_count = ((positions < lower) | (positions > upper)).sum(axis=1)
            penalty = settings.implausibility_penalty * violation_count
            return self.emulator.compute_exploration_density(positions, peak) - penalty

        population = self._temper_from_prior(compute_density, generator).positions
        seeds = np.vstack([plugin.positions[-count:], previous_samples[:count]])
        base, chains = (
            _fit_base_density([population, seeds], generator),
            settings.exploration_chains,
        )
        stage = self.prior.sample_posterior(compute_density, base, generator, chains)
        return generator.permutation(stage.positions)

    def _predict_correction(self, positions: FloatArray) -> FloatArray | float:
        return self._residual_gp.predict_mean(positions) if self._residual_gp else 0.0

    def _restrict(self, log_density: LogDensity) -> LogDensity:
        """Restrict a density to valid integer values outside the failure region."""

        def compute_restricted(positions: FloatArray) -> FloatArray:
            positions = self.prior.round_integers(positions)
            return np.where(
                self._failure_region.contains(positions), -np.inf, log_density(positions)
            )

        return compute_restricted

    def _temper_from_prior(
        self, log_likelihood: LogDensity, generator: np.random.Generator
    ) -> TemperingStage:
        # The successful runs are included, as they may be all that is outside the failure region.
        draws = self.prior.draw_samples(self._settings.prior_sample_count, generator)
        return run_tempering(
            self.prior.compute_log_density,
            log_likelihood,
            np.vstack([draws, self.training_data[0]]),
            generator,
            is_flat=self.prior.is_flat,
            chain_count=self._settings.prior_chains[0],
            max_moves=self._settings.prior_chains[1],
        )


def _fit_base_density(
    populations: list[FloatArray], generator: np.random.Generator
) -> StudentMixture:
    mixtures = [
        fit_mixture(rows, np.ones(len(rows)), generator) for rows in populations if len(rows)
    ]
    return combine_mixtures(*mixtures)
