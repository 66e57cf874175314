"""An iterative ensemble smoother for many unknowns.

It works in latent variables whose prior is exactly standard normal, so the prior covariance is
never estimated and needs no localization. Each round draws an ensemble from the current Gaussian
posterior, refits a linear model of the solver, and conditions the prior on the data again. The
model's leave-one-out errors are added to the noise, which tempers the early rounds and prevents
ensemble collapse.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtr

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.calibration.likelihood import Likelihood
from fabneso_plus.uq.calibration.linearization import (
    EnsembleRegression,
    LinearModel,
    LinearPosterior,
)
from fabneso_plus.uq.calibration.posterior import (
    POSTERIOR_SAMPLE_COUNT,
    Posterior,
    build_posterior,
)
from fabneso_plus.uq.calibration.problem import CalibrationProblem, require_successful_runs
from fabneso_plus.uq.calibration.weighted_sample import WeightedSample
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, check_upper_limit
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator


@dataclass(frozen=True)
class SmootherState:
    """The successful runs so far, and the posterior that they give.

    Attributes:
        latents: Shape (runs, parameters).
        residuals: Predictions minus data, whitened by the stated noise: (runs, values).
        rounds: The round of each run, from 0.
    """

    latents: FloatArray
    residuals: FloatArray
    rounds: IntArray
    posterior: LinearPosterior | None = None
    history: tuple[dict[str, float], ...] = ()


@dataclass(frozen=True)
class EnsembleSmoother:
    """Spends `max_points` in `round_count` equal ensembles.

    Attributes:
        min_ensemble_size: The successful points that a round needs in order to be used.
        max_training_runs: The regression uses the latest runs only, as its cost is cubic in them.
        smoothing_powers: The candidates for the number of times that the prior's Cholesky factor
            smooths the regression's slopes. Higher ones suit outputs that average over a field.
        noise_iteration_count: Expectation-maximisation steps for inferred noise or discrepancy.
        max_shift: The limit on the last round's change of the mean, as the root mean square over
            the parameters in posterior standard deviations.
        max_linearization_error: The limit on the linear model's root-mean-square error at the
            last ensemble, in noise standard deviations. Above `warning_error` it is a warning.
        max_sample_values: Bounds the posterior's samples times its parameters.
    """

    max_points: int
    seed: int = 0
    round_count: int = 5
    regression: EnsembleRegression = field(default_factory=EnsembleRegression)
    min_ensemble_size: int = 4
    max_training_runs: int = 1000
    smoothing_powers: tuple[int, ...] = (0, 1, 2)
    noise_iteration_count: int = 20
    max_shift: float = 0.75
    max_linearization_error: float = 5.0
    warning_error: float = 2.0
    max_sample_values: int = 2_000_000

    def create_state(self, problem: CalibrationProblem) -> SmootherState:
        value_count = len(problem.likelihood.observations.values)
        latents = np.empty((0, problem.prior.dimension))
        return SmootherState(latents, np.empty((0, value_count)), np.empty(0, dtype=int))

    def advance_state(self, problem: CalibrationProblem, state: SmootherState) -> SmootherState:
        index, space = len(state.history), problem.prior.space
        size = (self.max_points + index) // self.round_count
        generator = create_generator(self.seed, "smoother", str(index))
        latents = _draw_feasible(space, state.posterior, size, generator)[:, : space.dimension]
        positions = problem.prior.map_to_positions(_map_to_points(space, latents))
        predictions = problem.evaluate_positions(positions)
        if state.posterior is None:
            require_successful_runs(predictions, self.min_ensemble_size)
        ok = ~np.isnan(predictions[:, 0])
        row: dict[str, float] = {"round": index + 1, "points": size, "failed": int((~ok).sum())}
        if ok.sum() < self.min_ensemble_size:
            row |= {"shift": math.inf, "linearization_error": math.inf}
            return replace(state, history=(*state.history, row))
        residuals = [term.compute_residuals(predictions[ok]) for term in problem.likelihood.terms]
        recent = slice(-max(self.max_training_runs, int(ok.sum())), None)
        state = replace(
            state,
            latents=np.vstack([state.latents, latents[ok]])[recent],
            residuals=np.vstack([state.residuals, np.hstack(residuals)])[recent],
            rounds=np.append(state.rounds, np.full(ok.sum(), index))[recent],
        )
        model = self._fit_model(space, state)
        posterior, error = self._condition_prior(problem.likelihood, model, generator)
        shift = _compute_shift(space, state.posterior, posterior, generator)
        row |= {"shift": shift, "linearization_error": error}
        return replace(state, posterior=posterior, history=(*state.history, row))

    def is_finished(self, state: SmootherState) -> bool:
        return len(state.history) == self.round_count

    def build_result(self, problem: CalibrationProblem, state: SmootherState) -> Posterior:
        gaussian = state.posterior
        assert gaussian is not None
        space, generator = problem.prior.space, create_generator(self.seed, "posterior")
        count = min(POSTERIOR_SAMPLE_COUNT, max(self.max_sample_values // space.dimension, 1000))
        draws = _draw_feasible(space, gaussian, count, generator)

        def predict_rows(rows: IntArray) -> FloatArray:
            residuals, terms = gaussian.predict_residuals(draws[rows]), problem.likelihood.terms
            return np.hstack([t.reconstruct_predictions(residuals[:, t.columns]) for t in terms])

        sample = WeightedSample.create_uniform(_map_to_points(space, draws[:, : space.dimension]))
        posterior = build_posterior(problem, sample, predict_rows, generator)
        diagnostics = self._check_convergence(state.history[-1])
        details = {"includes_failure_region": True}
        return replace(posterior, diagnostics=diagnostics, details=details, history=state.history)

    def _check_convergence(self, row: dict[str, float]) -> tuple[Diagnostic, ...]:
        if math.isinf(row["shift"]):
            successes = row["points"] - row["failed"]
            return (Diagnostic("ensemble_failed", "error", successes, self.min_ensemble_size),)
        error = row["linearization_error"]
        diagnostics = [
            check_upper_limit("ensemble_shift", row["shift"], self.max_shift),
            check_upper_limit("linearization_error", error, self.max_linearization_error),
        ]
        if self.warning_error < error <= self.max_linearization_error:
            diagnostics.append(
                Diagnostic("inflated_posterior", "warning", error, self.warning_error)
            )
        return tuple(diagnostics)

    def _fit_model(self, space: ParameterSpace, state: SmootherState) -> LinearModel:
        factors = _list_prior_factors(space)
        powers = self.smoothing_powers if factors else (0,)
        features = [_apply_factors(factors, state.latents, range(power)) for power in powers]
        ages = state.rounds.max() - state.rounds
        index, weights, duals, errors = self.regression.fit_model(features, state.residuals, ages)
        centred = features[index] - features[index].mean(axis=0)
        gradients = _apply_factors(factors, centred, range(powers[index], 0, -1))
        basis, triangle = np.linalg.qr(gradients.T)
        slopes = triangle @ duals
        offset = weights @ (state.residuals - state.latents @ basis @ slopes)
        return LinearModel(offset, basis, slopes, errors)

    def _condition_prior(
        self, likelihood: Likelihood, model: LinearModel, generator: np.random.Generator
    ) -> tuple[LinearPosterior, float]:
        """Return the posterior, and the model's root-mean-square error in units of the noise."""
        rows, residuals = np.vstack([model.offset, model.loadings]), model.offset[None]
        normals = generator.standard_normal((20, len(model.basis) + len(model.errors)))
        if likelihood.has_unknowns:
            residuals = model.offset + normals[:, : len(rows) - 1] @ model.loadings
        previous = None
        for _ in range(self.noise_iteration_count):
            terms = likelihood.terms
            joints = (t.error_model.compute_log_joint(residuals[:, t.columns]) for t in terms)
            if (nodes := [int(joint.mean(axis=0).argmax()) for joint in joints]) == previous:
                break
            blocks = [
                [term.error_model.standardise_residual(row, node) for row in rows[:, term.columns]]
                for term, node in zip(terms, nodes, strict=True)
            ]
            scaled, previous = np.hstack(blocks), nodes
            posterior = LinearPosterior.from_model(model, scaled[0], scaled[1:])
            residuals = posterior.predict_residuals(posterior.transform_normals(normals))
        error_variances = np.sum(scaled[-len(model.errors) :] ** 2, axis=0)
        return posterior, float(np.sqrt(error_variances.mean()))


