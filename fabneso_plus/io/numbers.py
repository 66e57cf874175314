"""Numbers as programs print them, and the fill values that stand for missing data."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

MISSING_VALUE_TOKENS = {"", "na", "n/a", "#n/a", "null", "none", "missing"}
# netCDF's default fill value, the largest finite floats, and OpenFOAM's VGREAT.
_FILL_MAGNITUDES = (9.96921e36, 3.4028235e38, 1e300, 1.7976931348623157e308)
# A sentinel may have been rounded to single precision, or printed with six digits.
_LARGE_SENTINEL_TOLERANCE, _MIN_LARGE_SENTINEL = 1e-5, 1e15
# Fortran omits the E of a three-digit exponent.
_BARE_EXPONENT = re.compile(r"([-+]?\d?\.\d{2,})([-+][1-3]\d\d)")
_NUMBER = re.compile(
    rf"[-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:[edq][-+]?\d+)?|nan|inf|infinity)|{_BARE_EXPONENT.pattern}",
    re.IGNORECASE,
)


def is_number(text: str) -> bool:
    """Return whether `text` is a number in C's or Fortran's notation, or has a decimal comma."""
    return bool(_NUMBER.fullmatch(text))


def parse_float(text: str) -> float:
    """Parse a number in C's or Fortran's notation, or raise `ValueError`."""
    try:
        return float(text)
    except ValueError:
        if match := _BARE_EXPONENT.fullmatch(text.strip()):
            return float(f"{match[1]}e{match[2]}")
        return float(re.sub(r"(?<=[\d.])[dDqQ](?=[-+\d])", "e", text))


def mask_sentinels(values: NDArray[np.float64], sentinels: Iterable[float]) -> NDArray[np.float64]:
    """Return `values`, of any shape, with NaN where they equal one of `sentinels`."""
    for sentinel in sentinels:
        if abs(sentinel) >= _MIN_LARGE_SENTINEL:
            is_missing = np.abs(values / sentinel - 1) <= _LARGE_SENTINEL_TOLERANCE
        else:
            is_missing = (values == sentinel) | (values == float(np.float32(sentinel)))
        values = np.where(is_missing, np.nan, values)
    return values


def mask_fill_values(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `values` with NaN for the conventional fill values, which are never physical."""
    threshold = min(_FILL_MAGNITUDES) * (1 - _LARGE_SENTINEL_TOLERANCE)
    if not (np.abs(values) >= threshold).any():
        return values
    return mask_sentinels(values, [sign * size for size in _FILL_MAGNITUDES for sign in (1, -1)])
