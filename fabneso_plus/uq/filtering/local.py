"""A localized particle filter, for states too large for one weight per particle."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.filtering.base import Step
from fabneso_plus.uq.filtering.ensemble import Ensemble, LocalEnsembleKalmanFilter
from fabneso_plus.uq.filtering.model import StateSpaceModel
from fabneso_plus.uq.filtering.particle import compute_target_ess
from fabneso_plus.uq.filtering.transforms import rotate_members, split_mean
from fabneso_plus.uq.sampling.weights import ImportanceWeights, find_next_temperature

_MIN_RESIDUAL_FRACTION = 1e-20  # of a value's variance; a smaller residual is rounding error


class _Sensor(NamedTuple):
    """A row of the operator, and the values that it updates, with the tapers of both updates."""

    columns: IntArray
    coefficients: FloatArray
    neighbours: IntArray
    kalman_tapers: FloatArray
    weight_tapers: FloatArray

    def get_coefficients(self, columns: IntArray) -> FloatArray:
        indices = np.searchsorted(self.columns, columns) % len(self.columns)
        return self.coefficients[indices] * (self.columns[indices] == columns)


@dataclass(frozen=True, kw_only=True)
class LocalParticleFilter(LocalEnsembleKalmanFilter):
    """Assimilates the sensors serially, and resamples only the state near each (Poterjoy 2016).

    The weights take a power of a sensor's likelihood, and a Kalman update takes the rest (Frei and
    Künsch 2013). The power is zero where the particles look Gaussian. Weights need more members
    than a covariance does, so their radius is smaller; beyond it the Kalman update acts alone.

    Attributes:
        ess_factor: Limits the power; see `compute_target_ess`.
        overlap_penalty: The power is at most the root of the members over this times the number of
            overlapping sensors, whose resampling noise adds up.
        non_gaussianity_factor: Times the log of the members, the statistic that weights must pass.
        min_blend: The minimum fraction of the way that a member moves to its ancestor.
    """

    ess_factor: float = 3
    overlap_penalty: float = 4
    non_gaussianity_factor: float = 0.5
    min_blend: float = 0.5

    is_weighted = True

    def _analyse_forecast(
        self, forecast: Ensemble, innovation: FloatArray, misfits: FloatArray, step: Step
    ) -> tuple[Ensemble, dict[str, Any]]:
        model, localization, count = step.model, step.model.localization, len(forecast.members)
        radius, correlations = self._select_radius(forecast, model)
        weight_radius = min(radius, localization.select_radius(correlations, 1 + count**0.5))
        if model.dimension <= math.log2(count):  # enough particles to cover the whole state
            radius = weight_radius = self.radius or math.inf
        mean, anomalies = split_mean(np.ascontiguousarray(forecast.members.T))
        anomalies *= self.inflation or 1
        log_likelihood, powers = step.observation.log_constant, []
        worst, indices = (
            ImportanceWeights.create_uniform(count),
            np.flatnonzero(step.observation.is_present),
        )
        overlaps = localization.find_sensors(localization.sensor_points, radius)[1].sum(axis=1)
        max_powers = np.minimum(1, math.sqrt(count) / (self.overlap_penalty * overlaps))[indices]
        sensors = _iterate_sensors(model, indices, radius, weight_radius)
        for sensor, value, max_power in zip(
            sensors, step.observation.values, max_powers, strict=True
        ):
            regression = _Regression.from_ensemble(sensor, value, mean, anomalies)
            if power := self._select_power(regression, max_power):
                hybrid = _HybridUpdate(regression, power, self.min_blend)
                shift, updated = hybrid.compute_update(step.generator)
                log_likelihood += hybrid.log_likelihood
                worst = min(worst, hybrid.weights, key=lambda weights: weights.ess)
            else:
                shift, updated = regression.compute_kalman_update()
                log_likelihood += _compute_log_density(regression.innovation, regression.variance)
            mean[sensor.neighbours] += shift
            anomalies[sensor.neighbours] = regression.inflate_anomalies(updated)
            powers.append(power)
        members = mean + anomalies.T
        members = members if model.is_noisy else rotate_members(members, step.generator)
        statistics = {"ess": worst.ess, "weights": worst.normalised, "radius": radius}
        statistics |= {"log_likelihood": log_likelihood, "particle_fraction": np.mean(powers)}
        return Ensemble(members, correlations), statistics

    def _select_power(self, regression: _Regression, max_power: float) -> float:
        count, log_likelihoods = len(regression.predicted), regression.log_likelihoods
        if not regression.variance:
            return 0.0
        ess_fraction = compute_target_ess(count, self.ess_factor) / count
        power = max_power * find_next_temperature(max_power * log_likelihoods, 0, ess_fraction)
        dependence = regression.measure_dependence(ImportanceWeights(power * log_likelihoods))
        statistic = max(regression.measure_non_normality(), dependence)
        threshold = self.non_gaussianity_factor * math.log(count)
        return power * (1 - threshold / statistic) if statistic > threshold else 0.0


def _iterate_sensors(model: StateSpaceModel, indices: IntArray, *radii: float) -> Iterator[_Sensor]:
    """Parameters have no location: every sensor updates them, with its weights' mean taper."""
    parameters, ones = np.arange(model.state_size, model.dimension), np.ones(model.space.dimension)
    neighbourhoods = model.localization.iterate_neighbourhoods(indices, *radii)
    for index, (neighbours, (kalman, weight)) in zip(indices, neighbourhoods, strict=True):
        if len(parameters):
            weight = np.append(weight, ones * weight.sum() / model.state_size)
            neighbours, kalman = np.append(neighbours, parameters), np.append(kalman, ones)
        columns, coefficients = model.sensor_rows[index]
        yield _Sensor(columns, coefficients, neighbours, kalman, weight)


