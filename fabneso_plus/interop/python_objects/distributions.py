"""SciPy and chaospy distributions as parameter text.

A distribution is recognised by its quantiles, so no library's internals are read, and one that
only resembles a supported family is refused.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.distributions import ARGUMENT_NAMES, Distribution

# Irrational levels avoid the steps of an integer distribution.
_LEVELS = np.array([0.001, 0.023, 0.159, 0.31, 0.5, 0.69, 0.841, 0.977, 0.999]) + 1e-5 * np.pi
_RELATIVE_TOLERANCE = 1e-7


def format_distribution(name: str, quantile_function: Callable[[Any], Any]) -> str:
    """Return the text of the distribution with this quantile function."""
    quantiles = np.ravel(quantile_function(_LEVELS)).astype(float)
    if quantiles.shape == _LEVELS.shape and np.ptp(quantiles) > 0:
        lower, upper, smallest = np.ravel(quantile_function(np.array([0.0, 1.0, 1e-15]))).tolist()
        for kind, arguments in _propose_families(quantiles, lower, upper, smallest):
            # The shortest numbers that reproduce the quantiles are the ones that the user typed.
            for digits in (3, 6, 9, 12, 17):
                rounded = tuple(
                    _round_argument(value, digits, np.ptp(quantiles)) for value in arguments
                )
                if np.abs(_compute_residuals(kind, rounded, quantiles)).max() < _RELATIVE_TOLERANCE:
                    return ":".join([kind, *map(repr, rounded)])
    raise InputError(
        f"The distribution of {name} is not supported. Use a univariate "
        f"{', '.join(ARGUMENT_NAMES)}, with no shift of a lognormal or gamma; or pass samples of "
        "it as prior=."
    )


def _propose_families(
    quantiles: FloatArray, lower: float, upper: float, smallest: float
) -> Iterator[tuple[str, tuple[float, ...]]]:
    def fit_family(kind: str, start: list[float], build: Callable[..., tuple[float, ...]]) -> Any:
        def compute_residuals(free: FloatArray) -> FloatArray:
            return _compute_residuals(kind, build(*free.tolist()), quantiles)

        return kind, build(
            *least_squares(compute_residuals, start, xtol=1e-14, ftol=1e-14, gtol=1e-14).x.tolist()
        )

    scores = Distribution("normal", (0.0, 1.0)).compute_quantiles(_LEVELS)
    std, mean = np.polyfit(scores, quantiles, 1).tolist()
    yield from [
        ("integer", (smallest, upper)),
        ("uniform", (lower, upper)),
        ("loguniform", (lower, upper)),
    ]
    yield "normal", (mean, std)
    if quantiles[0] > 0:
        yield "lognormal", tuple(np.polyfit(scores, np.log(quantiles), 1)[::-1].tolist())
        shape = (mean / std) ** 2
        yield fit_family("gamma", [1.0, 1.0], lambda a, b: (a * shape, b * mean / shape))
    if np.isfinite(width := upper - lower):
        yield fit_family(
            "triangular", [0.5], lambda a: (lower, lower + min(max(a, 0), 1) * width, upper)
        )
        yield fit_family("beta", [2.0, 2.0], lambda a, b: (a, b, lower, upper))
    lower, upper = max(lower, mean - 100 * std), min(upper, mean + 100 * std)
    yield fit_family(
        "truncnormal", [0.0, 1.0], lambda a, b: (mean + a * std, b * std, lower, upper)
    )


def _compute_residuals(
    kind: str, arguments: tuple[float, ...], quantiles: FloatArray
) -> FloatArray:
    """Return the errors of the quantiles relative to their range; 10 if `arguments` are invalid."""
    with suppress(InputError), np.errstate(all="ignore"):
        errors = Distribution(kind, arguments).compute_quantiles(_LEVELS) - quantiles
        return np.nan_to_num(errors / np.ptp(quantiles), nan=10.0)
    return np.full(len(quantiles), 10.0)


def _round_argument(value: float, digits: int, scale: float) -> float:
    return 0.0 if digits == 3 and abs(value) < 1e-9 * scale else float(f"{value:.{digits}g}")
