"""`emulator=treed_gp`: the inputs cut into parts, with a Gaussian process in each.

The model is Gramacy and Lee's (2008). The tree is grown greedily by marginal likelihood, and its
cuts may be oblique, as the jumps of physical systems seldom follow one parameter alone.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.emulator import Emulator, Prediction, TrainingData
from fabneso_plus.uq.emulators.component_emulator import (
    FOUR_SINGLETON_GROUP_EDGES,
    ComponentEmulator,
    fit_component_emulator,
)
from fabneso_plus.uq.emulators.kinds import gp
from fabneso_plus.uq.gp.fitting import fit_gp
from fabneso_plus.uq.gp.kernels import compute_correlation
from fabneso_plus.uq.gp.process import GaussianProcess

MIN_LEAF_RUNS = 6
# A part whose standardised values vary less than this gains nothing more from being flat.
_MIN_VARIANCE = 1e-10

check_request = gp.check_request


@dataclass(frozen=True)
class TreeSplit(Emulator):
    """Two parts, either side of a plane that lies somewhere in the gap between their runs.

    The true edge may be curved or soft. So the variance allows, as far from the plane as its
    nearest runs reach, that the process fitted to the `parent` node may be right instead.
    """

    parent: GaussianProcess
    direction: FloatArray
    gap: FloatArray
    below: Emulator
    above: Emulator

    def predict(self, points: FloatArray) -> Prediction:
        fraction = np.reshape(np.interp(points @ self.direction, self.gap, [0.0, 1.0]), (-1, 1))
        means, variances = np.zeros((2, 2, len(points), 1))
        weights = np.array([1 - fraction, fraction])
        for side, part in enumerate((self.below, self.above)):
            rows = weights[side, :, 0] > 0
            means[side, rows], variances[side, rows] = part.predict(points[rows])
        mean = (weights * means).sum(axis=0)
        variance = (weights * (variances + (means - mean) ** 2)).sum(axis=0)
        parent = self.parent.predict(points)
        edge_weight = np.exp(-self._compute_plane_distances(points) / self._edge_width)[:, None]
        return Prediction(
            mean, variance + edge_weight * (parent.variance + (parent.mean - mean) ** 2)
        )

    @cached_property
    def _edge_width(self) -> float:
        distances = np.sort(self._compute_plane_distances(self.parent.points))
        return float(distances[int(np.sqrt(len(distances)))])

    def _compute_plane_distances(self, points: FloatArray) -> FloatArray:
        return np.abs(points @ self.direction - self.gap.mean())


@dataclass(frozen=True)
class TreedProcess(Emulator):
    """The cuts have seen every run, so the tree is validated by growing it again on folds."""

    root: Emulator

    def predict(self, points: FloatArray) -> Prediction:
        return self.root.predict(points)

    def describe(self) -> dict[str, Any]:
        return {"parts": _count_leaves(self.root)}


class _Cut(NamedTuple):
    score: float
    direction: FloatArray
    gap: FloatArray


def fit(training: TrainingData, generator: np.random.Generator) -> ComponentEmulator:
    def fit_scores(scores: FloatArray) -> Emulator:
        process = fit_gp(training.points, scores, generator, degree=0)
        return (
            TreedProcess(TreeBuilder().grow_tree(process, generator))
            if scores.shape[1] == 1
            else process
        )

    return fit_component_emulator(training.values, fit_scores, FOUR_SINGLETON_GROUP_EDGES)


def _count_leaves(node: Emulator) -> int:
    return (
        _count_leaves(node.below) + _count_leaves(node.above) if isinstance(node, TreeSplit) else 1
    )


@dataclass(frozen=True)
class TreeBuilder:
    """Tries the `max_axes` steepest axes, and `rotation_count` rotations of an oblique cut.

    Above `max_rotation_runs` runs it tries a quarter as many rotations.
    """

    max_axes: int = 8
    rotation_count: int = 40
    max_rotation_runs: int = 300

    def grow_tree(self, process: GaussianProcess, generator: np.random.Generator) -> Emulator:
        points, values = process.points, process.values
        if len(points) < 2 * MIN_LEAF_RUNS or values.var() < _MIN_VARIANCE:
            return process
        # The Bayesian information criterion, with the choice of a plane among the runs.
        best, threshold = (
            None,
            _compute_evidence(process) + (points.shape[1] + 2) * np.log(len(points)),
        )
        for cut in self._propose_cuts(process, generator):
            is_below = points @ cut.direction < cut.gap.mean()
            parts = [
                fit_gp(
                    points[rows],
                    values[rows],
                    generator,
                    degree=0,
                    warm_start=process,
                    start_count=2,
                )
                for rows in (is_below, ~is_below)
            ]
            if (evidence := sum(map(_compute_evidence, parts))) > threshold:
                best, threshold = (cut, parts), evidence
        if best is None:
            return process
        cut, parts = best
        return TreeSplit(
            process, cut.direction, cut.gap, *(self.grow_tree(leaf, generator) for leaf in parts)
        )

    def _propose_cuts(self, process: GaussianProcess, generator: np.random.Generator) -> list[_Cut]:
        """Return the best cut along an axis, and an oblique one if that seems better still."""
        run_count, input_count = process.points.shape
        slopes = process.predict_mean_gradients(process.points)[..., 0]
        axes = np.argsort(-(slopes**2).sum(axis=0))[: self.max_axes]
        scan = _CutScorer(process)
        axis_aligned = max(
            map(scan.find_best_cut, np.eye(input_count)[axes]), key=lambda cut: cut.score
        )
        oblique = axis_aligned
        if input_count > 1:
            weighted = slopes * np.linalg.norm(slopes, axis=1, keepdims=True)
            oblique = scan.find_best_cut(np.linalg.svd(weighted, full_matrices=False)[2][0])
            count = self.rotation_count // (1 if run_count <= self.max_rotation_runs else 4)
            for angle in np.geomspace(0.3, 0.01, count):
                rotated = scan.find_best_cut(
                    generator.normal(oblique.direction, angle / np.sqrt(input_count))
                )
                oblique = max(oblique, rotated, key=lambda cut: cut.score)
        cuts = [axis_aligned, oblique] if oblique.score > axis_aligned.score else [axis_aligned]
        return [cut for cut in cuts if np.isfinite(cut.score)]


def _compute_evidence(process: GaussianProcess) -> float:
    flat = -(len(process.points) - 1) / 2 * np.log(2 * np.pi * math.e * _MIN_VARIANCE)
    return min(process.compute_log_likelihood(), flat) if process.variances[0] > 0 else flat


class _CutScorer:
    """Scores every cut along a direction at once.

    With the runs in order, the leading block of a Cholesky factor is the factor of the leading
    runs, so one factorisation gives the likelihood of every part that a cut could leave.
    """

    def __init__(self, process: GaussianProcess) -> None:
        self._points = process.points
        self._columns = np.column_stack([process.values, np.ones(len(process.points))])
        # A jump shortens the whole's length scales, so the parts are scored with longer ones.
        scaled = (process.points - process.points.mean(axis=0)) / (2 * process.length_scales)
        self._matrix = compute_correlation("matern52", scaled, scaled)
        np.fill_diagonal(self._matrix, 1 + max(process.nugget / 10, 1e-8))

    def find_best_cut(self, direction: FloatArray) -> _Cut:
        direction = direction / np.linalg.norm(direction)
        along = self._points @ direction
        order = np.argsort(along)
        scores = self._score_prefixes(order)[:-1] + self._score_prefixes(order[::-1])[-2::-1]
        scores[np.diff(along[order]) < 1e-12] = -np.inf
        index = int(np.argmax(scores))
        return _Cut(scores[index], direction, along[order][index : index + 2])

    def _score_prefixes(self, order: FloatArray) -> FloatArray:
        """Return the restricted log likelihood of the first 1, 2, ... runs."""
        lower = lapack.dpotrf(self._matrix[order][:, order].T, lower=True, overwrite_a=True)[0]
        values, ones = blas.dtrsm(1.0, lower, self._columns[order], lower=True).T
        information, dofs = np.cumsum(ones**2), np.arange(len(order))
        misfit = np.cumsum(values**2) - np.cumsum(values * ones) ** 2 / information
        variance = np.maximum(misfit / np.maximum(dofs, 1), _MIN_VARIANCE)
        twice = 2 * np.cumsum(np.log(lower.diagonal())) + np.log(information)
        twice += dofs * np.log(variance)
        return np.where(dofs + 1 >= MIN_LEAF_RUNS, -twice / 2, -np.inf)
