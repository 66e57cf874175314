"""The most probable point of each failure region, and the inputs that drive the event."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtri

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.reliability.estimation import ImportanceSample
from fabneso_plus.uq.reliability.event import EmulatedEvent, combine_margins, map_normals_to_points


class DesignPoint(NamedTuple):
    """`reliability_index` is the distance from the origin of normal space.

    `fraction` is the part of the event's probability that lies nearest to this point.
    """

    point: FloatArray
    reliability_index: float
    fraction: float


def find_design_points(
    event: EmulatedEvent, sample: ImportanceSample, max_count: int = 8, min_fraction: float = 0.02
) -> list[DesignPoint]:
    """Return a design point for each region, in descending order of probability.

    Each point accounts for the samples within 60 degrees of it. The search continues while the
    others hold `min_fraction` of the probability.
    """
    is_event = combine_margins(event.clauses, sample.mean) < 0
    normals, weights = sample.normals[is_event], sample.weights[is_event]
    radii, is_open = np.linalg.norm(normals, axis=1), np.ones(len(normals), dtype=bool)
    optima: list[FloatArray] = []
    while len(optima) < max_count and weights[is_open].sum() > min_fraction * weights.sum():
        start = normals[is_open][radii[is_open].argmin()]
        optimum = _minimise_distance(event, start)
        if all(np.linalg.norm(optimum - other) > 0.5 for other in optima):
            optima.append(optimum)
        is_open &= normals @ start < 0.5 * radii * np.linalg.norm(start)
    if not optima:
        return []
    nearest = np.argmin([np.linalg.norm(normals - optimum, axis=1) for optimum in optima], axis=0)
    fractions = np.bincount(nearest, weights, len(optima)) / weights.sum()
    points = map_normals_to_points(event.surface.space, np.array(optima))
    return [
        DesignPoint(points[i], float(np.linalg.norm(optima[i])), float(fractions[i]))
        for i in np.argsort(-fractions)
    ]


def compute_importance_factors(event: EmulatedEvent, sample: ImportanceSample) -> FloatArray:
    """Return each parameter's contribution, shape (parameters,), summing to 1; NaN with no event.

    It is the change in the mean square of the parameter's normal score, given the event. For a
    linear margin this is FORM's squared direction cosine, and it also detects symmetric regions.
    """
    space, is_event = event.surface.space, combine_margins(event.clauses, sample.mean) < 0
    if is_event.sum() < 2:
        return np.full(space.dimension, np.nan)
    points, weights = (
        map_normals_to_points(space, sample.normals[is_event]),
        sample.weights[is_event],
    )
    pairs = zip(space.distributions, points.T, strict=True)
    scores = ndtri(
        np.clip([marginal.compute_cdf(values) for marginal, values in pairs], 1e-15, 1 - 1e-15)
    )
    shifts = np.abs(np.average(scores**2, axis=1, weights=weights) - 1)
    return shifts / shifts.sum()


def _minimise_distance(event: EmulatedEvent, start: FloatArray) -> FloatArray:
    """Move to the nearest local design point. With discrete parameters this may keep `start`."""

    def compute_margin(normal: FloatArray) -> float:
        points = map_normals_to_points(event.surface.space, normal[None])
        return float(combine_margins(event.clauses, event.surface.predict_mean(points))[0])

    scale = abs(compute_margin(0 * start)) + abs(compute_margin(start)) + 1e-300
    result = minimize(
        lambda normal: (normal @ normal / 2, normal),
        start,
        jac=True,
        method="SLSQP",
        constraints={"type": "ineq", "fun": lambda normal: -compute_margin(normal) / scale},
        options={"maxiter": 30, "eps": 1e-4},
    )
    is_valid = compute_margin(result.x) < 1e-3 * scale and result.fun <= start @ start / 2
    return result.x if is_valid else start
