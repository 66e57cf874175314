"""Variational Bayesian Monte Carlo (Acerbi 2018, 2020), through PyVBMC."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fabneso_plus.uq.calibration.active_learning import ActiveLearningCalibration
from fabneso_plus.uq.calibration.gp_refinement import GPRefinement
from fabneso_plus.uq.calibration.output_emulator import OutputEmulator, select_training_rows
from fabneso_plus.uq.calibration.posterior import (
    POSTERIOR_SAMPLE_COUNT,
    Posterior,
    build_posterior,
)
from fabneso_plus.uq.calibration.prior import ScaledPrior
from fabneso_plus.uq.calibration.problem import CalibrationProblem, require_successful_runs
from fabneso_plus.uq.calibration.weighted_sample import (
    WeightedSample,
)
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, Severity
from fabneso_plus.uq.core.random_streams import create_generator


class RecordingTarget:
    """The log posterior, made finite for PyVBMC. It records every run."""

    def __init__(self, problem: CalibrationProblem, max_training_runs: int) -> None:
        self.problem, self._max_training_runs = problem, max_training_runs
        self.positions, self.predictions = problem.aggregate_existing_runs()
        self.existing_count = len(self.positions)
        # PyVBMC needs finite values, so an infeasible point is treated as a failed run.
        self._smooth_prior = ScaledPrior(problem.prior.space.unconstrained_space)

    def __call__(self, positions: FloatArray) -> FloatArray:
        predictions = self.problem.evaluate_positions(positions)
        self.positions = np.vstack([self.positions, positions])
        self.predictions = np.vstack([self.predictions, predictions])
        require_successful_runs(self.predictions, 2)
        values = self.problem.likelihood(predictions)
        if (is_failed := values == -np.inf).any():
            # A penalty value would distort the posterior. A failure region is excluded at the end.
            values[is_failed] = self.fit_emulator().compute_log_likelihood(positions[is_failed])
        return values + self._smooth_prior.compute_log_density(positions)

    def fit_emulator(self) -> OutputEmulator:
        likelihood, predictions = self.problem.likelihood, self.predictions
        rows = select_training_rows(
            self.positions, likelihood(predictions), self._max_training_runs
        )
        return OutputEmulator(likelihood, self.positions[rows], predictions[rows])


@dataclass(frozen=True)
class VbmcState:
    """PyVBMC's own state cannot be stored without pickling, so its whole run is one iteration."""

    posterior: Posterior | None = None


@dataclass(frozen=True)
class Vbmc:
    """Runs PyVBMC, then confirms its posterior with `strategy`, which starts from PyVBMC's runs.

    Attributes:
        max_points: The budget of new points, including those that confirm the posterior.
        max_existing_runs: The limit on the existing runs passed to PyVBMC.
        max_training_runs: The limit on the runs of the emulator that replaces failed runs.
        reserved_fraction: The part of the budget that PyVBMC may not use.
        max_correction: If the confirmed posterior's moments differ from PyVBMC's by more
            standard deviations, it is reported instead.
    """

    max_points: int
    seed: int = 0
    max_existing_runs: int = 100
    max_training_runs: int = 200
    reserved_fraction: float = 0.3
    max_correction: float = 0.1
    strategy: GPRefinement = field(default_factory=GPRefinement)

    def create_state(self, problem: CalibrationProblem) -> VbmcState:
        return VbmcState()

    def advance_state(self, problem: CalibrationProblem, state: VbmcState) -> VbmcState:
        generator = create_generator(self.seed, "vbmc")
        target = RecordingTarget(problem, self.max_training_runs)
        variational, results = self._run_pyvbmc(target, generator)
        draws = variational.sample(POSTERIOR_SAMPLE_COUNT)[0]
        is_feasible = problem.prior.space.is_feasible(problem.prior.map_to_points(draws))
        draws = draws[is_feasible] if is_feasible.any() else draws
        sample = WeightedSample.create_uniform(problem.prior.map_to_points(draws))
        new_count = len(target.positions) - target.existing_count
        refinement = ActiveLearningCalibration(
            self.strategy, self.max_points - new_count, self.seed
        )
        runs = target.positions, target.predictions
        posterior = run_algorithm(replace(refinement, initial_runs=runs), problem)
        confirmed = WeightedSample.create_uniform(
            posterior.stack_samples(problem.prior.space.names)
        )
        shift, diagnostics = confirmed.compute_shift(sample), posterior.diagnostics
        if is_accurate := shift <= self.max_correction:
            emulator = target.fit_emulator()
            posterior = replace(
                build_posterior(
                    problem, sample, lambda rows: emulator.predict_values(draws[rows]), generator
                ),
                log_evidence=posterior.log_evidence,
                log_evidence_error=posterior.log_evidence_error,
                history=posterior.history,
                details=posterior.details,
            )
        severity: Severity = "info" if is_accurate else "warning"
        details = {
            "iterations": int(results["iterations"]),
            "earlier_points": target.existing_count,
            "elbo": float(results["elbo"]),
            "corrected": not is_accurate,
        }
        diagnostics += (Diagnostic("vbmc_correction", severity, shift, self.max_correction),)
        return VbmcState(
            replace(posterior, diagnostics=diagnostics, details=posterior.details | details)
        )

    def is_finished(self, state: VbmcState) -> bool:
        return state.posterior is not None

    def build_result(self, problem: CalibrationProblem, state: VbmcState) -> Posterior:
        assert state.posterior is not None
        return state.posterior

    def _run_pyvbmc(
        self, target: RecordingTarget, generator: np.random.Generator
    ) -> tuple[Any, dict[str, Any]]:
        from pyvbmc import VBMC

        problem, positions = target.problem, target.positions
        (lower, upper), plausible = _compute_bounds(problem.prior)
        values = problem.likelihood(target.predictions) + problem.prior.compute_log_density(
            positions
        )
        values[((positions <= lower) | (positions >= upper)).any(axis=1)] = -np.inf
        rows = select_training_rows(positions, values, self.max_existing_runs)
        start, existing = plausible.mean(axis=0), {}
        if len(rows):
            start = np.clip(positions[values.argmax()], *plausible)
            existing = {"precomputed_evaluations": (positions[rows], values[rows])}
        design_size = count_design_points(problem.prior.dimension)
        options = {
            "max_fun_evals": max(design_size, int((1 - self.reserved_fraction) * self.max_points)),
            "vectorized_target": True,
            "uncertainty_handling": problem.is_stochastic,
            "display": "off",
            "show_tips": False,
            "performance_calibration": "off",
        }
        with warnings.catch_warnings(action="ignore"):
            return VBMC(
                target, start, lower, upper, *plausible, options=options, seed=generator, **existing
            ).optimize()


def count_design_points(dimension: int) -> int:
    """Return the size of PyVBMC's initial design."""
    return 10 * (dimension // 10 + 1)


def _compute_bounds(prior: ScaledPrior) -> tuple[FloatArray, FloatArray]:
    """Return hard and plausible bounds (2, d). PyVBMC rejects a half-bounded parameter."""
    tails = prior.map_from_unit_cube(np.repeat([[0.0], [1.0]], prior.dimension, axis=1))
    is_unbounded = np.isinf(prior.bounds).all(axis=0)
    hard_bounds = np.where(np.isfinite(prior.bounds) | is_unbounded, prior.bounds, tails)
    low, high = prior.plausible_quantiles
    quantiles = np.where(low > 0, low, 0.1 * high), np.where(high < 1, high, 0.9 + 0.1 * low)
    return hard_bounds, prior.map_from_unit_cube(np.array(quantiles))
