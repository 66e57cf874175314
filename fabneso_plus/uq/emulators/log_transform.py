"""Log transforms of outputs and inputs that span decades, as in rates and scaling laws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.emulator import Emulator, Prediction, TrainingData
from fabneso_plus.uq.emulators.component_emulator import ComponentEmulator, fit_component_emulator
from fabneso_plus.uq.emulators.validation import CrossValidation
from fabneso_plus.uq.gp.fitting import find_varying_columns, fit_gp

# Hard limits: log-normal moments grow exponentially with the variance, and exp must not overflow.
_MAX_LOG_VARIANCE, _MAX_EXPONENT = 4.0, 300.0


@dataclass(frozen=True)
class LogTransform:
    """Which logarithms to take.

    Attributes:
        input_range_ratios: Upper over lower bound of each logarithmic input, else 1: (inputs,).
        output_signs: For a logarithmic output, the sign of each value, (values,). A 0 stays 0.
    """

    input_range_ratios: FloatArray
    output_signs: FloatArray | None = None

    def transform_inputs(self, points: FloatArray) -> FloatArray:
        """Map (points, inputs) within the unit cube. Below it, the map continues linearly."""
        columns, result = self.input_range_ratios > 1, points.copy()
        ratios = self.input_range_ratios[columns]
        offsets = points[:, columns] * (ratios - 1)
        result[:, columns] = (np.log1p(offsets.clip(0)) + offsets.clip(max=0)) / np.log(ratios)
        return result

    def compute_input_derivatives(self, points: FloatArray) -> FloatArray:
        """Return the diagonal of the Jacobian of `transform_inputs`, shape (points, inputs)."""
        columns, result = self.input_range_ratios > 1, np.ones_like(points)
        spans = self.input_range_ratios[columns] - 1
        result[:, columns] = spans / np.log1p(spans) / (1 + spans * points[:, columns].clip(0))
        return result


@dataclass(frozen=True)
class LogTransformedEmulator(Emulator):
    """Wraps an emulator of transformed data. `log_noise_variance`, (values,), raises the mean."""

    inner: ComponentEmulator
    transform: LogTransform
    log_noise_variance: FloatArray

    def predict(self, points: FloatArray) -> Prediction:
        return self._invert_prediction(self.inner.predict(self.transform.transform_inputs(points)))

    def predict_mean(self, points: FloatArray) -> FloatArray:
        return self._invert_mean(self.inner.predict_mean(self.transform.transform_inputs(points)))

    def cross_validate(self) -> Prediction | None:
        held_out = self.inner.cross_validate()
        return held_out and self._invert_prediction(held_out)

    def describe(self) -> dict[str, Any]:
        scale = "linear" if self.transform.output_signs is None else "log"
        log_inputs = (self.transform.input_range_ratios > 1).tolist()
        return {"scale": scale, "log_inputs": log_inputs, **self.inner.describe()}

    def select_columns(self, columns: IntArray) -> LogTransformedEmulator:
        inner, signs = self.inner.select_columns(columns), self.transform.output_signs
        transform = replace(self.transform, output_signs=None if signs is None else signs[columns])
        return LogTransformedEmulator(inner, transform, self.log_noise_variance[columns])

    def _invert_mean(self, mean: FloatArray) -> FloatArray:
        if (signs := self.transform.output_signs) is None:
            return mean
        return signs * np.exp(np.minimum(mean + self.log_noise_variance / 2, _MAX_EXPONENT))

    def _invert_prediction(self, inner: Prediction) -> Prediction:
        """The variance is the log-normal's mean squared deviation from the predicted mean."""
        if self.transform.output_signs is None:
            return inner
        mean, variance = self._invert_mean(inner.mean), inner.variance.clip(0, _MAX_LOG_VARIANCE)
        bias = np.expm1((variance - self.log_noise_variance) / 2)
        return Prediction(mean, mean**2 * ((1 + bias) ** 2 * np.expm1(variance) + bias**2))


def find_constant_signs(values: FloatArray) -> FloatArray | None:
    """Return the sign of each column of (runs, values), or None if any sign changes."""
    signs = np.sign(values[0])
    return signs if (np.sign(values) == signs).all() else None


