"""The region of parameter space where the solver fails, as opposed to random failures."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import Runs


@dataclass(frozen=True)
class FailureRegion:
    """The points whose nearest run failed.

    Attributes:
        run_points: Shape (runs, inputs), in the coordinates that the methods take.
        ok: Whether each run succeeded, shape (runs,).
        scales: The length that counts as a unit distance along each input, shape (inputs,).
    """

    run_points: FloatArray
    ok: BoolArray
    scales: FloatArray

    @property
    def is_empty(self) -> bool:
        return bool(self.ok.all())

    def contains(self, points: FloatArray) -> BoolArray:
        """Return whether each of (points, inputs) is nearer to a failure than to any success."""
        if self.is_empty:
            return np.zeros(len(points), dtype=bool)
        return self._compute_distance_ratios(points) < 1

    def is_near_boundary(self, points: FloatArray, distance_ratio: float = 2**0.5) -> BoolArray:
        """As `contains`, but a failure may be `distance_ratio` times as far as a success."""
        if self.is_empty:
            return np.zeros(len(points), dtype=bool)
        return self._compute_distance_ratios(points) < distance_ratio

    @cached_property
    def _trees(self) -> list[Any]:
        return [_build_tree(self.run_points[rows] / self.scales) for rows in (~self.ok, self.ok)]

    def _compute_distance_ratios(self, points: FloatArray) -> FloatArray:
        scaled = np.nan_to_num(points / self.scales)
        to_failure, to_success = (tree.query(scaled)[0] for tree in self._trees)
        with np.errstate(divide="ignore", invalid="ignore"):
            return to_failure / to_success


@dataclass(frozen=True)
class FailureRegionModel:
    """Tests whether failures depend on the parameters, and if so estimates their region.

    F-tests on the inputs' ranks detect edges, corners and balls, also among many inputs. The
    correlation between nearest neighbours detects other shapes, such as an oblique band.

    Attributes:
        significance: The level of each F-test.
        min_clustering_score: The threshold of the neighbour correlation, in standard errors.
        neighbour_count: Neighbours per run. A failure with no failed neighbour counts as random.
        relevance_level: An input whose own p-value is above this is irrelevant to failure.
        irrelevant_input_weight: Its weight in distances, if another input is significant alone.
    """

    significance: float = 0.01
    min_clustering_score: float = 2.5
    neighbour_count: int = 3
    relevance_level: float = 0.05
    irrelevant_input_weight: float = 0.1

    def fit(
        self, points: FloatArray, ok: BoolArray, reference: FloatArray | None = None
    ) -> FailureRegion:
        """Return the region for runs at (runs, inputs). It is empty if the failures are random.

        Args:
            reference: Shape (samples, inputs), by default `points`. Distances are measured in its
                standard deviations, so it should lie where the boundary matters.
        """
        scales = (points if reference is None else reference).std(axis=0) + 1e-12
        if ok.all() or not ok.any():
            return FailureRegion(points, ok, scales)
        ranks = np.array([np.sort(column).searchsorted(column) for column in points.T]).T
        linear = ranks / len(points) - 0.5
        quadratics = [np.column_stack([column, column**2]) for column in linear.T]
        p_values = np.array([_compute_p_value(terms, ok) for terms in quadratics])
        # A joint test of many inputs has little power against the one input that matters.
        if is_marginal := p_values.min() * len(p_values) < self.significance:
            scales /= np.where(p_values < self.relevance_level, 1, self.irrelevant_input_weight)
        scaled, orders = points / scales, range(2, min(self.neighbour_count + 2, len(points) + 1))
        neighbours_ok = ok[_build_tree(scaled).query(scaled, list(orders))[1]]
        signs = ok - ok.mean()
        correlation = (signs[:, None] * (neighbours_ok - ok.mean())).mean() / signs.var()
        is_systematic = (
            is_marginal
            or correlation * np.sqrt(neighbours_ok.size / 2) > self.min_clustering_score
            or _compute_p_value(linear, ok) < self.significance
            or _compute_p_value(np.hstack(quadratics), ok) < self.significance
        )
        rows = ok | (is_systematic & ~neighbours_ok.all(axis=1))
        return FailureRegion(points[rows], ok[rows], scales)


def _build_tree(points: FloatArray) -> Any:
    from scipy.spatial import KDTree

    return KDTree(points)


def _compute_p_value(terms: FloatArray, ok: BoolArray) -> float:
    """Return the p-value of the F-test for a regression of `ok` on (runs, terms)."""
    from scipy.special import fdtrc

    if (degrees_of_freedom := len(ok) - terms.shape[1] - 1) < 1:
        return 1.0
    signs, basis = ok - ok.mean(), np.column_stack([np.ones(len(ok)), terms])
    residual = np.sum((signs - basis @ np.linalg.lstsq(basis, signs)[0]) ** 2) + 1e-12
    statistic = max(signs @ signs / residual - 1, 0) * degrees_of_freedom / terms.shape[1]
    return float(fdtrc(terms.shape[1], degrees_of_freedom, statistic))


def standardise_points(
    space: ParameterSpace, samples: FloatArray, points: FloatArray
) -> FloatArray:
    """Map (points, parameters) to prior quantiles, in units of the `samples`' spread there."""
    return space.map_to_unit_cube(points) / (space.map_to_unit_cube(samples).std(axis=0) + 1e-12)


def is_nearest_run_failed(space: ParameterSpace, samples: FloatArray, runs: Runs) -> BoolArray:
    """Return whether the nearest run to each of (samples, parameters) failed, even at random."""
    unit = space.map_to_unit_cube(samples)
    run_points = space.map_to_unit_cube(runs.points)
    return FailureRegion(run_points, runs.ok, unit.std(axis=0) + 1e-12).contains(unit)


def exclude_failure_region(
    space: ParameterSpace, samples: FloatArray, runs: Runs, min_fraction: float = 0.02
) -> FloatArray:
    """Drop the samples whose nearest run failed, unless at most `min_fraction` would remain.

    No significance test applies: skipping a candidate is cheap, and a failed run is not.
    """
    rows = ~is_nearest_run_failed(space, samples, runs)
    return samples[rows] if rows.mean() > min_fraction else samples
