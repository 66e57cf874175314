"""Find an active subspace, adding directions while the held-out error falls."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.emulators.subspace.directions import estimate_hessian_direction
from fabneso_plus.uq.emulators.subspace.network import Network, NetworkTrainer

MAX_DIRECTIONS = 6


@dataclass(frozen=True)
class SubspaceSearch:
    """Grows a subspace by one direction at a time. Errors are squared, of standardised values.

    Attributes:
        propose_direction: Maps points and residuals to a first guess at the next direction.
        dimension: The number of directions, or None to choose it by the held-out error.
        max_error_ratio: Another direction must reduce the error to this fraction.
        target_error: The search stops below this.
        lookahead_error: Above this, a third direction is tried even if the second did not help,
            since a product of two directions shows nothing along either alone.
    """

    propose_direction: Callable[[FloatArray, FloatArray], FloatArray]
    dimension: int | None = None
    trainer: NetworkTrainer = field(default_factory=NetworkTrainer)
    max_error_ratio: float = 0.8
    target_error: float = 1e-4
    lookahead_error: float = 0.4

    def find_network(
        self, points: FloatArray, values: FloatArray, generator: np.random.Generator
    ) -> tuple[Network, FloatArray]:
        """Return the best network, and the held-out error with one direction, two, and so on."""
        test, train = np.split(generator.permutation(len(points)), [max(len(points) // 6, 1)])
        networks: list[Network] = []
        squares, best = [], 0
        for index in range(min(self.dimension or MAX_DIRECTIONS, points.shape[1])):
            previous = networks[-1] if networks else None
            trials = self._add_direction(points[train], values[train], previous, generator)
            misfits = [(trial(points[test]) - values[test]) ** 2 for trial in trials]
            winner = int(np.argmin(np.mean(misfits, axis=1)))
            networks.append(trials[winner])
            squares.append(misfits[winner])
            if self.dimension or self._is_improvement(squares[-1], squares[best]):
                best = index
            error = squares[best].mean()
            lookahead = int(error > self.lookahead_error and index == 1)
            if not self.dimension and (error < self.target_error or index > best + lookahead):
                break
        return self.trainer.train_network(networks[best], points, values), np.mean(squares, axis=1)

    def _is_improvement(self, squares: FloatArray, previous: FloatArray) -> bool:
        gains = np.sqrt(previous) - np.sqrt(squares)
        is_significant = gains.mean() > gains.std() / np.sqrt(len(gains))
        return bool(is_significant and squares.mean() < self.max_error_ratio * previous.mean())

    def _add_direction(
        self,
        points: FloatArray,
        values: FloatArray,
        network: Network | None,
        generator: np.random.Generator,
    ) -> list[Network]:
        """Train networks with one more direction than `network`, from several starts."""
        directions = network.directions if network else np.zeros((points.shape[1], 0))
        residuals = values - network(points) if network else values
        complement = points - points @ directions @ directions.T
        estimators = self.propose_direction, estimate_hessian_direction
        starts = [estimate(complement, residuals) for estimate in estimators]
        if network:
            # The direction that interacts most with the present subspace.
            reduced = points @ directions
            features = np.column_stack([np.ones(len(points)), reduced, (reduced**2 - 1) / 2])
            moments = complement.T * residuals @ features
            starts.append(np.linalg.svd(moments, full_matrices=False)[0][:, 0])
        bases = [np.column_stack([directions, start]) for start in starts]
        initial = [self.trainer.create_network(points, values, basis, generator) for basis in bases]
        return [self.trainer.train_network(start, points, values) for start in initial]