def fit_transformed_emulator(
    training: TrainingData,
    transform: LogTransform | None,
    fit_scores: Callable[[FloatArray, FloatArray], Emulator],
    **options: Any,
) -> Emulator:
    """Apply `fit_component_emulator`, with `options` and ``fit_scores(points, scores)``."""
    points, values = training.points, training.values
    if transform is None:
        return fit_component_emulator(values, partial(fit_scores, points), **options)
    if transform.output_signs is not None:
        values = np.log(np.where(values == 0, 1.0, np.abs(values)))
    points = transform.transform_inputs(points)
    inner = fit_component_emulator(values, partial(fit_scores, points), **options)
    held_out = inner.cross_validate()
    assert held_out is not None
    noise_variance = held_out.variance.min(axis=0).clip(0, _MAX_LOG_VARIANCE)
    return LogTransformedEmulator(inner, transform, noise_variance)


@dataclass(frozen=True)
class LogTransformSelector:
    """Compares transforms by the cross-validated CRPS of fast trial fits.

    Attributes:
        max_values: Larger outputs are not tried, because their statistics need a linear basis.
        min_output_ratio: Of an output's maximum to its minimum; below it the log is nearly linear.
        min_input_ratio: The same for an input's bounds.
        min_trial_runs: The size of a trial, or `trial_runs_per_input` per input if that is more.
        trial_group_edges: The component groups of a trial.
        max_score_ratio: A transform must reduce the CRPS to this fraction.
        decisive_score_ratio: A higher ratio is confirmed with twice the runs and every kernel.
    """

    max_values: int = 2000
    min_output_ratio: float = 5.0
    min_input_ratio: float = 2.9
    min_trial_runs: int = 80
    trial_runs_per_input: int = 5
    trial_group_edges: tuple[int, ...] = (0, 2, 16)
    max_score_ratio: float = 0.75
    decisive_score_ratio: float = 0.25

    def select_transform(
        self, training: TrainingData, generator: np.random.Generator
    ) -> LogTransform | None:
        if not (candidates := self._list_candidates(training)):
            return None
        # A child generator keeps the final fit independent of the trials.
        (generator,) = generator.spawn(1)
        size = max(self.min_trial_runs, self.trial_runs_per_input * training.points.shape[1])
        order = generator.permutation(len(training.points))
        if not find_varying_columns(training.values[order[:size]]).any():
            return None

        def score_trial(transform: LogTransform | None, run_count: int, kernel: str) -> float:
            data, edges = training[order[:run_count]], self.trial_group_edges
            fit = partial(fit_gp, generator=generator, kernel=kernel, start_count=1)
            emulator = fit_transformed_emulator(data, transform, fit, group_edges=edges)
            held_out = emulator.cross_validate()
            assert held_out is not None
            return float(CrossValidation(data.values, *held_out).compute_crps().mean())

        baseline, *scores = (score_trial(t, size, "matern52") for t in (None, *candidates))
        best = candidates[int(np.argmin(scores))]
        if self.decisive_score_ratio * baseline < min(scores) < self.max_score_ratio * baseline:
            baseline, *scores = (score_trial(t, 2 * size, "auto") for t in (None, best))
        return best if min(scores) < self.max_score_ratio * baseline else None

    def _list_candidates(self, training: TrainingData) -> list[LogTransform]:
        values, ratios = training.values, training.input_range_ratios
        if values.shape[1] > self.max_values or not find_varying_columns(values).any():
            return []
        input_choices = [np.ones(training.points.shape[1])]
        if ratios is not None and (is_wide := ratios >= self.min_input_ratio).any():
            input_choices.append(np.where(is_wide, ratios, 1.0))
        candidates = [LogTransform(choice) for choice in input_choices[1:]]
        if (signs := find_constant_signs(values)) is not None:
            magnitudes = np.abs(values[:, find_varying_columns(values)])
            if np.median(magnitudes.max(axis=0) / magnitudes.min(axis=0)) >= self.min_output_ratio:
                candidates += [LogTransform(choice, signs) for choice in input_choices]
        return candidates
