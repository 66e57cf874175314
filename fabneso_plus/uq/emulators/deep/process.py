"""A deep Gaussian process by stochastic imputation (Ming, Williamson and Guillas 2023).

Given values for its hidden layers, a deep process is a chain of ordinary ones. The emulator is
the mixture of such chains over hidden values drawn from their posterior.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtri

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray
from fabneso_plus.uq.core.emulator import Emulator, Prediction
from fabneso_plus.uq.emulators.deep.posterior import LAYER_WIDTH, DeepPosterior
from fabneso_plus.uq.emulators.deep.sampler import HmcChain, HmcSettings
from fabneso_plus.uq.emulators.validation import CrossValidation
from fabneso_plus.uq.gp.fitting import fit_gp
from fabneso_plus.uq.gp.hyperparameter_sampling import mix_predictions
from fabneso_plus.uq.gp.process import GaussianProcess
from fabneso_plus.uq.gp.replicates import split_folds

_CUBE_CENTRE = 0.5
# The finite-difference step of the linear extrapolation. Stored emulators depend on it.
_SECANT_STEP = 0.05


@dataclass(frozen=True)
class Imputation:
    """One draw of the hidden layers.

    Attributes:
        layers: Each takes the centred inputs, followed by the outputs of the layer before.
        deviations: Where each hidden node lies at new points, in standard deviations from its
            mean: (hidden layers, nodes). Fixing them keeps predictions smooth and repeatable.
    """

    layers: tuple[GaussianProcess, ...]
    deviations: FloatArray

    def compute_layer_inputs(self, points: FloatArray) -> list[FloatArray]:
        """Return what each layer is given at these points."""
        inputs = [points - _CUBE_CENTRE]
        for layer, deviation in zip(self.layers, self.deviations, strict=False):
            mean, variance = layer.predict(inputs[-1])
            inputs.append(np.hstack([inputs[0], mean + deviation * np.sqrt(variance)]))
        return inputs

    def predict(self, points: FloatArray) -> Prediction:
        """Past the hidden values of the runs, the mean is extrapolated linearly.

        The last layer is tuned to the sharpest feature, and would leave a plateau just as sharply.
        """
        last, inputs = self.layers[-1], self.compute_layer_inputs(points)[-1]
        mean, variance = last.predict(inputs)
        edge = self._clip_to_training_range(inputs)
        rows = np.unique(np.flatnonzero(edge != inputs) // inputs.shape[1])
        inner = edge[rows] - _SECANT_STEP * (inputs[rows] - edge[rows])
        at_edge, within = last.predict_mean(np.vstack([edge[rows], inner])).reshape(2, -1, 1)
        mean[rows] = at_edge + (at_edge - within) / _SECANT_STEP
        return Prediction(mean, variance)

    def predict_gradients(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the gradient, (points, inputs), by the chain rule through each layer's mean.

        Its covariance, (points, inputs, inputs), is the last layer's, carried back likewise.
        """
        inputs, input_count = self.compute_layer_inputs(points), points.shape[1]
        jacobian = identity = np.broadcast_to(
            np.eye(input_count), (len(points), input_count, input_count)
        )
        for layer, layer_inputs in zip(self.layers[:-1], inputs, strict=False):
            jacobian = np.concatenate(
                [identity, jacobian @ layer.predict_mean_gradients(layer_inputs)], axis=2
            )
        last = self.layers[-1]
        covariance = jacobian @ last.predict_gradient_covariances(inputs[-1]) @ jacobian.mT
        slopes = last.predict_mean_gradients(self._clip_to_training_range(inputs[-1]))
        return (jacobian @ slopes)[..., 0], covariance * last.variances

    def _clip_to_training_range(self, inputs: FloatArray) -> FloatArray:
        clipped, training_inputs = inputs.copy(), self.layers[-1].points
        for column in range(-LAYER_WIDTH, 0):
            clipped[:, column] = inputs[:, column].clip(
                training_inputs[:, column].min(), training_inputs[:, column].max()
            )
        return clipped


@dataclass(frozen=True)
class DeepProcess(Emulator):
    """An emulator of one standardised value, with predictions made while runs were held out.

    Attributes:
        stationary: An ordinary process, with `stationary_weight` in each prediction.
        std_factor: A factor on the standard deviation.
    """

    imputations: tuple[Imputation, ...]
    held_out_mean: FloatArray
    held_out_variance: FloatArray
    stationary: GaussianProcess | None = None
    stationary_weight: float = 0.0
    std_factor: float = 1.0

    def predict(self, points: FloatArray) -> Prediction:
        prediction = mix_predictions([item.predict(points) for item in self.imputations])
        if self.stationary:
            prediction = _blend_predictions(
                prediction, self.stationary.predict(points), self.stationary_weight
            )
        return Prediction(prediction.mean, prediction.variance * self.std_factor**2)

    def cross_validate(self) -> Prediction:
        return Prediction(self.held_out_mean, self.held_out_variance * self.std_factor**2)

    def predict_mean_gradients(self, points: FloatArray) -> FloatArray:
        """Return the gradient of the mean: (points, inputs, 1)."""
        deep = np.mean([item.predict_gradients(points)[0] for item in self.imputations], axis=0)[
            ..., None
        ]
        if not self.stationary:
            return deep
        return deep + self.stationary_weight * (
            self.stationary.predict_mean_gradients(points) - deep
        )

    def describe(self) -> dict[str, Any]:
        return {
            "layers": len(self.imputations[0].layers),
            "imputations": len(self.imputations),
            "ordinary_share": self.stationary_weight,
        }


