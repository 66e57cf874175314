"""The result of every calibration method, and its posterior predictive check."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from fabneso_plus.uq.calibration.likelihood import LikelihoodTerm
from fabneso_plus.uq.calibration.problem import CalibrationProblem
from fabneso_plus.uq.calibration.weighted_sample import (
    WeightedSample,
)
from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.diagnostics import Diagnostic, check_upper_limit, has_errors
from fabneso_plus.uq.core.emulator import iterate_blocks
from fabneso_plus.uq.core.observations import ObservedOutput
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.sampling.mixture import fit_mixture

# The sizes of a result: the samples, and the leading ones whose predictions are stored.
POSTERIOR_SAMPLE_COUNT = 4000
PREDICTIVE_SAMPLE_COUNT = 200
# The samples double, at most this often, until their moments are this close to the weighted ones.
_MAX_DOUBLINGS, _MAX_RESAMPLING_SHIFT = 4, 0.05


@dataclass(frozen=True)
class GoodnessOfFit:
    """The agreement of the posterior predictions with one output's data.

    Attributes:
        p_value: The probability of residuals as large under the stated error model.
        chi_square: The minimum sum of squared standardised residuals; about `value_count` if good.
        serial_correlation: Between neighbouring standardised residuals; about 0 if good.
        min_p_value: The significance level of the chi-square test.
        max_serial_score: The limit on `serial_correlation`, in standard errors.
        negligible_chi_square: Smaller residuals, as of noise-free data, may be correlated.
    """

    value_count: int
    p_value: float
    chi_square: float = math.nan
    serial_correlation: float = math.nan
    min_p_value: float = 1e-3
    max_serial_score: float = 4.0
    negligible_chi_square: float = 4.0

    def check_residuals(self, output: str | None = None) -> Diagnostic:
        """Test their size, then their correlation, which inferred noise cannot absorb."""
        limit = self.max_serial_score / math.sqrt(self.value_count)
        is_large = self.p_value < self.min_p_value
        is_correlated = self.serial_correlation > limit
        if not is_large and is_correlated and self.chi_square > self.negligible_chi_square:
            return check_upper_limit("residual_correlation", self.serial_correlation, limit, output)
        return Diagnostic(
            "fit_p_value", "error" if is_large else "info", self.p_value, self.min_p_value, output
        )

    @property
    def is_good(self) -> bool:
        return not self.check_residuals().is_error


@dataclass(frozen=True)
class Posterior:
    """Equally weighted samples in random order, with their diagnostics.

    Attributes:
        samples: Shape (samples,) for each parameter, then for each inferred error parameter.
        predictions: For each output, at the leading samples: (samples, values).
        moment_errors: For each name in `samples`, the Monte Carlo errors of its mean and std.
        measurements: `predictions` plus random errors: the posterior predictive distribution.
        is_pointwise: Whether each predicted value corresponds to one observed value.
        diagnostics: The method's convergence checks. Those of the model's fit are in `fits`.
        details: Method-specific entries of the summary.
        history: One row for each round, stage or level.
    """

    samples: dict[str, FloatArray]
    predictions: dict[str, FloatArray]
    fits: dict[str, GoodnessOfFit]
    moment_errors: dict[str, FloatArray]
    measurements: dict[str, FloatArray]
    is_pointwise: bool = True
    log_evidence: float = math.nan
    log_evidence_error: float = math.nan
    diagnostics: tuple[Diagnostic, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    history: tuple[dict[str, float], ...] = ()

    @property
    def converged(self) -> bool:
        return not has_errors(self.diagnostics)

    @property
    def fits_data(self) -> bool:
        return all(fit.is_good for fit in self.fits.values())

    def stack_samples(self, names: Sequence[str]) -> FloatArray:
        """Return the samples of the named parameters, shape (samples, names)."""
        return np.column_stack([self.samples[name] for name in names])

    def compute_error_variance(self, observed: ObservedOutput) -> FloatArray:
        """Return the stated or inferred error variance of one output, shape (present values,)."""
        inferred_std = self.samples.get(f"noise_std.{observed.output}")
        noise = observed.noise_variance if inferred_std is None else np.mean(inferred_std**2)
        return noise + observed.select_present(observed.discrepancy_std) ** 2


def resample_posterior(sample: WeightedSample, generator: np.random.Generator) -> IntArray:
    """Return equally weighted rows: enough of them to represent a thin tail."""
    if (sample.log_weights == sample.log_weights[0]).all():
        return generator.permutation(len(sample.points))
    count = max(POSTERIOR_SAMPLE_COUNT, int(sample.weights.ess) // 10)
    for doubling in range(_MAX_DOUBLINGS + 1):
        rows = sample.draw_rows(count << doubling, generator)
        resampled = WeightedSample.create_uniform(sample.points[rows])
        if sample.compute_shift(resampled) < _MAX_RESAMPLING_SHIFT:
            break
    return rows


def estimate_moment_errors(
    sample: WeightedSample, rows: IntArray, samples: dict[str, FloatArray]
) -> dict[str, FloatArray]:
    """Return the errors (2,) of `samples`: the `rows` of `sample`, then further columns."""
    points = np.column_stack(list(samples.values()))
    resampled = replace(sample, points=points, log_weights=0.0 * rows, groups=sample.groups[rows])
    errors, dimension = resampled.errors * resampled.moments[1], sample.points.shape[1]
    offsets = resampled.moments[:, :dimension] - sample.moments
    errors[:, :dimension] = np.hypot(sample.errors * sample.moments[1], offsets)
    return dict(zip(samples, errors.T, strict=True))


def build_posterior(
    problem: CalibrationProblem,
    sample: WeightedSample,
    predict_rows: Callable[[IntArray], FloatArray],
    generator: np.random.Generator,
) -> Posterior:
    """Resample, and add predictions and error parameters.

    `predict_rows` maps row indices of `sample` to predictions (rows, values).
    """
    terms, rows = problem.likelihood.terms, resample_posterior(sample, generator)
    samples = dict(zip(problem.prior.space.names, sample.points[rows].T, strict=True))
    predictions = predict_rows(rows[:PREDICTIVE_SAMPLE_COUNT])
    for term in terms:
        if (model := term.error_model).unknowns:
            width = max(len(model.noise), predictions.shape[1])
            nodes = [
                model.draw_nodes(term.compute_residuals(predict_rows(rows[block])), generator)
                for block in iterate_blocks(len(rows), width, block_size=1 << 21)
            ]
            for name, grid in model.unknowns.items():
                # Each node of the geometric grid stands for a cell, over which its draws spread.
                first, second = np.unique(grid)[:2]
                jitter = (second / first) ** generator.uniform(-0.5, 0.5, len(rows))
                samples[name] = grid[np.concatenate(nodes)] * jitter
    return Posterior(
        samples=samples,
        predictions={term.output: predictions[:, term.columns] for term in terms},
        fits={term.output: _assess_fit(term, predictions, generator) for term in terms},
        moment_errors=estimate_moment_errors(sample, rows, samples),
        measurements={t.output: _draw_measurements(t, predictions, generator) for t in terms},
    )


def _draw_measurements(
    term: LikelihoodTerm, predictions: FloatArray, generator: np.random.Generator
) -> FloatArray:
    residuals, model = term.compute_residuals(predictions), term.error_model
    errors = [
        model.standardise_residual(generator.standard_normal(len(term.values)), node, power=0.5)
        for node in model.draw_nodes(residuals, generator).tolist()
    ]
    return term.reconstruct_predictions(residuals + errors)


def _assess_fit(
    term: LikelihoodTerm, predictions: FloatArray, generator: np.random.Generator
) -> GoodnessOfFit:
    """Apply the posterior predictive check of Gelman, Meng and Stern (1996) to chi-square."""
    residuals, model = term.compute_residuals(predictions), term.error_model
    nodes = model.draw_nodes(residuals, generator)
    scores = np.array(list(map(model.standardise_residual, residuals, nodes, strict=True)))
    chi_squares, value_count = (scores**2).sum(axis=1), scores.shape[1]
    correlations = (scores[:, 1:] * scores[:, :-1]).sum(axis=1) / np.maximum(chi_squares, 1e-300)
    p_value = float(chdtrc(value_count, chi_squares).mean())
    return GoodnessOfFit(value_count, p_value, float(chi_squares.min()), float(correlations.min()))


def find_points_near_posterior(
    samples: FloatArray, points: FloatArray, log_margin: float = 3.0
) -> BoolArray:
    """Mark the points (n, d) within `log_margin` of the density that 99% of samples exceed."""
    if not len(points):
        return np.zeros(0, dtype=bool)
    mixture = fit_mixture(samples, np.ones(len(samples)), create_generator(0, "near"))
    threshold = np.quantile(mixture.compute_log_density(samples), 0.01) - log_margin
    return mixture.compute_log_density(points) > threshold


def compute_moment_shift(before: FloatArray, after: FloatArray) -> float:
    """Return the largest change of a mean or std of samples (n, d), in standard deviations."""
    if not len(before):
        return math.inf
    return WeightedSample.create_uniform(after).compute_shift(WeightedSample.create_uniform(before))
