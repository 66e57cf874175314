"""Maximin optimisation of a Latin hypercube by swaps within columns, which keep it Latin."""

import math
from dataclasses import dataclass

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray

# Above this dimension a k-d tree is no faster than comparing all pairs.
_MAX_TREE_DIMENSION = 7


@dataclass(frozen=True)
class MaximinOptimiser:
    """Increases the distances between a design's nearest points.

    Attributes:
        max_dense_points: Up to this size all distances are stored, and swaps are sequential.
        partner_count: Candidate partners for each sequential swap.
        max_parallel_swaps: Swaps per round with a k-d tree, which runs `tree_round_count` rounds.
        block_size: Points per block without a tree. The blocks share `block_round_count` rounds
            of `block_swap_count` swaps.
        swap_probability: Below 1, so that the two points of a close pair do not always both move.
    """

    max_dense_points: int = 600
    partner_count: int = 24
    max_parallel_swaps: int = 3000
    tree_round_count: int = 80
    block_size: int = 10_000
    block_round_count: int = 40
    block_swap_count: int = 60
    swap_probability: float = 0.7

    def optimise_design(self, points: FloatArray, generator: np.random.Generator) -> FloatArray:
        """Modify `points`, shape (points, dimension), in place, and return it."""
        point_count, dimension = points.shape
        if point_count < 3 or dimension < 2:
            return points
        if point_count <= self.max_dense_points:
            self._swap_sequentially(points, generator)
        elif dimension <= _MAX_TREE_DIMENSION:
            swap_count = min(point_count // 6, self.max_parallel_swaps)
            self._swap_in_rounds(points, swap_count, self.tree_round_count, generator)
        else:
            blocks = np.array_split(points, math.ceil(point_count / self.block_size))
            round_count = max(self.block_round_count // len(blocks), 4)
            for block in blocks:
                self._swap_in_rounds(block, self.block_swap_count, round_count, generator)
        return points

    def _swap_sequentially(self, points: FloatArray, generator: np.random.Generator) -> None:
        """Minimise the sum of distance^-16 over all pairs (Morris and Mitchell 1995)."""
        count, dimension = points.shape
        squares = _compute_squared_distances(points, points)
        np.fill_diagonal(squares, np.inf)
        energies = _compute_energy(squares)
        step_count = min(12 * count * min(dimension, 4), 600 + 3 * count)
        draws = generator.random(step_count)
        for draw, column in zip(draws, generator.integers(dimension, size=step_count), strict=True):
            totals = energies.sum(axis=1)
            cumulative = np.cumsum(totals)
            row = np.searchsorted(cumulative, draw * cumulative[-1])
            partners = (row + generator.integers(1, count, self.partner_count)) % count
            values = points[:, column]
            change = (values[partners, None] - values) ** 2 - (values[row] - values) ** 2
            change[:, row] = change[np.arange(self.partner_count), partners] = 0.0
            new_squares = np.stack([squares[row] + change, squares[partners] - change])
            new_energies = _compute_energy(new_squares)
            gains = totals[row] + totals[partners] - new_energies.sum(axis=(0, 2))
            best = gains.argmax()
            if gains[best] > 0:
                pair = [row, partners[best]]
                values[pair] = values[pair[::-1]]
                for matrix, update in ((squares, new_squares), (energies, new_energies)):
                    matrix[pair], matrix[:, pair] = update[:, best], update[:, best].T

    def _swap_in_rounds(
        self, points: FloatArray, swap_count: int, round_count: int, generator: np.random.Generator
    ) -> None:
        """Propose many swaps at once, and accept those that increase both points' separation."""
        count, dimension = points.shape
        separation = _compute_separation(points, np.arange(count), np.arange(count))
        for _ in range(round_count):
            order = np.argpartition(separation, swap_count)
            closest = order[:swap_count][generator.random(swap_count) < self.swap_probability]
            partners = generator.choice(order[swap_count:], len(closest), replace=False)
            rows = np.concatenate([closest, partners])
            columns = np.tile(generator.integers(dimension, size=len(closest)), 2)
            trials = points[rows]
            trials[np.arange(len(rows)), columns] = points[np.roll(rows, len(closest)), columns]
            queries = np.concatenate([closest, count + np.arange(len(rows))])
            labels = np.concatenate([np.arange(count), rows])
            scores = _compute_separation(np.vstack([points, trials]), queries, labels)
            scores = scores.reshape(3, -1)
            separation[closest] = scores[0]
            accepted = np.tile(scores[1:].min(axis=0) > scores[0], 2)
            points[rows[accepted]] = trials[accepted]
            separation[rows[accepted]] = scores[1:].ravel()[accepted]


def _compute_energy(squares: FloatArray) -> FloatArray:
    energies = 1 / squares
    for _ in range(3):
        energies *= energies
    return energies


def _compute_separation(points: FloatArray, rows: IntArray, labels: IntArray) -> FloatArray:
    """Return the squared distance from each of `rows` to the nearest point with another label."""
    if points.shape[1] <= _MAX_TREE_DIMENSION:
        from scipy.spatial import KDTree

        tree = KDTree(points, balanced_tree=False, compact_nodes=False)
        distances, nearest = tree.query(points[rows], k=3)
        return np.where(labels[nearest] == labels[rows, None], np.inf, distances).min(axis=1) ** 2
    centred = (points - 0.5).astype(np.float32)
    minima = []
    for block in np.array_split(rows, math.ceil(len(rows) / 64)):
        squares = _compute_squared_distances(centred[block], centred)
        squares[labels[block, None] == labels] = np.inf
        minima.append(squares.min(axis=1))
    return np.concatenate(minima)


def _compute_squared_distances(left: FloatArray, right: FloatArray) -> FloatArray:
    squares = (-2 * left) @ right.T
    squares += np.einsum("ij,ij->i", right, right)
    squares += np.einsum("ij,ij->i", left, left)[:, None]
    return squares
