"""The Laplace approximation: a Gaussian at the posterior mode, with the curvature there."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import lsq_linear

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.calibration.importance_sampling import (
    AdaptiveImportanceSampling,
    ImportanceState,
)
from fabneso_plus.uq.calibration.map_estimation import MapObjective, MapSearch
from fabneso_plus.uq.calibration.output_emulator import OutputEmulator
from fabneso_plus.uq.calibration.posterior import (
    POSTERIOR_SAMPLE_COUNT,
    Posterior,
    build_posterior,
)
from fabneso_plus.uq.calibration.prior import ScaledPrior
from fabneso_plus.uq.calibration.problem import CalibrationProblem
from fabneso_plus.uq.calibration.weighted_sample import (
    WeightedSample,
)
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, check_upper_limit, has_errors
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.optimization.cma_es import Optimum
from fabneso_plus.uq.optimization.finite_differences import build_stencil, estimate_derivatives
from fabneso_plus.uq.sampling.failure_region import FailureRegionModel
from fabneso_plus.uq.sampling.mixture import StudentMixture


class HessianError(MethodError):
    """Failed runs near the optimum leave an entry of the Hessian undetermined."""


@dataclass(frozen=True)
class QuadraticModel:
    """The negative log posterior about `centre` (d,); `axes` (d, d) factorises its covariance."""

    centre: FloatArray
    value: float
    gradient: FloatArray
    axes: FloatArray
    is_positive_definite: bool
    hessian_error: float

    def __call__(self, positions: FloatArray) -> FloatArray:
        linear_term = (positions - self.centre) @ self.gradient
        return self.value + linear_term + self.compute_distance(positions, self.centre) ** 2 / 2

    @property
    def minimiser(self) -> FloatArray:
        return self.centre - self.axes @ (self.axes.T @ self.gradient)

    def compute_distance(self, positions: FloatArray, origin: FloatArray) -> FloatArray:
        return np.linalg.norm(np.linalg.solve(self.axes, (positions - origin).T), axis=0)

    def minimise_within(self, bounds: FloatArray) -> FloatArray:
        whitening = np.linalg.inv(self.axes)
        return lsq_linear(whitening, whitening @ self.minimiser, bounds, method="bvls").x

    def draw_samples(
        self, prior: ScaledPrior, generator: np.random.Generator
    ) -> tuple[FloatArray, float]:
        """Return samples (n, d) of the Gaussian inside the prior, and its log integral there."""
        normals = generator.standard_normal((2 * POSTERIOR_SAMPLE_COUNT, prior.dimension))
        draws = self.minimiser + normals @ self.axes.T
        is_inside = prior.compute_log_density(draws) > -np.inf
        log_volume = prior.dimension / 2 * math.log(2 * math.pi) + np.linalg.slogdet(self.axes)[1]
        log_integral = (
            log_volume - self(self.minimiser[None])[0] + math.log(is_inside.mean() or math.nan)
        )
        return draws[is_inside][:POSTERIOR_SAMPLE_COUNT], float(log_integral)


@dataclass(frozen=True)
class LaplaceState:
    """The Newton iteration from the best of `optima`, then the `sampling` that checks its result.

    `step_length` is in standard deviations.
    """

    optima: tuple[Optimum, ...]
    position: FloatArray
    axes: FloatArray
    remaining_points: int
    is_noisy: bool
    model: QuadraticModel | None = None
    step_length: float = math.inf
    iteration_count: int = 0
    sampling: ImportanceState | None = None
    correction: float = math.inf
    checks: tuple[Diagnostic, ...] = ()
    is_gaussian: bool = False


@dataclass(frozen=True)
class LaplaceApproximation:
    """Finds the mode, refines it by Newton steps, and checks the Gaussian by importance sampling.

    If the weights would change it, sampling continues until the weighted runs are precise enough
    to replace it. Lengths are in posterior standard deviations.

    Attributes:
        max_points: The budget, at least `count_min_points`.
        max_iterations: The limit on Newton steps, each of which takes a Hessian.
        step_tolerance: The length of a Newton step that ends the iteration.
        difference_steps: The longest of three halving steps, for a smooth and a noisy solver.
        max_scale_change: The factor by which axes may differ from those used for the differences.
        noisy_hessian_error: The relative error of the Hessian above which a solver is noisy.
        min_curvature: A direction with less, like a uniform prior alone, is undetermined.
        validation_count: The points reserved for importance sampling.
        max_correction: The limit on the weights' shift of the Gaussian's moments, plus two
            standard errors.
        max_cost_gap: Another optimum is reported if its cost is within this of the best one's,
        min_separation: and it lies at least this far away.
    """

    max_points: int
    seed: int = 0
    max_iterations: int = 7
    step_tolerance: float = 0.1
    difference_steps: tuple[float, float] = (1.0, 16.0)
    max_scale_change: float = 4.0
    noisy_hessian_error: float = 0.1
    min_curvature: float = 1.0
    validation_count: int = 56
    max_correction: float = 0.1
    max_cost_gap: float = 4.0
    min_separation: float = 6.0
    search: MapSearch = field(default_factory=MapSearch)
    sampler: AdaptiveImportanceSampling = field(default_factory=AdaptiveImportanceSampling)

    def count_min_points(self, dimension: int) -> int:
        """Return the cost of the design, one generation, one Hessian and the validation."""
        search_count = self.search.design_size + self.search.cma_es.population_size
        return search_count + self._count_reserved_points(dimension)

    def create_state(self, problem: CalibrationProblem) -> LaplaceState:
        reserved_count = self._count_reserved_points(problem.prior.dimension)
        objective = MapObjective(problem, self.max_points - reserved_count)
        generator = create_generator(self.seed, "laplace")
        optima = tuple(self.search.find_optima(objective, generator))
        return LaplaceState(
            optima,
            optima[0].position,
            optima[0].axes,
            objective.remaining_points + reserved_count,
            problem.is_stochastic,
        )

    def advance_state(self, problem: CalibrationProblem, state: LaplaceState) -> LaplaceState:
        if state.sampling is None:
            return self._take_newton_step(problem, state)
        assert state.model is not None
        generator = create_generator(self.seed, "sampling", len(state.sampling.proposals))
        sampling = self.sampler.add_runs(problem, state.sampling, state.remaining_points, generator)
        sample = sampling.build_sample(problem)
        # On the same points, most of the Monte Carlo error cancels in the difference.
        gaussian = replace(
            sample, log_weights=sampling.compute_log_weights(-state.model(sampling.positions))
        )
        error = np.sqrt(((sample.influences - gaussian.influences) ** 2).sum(axis=0)).max()
        correction = float(gaussian.compute_shift(sample) + 2 * error)
        draw_count = len(state.model.draw_samples(problem.prior, generator)[0])
        is_usable = draw_count >= POSTERIOR_SAMPLE_COUNT // 10
        if not is_usable or sample.weights.ess < self.validation_count / 4:
            correction = math.inf
        checks: tuple[Diagnostic, ...] = (
            check_upper_limit("gaussian_correction", correction, self.max_correction),
        )
        if has_errors(checks):
            checks = (
                replace(checks[0], severity="warning"),
                *self.sampler.check_runs(problem, sampling),
            )
        # Few weighted runs describe the posterior worse than the Gaussian does.
        is_imprecise = is_usable and sample.weights.ess < self.sampler.precision.min_ess
        state = replace(state, is_gaussian=correction <= self.max_correction or is_imprecise)
        assert state.sampling is not None
        remaining_points = (
            state.remaining_points + len(state.sampling.positions) - len(sampling.positions)
        )
        return replace(
            state,
            sampling=sampling,
            correction=correction,
            checks=checks,
            remaining_points=remaining_points,
        )

    def is_finished(self, state: LaplaceState) -> bool:
        return bool(state.checks) and (not has_errors(state.checks) or state.remaining_points <= 0)

    def build_result(self, problem: CalibrationProblem, state: LaplaceState) -> Posterior:
        prior, model, mode, sampling = problem.prior, state.model, state.position, state.sampling
        assert model is not None
        assert sampling is not None
        generator, sample = create_generator(self.seed, "posterior"), sampling.build_sample(problem)
        ok = ~np.isnan(sampling.predictions[:, 0])
        if state.is_gaussian:
            draws, log_evidence = model.draw_samples(prior, generator)
            rows = np.flatnonzero(ok)[: self.validation_count]
            emulator = OutputEmulator(
                problem.likelihood, sampling.positions[rows], sampling.predictions[rows]
            )
            gaussian = WeightedSample.create_uniform(prior.map_to_points(draws))
            posterior = build_posterior(
                problem, gaussian, lambda rows: emulator.predict_values(draws[rows]), generator
            )
            posterior = replace(posterior, log_evidence=log_evidence)
        else:
            posterior = replace(
                build_posterior(
                    problem, sample, lambda rows: sampling.predictions[rows], generator
                ),
                log_evidence=sample.log_total,
                log_evidence_error=max(1 / sample.weights.ess - 1 / len(ok), 0) ** 0.5,
            )
        other_optima = (
            prior.map_to_named_values(optimum.position)
            for optimum in state.optima[1:]
            if optimum.cost < state.optima[0].cost + self.max_cost_gap
            and model.compute_distance(optimum.position, mode) > self.min_separation
        )
        diagnostics = state.checks
        if other_optimum := next(other_optima, None):
            # The starts that found two modes may have missed others.
            diagnostics += (Diagnostic("other_optimum", "error", details=other_optimum),)
        is_on_bound = np.abs(mode - prior.bounds).min(axis=0) < 1e-3 * np.linalg.norm(
            model.axes, axis=1
        )
        if on_bound := np.array(prior.space.names)[is_on_bound].tolist():
            diagnostics += (Diagnostic("mode_on_bound", "warning", subject=", ".join(on_bound)),)
        if not model.is_positive_definite:
            diagnostics += (Diagnostic("hessian_definiteness", "warning"),)
        first_rows = slice(self.validation_count)
        failure_region = FailureRegionModel().fit(sampling.positions[first_rows], ok[first_rows])
        return replace(
            posterior,
            diagnostics=diagnostics,
            details={
                "optimum": prior.map_to_named_values(mode),
                "other_optimum": other_optimum,
                "on_bound": on_bound,
                "hessian_positive": model.is_positive_definite,
                "hessian_error": model.hessian_error,
                "cut_by_failures": not failure_region.is_empty,
                "departure_from_gaussian": state.correction,
                "corrected": not state.is_gaussian,
            },
            history=tuple(
                {"generation": index, "log_posterior": -cost}
                for index, cost in enumerate(state.optima[0].history, start=1)
            ),
        )

    def _take_newton_step(self, problem: CalibrationProblem, state: LaplaceState) -> LaplaceState:
        objective, position = MapObjective(problem, state.remaining_points), state.position
        steps = self.difference_steps[state.is_noisy] * 0.5 ** np.arange(3)
        model = self._fit_quadratic(objective, position, state.axes, steps)
        target = model.minimise_within(objective.bounds)
        length, dimension = float(model.compute_distance(target, position)), len(position)
        scales = np.linalg.svd(np.linalg.solve(state.axes, model.axes), compute_uv=False)
        is_resolved = scales.min() > 1 / self.max_scale_change
        is_noisy = bool(
            state.is_noisy or (is_resolved and model.hessian_error > self.noisy_hessian_error)
        )
        # No step is short on a noisy solver, or along an undetermined direction.
        is_exact = model.is_positive_definite and not is_noisy
        is_final = length < (self.step_tolerance if is_exact else dimension**0.5)
        is_final &= bool(
            is_resolved and scales.max() < self.max_scale_change and is_noisy == state.is_noisy
        )
        if state.is_noisy and model.hessian_error > 1:
            # Noise would be taken for curvature, and shorten the next differences further.
            axes, is_final = 2 * state.axes, False
        else:
            axes = model.axes
            position = position + (target - position) * min(1.0, 3 * steps[0] / max(length, 1e-300))
        state = LaplaceState(
            state.optima,
            position,
            axes,
            objective.remaining_points,
            is_noisy,
            model,
            length,
            state.iteration_count + 1,
        )
        is_exhausted = state.remaining_points < self._count_reserved_points(dimension)
        if not (is_final or is_exhausted or state.iteration_count == self.max_iterations):
            return state
        optima = [o for o in state.optima if o.cost < state.optima[0].cost + self.max_cost_gap]
        centres = [position, *(optimum.position for optimum in optima)]
        factors = np.array([axes, *(optimum.axes for optimum in optima)])
        weights = np.array([4.0 * len(optima), *[1.0] * len(optima)])
        triangles = np.linalg.qr(factors.mT)[1]
        triangles *= np.sign(np.einsum("kii->ki", triangles))[:, :, None]
        proposal = StudentMixture(weights / weights.sum(), np.array(centres), triangles.mT)
        return replace(state, sampling=self.sampler.create_state(problem, proposal))

    def _count_reserved_points(self, dimension: int) -> int:
        return 1 + 3 * dimension * (dimension + 1) + self.validation_count

    def _fit_quadratic(
        self, objective: MapObjective, position: FloatArray, axes: FloatArray, steps: FloatArray
    ) -> QuadraticModel:
        """Take differences along `axes`, shortened and shifted to stay within the prior."""
        dimension, (lower, upper) = len(position), objective.bounds
        margins = np.minimum(position - lower, upper - position)
        margins = np.maximum(margins, 0.1 * np.linalg.norm(axes, axis=1))
        margins = np.minimum(margins, 0.4 * (upper - lower))
        axes = axes / np.maximum(1, (2 * steps[0] * np.abs(axes) / margins[:, None]).max(axis=0))
        offsets = build_stencil(dimension, steps) @ axes.T
        extents = np.abs(offsets).max(axis=0)
        centre = np.clip(position, lower + extents, upper - extents)
        costs = objective(centre + offsets)
        is_failed = np.isnan(costs)
        if 0 < is_failed.sum() <= objective.remaining_points - self.validation_count:
            # A run that failed at random may succeed at a slightly perturbed point.
            retries = centre + offsets[is_failed] * (1 - 1e-7) + 1e-7 * offsets[-1]
            costs[is_failed] = objective(retries)
        gradient, hessian, hessian_errors = estimate_derivatives(costs, dimension, steps)
        if np.isnan(hessian).any():
            raise HessianError("The solver fails too close to the optimum to estimate a Hessian.")
        inverse = np.linalg.inv(axes)
        curvatures, directions = np.linalg.eigh(inverse.T @ hessian @ inverse)
        new_axes = directions / np.sqrt(np.maximum(curvatures, self.min_curvature))
        weights = (inverse @ new_axes) ** 2
        error = float(np.sqrt(weights.T @ hessian_errors**2 @ weights).max())
        is_definite = bool(curvatures.min() > self.min_curvature)
        return QuadraticModel(centre, costs[0], inverse.T @ gradient, new_axes, is_definite, error)
