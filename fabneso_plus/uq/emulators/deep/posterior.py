"""The joint density of a deep Gaussian process's hidden values and hyperparameters.

Each layer is a Matern process of the inputs and the layer before. Hidden layers have `LAYER_WIDTH`
nodes of unit variance with a linear trend, so that they can turn the axes as well as bend them.
A state is one vector: the hidden values by layer, node and run; each layer's log inverse length
scales; and the log nugget of the last layer, whose variance is integrated out.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.gp.kernels import KERNELS, compute_squared_distances
from fabneso_plus.uq.gp.process import GaussianProcess
from fabneso_plus.uq.gp.trend import select_trend_terms

LAYER_WIDTH = 2
_KERNEL = "matern52"
# Any larger, and the last layer would magnify it to use it as a free parameter for each run.
_HIDDEN_NUGGET = 1e-9
_MIN_NUGGET = 1e-9
_MAX_LOG_MAGNITUDE = 40.0


class _Layer(NamedTuple):
    """One layer in one state, with covariance K = variance L L' over the runs."""

    scales: FloatArray
    scaled: FloatArray
    slope: FloatArray
    inverse_lower: FloatArray
    weights: FloatArray
    variance: float
    nugget: float
    energy: float


@dataclass(frozen=True)
class DeepPosterior:
    """Minus the log density of a state, and what is needed to sample from it.

    Attributes:
        points: Centred, and of about unit extent: (runs, inputs).
        values: Standardised: (runs,).
        depth: The number of hidden layers.
        hidden_scale_std, last_scale_std: Of the normal priors of the log inverse length scales.
        nugget_mean, nugget_std: The normal prior of the last layer's log nugget.
        min_curvature: Replaces the determinants' term, which the Hessian approximation omits.
    """

    points: FloatArray
    values: FloatArray
    depth: int
    hidden_scale_std: float = 0.45
    last_scale_std: float = 1.5
    nugget_mean: float = -14.0
    nugget_std: float = 3.0
    min_curvature: float = 20.0

    def get_hidden(self, state: FloatArray) -> FloatArray:
        """Return a view of the hidden values: (layers, nodes, runs)."""
        return state[: self._hidden_size].reshape(self.depth, LAYER_WIDTH, -1)

    def get_hyperparameters(self, state: FloatArray) -> FloatArray:
        return state[self._hidden_size :]

    def draw_initial_state(self, generator: np.random.Generator) -> FloatArray:
        """Draw hidden layers from the prior, with one node of each conditioned on the values."""
        state, run_count = self._prior[0].copy(), len(self.points)
        state[self._get_scale_slice(self.depth)][:-LAYER_WIDTH] = 0.5
        state[-1] = -4.0
        noise_covariance = 0.1 * np.eye(run_count)
        for index, nodes in enumerate(self.get_hidden(state)):
            state[self._get_scale_slice(index)] += generator.uniform(0.0, 1.0)
            lower = np.linalg.inv(self._factorise_layer(state, index).inverse_lower)
            nodes[:] = generator.standard_normal((LAYER_WIDTH, run_count)) @ lower.T
            residual = (
                self.values
                + np.sqrt(noise_covariance) @ generator.standard_normal(run_count)
                - nodes[0]
            )
            prior = lower @ lower.T
            nodes[0] += prior @ np.linalg.solve(prior + noise_covariance, residual)
        return state

    def compute_energy_and_gradient(self, state: FloatArray) -> tuple[float, FloatArray]:
        """The energy is infinite where a covariance cannot be factorised."""
        mean, precision = self._prior
        gradient = precision * (state - mean)
        energy = float(gradient @ (state - mean)) / 2
        if not np.abs(self.get_hyperparameters(state)).max() < _MAX_LOG_MAGNITUDE:
            return np.inf, gradient
        try:
            for index in range(self.depth + 1):
                layer = self._factorise_layer(state, index)
                energy += layer.energy
                self._add_gradient(gradient, layer, index)
        except np.linalg.LinAlgError:
            return np.inf, gradient
        return energy, gradient

    def compute_curvature(self, state: FloatArray) -> FloatArray:
        """Return a Gauss-Newton approximation to the energy's Hessian, never indefinite."""
        diagonal = self._prior[1].copy()
        self.get_hyperparameters(diagonal)[:] += self.min_curvature
        curvature = np.diag(diagonal)
        for index in range(self.depth + 1):
            layer = self._factorise_layer(state, index)
            for node in range(layer.weights.shape[1]):
                columns, jacobian = self._compute_residual_jacobian(layer, index, node)
                whitened = layer.inverse_lower @ jacobian
                curvature[np.ix_(columns, columns)] += whitened.T @ whitened
        return curvature

    def build_processes(self, state: FloatArray) -> tuple[GaussianProcess, ...]:
        """Return the state as a chain of ordinary Gaussian processes."""
        processes = []
        for index in range(self.depth + 1):
            layer, inputs = (
                self._factorise_layer(state, index),
                self._get_layer_inputs(state, index),
            )
            outputs = self._get_layer_outputs(state, index).copy()
            terms = select_trend_terms(self.points, int(index < self.depth))
            variances = np.full(outputs.shape[1], layer.variance)
            lengths = 1 / layer.scales
            processes.append(
                GaussianProcess(inputs, outputs, _KERNEL, lengths, layer.nugget, variances, terms)
            )
        return tuple(processes)

    @cached_property
    def _hidden_size(self) -> int:
        return self.depth * LAYER_WIDTH * len(self.points)

    @cached_property
    def _trend_covariance(self) -> FloatArray:
        return 2 / self.points.shape[1] * self.points @ self.points.T

    @cached_property
    def _prior(self) -> tuple[FloatArray, FloatArray]:
        """The mean and precision of each hyperparameter, with zeros for the hidden values."""
        last = self._get_scale_slice(self.depth)
        mean, precision = np.zeros((2, last.stop + 1))
        hidden = slice(self._hidden_size, last.start)
        mean[hidden] = -np.log(1.5 * np.sqrt(self.points.shape[1] / 2))
        precision[hidden], precision[last] = self.hidden_scale_std**-2, self.last_scale_std**-2
        mean[-1], precision[-1] = self.nugget_mean, self.nugget_std**-2
        return mean, precision

    def _get_scale_slice(self, index: int) -> slice:
        input_count = self.points.shape[1]
        stop = self._hidden_size + input_count + index * (input_count + LAYER_WIDTH)
        return slice(stop - input_count - LAYER_WIDTH * (index > 0), stop)

    def _get_layer_inputs(self, state: FloatArray, index: int) -> FloatArray:
        return (
            np.hstack([self.points, self.get_hidden(state)[index - 1].T]) if index else self.points
        )

    def _get_layer_outputs(self, state: FloatArray, index: int) -> FloatArray:
        return self.values[:, None] if index == self.depth else self.get_hidden(state)[index].T

    def _factorise_layer(self, state: FloatArray, index: int) -> _Layer:
        is_last, run_count = index == self.depth, len(self.points)
        scales = np.exp(state[self._get_scale_slice(index)])
        scaled = self._get_layer_inputs(state, index) * scales
        squared = compute_squared_distances(scaled, scaled)
        squared.flat[:: run_count + 1] = 0.0
        matrix, slope = KERNELS[_KERNEL].compute_value_and_derivative(squared)
        matrix += 1.0 if is_last else self._trend_covariance
        nugget = float(np.exp(state[-1])) + _MIN_NUGGET if is_last else _HIDDEN_NUGGET
        matrix.flat[:: run_count + 1] += nugget
        lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("The covariance of a layer is not positive definite.")
        half_log_determinant = np.log(lower.diagonal()).sum()
        inverse_lower = lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
        whitened = inverse_lower @ self._get_layer_outputs(state, index)
        misfit = float(np.vdot(whitened, whitened))
        variance = max(misfit / run_count, 1e-12) if is_last else 1.0
        energy = whitened.shape[1] * half_log_determinant
        energy += (run_count * np.log(variance) if is_last else misfit) / 2
        weights = inverse_lower.T @ whitened
        return _Layer(scales, scaled, slope, inverse_lower, weights, variance, nugget, energy)

    def _add_gradient(self, gradient: FloatArray, layer: _Layer, index: int) -> None:
        """Contract the energy's derivative in the covariance with the covariance's own."""
        node_count, hidden = layer.weights.shape[1], self.get_hidden(gradient)
        derivative = layer.inverse_lower.T @ layer.inverse_lower
        derivative -= (layer.weights / (node_count * layer.variance)) @ layer.weights.T
        if index == self.depth:
            gradient[-1] += (layer.nugget - _MIN_NUGGET) * derivative.trace() / 2
        else:
            hidden[index] += layer.weights.T
        derivative *= layer.slope
        input_gradient = derivative.sum(axis=1)[:, None] * layer.scaled - derivative @ layer.scaled
        input_gradient *= 2 * node_count
        gradient[self._get_scale_slice(index)] += (input_gradient * layer.scaled).sum(axis=0)
        if index:
            hidden[index - 1] += (input_gradient * layer.scales).T[-LAYER_WIDTH:]

    def _compute_residual_jacobian(
        self, layer: _Layer, index: int, node: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return the entries of the state that move a node's residuals, and how they do."""
        weights, indices = layer.weights[:, node], np.arange(len(self._prior[0]))
        # The derivative of K @ weights in each scaled coordinate of each run.
        derivatives = []
        for coordinate in layer.scaled.T:
            change = 2 * layer.slope * (coordinate[:, None] - coordinate)
            derivatives.append(np.diag(change @ weights) - change * weights)
        columns = [indices[self._get_scale_slice(index)]]
        blocks = [np.column_stack(list(map(np.matmul, derivatives, layer.scaled.T, strict=False)))]
        if index:
            columns += list(self.get_hidden(indices)[index - 1])
            blocks += map(
                np.multiply, derivatives[-LAYER_WIDTH:], layer.scales[-LAYER_WIDTH:], strict=True
            )
        if index == self.depth:
            jacobian = np.column_stack([*blocks, layer.nugget * weights])
            return np.hstack([*columns, indices[-1]]), jacobian / np.sqrt(2 * layer.variance)
        jacobian = np.hstack([-np.hstack(blocks) / 2, np.eye(len(weights))])
        return np.hstack([*columns, self.get_hidden(indices)[index, node]]), jacobian
