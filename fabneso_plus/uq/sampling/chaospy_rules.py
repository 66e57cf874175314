"""chaospy's sampling rules, and inference of the parameter ranges behind an EasyVVUQ design."""

from collections.abc import Iterator

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.sampling.designs import validate_design_size

_MAX_NODE_COUNT = 41
_TOLERANCE = 1e-8


def sample_chaospy_rule(rule: str, point_count: int, dimension: int, seed: int) -> FloatArray:
    """Return points on the unit cube, shape (points, dimension)."""
    validate_design_size(point_count, "This ensemble")
    if rule == "latin_hypercube":
        # The default rule makes chaospy's draws in its order, and saves the time of importing it.
        state = np.random.RandomState(seed)
        offsets = state.random_sample((dimension, point_count))
        return (
            np.column_stack([state.permutation(point_count) + offset for offset in offsets])
            / point_count
        )
    import chaospy

    cube = chaospy.J(*(chaospy.Uniform(0, 1) for _ in range(dimension)))
    return cube.sample(point_count, seed=seed, rule=rule, include_axis_dim=True).T


def infer_hammersley_bounds(points: FloatArray) -> list[tuple[float, float]] | None:
    """Return each column's range if the points are a Hammersley set, as for point collocation."""
    unit = sample_chaospy_rule("hammersley", len(points), points.shape[1], 0)
    ranges = [_fit_bounds(*pair) for pair in zip(unit.T, points.T, strict=True)]
    return None if None in ranges else [bounds for bounds in ranges if bounds]


def infer_gauss_bounds(points: FloatArray) -> list[tuple[float, float]] | None:
    """Return each column's range if the points are a full or a sparse grid of Gauss rules."""
    ranges = [next(_iterate_gauss_bounds(np.unique(column)), None) for column in points.T]
    return None if None in ranges else [bounds for bounds in ranges if bounds]


def _iterate_gauss_bounds(values: FloatArray) -> Iterator[tuple[float, float]]:
    """The outermost values belong to the finest rule, and all others to it or a coarser one."""
    rules = [
        (np.polynomial.legendre.leggauss(n)[0] + 1) / 2
        for n in range(1, min(len(values), _MAX_NODE_COUNT) + 1)
    ]
    while len(rules) > 1:
        finest, nodes = rules[-1], np.concatenate(rules)
        bounds = _fit_bounds(finest[[0, -1]], values[[0, -1]])
        assert bounds
        unit = (values - bounds[0]) / (bounds[1] - bounds[0])
        if _is_subset(finest, unit) and _is_subset(unit, nodes):
            yield bounds
        rules.pop()


def _is_subset(values: FloatArray, others: FloatArray) -> bool:
    return bool(np.abs(values[:, None] - others).min(axis=1).max() < _TOLERANCE)


def _fit_bounds(unit: FloatArray, values: FloatArray) -> tuple[float, float] | None:
    """Return the values at 0 and 1, less rounding error, if the values are linear in `unit`."""
    width = np.ptp(values) / np.ptp(unit)
    lower = values.min() - width * unit.min()
    if not np.abs(lower + width * unit - values).max() < _TOLERANCE * width:
        return None
    digits = 11 - int(np.floor(np.log10(width)))
    return round(float(lower), digits) + 0.0, round(float(lower + width), digits) + 0.0
