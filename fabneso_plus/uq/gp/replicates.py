"""Groups of runs at the same point, which cross-validation must leave out together."""

from dataclasses import dataclass

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class ReplicateGroups:
    """The distinct `points`, (groups, inputs); each run's group, (runs,); the sizes, (groups,)."""

    points: FloatArray
    group_indices: IntArray
    counts: IntArray

    @classmethod
    def from_points(cls, points: FloatArray) -> ReplicateGroups:
        unique, indices, counts = np.unique(points, axis=0, return_inverse=True, return_counts=True)
        return cls(unique, indices.ravel(), counts)

    def compute_sums(self, values: FloatArray) -> FloatArray:
        """Sum (runs, ...) to (groups, ...)."""
        sums = np.zeros((len(self.points), *values.shape[1:]))
        np.add.at(sums, self.group_indices, values)
        return sums

    def compute_means(self, values: FloatArray) -> FloatArray:
        """Average (runs,) to (groups,)."""
        return self.compute_sums(values) / self.counts


def split_folds(
    points: FloatArray, generator: np.random.Generator, fold_count: int = 5
) -> list[BoolArray]:
    """Return a mask of shape (runs,) for each random fold. Replicates are in the same fold."""
    groups = ReplicateGroups.from_points(points)
    fold_indices = generator.permutation(len(groups.points))[groups.group_indices] % fold_count
    return [fold_indices == index for index in np.unique(fold_indices)]
