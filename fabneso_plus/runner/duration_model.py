"""Predicting a run's duration from its parameters, so that the longest runs can start first.

See Hadjidoukas et al., "Exploiting task-based parallelism in Bayesian uncertainty quantification".
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray


@dataclass
class DurationModel:
    """Ridge regression of log seconds on the standardised parameters.

    Attributes:
        ridge: The penalty on the weights.
        min_samples: With fewer timings, every prediction is their mean.
        max_samples: Only this many of the latest timings are fitted.
        samples_per_feature: Quadratic terms are added from this many timings per feature.
        max_quadratic_terms: With more, the model stays linear.
    """

    ridge: float = 1e-2
    min_samples: int = 4
    max_samples: int = 2000
    samples_per_feature: int = 12
    max_quadratic_terms: int = 60

    def __post_init__(self) -> None:
        self.sample_count, self._total_seconds = 0, 0.0
        self._samples: deque[tuple[Sequence[float], float]] = deque(maxlen=self.max_samples)

    @property
    def mean_seconds(self) -> float | None:
        return self._total_seconds / self.sample_count if self.sample_count else None

    def add_sample(self, point: Sequence[float], seconds: float) -> None:
        self._samples.append((point, max(seconds, 1e-6)))
        self.sample_count += 1
        self._total_seconds += seconds

    def predict_seconds(self, points: Sequence[Sequence[float]]) -> FloatArray:
        """Return the expected duration at each point, shape (points,)."""
        dimension = len(points[0])
        samples = [sample for sample in self._samples if len(sample[0]) == dimension]
        is_ragged = any(len(point) != dimension for point in points)
        if len(samples) < self.min_samples or not dimension or is_ragged:
            return np.full(len(points), self.mean_seconds or 0.0)
        features = np.array([*(point for point, _ in samples), *points])
        features = (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 1e-300)
        rows, columns = np.triu_indices(dimension)
        has_enough_samples = len(samples) >= self.samples_per_feature * (len(rows) + dimension)
        if has_enough_samples and len(rows) <= self.max_quadratic_terms:
            features = np.hstack([features, features[:, rows] * features[:, columns]])
        train, test = np.split(features - features[: len(samples)].mean(axis=0), [len(samples)])
        targets = np.log([seconds for _, seconds in samples])
        gram = train.T @ train + self.ridge * np.eye(train.shape[1])
        weights = np.linalg.solve(gram, train.T @ (targets - targets.mean()))
        return np.exp(targets.mean() + np.clip(test @ weights, -20, 20))
