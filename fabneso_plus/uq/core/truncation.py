"""Truncate a prior to the bounding box of some samples, such as those of an NROY space."""

from dataclasses import replace

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.distributions import Distribution
from fabneso_plus.uq.core.parameter_space import ParameterSpace


def truncate_space(
    space: ParameterSpace, samples: FloatArray, margin_fraction: float = 0.1
) -> tuple[ParameterSpace, float]:
    """Return the prior truncated to the box, and the box's probability under the full prior.

    A distribution with no truncated form is left unchanged.

    Args:
        samples: Shape (samples, parameters).
        margin_fraction: Padding on each side, since samples miss the extremes of their region.
    """
    space = space.independent_space
    unit = space.map_to_unit_cube(samples)
    margin = margin_fraction * np.ptp(unit, axis=0) + 1e-12
    box = np.clip([unit.min(axis=0) - margin, unit.max(axis=0) + margin], 1e-15, 1 - 1e-15)
    is_interior = np.array([box[0] > 1e-15, box[1] < 1 - 1e-15])
    lower, upper = np.where(is_interior, space.map_from_unit_cube(box), space.bounds).tolist()
    marginals = tuple(map(_truncate_distribution, space.distributions, lower, upper, strict=True))
    masses = map(_compute_retained_mass, space.distributions, marginals, strict=True)
    return ParameterSpace(space.names, marginals), float(np.prod(list(masses)))


def compute_spanned_fractions(space: ParameterSpace, points: FloatArray) -> FloatArray:
    """Return each parameter's prior probability between its min and max, shape (parameters,)."""
    space = space.independent_space
    lower, upper = space.map_to_unit_cube(np.stack([points.min(axis=0), points.max(axis=0)]))
    steps = np.where(space.is_integer, 1 / (np.diff(space.bounds, axis=0)[0] + 1), 0.0)
    return np.minimum(upper - lower + steps, 1.0)


def _truncate_distribution(original: Distribution, lower: float, upper: float) -> Distribution:
    if original.is_flat and lower < upper and not original.choices:
        return replace(original, arguments=(lower, upper), plausible=None)
    if original.kind in ("normal", "truncnormal"):
        mean, std = original.arguments[:2]
        bounds = max(lower, mean - 9 * std), min(upper, mean + 9 * std)
        return Distribution("truncnormal", (mean, std, *bounds))
    return original


def _compute_retained_mass(original: Distribution, truncated: Distribution) -> float:
    if original.is_integer:
        return (np.ptp(truncated.bounds) + 1) / (np.ptp(original.bounds) + 1)
    return float(np.ptp(original.compute_cdf(np.array(truncated.bounds))))