@dataclass(frozen=True)
class _Regression:
    """The regression of (neighbours, members) anomalies on a sensor's, in units of its error.

    A Kalman update moves only the fitted part. `residuals` are of the `weighted_rows` alone.
    """

    sensor: _Sensor
    anomalies: FloatArray
    predicted: FloatArray
    innovation: float
    variance: float
    slopes: FloatArray
    weighted_rows: IntArray
    residuals: FloatArray

    @classmethod
    def from_ensemble(
        cls, sensor: _Sensor, value: float, mean: FloatArray, anomalies: FloatArray
    ) -> _Regression:
        predicted = sensor.coefficients @ anomalies[sensor.columns]
        innovation = float(value - sensor.coefficients @ mean[sensor.columns])
        local, squares = anomalies[sensor.neighbours], float(predicted @ predicted)
        slopes, (rows,) = local @ predicted / (squares or 1), sensor.weight_tapers.nonzero()
        residuals = local[rows] - slopes[rows, None] * predicted
        variance = squares / (len(predicted) - 1)
        return cls(sensor, local, predicted, innovation, variance, slopes, rows, residuals)

    @property
    def log_likelihoods(self) -> FloatArray:
        return -0.5 * (self.innovation - self.predicted) ** 2

    def compute_kalman_update(self) -> tuple[FloatArray, FloatArray]:
        """Return the shift of the means, and the new anomalies (Whitaker and Hamill 2002)."""
        total, gains = 1 + self.variance, self.sensor.kalman_tapers * self.slopes
        updated = np.multiply.outer(gains * (total**-0.5 - 1), self.predicted)
        updated += self.anomalies
        return gains * (self.variance / total * self.innovation), updated

    def inflate_anomalies(self, anomalies: FloatArray) -> FloatArray:
        """Add the sampling error of the gain to the spread, in place."""
        scaled_innovation = self.innovation / (1 + self.variance)
        error = self.variance / (len(self.predicted) - 1) * scaled_innovation**2
        anomalies *= np.sqrt(1 + self.sensor.kalman_tapers * error)[:, None]
        return anomalies

    def measure_non_normality(self) -> float:
        """Return half the Jarque-Bera statistic of the predictions: near 1 if they are Gaussian."""
        count = len(self.predicted)
        scores = self.predicted / math.sqrt(self.variance * (count - 1) / count)
        squares = scores * scores
        skewness, kurtosis = squares @ scores / count, squares @ squares / count - 3
        return float(count * (skewness**2 / 12 + kurtosis**2 / 48))

    def measure_dependence(self, weights: ImportanceWeights) -> float:
        """Return how far `weights` move the residuals' moments: near 1 if by chance alone."""
        excess, squares = weights.normalised - 1 / len(self.predicted), self.residuals**2
        variances, rows = squares.sum(axis=1) / len(excess), self.weighted_rows
        is_resolved = variances > _MIN_RESIDUAL_FRACTION * self.variance * self.slopes[rows] ** 2
        tapers = self.sensor.weight_tapers[rows] * is_resolved
        variances[~is_resolved] = np.inf
        terms = (self.residuals @ excess) ** 2 / variances + (squares @ excess / variances) ** 2 / 2
        return float(tapers @ terms / (2 * (excess @ excess) * tapers.sum() or 1))