def _map_to_points(space: ParameterSpace, latents: FloatArray) -> FloatArray:
    return space.unconstrained_space.map_from_unit_cube(ndtr(latents))


def _draw_feasible(
    space: ParameterSpace,
    posterior: LinearPosterior | None,
    count: int,
    generator: np.random.Generator,
) -> FloatArray:
    """Return `count` draws of the posterior, or else the prior, that satisfy the constraints."""
    width = len(posterior.mean) if posterior else space.dimension
    draws = np.empty((0, width))
    for _ in range(5000):
        normals = generator.standard_normal((count, width))
        batch = posterior.transform_normals(normals) if posterior else normals
        if space.is_constrained:
            batch = batch[space.is_feasible(_map_to_points(space, batch[:, : space.dimension]))]
        if len(draws := np.vstack([draws, batch])) >= count:
            return draws[:count]
    raise MethodError("The data favour parameter values that the constraints exclude.")


def _list_prior_factors(space: ParameterSpace) -> list[tuple[IntArray, FloatArray]]:
    """Return each random field's columns and Cholesky factor, scaled to a norm of about 1."""
    factors, starts = [], {item.start for item in space.fields}
    for mixture in space.dependences:
        if len(mixture.weights) == 1 and mixture.columns[0] in starts:
            factor = mixture.cholesky_factors[0]
            # The constant field is close to the leading eigenvector of a positive correlation.
            norm = np.linalg.norm(factor.sum(axis=0)) / math.sqrt(len(factor))
            factors.append((mixture.columns, factor / max(norm, 1.0)))
    return factors


def _apply_factors(
    factors: list[tuple[IntArray, FloatArray]], rows: FloatArray, steps: range
) -> FloatArray:
    """Multiply rows by the transposed factor at each even step, and by the factor at each odd."""
    rows = rows.copy()
    for columns, factor in factors:
        for step in steps:
            rows[:, columns] = rows[:, columns] @ (factor if step % 2 else factor.T)
    return rows


def _compute_shift(
    space: ParameterSpace,
    before: LinearPosterior | None,
    after: LinearPosterior,
    generator: np.random.Generator,
) -> float:
    """Return the root-mean-square change of the parameters' medians, in standard deviations."""
    draws = after.transform_normals(generator.standard_normal((200, len(after.mean))))
    means = [
        item.mean[: space.dimension] if item else np.zeros(space.dimension)
        for item in (before, after)
    ]
    points = _map_to_points(space, np.vstack([*means, draws[:, : space.dimension]]))
    stds = np.maximum(points[2:].std(axis=0), np.where(space.is_integer, 1.0, 1e-300))
    return float(np.sqrt(np.mean(((points[0] - points[1]) / stds) ** 2)))