@dataclass(frozen=True)
class DeepProcessFitter:
    """Runs one chain for each cross-validation fold.

    Hidden values depend on the runs that shaped them, so leaving a run out afterwards would be
    optimistic. Each chain warms up without its fold, predicts that fold, and then includes it.

    Attributes:
        is_adaptive: Whether the runs were chosen where a deep process erred. They are then biased
            against it, so a blend must be better by two standard errors.
        warmup, second_warmup: Trajectories before and after a chain includes its fold.
        draw_count, thinning: Draws kept from each chain, and trajectories between them.
        stationary_weights: The candidate weights of an ordinary process, which is more accurate
            where the output is smooth or the runs are too few to locate its cliffs.
        min_narrowing_runs, max_held_out_error: From this many runs, intervals shrink until the
            largest held-out error is this many standard deviations. They are too wide on plateaus.
    """

    layer_count: int = 2
    is_adaptive: bool = False
    hmc: HmcSettings = field(default_factory=HmcSettings)
    warmup: int = 48
    second_warmup: int = 28
    draw_count: int = 3
    thinning: int = 3
    stationary_weights: tuple[float, ...] = (0.0, 0.25, 0.5, 0.75, 1.0)
    min_narrowing_runs: int = 50
    max_held_out_error: float = 3.0

    def fit_process(
        self, points: FloatArray, values: FloatArray, generator: np.random.Generator
    ) -> DeepProcess:
        """Fit standardised values, (runs,), at (runs, inputs) points in about the unit cube."""
        full = DeepPosterior(points - _CUBE_CENTRE, values, self.layer_count - 1)
        stationary = fit_gp(points, values, generator)
        deep, shallow = np.empty((2, 2, len(points), 1))
        states: list[FloatArray] = []
        for fold in split_folds(points, generator):
            partial = DeepPosterior(full.points[~fold], values[~fold], full.depth)
            chain = HmcChain(partial, partial.draw_initial_state(generator), generator, self.hmc)
            # Warm-up states count as draws, since one chain must represent the mixture's spread.
            draws = chain.warm_up(self.warmup)[self.warmup // 3 :: self.thinning]
            imputations = _build_imputations(partial, draws, generator)
            deep[:, fold] = mix_predictions([draw.predict(points[fold]) for draw in imputations])
            refit = fit_gp(
                points[~fold], values[~fold], generator, warm_start=stationary, start_count=1
            )
            shallow[:, fold] = refit.predict(points[fold])
            state = _extend_state(full, partial, chain.state, fold, generator)
            chain = HmcChain(full, state, generator, self.hmc)
            chain.warm_up(self.second_warmup)
            states += chain.draw_states(self.draw_count, self.thinning)
        pair = Prediction(*deep), Prediction(*shallow)
        blends = {weight: _blend_predictions(*pair, weight) for weight in self.stationary_weights}
        errors = {weight: np.abs(blend.mean[:, 0] - values) for weight, blend in blends.items()}
        gains = {weight: errors[0.0] - error for weight, error in errors.items()}
        margin = 2 / np.sqrt(len(values)) if self.is_adaptive else 0.0
        weight = max(gains, key=lambda weight: gains[weight].mean() - margin * gains[weight].std())
        std_factor = 1.0
        if len(values) >= self.min_narrowing_runs:
            validation = CrossValidation(values[:, None], *blends[weight])
            std_factor = validation.compute_narrowing_factor(self.max_held_out_error)
        imputations = _build_imputations(full, states, generator)
        return DeepProcess(
            imputations, *blends[weight], stationary if weight else None, weight, std_factor
        )


def _blend_predictions(deep: Prediction, stationary: Prediction, weight: float) -> Prediction:
    """Both use the same runs, so their errors are treated as perfectly correlated."""
    std = (1 - weight) * np.sqrt(deep.variance) + weight * np.sqrt(stationary.variance)
    return Prediction((1 - weight) * deep.mean + weight * stationary.mean, std**2)


def _build_imputations(
    posterior: DeepPosterior, states: Sequence[FloatArray], generator: np.random.Generator
) -> tuple[Imputation, ...]:
    # Even quantiles in random order stand for a normal distribution better than random draws.
    quantiles = ndtri((np.arange(len(states)) + 0.5) / len(states))
    table = np.broadcast_to(
        quantiles / quantiles.std(), (posterior.depth, LAYER_WIDTH, len(states))
    )
    deviations = np.moveaxis(generator.permuted(table, axis=-1), -1, 0)
    return tuple(map(Imputation, map(posterior.build_processes, states), deviations, strict=True))


def _extend_state(
    full: DeepPosterior,
    partial: DeepPosterior,
    state: FloatArray,
    is_held_out: BoolArray,
    generator: np.random.Generator,
) -> FloatArray:
    """Extend a state to the held-out runs, with a nugget large enough for their errors."""
    hidden = np.empty((full.depth, LAYER_WIDTH, len(is_held_out)))
    hidden[..., ~is_held_out] = partial.get_hidden(state)
    layers, points = partial.build_processes(state), full.points[is_held_out]
    inputs = points
    for nodes, layer in zip(hidden, layers, strict=False):
        prior = layer.predict_covariance(inputs, inputs) + layer.nugget * np.eye(len(inputs))
        samples = generator.multivariate_normal(
            np.zeros(len(inputs)), prior, LAYER_WIDTH, method="eigh"
        )
        nodes[:, is_held_out] = layer.predict_mean(inputs).T + samples
        inputs = np.hstack([points, nodes[:, is_held_out].T])
    extended = np.concatenate([hidden.ravel(), partial.get_hyperparameters(state)])
    trials = [np.append(extended[:-1], item) for item in np.arange(state[-1], 4.0 + abs(state[-1]))]
    return min(trials, key=lambda item: full.compute_energy_and_gradient(item)[0])
