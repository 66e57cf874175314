"""Maximise a cheap vectorised function on the unit cube, which may be discontinuous."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray


@dataclass(frozen=True)
class RandomSearch:
    """A uniform sample, then Gaussian perturbations of the best points at shrinking scales."""

    sample_count: int = 768
    elite_count: int = 6
    offspring_count: int = 24
    scales: tuple[float, ...] = (0.2, 0.1, 0.05, 0.05, 0.02, 0.02, 0.01, 0.004, 0.0015, 0.0005)

    def find_maximum(
        self,
        function: Callable[[FloatArray], FloatArray],
        starts: FloatArray,
        generator: np.random.Generator,
    ) -> tuple[FloatArray, float]:
        """Return the best position, (d,), and its value. `starts`, (n, d), are refined as well."""
        dimension = starts.shape[1]
        sample = generator.random((self.sample_count, dimension))
        elite = np.vstack([sample[np.argsort(-function(sample))[: self.elite_count]], starts])
        values, rows = function(elite), np.arange(len(elite))
        for scale in self.scales:
            steps = generator.normal(0, scale, (len(elite), self.offspring_count, dimension))
            trials = (elite[:, None] + steps).clip(0, 1)
            scores = function(trials.reshape(-1, dimension)).reshape(len(elite), -1)
            best = scores.argmax(axis=1)
            is_better = scores[rows, best] > values
            elite[is_better], values[is_better] = (
                trials[rows, best][is_better],
                scores[rows, best][is_better],
            )
        return elite[values.argmax()], float(values.max())
