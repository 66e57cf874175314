"""Summaries of a filter's posterior at one step."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.filtering.covariances import Operator
from fabneso_plus.uq.filtering.model import StateSpaceModel

PARAMETER_STATISTICS = ("mean", "std", "q05", "q50", "q95")
_QUANTILE_LEVELS = (0.05, 0.5, 0.95)
_QUADRATURE_NODE_COUNT = 1000  # for the statistics of a parameter whose score is Gaussian
_BLOCK_MEMBERS = 8192  # so that a block stays in the CPU cache

# A float at one step, or an array of shape (steps,) in a history.
type Statistic = Any


@dataclass(frozen=True)
class Estimate:
    """The state given the observations up to one step. NaN marks a statistic that a filter lacks.

    Attributes:
        mean, variance: Shape (state values,).
        parameters: Shape (parameters, statistics), in the order of `PARAMETER_STATISTICS`.
        sensors: The mean and variance of each observed quantity, shape (2, sensors).
        log_likelihood: The log density of this step's observations, given the earlier ones.
        nis: The normalised innovation squared, averaged over sensors. It should average 1.
        ess: The minimum effective sample size of the step's weights.
        distinct_count: Distinct members after the step.
        stage_count: Tempering stages, or iterations of 4D-Var.
        particle_fraction: The mean power of the likelihood that the local filter's weights took.
        radius: The localization half-width.
        weights: The normalised weights with that ESS, before resampling, shape (members,).
    """

    mean: FloatArray
    variance: FloatArray
    parameters: FloatArray
    sensors: FloatArray
    log_likelihood: Statistic = 0.0
    nis: Statistic = np.nan
    ess: Statistic = np.nan
    distinct_count: Statistic = np.nan
    stage_count: Statistic = np.nan
    particle_fraction: Statistic = np.nan
    radius: Statistic = np.nan
    weights: FloatArray = field(default_factory=lambda: np.empty(0))


def summarise_members(
    model: StateSpaceModel,
    members: FloatArray,
    member_weights: FloatArray | None = None,
    **statistics: Any,
) -> Estimate:
    """Summarise (members, dimension) under normalised `member_weights`, by default equal."""
    weights = np.full(len(members), 1 / len(members)) if member_weights is None else member_weights
    mean, variance = compute_moments(members[:, : model.state_size].T, weights)
    sensors = np.array(compute_moments(members.T, weights, model.operator))
    parameters = _summarise_parameters(model, members[:, model.state_size :], weights)
    return Estimate(mean, variance, parameters, sensors, **{"weights": weights} | statistics)


def summarise_gaussian(
    model: StateSpaceModel,
    mean: FloatArray,
    variance: FloatArray,
    sensor_variance: FloatArray,
    **statistics: Any,
) -> Estimate:
    """Summarise a Gaussian from its marginals, of shape (dimension,) and (sensors,)."""
    from scipy.special import ndtri

    size, count, variance = model.state_size, _QUADRATURE_NODE_COUNT, np.maximum(variance, 0)
    nodes = ndtri((np.arange(count) + 0.5) / count)[:, None]
    scores = mean[size:] + nodes * np.sqrt(variance[size:])
    parameters = _summarise_parameters(model, scores, np.full(count, 1 / count))
    sensors = np.array([model.operator @ mean, np.maximum(sensor_variance, 0)])
    return Estimate(mean[:size], variance[:size], parameters, sensors, **statistics)


def compute_moments(
    rows: FloatArray, weights: FloatArray, operator: Operator = None
) -> tuple[FloatArray, FloatArray]:
    """Return the mean and variance of each row of (values, members), or of ``operator @ rows``.

    Under equal weights the divisor is the number of members less one.
    """
    mean = rows @ weights if operator is None else operator @ (rows @ weights)
    variance = np.zeros(len(mean))
    for start in range(0, len(weights), _BLOCK_MEMBERS):
        block = slice(start, start + _BLOCK_MEMBERS)
        anomalies = (rows[:, block] if operator is None else operator @ rows[:, block]) - mean[
            :, None
        ]
        variance += np.square(anomalies, out=anomalies) @ weights[block]
    return mean, variance * (len(weights) / max(len(weights) - 1, 1))


def compute_nis(innovation: FloatArray, forecast_variance: FloatArray) -> float:
    """Return `Estimate.nis` from arrays of shape (sensors,), in units of each sensor's error."""
    return float(np.mean(innovation**2 / (1 + forecast_variance))) if innovation.size else np.nan


def _summarise_parameters(
    model: StateSpaceModel, scores: FloatArray, weights: FloatArray
) -> FloatArray:
    if not scores.size:
        return np.empty((0, len(PARAMETER_STATISTICS)))
    points = model.map_scores(scores)
    mean, variance = compute_moments(points.T, weights)
    quantiles = np.quantile(points, _QUANTILE_LEVELS, 0, weights=weights, method="inverted_cdf")
    return np.vstack([mean, np.sqrt(variance), quantiles]).T
