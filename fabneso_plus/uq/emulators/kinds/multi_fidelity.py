"""Recursive co-kriging (Le Gratiet and Garnier 2014) of the fidelities in ``context``.

Each fidelity is a multiple of a coarser one's emulator plus a Gaussian process, or is emulated
alone if that cross-validates as well. Without coarse runs this is the kind `gp`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.emulator import MIN_TRAINING_RUNS, Emulator, Prediction, TrainingData
from fabneso_plus.uq.emulators.component_emulator import fit_component_emulator
from fabneso_plus.uq.emulators.kinds import gp
from fabneso_plus.uq.emulators.validation import NORMAL_95
from fabneso_plus.uq.gp.fitting import find_varying_columns, fit_gp
from fabneso_plus.uq.gp.hyperparameter_sampling import HyperparameterSampler
from fabneso_plus.uq.gp.process import GaussianProcess

KIND = "multi_fidelity"
# The key in `TrainingData.context` of a mapping from each coarse fidelity's name, coarsest first,
# to its successful `Runs`, whose points are encoded like the training points.
CONTEXT_KEY = "coarse_runs"

check_request = gp.check_request


@dataclass(frozen=True)
class CoKrigingEmulator(Emulator):
    """`scale` times the `coarse` emulator, which is of the fidelity `coarse_name`, plus another.

    Attributes:
        coarse_process: Interpolates the coarse values at this fidelity's runs. Where it misses
            the coarse emulator, the uncertainty `scale_variance` matters.
        std_factor: Allows for the variance and length scales being estimated from few runs.
        held_out_mean, held_out_variance: Without each run at any fidelity, (runs, values).
    """

    coarse: Emulator
    coarse_name: str
    scale: float
    scale_variance: float
    correction: Emulator
    coarse_process: GaussianProcess
    std_factor: float
    held_out_mean: FloatArray
    held_out_variance: FloatArray

    def predict(self, points: FloatArray) -> Prediction:
        coarse = self.coarse.predict(points)
        mean, variance = self._predict_correction(points, coarse.mean)
        return Prediction(
            mean + self.scale * coarse.mean, variance + self.scale**2 * coarse.variance
        )

    def predict_mean(self, points: FloatArray) -> FloatArray:
        return self.scale * self.coarse.predict_mean(points) + self.correction.predict_mean(points)

    def cross_validate(self) -> Prediction:
        return Prediction(self.held_out_mean, self.held_out_variance)

    def describe(self) -> dict[str, Any]:
        coarser = self.coarse.describe().get("fidelities_used", [])
        return {"fidelities_used": [*coarser, self.coarse_name], "fidelity_scale": self.scale}

    def split_variance(self, points: FloatArray) -> list[float]:
        """Return the total variance at `points` that each fidelity used causes, this one last."""
        coarse = self.coarse.predict(points)
        parts = [float(coarse.variance.sum())]
        if isinstance(self.coarse, CoKrigingEmulator):
            parts = self.coarse.split_variance(points)
        own = self._predict_correction(points, coarse.mean).variance.sum()
        return [*(self.scale**2 * part for part in parts), float(own)]

    def select_columns(self, columns: IntArray) -> CoKrigingEmulator:
        process = self.coarse_process
        return replace(
            self,
            coarse=self.coarse.select_columns(columns),
            correction=self.correction.select_columns(columns),
            coarse_process=_condition_process(process, process.values[:, columns]),
            held_out_mean=self.held_out_mean[:, columns],
            held_out_variance=self.held_out_variance[:, columns],
        )

    def _predict_correction(self, points: FloatArray, coarse_mean: FloatArray) -> Prediction:
        mean, variance = self.correction.predict(points)
        unexplained = coarse_mean - self.coarse_process.predict_mean(points)
        variance = variance + self.scale_variance * unexplained**2
        return Prediction(mean, variance * self.std_factor**2)


@dataclass(frozen=True)
class FittedLevel:
    """The emulator of one fidelity, and its training points (runs, inputs)."""

    name: str
    points: FloatArray
    emulator: Emulator

    def predict_held_out(self, points: FloatArray) -> Prediction:
        """Predict at `points` without any run of this fidelity that was made there."""
        mean, variance = map(np.array, self.emulator.predict(points))
        rows = {point.tobytes(): row for row, point in enumerate(self.points)}
        matches = np.array([rows.get(point.tobytes(), -1) for point in points])
        held_out, is_run = self.emulator.cross_validate(), matches >= 0
        assert held_out is not None
        mean[is_run], variance[is_run] = (array[matches[is_run]] for array in held_out)
        return Prediction(mean, variance)


def fit(training: TrainingData, generator: np.random.Generator) -> Emulator:
    levels: list[FittedLevel] = []
    for name, runs in training.context.get(CONTEXT_KEY, {}).items():
        if len(runs) >= MIN_TRAINING_RUNS:
            values = runs.stack_outputs([training.name])
            coarse = replace(training, points=runs.points, values=values, outputs={})
            levels.append(FittedLevel(name, runs.points, _fit_level(coarse, levels, generator)))
    return _fit_level(training, levels, generator)


def _fit_level(
    training: TrainingData,
    levels: Sequence[FittedLevel],
    generator: np.random.Generator,
    max_error_ratio: float = 0.25,
) -> Emulator:
    """Use a coarser level if it cuts the squared held-out error below `max_error_ratio`."""
    points, values = training.points, training.values
    usable = [
        level
        for level in levels
        if find_varying_columns(values).any()
        and find_varying_columns(level.emulator.predict_mean(points)).any()
    ]
    if usable:
        alone = fit_component_emulator(values, lambda scores: fit_gp(points, scores, generator))
        held_out = alone.cross_validate()
        assert held_out is not None
        # Later levels are finer, and win a tie.
        candidates = [_fit_correction(training, level, generator) for level in reversed(usable)]
        error, emulator = min(candidates, key=lambda candidate: candidate[0])
        if error < max_error_ratio * ((values - held_out.mean) ** 2).sum():
            return emulator
    return gp.fit(training, generator)


def _fit_correction(
    training: TrainingData, level: FittedLevel, generator: np.random.Generator
) -> tuple[float, CoKrigingEmulator]:
    """Return the emulator, after its squared held-out error where the coarse runs are kept.

    The scale is a generalised least-squares coefficient, integrated out like those of the trend.
    """
    points, values = training.points, training.values
    coarse = level.emulator.predict_mean(points)
    # The correlation is fitted to the correction of an ordinary least-squares scale.
    design = np.column_stack([np.ones(len(points)), points])
    design = design if 2 * design.shape[1] <= len(points) else design[:, :1]
    detrended = [a - design @ np.linalg.lstsq(design, a)[0] for a in (coarse, values)]
    difference = values - _regress_scale(*detrended) * coarse
    left, singular_values, _ = np.linalg.svd(difference - difference.mean(0), full_matrices=False)
    process = fit_gp(points, left[:, 0] * singular_values[0], generator)
    coarse_process = _condition_process(process, coarse)
    whitened = coarse_process.gls_solution.residuals
    whitened_values = _condition_process(process, values).gls_solution.residuals
    scale, information = _regress_scale(whitened, whitened_values), (whitened**2).sum() + 1e-300
    degrees = max(len(points) - len(process.trend_terms) - 1, 1)
    scale_variance = ((whitened_values - scale * whitened) ** 2).sum() / degrees / information
    difference = values - scale * coarse
    correction = fit_component_emulator(
        difference, lambda scores: fit_gp(points, scores, generator)
    )
    held_out, held_out_coarse = correction.cross_validate(), coarse_process.cross_validate()
    assert held_out is not None
    # The leverage of each run on the scale, by which leaving it out enlarges its error.
    scores = (coarse - held_out_coarse.mean) ** 2 / held_out_coarse.variance
    retained = np.maximum(1 - scores.sum(axis=1, keepdims=True) / information, 1e-3)
    errors = (difference - held_out.mean) / retained
    std_factor = float(stdtrit(degrees, 0.975) / NORMAL_95 * np.sqrt(1 + 1 / degrees))
    std_factor *= _compute_hyperparameter_inflation(process, generator)
    unseen = level.predict_held_out(points)
    emulator = CoKrigingEmulator(
        level.emulator,
        level.name,
        scale,
        float(scale_variance),
        correction,
        coarse_process,
        std_factor,
        values - errors + scale * (unseen.mean - coarse),
        held_out.variance / retained * std_factor**2 + scale**2 * unseen.variance,
    )
    return float((errors**2).sum()), emulator


def _compute_hyperparameter_inflation(
    process: GaussianProcess,
    generator: np.random.Generator,
    max_runs_per_hyperparameter: int = 10,
    probe_count: int = 64,
) -> float:
    """Return the factor of at least 1 by which sampled hyperparameters widen the intervals."""
    points, (run_count, input_count) = process.points, process.points.shape
    if run_count > max_runs_per_hyperparameter * (input_count + 1) or not process.variances.all():
        return 1.0
    probes = generator.uniform(points.min(axis=0), points.max(axis=0), (probe_count, input_count))
    mixture = HyperparameterSampler(8, 3).sample_processes(process, 1, generator).predict(probes)
    mean, variance = process.predict(probes)
    ratio = (mixture.variance + (mixture.mean - mean) ** 2).sum() / max(variance.sum(), 1e-300)
    return float(np.sqrt(max(ratio, 1.0)))


def _regress_scale(coarse: FloatArray, values: FloatArray, min_signal: float = 1e-20) -> float:
    """Return the least-squares scale, or 1 if the trend leaves nothing of `coarse` to fit it to."""
    square = (coarse**2).sum()
    return (
        float((coarse * values).sum() / square) if square > min_signal * (values**2).sum() else 1.0
    )


def _condition_process(process: GaussianProcess, values: FloatArray) -> GaussianProcess:
    return replace(process, values=values, variances=np.ones(values.shape[1]))