class _HybridUpdate:
    """An update in which the weights take `power` of the likelihood, and a Kalman step the rest."""

    def __init__(self, regression: _Regression, power: float, min_blend: float) -> None:
        self.regression, self.power = regression, power
        self.weights = weights = ImportanceWeights(power * regression.log_likelihoods)
        predicted, count = regression.predicted, len(regression.predicted)
        self.mean = float(weights.normalised @ predicted)
        self.variance = (
            float(weights.normalised @ (predicted - self.mean) ** 2) * count / (count - 1)
        )
        self.tapers = regression.sensor.weight_tapers[regression.weighted_rows, None]
        # A partial move keeps copies distinct: the more values, the larger their separation.
        separation = max(2, float(self.tapers.sum()) / 2) / math.sqrt(weights.ess)
        self.blend = max(min_blend, 1 - separation)
        # Once for the bias of the weighted variance, and once for the error of the weighted mean.
        self.growth = 2 * (1 / weights.ess - 1 / count)

    @property
    def log_likelihood(self) -> float:
        misfit = math.sqrt(1 - self.power) * (self.regression.innovation - self.mean)
        return self.weights.log_mean + _compute_log_density(
            misfit, (1 - self.power) * self.variance
        )

    def compute_update(self, generator: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        """Return the Kalman update's shift and anomalies, corrected in the weighted rows."""
        regression, sensor, rows = (
            self.regression,
            self.regression.sensor,
            self.regression.weighted_rows,
        )
        # Survivors keep their indices, so that most members stay continuous at the taper's edge.
        ancestors = np.arange(len(regression.predicted))
        counts = np.bincount(self.weights.draw_ancestors(generator), minlength=len(ancestors))
        ancestors[counts == 0] = np.repeat(ancestors, np.maximum(counts - 1, 0))
        shift, updated = regression.compute_kalman_update()
        fitted = regression.slopes[rows, None] * self._correct_predictions(ancestors)
        residual = self._correct_residuals(ancestors)
        # The residuals' change must not alter the prediction of a sensor that reads many values.
        leak_mean, leak = split_mean(sensor.get_coefficients(sensor.neighbours[rows]) @ residual)
        change_mean, change = split_mean(fitted + residual)
        gains = sensor.kalman_tapers * regression.slopes
        shift[rows] += change_mean
        updated[rows] += change
        updated -= np.multiply.outer(gains, leak)
        return shift - gains * leak_mean, updated

    def _correct_predictions(self, ancestors: IntArray) -> FloatArray:
        """Return each weighted row's prediction by the weights, minus the Kalman update's."""
        prior, tapers = self.regression, self.tapers
        scaled = math.sqrt(self.variance / prior.variance) * prior.predicted
        _, resampled = split_mean(
            (1 - self.blend) * scaled + self.blend * prior.predicted[ancestors]
        )
        variance = self.variance * (1 + self.growth)
        total = 1 + (1 - self.power) * variance
        mean = self.mean + (1 - 1 / total) * (prior.innovation - self.mean)
        resampled = _rescale_rows(resampled, variance / total)
        kalman_variance = prior.variance / (1 + prior.variance)
        kalman = prior.predicted / math.sqrt(1 + prior.variance)
        variances = kalman_variance + tapers * (variance / total - kalman_variance)
        blended = _rescale_rows(kalman + tapers * (resampled - kalman), variances)
        return blended - kalman + tapers * (mean - kalman_variance * prior.innovation)

    def _correct_residuals(self, ancestors: IntArray) -> FloatArray:
        """Blend each member with its ancestor, then restore the tapered weights' two moments."""
        residuals, tapers, count = self.regression.residuals, self.tapers, len(ancestors)
        excess, squares = self.weights.normalised[:, None] - 1 / count, residuals**2
        shifts = tapers * (residuals @ excess)
        variances = squares.mean(axis=1, keepdims=True) + tapers * (squares @ excess) - shifts**2
        variances *= (1 + tapers * self.growth) * count / (count - 1)
        blended = residuals + self.blend * tapers * (residuals[:, ancestors] - residuals)
        return shifts + _rescale_rows(split_mean(blended)[1], variances) - residuals


def _rescale_rows(anomalies: FloatArray, variances: FloatArray | float) -> FloatArray:
    current = (anomalies**2).sum(axis=-1, keepdims=True) / (anomalies.shape[-1] - 1)
    return anomalies * np.sqrt(np.maximum(variances, 0) / np.where(current > 0, current, 1))


def _compute_log_density(misfit: float, variance: float) -> float:
    return -(misfit**2 / (1 + variance) + math.log1p(variance)) / 2
