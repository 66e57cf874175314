"""The input of every calibration method: a simulator, its prior and a likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.calibration.likelihood import Likelihood
from fabneso_plus.uq.calibration.prior import ScaledPrior
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs, Simulator


@dataclass(frozen=True)
class CalibrationProblem:
    """The prediction at a position is the mean over its successful replicas, or NaN if none.

    `existing_runs` were made before this calibration; methods that fit an emulator reuse them.
    """

    simulator: Simulator
    likelihood: Likelihood
    replica_count: int = 1
    is_stochastic: bool = False
    existing_runs: Runs | None = None

    @cached_property
    def prior(self) -> ScaledPrior:
        return ScaledPrior(self.simulator.space)

    def evaluate_positions(self, positions: FloatArray) -> FloatArray:
        """Run positions (n, parameters) as one batch, and return predictions (n, values).

        A position that violates the prior's constraints is not run, and counts as failed.
        """
        is_feasible = self.prior.space.is_feasible(self.prior.map_to_points(positions))
        if not is_feasible.all():
            result = np.full((len(positions), len(self.likelihood.observations.values)), np.nan)
            if is_feasible.any():
                result[is_feasible] = self.evaluate_positions(positions[is_feasible])
            return result
        points = np.repeat(self.prior.map_to_points(positions), self.replica_count, axis=0)
        replicas = np.tile(np.arange(self.replica_count), len(positions))
        runs = self.simulator.evaluate_points(points, replicas)
        predictions = self.likelihood.observations.extract_predictions(runs)
        return average_replicas(predictions.reshape(len(positions), self.replica_count, -1))

    def aggregate_existing_runs(self) -> tuple[FloatArray, FloatArray]:
        """Return their distinct positions (n, parameters) and predictions (n, values), shuffled."""
        runs = self.existing_runs or Runs(np.empty((0, self.prior.dimension)), {}, np.ones(0, bool))
        points, groups = np.unique(runs.points, axis=0, return_inverse=True)
        predictions = self.likelihood.observations.extract_predictions(runs)
        is_successful = ~np.isnan(predictions[:, 0])
        totals = np.zeros((len(points), predictions.shape[1]))
        np.add.at(totals, groups[is_successful], predictions[is_successful])
        counts = np.bincount(groups[is_successful], minlength=len(points))[:, None]
        order = create_generator(0, "earlier").permutation(len(points))
        means = totals / np.where(counts, counts, np.nan)
        return self.prior.map_to_positions(points)[order], means[order]


def average_replicas(predictions: FloatArray) -> FloatArray:
    """Average (positions, replicas, values) over the successful replicas."""
    counts = (~np.isnan(predictions[:, :, :1])).sum(axis=1)
    return np.nansum(predictions, axis=1) / np.where(counts, counts, np.nan)


def require_successful_runs(predictions: FloatArray, min_count: int = 1) -> None:
    """Raise MethodError unless `min_count` rows of predictions (n, values) are not NaN."""
    failed_count = int(np.isnan(predictions[:, 0]).sum())
    if len(predictions) - failed_count < min_count:
        raise MethodError(
            f"The solver failed at {failed_count} of the first {len(predictions)} points, "
            f"and at least {min_count} must succeed."
        )


class SolverEvaluator:
    """An `Evaluator` that runs all replicas of all positions concurrently, and reduces each set.

    Args:
        map_to_runs: Maps positions and labels to a point and a first replica for each position.
        extract_rows: Maps runs to shape (runs, columns).
        reduce_replicas: Maps positions, labels and rows (positions, replicas, columns) to values.
    """

    def __init__(
        self,
        simulator: Simulator,
        replica_count: int,
        map_to_runs: Callable[[FloatArray, IntArray], tuple[FloatArray, IntArray]],
        extract_rows: Callable[[Runs], FloatArray],
        reduce_replicas: Callable[[FloatArray, IntArray, FloatArray], FloatArray],
    ) -> None:
        self._simulator, self._replica_count = simulator, replica_count
        self._map_to_runs, self._extract_rows = map_to_runs, extract_rows
        self._reduce_replicas = reduce_replicas
        self._pending_runs: dict[int, tuple[int, int]] = {}
        self._positions: dict[int, FloatArray] = {}
        self._partial_rows: dict[int, dict[int, FloatArray]] = {}

    def submit_positions(self, positions: FloatArray, labels: IntArray, depth: int = 0) -> None:
        points, first_replicas = self._map_to_runs(positions, labels)
        rows, offsets = np.divmod(np.arange(len(labels) * self._replica_count), self._replica_count)
        run_ids = self._simulator.submit_runs(points[rows], first_replicas[rows] + offsets, depth)
        owners = zip(labels[rows].tolist(), offsets.tolist(), strict=True)
        self._pending_runs.update(zip(run_ids.tolist(), owners, strict=True))
        self._positions.update(zip(labels.tolist(), positions, strict=True))

    def collect_values(self) -> tuple[IntArray, FloatArray]:
        labels, rows = self._collect_complete_sets()
        positions = np.array([self._positions.pop(label) for label in labels])
        return np.array(labels), self._reduce_replicas(positions, np.array(labels), rows)

    def _collect_complete_sets(self) -> tuple[list[int], FloatArray]:
        if self._replica_count == 1:
            run_ids, runs = self._simulator.collect_runs()
            labels = [self._pending_runs.pop(run_id)[0] for run_id in run_ids.tolist()]
            return labels, self._extract_rows(runs)[:, None]
        complete: dict[int, list[FloatArray]] = {}
        while not complete:
            run_ids, runs = self._simulator.collect_runs()
            for run_id, row in zip(run_ids.tolist(), self._extract_rows(runs), strict=True):
                label, replica = self._pending_runs.pop(run_id)
                rows = self._partial_rows.setdefault(label, {})
                rows[replica] = row
                if len(rows) == self._replica_count:
                    complete[label] = [rows[index] for index in range(self._replica_count)]
                    del self._partial_rows[label]
        return list(complete), np.array(list(complete.values()))
