"""`Simulator`s of one fidelity, with which a single-fidelity method can use the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.multi_fidelity.simulator import FidelitySimulator, LevelRequest
from fabneso_plus.uq.sampling.designs import select_farthest_points


@dataclass
class CompanionSimulator:
    """Answers from the fidelity `level`, and runs the coarser ones at and around the same points.

    Attributes:
        runs: All runs so far, by fidelity.
        extra_cost: Spent on further runs of each coarser fidelity for each point.
        max_extra_runs: Their limit, for each point and fidelity.
        has_companions: If not, only the fidelity `level` is run.
        min_runs: Each coarser fidelity is extended to this many runs at once.
    """

    fidelities: FidelitySimulator
    runs: list[Runs]
    level: int
    seed: int = 0
    extra_cost: float = 0.25
    max_extra_runs: int = 4
    has_companions: bool = True
    min_runs: int = 0

    def __post_init__(self) -> None:
        self.space = self.fidelities.space

    @property
    def point_cost(self) -> float:
        """The cost of all the runs that one point causes."""
        costs = self.fidelities.costs
        return float(costs[self.level] + costs[: self.level] @ (1 + self._count_extra_runs()))

    def evaluate_points(self, points: FloatArray, replicas: IntArray | None = None) -> Runs:
        points, requests = self.space.round_integers(points), []
        for level, count in enumerate(self._count_extra_runs().tolist() * self.has_companions):
            missing_count = self.min_runs - len(self.runs[level]) - len(points)
            extra = self._select_extra_points(
                points, level, max(count * len(points), missing_count)
            )
            requests.append(LevelRequest(level, np.vstack([points, extra])))
        requests.append(LevelRequest(self.level, points, replicas))
        results = self.fidelities.evaluate_levels(requests)
        for (level, *_), runs in zip(requests, results, strict=True):
            self.runs[level] = Runs.concatenate(self.runs[level], runs)
        return results[-1]

    def submit_runs(
        self, points: FloatArray, replicas: IntArray | None = None, depth: int = 0
    ) -> IntArray:
        raise MethodError("Several fidelities need a method that makes its runs in batches.")

    def collect_runs(self) -> tuple[IntArray, Runs]:
        raise MethodError("collect_runs was called with no run submitted.")

    def select_runs_near(self, runs: Runs, margin: float = 0.25) -> Sequence[Runs]:
        """Return each coarser fidelity's runs within `margin` of the box of `runs`, then `runs`."""
        features, selected = self.space.encode_features(runs.points), []
        centre, width = (features.min(axis=0) + features.max(axis=0)) / 2, np.ptp(features, axis=0)
        for coarse in self.runs[: self.level]:
            offsets = np.abs(self.space.encode_features(coarse.points) - centre)
            selected.append(coarse[(offsets <= (0.5 + margin) * width).all(axis=1)])
        return [*selected, runs]

    def _count_extra_runs(self) -> IntArray:
        counts = self.extra_cost / self.fidelities.costs[: self.level] + 1e-9
        return np.minimum(counts, self.max_extra_runs).astype(int)

    def _select_extra_points(self, points: FloatArray, level: int, count: int) -> FloatArray:
        """Fill the gaps on lines through pairs of recent points, which follow a thin region."""
        space, previous = self.space, self.runs[self.level].points
        recent = np.vstack([previous, points])[-max(len(points), 2 * space.dimension + 2) :]
        if not count:
            return points[:0]
        generator = create_generator(self.seed, "companions", level, len(previous))
        first, second = recent[generator.integers(len(recent), size=(2, 8 * count))]
        fractions = generator.uniform(-0.5, 1.5, (8 * count, 1))
        candidates = space.round_integers(first + fractions * (second - first))
        candidates = candidates[space.contains(candidates)]
        visited, scales = np.vstack([self.runs[level].points, points]), recent.std(axis=0) + 1e-300
        return candidates[select_farthest_points(candidates / scales, count, visited / scales)]
