"""An emulator's covariance at candidate points, conditioned on each point as it is selected."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.scale_groups import compute_scale_weights
from fabneso_plus.uq.emulators.component_emulator import ComponentEmulator
from fabneso_plus.uq.emulators.deep.process import DeepProcess
from fabneso_plus.uq.emulators.log_transform import LogTransformedEmulator
from fabneso_plus.uq.emulators.surrogate import Surrogate
from fabneso_plus.uq.gp.kernels import compute_squared_distances
from fabneso_plus.uq.gp.process import GaussianProcess


@dataclass(frozen=True)
class ScoreGroup:
    """A stationary or deep process of some of an output's scores. Points are encoded features.

    Attributes:
        variance_fractions: Each score's fraction of the output's variance, shape (scores,).
        training_points: Shape (runs, inputs).
        wrapper: The output's emulator, if the process is fitted to log-transformed data.
        min_variance_factor: Added to the local variance factors, so that no region is ignored.
    """

    emulator: Any
    variance_fractions: FloatArray
    training_points: FloatArray
    wrapper: LogTransformedEmulator | None = None
    min_variance_factor: float = 0.1

    def transform_inputs(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the process's inputs and their derivatives, each of shape (points, inputs)."""
        if self.wrapper is None:
            return points, np.ones_like(points)
        transform = self.wrapper.transform
        return transform.transform_inputs(points), transform.compute_input_derivatives(points)

    def compute_output_scales(self, points: FloatArray) -> FloatArray:
        """Return the output's derivative in the process, up to a constant, shape (points,)."""
        if self.wrapper is None or self.wrapper.transform.output_signs is None:
            return np.ones(len(points))
        return np.linalg.norm(self.wrapper.predict_mean(points), axis=1)

    def list_members(self, points: FloatArray) -> list[tuple[GaussianProcess, FloatArray]]:
        """Return equally likely stationary processes, each with its inputs at the points."""
        if isinstance(self.emulator, DeepProcess):
            return [
                (draw.layers[-1], draw.compute_layer_inputs(points)[-1])
                for draw in self.emulator.imputations
            ]
        return [(self.emulator, self.transform_inputs(points)[0])]

    def estimate_variance_factors(self, points: FloatArray) -> FloatArray:
        """Interpolate the squared standardised held-out errors, scaled to mean 1, to (points,).

        A stationary variance depends only on distances; this shows where the output is irregular.
        """
        (mean, variance), fractions = self.emulator.cross_validate(), self.variance_fractions
        values = self.list_members(points[:1])[0][0].values
        errors = (((values - mean) ** 2) @ fractions) / (variance @ fractions)
        squared = compute_squared_distances(points, self.training_points)
        weights = (squared.min(axis=1, keepdims=True) + 1e-12) / (squared + 1e-12)
        weights **= points.shape[1]
        factors = weights @ errors / weights.sum(axis=1) / (errors.mean() + 1e-300)
        return self.min_variance_factor + factors

    def compute_held_out_variance(self) -> float:
        return float(self.emulator.cross_validate().variance.mean(axis=0) @ self.variance_fractions)


def list_score_groups(surrogate: Surrogate, name: str) -> list[ScoreGroup]:
    emulator, groups = surrogate.outputs[name].emulator, []
    wrapper = emulator if isinstance(emulator, LogTransformedEmulator) else None
    emulator = wrapper.inner if wrapper else emulator
    assert isinstance(emulator, ComponentEmulator)
    weights = compute_scale_weights(surrogate.outputs[name].example_values)
    is_logarithmic = wrapper is not None and wrapper.transform.output_signs is not None
    variances = (emulator.components.basis**2 * (1.0 if is_logarithmic else weights)).sum(axis=1)
    fractions, points = variances / variances.sum(), surrogate.scale_inputs(surrogate.points)
    for process in emulator.groups:
        width = process.predict_mean(points[:1]).shape[1]
        groups.append(ScoreGroup(process, fractions[:width], points, wrapper))
        fractions = fractions[width:]
    return groups


@dataclass
class CandidateCovariance:
    """One group's `covariance`, (candidates, candidates), and a run's `noise`, (candidates,)."""

    covariance: FloatArray
    noise: FloatArray

    @classmethod
    def from_group(cls, group: ScoreGroup, candidates: FloatArray) -> CandidateCovariance:
        members, fractions = group.list_members(candidates), group.variance_fractions
        within = sum(gp.variances @ fractions * gp.predict_covariance(x, x) for gp, x in members)
        means = np.array([gp.predict_mean(inputs)[:, 0] for gp, inputs in members])
        means -= means.mean(axis=0)
        covariance = (within + fractions[0] * means.T @ means) / len(members)
        noise = np.mean([gp.variances @ fractions * gp.nugget for gp, _ in members])
        squares = group.compute_output_scales(candidates) ** 2
        factors = group.estimate_variance_factors(candidates) * squares / squares.mean()
        return cls(covariance * np.sqrt(np.outer(factors, factors)), noise * factors)

    @property
    def variances(self) -> FloatArray:
        return np.maximum(self.covariance.diagonal(), 0.0)

    def compute_variance_reductions(self, weights: FloatArray) -> FloatArray:
        """Return how much a run at each candidate lowers the weighted sum of the variances."""
        return self.covariance**2 @ weights / (self.variances + self.noise + 1e-300)

    def difference_pairs(self, count: int) -> CandidateCovariance:
        """Replace the last two blocks of `count` candidates by their differences."""

        def difference_rows(matrix: FloatArray) -> FloatArray:
            unchanged, forward, backward = np.split(matrix, [-2 * count, -count])
            return np.vstack([unchanged, forward - backward])

        covariance = difference_rows(difference_rows(self.covariance).T)
        return CandidateCovariance(covariance, self.noise[:-count])

    def condition_on_run(self, index: int) -> None:
        column = self.covariance[index].copy()
        variance = abs(column[index]) + self.noise[index] + 1e-300
        self.covariance -= np.outer(column, column / variance)
