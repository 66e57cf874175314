"""A small network whose first layer is orthonormal (Tripathy and Bilionis 2019), and its training.

It is trained by Levenberg-Marquardt steps, with weight decay set by the evidence (MacKay 1992).
Each input has a decay of its own, so that inputs without effect stay out of the directions.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from fabneso_plus.uq.core.arrays import FloatArray

_MIN_NOISE = 1e-8


@dataclass(frozen=True)
class Network:
    """value = [tanh([z, 1] @ hidden), z, 1] @ output, where z = points @ directions.

    Attributes:
        directions: Orthonormal columns, shape (inputs, directions).
        hidden: Shape (directions + 1, units).
        output: Shape (units + directions + 1,).
    """

    directions: FloatArray
    hidden: FloatArray
    output: FloatArray

    def __call__(self, points: FloatArray) -> FloatArray:
        return self.compute_features(points @ self.directions) @ self.output

    def compute_features(self, reduced: FloatArray) -> FloatArray:
        affine = _append_ones(reduced)
        return np.hstack([np.tanh(affine @ self.hidden), affine])

    def compute_slopes(self, reduced: FloatArray) -> FloatArray:
        """Return the gradient along the directions, shape (points, directions)."""
        unit_count = self.hidden.shape[1]
        return self._compute_unit_slopes(reduced) @ self.hidden[:-1].T + self.output[unit_count:-1]

    @property
    def weights(self) -> FloatArray:
        return np.concatenate([self.directions.ravel(), self.hidden.ravel(), self.output])

    def compute_jacobian(self, points: FloatArray) -> FloatArray:
        """Differentiate by `weights`: shape (points, weights)."""
        reduced = points @ self.directions
        by_direction = points[:, :, None] * self.compute_slopes(reduced)[:, None, :]
        by_hidden = (
            _append_ones(reduced)[:, :, None] * self._compute_unit_slopes(reduced)[:, None, :]
        )
        parts = by_direction, by_hidden, self.compute_features(reduced)
        return np.hstack([part.reshape(len(points), -1) for part in parts])

    def apply_step(self, step: FloatArray) -> Network:
        """Add a step to the weights, and make the directions orthonormal again."""
        ends = np.cumsum([self.directions.size, self.hidden.size])
        directions, hidden, output = np.split(self.weights + step, ends)
        unit_count = self.hidden.shape[1]
        hidden = hidden.reshape(-1, unit_count)
        directions, triangle = np.linalg.qr(directions.reshape(self.directions.shape))
        # The later layers take up the change of basis, so the function stays the same.
        hidden[:-1] = triangle @ hidden[:-1]
        output[unit_count:-1] = triangle @ output[unit_count:-1]
        return Network(directions, hidden, output)

    def _compute_unit_slopes(self, reduced: FloatArray) -> FloatArray:
        units = np.tanh(_append_ones(reduced) @ self.hidden)
        return (1 - units**2) * self.output[: units.shape[1]]


def _append_ones(reduced: FloatArray) -> FloatArray:
    return np.column_stack([reduced, np.ones(len(reduced))])


@dataclass(frozen=True)
class NetworkTrainer:
    """Training stops once the log noise varies by less than `noise_tolerance` over four steps."""

    units_per_direction: int = 8
    min_steps: int = 8
    max_steps: int = 40
    noise_tolerance: float = 0.02
    initial_ridge: float = 0.05

    def train_network(self, network: Network, points: FloatArray, values: FloatArray) -> Network:
        """Improve a network's fit to standardised points and values."""
        input_count, direction_count = network.directions.shape
        inputs = np.repeat(np.arange(input_count), direction_count)
        layers = np.repeat([0, 1], [network.hidden.size, network.output.size])
        groups = np.concatenate([inputs, input_count + layers])
        decays = np.append(np.full(input_count, float(input_count)), [1.0, 1.0])
        residuals = values - network(points)
        noise, damping, costs = np.mean(residuals**2) + _MIN_NOISE, 1.0, [np.inf]
        while len(costs) < self.max_steps and (
            len(costs) < self.min_steps or np.ptp(costs[-4:]) > self.noise_tolerance
        ):
            jacobian = network.compute_jacobian(points)
            curvature = jacobian.T @ jacobian / noise + np.diag(decays[groups])
            _penalise_rotations(curvature, network, len(points) / noise)
            whitening = linalg.lapack.dtrtri(np.linalg.cholesky(curvature), lower=1)[0]
            slope = jacobian.T @ residuals / noise - decays[groups] * network.weights
            cost = residuals @ residuals / noise + decays[groups] @ network.weights**2
            for _ in range(8):
                factor = linalg.cho_factor(
                    curvature + damping * np.eye(len(slope)), check_finite=False
                )
                trial = network.apply_step(linalg.cho_solve(factor, slope, check_finite=False))
                misfit = values - trial(points)
                if misfit @ misfit / noise + decays[groups] @ trial.weights**2 < cost:
                    network, residuals, damping = trial, misfit, damping / 4
                    break
                damping = 8 * damping + 1
            variances = np.sum(whitening**2, axis=0)
            residual_dof = len(points) - np.sum(1 - decays[groups] * variances)
            noise = residuals @ residuals / max(residual_dof, 0.1 * len(points)) + _MIN_NOISE
            decays = _update_decays(network.weights**2, variances, decays, groups)
            costs.append(np.log(noise))
        return network

    def create_network(
        self,
        points: FloatArray,
        values: FloatArray,
        directions: FloatArray,
        generator: np.random.Generator,
    ) -> Network:
        """Spread the units' steps over the runs, and fit the last layer."""
        directions, direction_count = np.linalg.qr(directions)[0], directions.shape[1]
        unit_count = self.units_per_direction * direction_count
        slopes = generator.normal(size=(direction_count, unit_count))
        slopes /= np.linalg.norm(slopes, axis=0)
        hidden = np.vstack([slopes, np.linspace(-2, 2, unit_count)])
        features = Network(directions, hidden, np.zeros(0)).compute_features(points @ directions)
        gram = features.T @ features + self.initial_ridge * np.eye(features.shape[1])
        return Network(directions, hidden, np.linalg.solve(gram, features.T @ values))


def _penalise_rotations(curvature: FloatArray, network: Network, stiffness: float) -> None:
    """Penalise moving the directions within their own span, which the next layer could undo."""
    size, direction_count = network.directions.size, network.directions.shape[1]
    span = network.directions @ network.directions.T
    curvature[:size, :size] += 100 * stiffness * np.kron(span, np.eye(direction_count))


def _update_decays(
    squares: FloatArray, variances: FloatArray, decays: FloatArray, groups: FloatArray
) -> FloatArray:
    determined = np.bincount(groups, 1 - decays[groups] * variances).clip(1e-3)
    # Inputs share a scale, as under a Cauchy prior: small if few matter, large if all do.
    common = np.append(np.full(len(decays) - 2, 1 / decays[:-2].mean()), [1.0, 1.0])
    updated = (determined + 1) / (np.bincount(groups, squares) + common)
    return np.clip(updated, decays / 4, np.minimum(4 * decays, 1e9))
