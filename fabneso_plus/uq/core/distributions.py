"""The distribution of one uncertain parameter, and its text form."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.io.expressions import parse_number
from fabneso_plus.uq.core.arrays import FloatArray

ARGUMENT_NAMES = {
    "uniform": ("LO", "HI"),
    "loguniform": ("LO", "HI"),
    "normal": ("MEAN", "SD"),
    "truncnormal": ("MEAN", "SD", "LO", "HI"),
    "lognormal": ("MU", "SIGMA"),
    "gamma": ("SHAPE", "SCALE"),
    "beta": ("A", "B", "LO", "HI"),
    "triangular": ("LO", "MODE", "HI"),
    "integer": ("LO", "HI"),
}
_POSITIVE_ARGUMENTS = {"SD", "SIGMA", "SHAPE", "SCALE", "A", "B"}
# Keeps the corners of the unit cube finite under distributions without bounds.
_MIN_TAIL_PROBABILITY = 1e-12
_MAX_MAGNITUDE = 1e150


@dataclass(frozen=True)
class Distribution:
    """A named distribution, with its arguments in the order of `ARGUMENT_NAMES`.

    Attributes:
        choices: Equally probable words, or numbers in ascending order. The kind is then `integer`,
            and a value of the distribution is an index into them.
    """

    kind: str
    arguments: tuple[float, ...]
    grid_points: int | None = None
    plausible: tuple[float, float] | None = None
    choices: tuple[str | float, ...] = ()

    @classmethod
    def from_choices(cls, choices: Sequence[str | float]) -> Distribution:
        if len(choices) < 2 or len(set(choices)) < len(choices):
            raise InputError("choice needs two or more different values, as in choice:A:B.")
        is_numeric = not any(isinstance(choice, str) for choice in choices)
        ordered = tuple(sorted(choices) if is_numeric else choices)
        return cls("integer", (0.0, len(choices) - 1.0), choices=ordered)

    def __post_init__(self) -> None:
        arguments = self.named_arguments
        for name in _POSITIVE_ARGUMENTS & arguments.keys():
            if arguments[name] <= 0:
                raise InputError(f"{name} must be above 0, not {arguments[name]:g}.")
        if max(map(abs, self.arguments)) > _MAX_MAGNITUDE:
            raise InputError(
                f"numbers beyond {_MAX_MAGNITUDE:g} cannot be squared. Use other units."
            )
        if self.kind == "lognormal" and abs(arguments["MU"]) + 8 * arguments["SIGMA"] > math.log(
            _MAX_MAGNITUDE
        ):
            raise InputError("MU and SIGMA are those of the natural logarithm, and are too large.")
        lower, upper = self.bounds
        if not lower < upper:
            raise InputError(
                f"the lower bound {lower:g} must be below the upper bound {upper:g}. "
                "Write LO:HI, or a single number for a fixed value."
            )
        if self.kind == "loguniform" and lower <= 0:
            raise InputError(f"loguniform needs bounds above 0, not {lower:g}.")
        if self.is_integer and (lower % 1 or upper % 1):
            raise InputError("integer needs whole numbers as its bounds.")
        if not lower <= arguments.get("MODE", lower) <= upper:
            raise InputError(f"the mode {arguments['MODE']:g} must lie between the bounds.")
        if self.plausible and not lower <= self.plausible[0] < self.plausible[1] <= upper:
            raise InputError("the plausible bounds must be in order and lie within the bounds.")

    def __str__(self) -> str:
        if self.choices:
            return ":".join(["choice", *map(str, self.choices)])
        return ":".join([self.kind, *(f"{value:.12g}" for value in self.arguments)])

    @property
    def named_arguments(self) -> dict[str, float]:
        return dict(zip(ARGUMENT_NAMES[self.kind], self.arguments, strict=True))

    @property
    def is_integer(self) -> bool:
        return self.kind == "integer"

    @property
    def is_categorical(self) -> bool:
        """Whether this is a choice among words, which have no order."""
        return any(isinstance(choice, str) for choice in self.choices)

    @property
    def is_logarithmic(self) -> bool:
        return self.kind in ("loguniform", "lognormal")

    @property
    def is_flat(self) -> bool:
        """Whether the density is constant between two bounds, in the value or its logarithm."""
        return self.kind in ("uniform", "loguniform", "integer")

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The bounds of the support, which may be infinite."""
        arguments = self.named_arguments
        default_lower = -math.inf if self.kind == "normal" else 0.0
        return arguments.get("LO", default_lower), arguments.get("HI", math.inf)

    def compute_quantiles(self, unit: FloatArray) -> FloatArray:
        """Map probabilities in [0, 1] to values, elementwise."""
        lower, upper = self.bounds
        if self.kind == "uniform":
            values = lower + (upper - lower) * unit
        elif self.is_integer:
            values = np.floor(lower + (upper - lower + 1) * unit)
        elif self.kind == "normal":
            # A random field has thousands of these, and a SciPy distribution is slow to create.
            from scipy.special import ndtri

            tail = _MIN_TAIL_PROBABILITY
            values = ndtri(np.clip(unit, tail, 1 - tail)) * self.arguments[1] + self.arguments[0]
        else:
            tail = _MIN_TAIL_PROBABILITY if math.isinf(upper) else 0.0
            values = self._scipy_distribution.ppf(np.clip(unit, tail, 1 - tail))
        return np.clip(values, lower, upper)

    def compute_cdf(self, values: FloatArray) -> FloatArray:
        """Invert `compute_quantiles`. An integer maps to the centre of its interval of [0, 1].

        Uniform and integer parameters continue linearly beyond their bounds.
        """
        lower, upper = self.bounds
        if self.kind == "uniform":
            return (values - lower) / (upper - lower)
        if self.is_integer:
            return (values - lower + 0.5) / (upper - lower + 1)
        if self.kind == "normal":
            from scipy.special import ndtr

            return ndtr((values - self.arguments[0]) / self.arguments[1])
        return self._scipy_distribution.cdf(values)

    def compute_log_density(self, values: FloatArray) -> FloatArray:
        """Return the log density, or for integers the log probability."""
        if self.kind not in ("uniform", "integer"):
            return self._scipy_distribution.logpdf(values)
        lower, upper = self.bounds
        inside = (values >= lower) & (values <= upper)
        return np.where(inside, -math.log(upper - lower + self.is_integer), -np.inf)

    @cached_property
    def _scipy_distribution(self) -> Any:
        # Importing scipy.stats takes longer than a small ensemble, and uniforms do not need it.
        from scipy import stats

        match self.kind, *self.arguments:
            case "loguniform", lower, upper:
                return stats.loguniform(lower, upper)
            case "normal", mean, std:
                return stats.norm(mean, std)
            case "truncnormal", float(mean), float(std), float(lower), float(upper):
                return stats.truncnorm((lower - mean) / std, (upper - mean) / std, mean, std)
            case "lognormal", float(mu), sigma:
                return stats.lognorm(sigma, scale=math.exp(mu))
            case "gamma", shape, scale:
                return stats.gamma(shape, scale=scale)
            case "beta", a, b, float(lower), float(upper):
                return stats.beta(a, b, lower, upper - lower)
            case "triangular", float(lower), float(mode), float(upper):
                return stats.triang((mode - lower) / (upper - lower), lower, upper - lower)
        raise ValueError(f"{self!r} has no counterpart in SciPy; its arguments must be floats.")


def parse_value(name: str, text: str) -> float | Distribution:
    """Return the fixed value or the distribution that `text` specifies."""
    try:
        return _parse_fields([part.strip() for part in text.split(":")])
    except InputError as error:
        raise InputError(f"Parameter {name}={text}: {error}") from None


def parse_choice(text: str) -> str | float:
    """Return one value of a `choice:` as an int or a finite float if it is one, else as a word."""
    if not text:
        raise InputError("a value of choice is empty. Write choice:A:B.")
    if re.fullmatch(r"[-+]?\d{1,15}", text):
        return int(text)
    is_float = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", text)
    return float(text) if is_float else text


def _parse_fields(fields: list[str]) -> float | Distribution:
    kind = fields[0].lower()
    if kind == "choice":
        return Distribution.from_choices(list(map(parse_choice, fields[1:])))
    if kind in ARGUMENT_NAMES:
        if len(fields) - 1 != len(ARGUMENT_NAMES[kind]):
            raise InputError(f"write {':'.join([kind, *ARGUMENT_NAMES[kind]])}.")
        return Distribution(kind, tuple(map(parse_number, fields[1:])))
    if len(fields) > 1 and kind.lstrip("+-") in ("inf", "infinity"):
        raise InputError("a range needs finite bounds. For an open one, write normal:MEAN:SD.")
    if len(fields) > 1 and kind.isalpha() and fields[0] not in ("PI", "E"):
        raise InputError(
            f"'{fields[0]}' is not a distribution. "
            + suggest_name(kind, [*ARGUMENT_NAMES, "choice", "expression"])
        )
    match list(map(parse_number, fields)):
        case [value]:
            return value
        case [lower, upper]:
            return Distribution("uniform", (lower, upper))
        case [lower, upper, count] if count >= 1 and count % 1 == 0:
            return Distribution("uniform", (lower, upper), grid_points=int(count))
        case [lower, upper, plausible_lower, plausible_upper]:
            plausible = (plausible_lower, plausible_upper)
            return Distribution("uniform", (lower, upper), plausible=plausible)
    raise InputError("write LO:HI, LO:HI:POINTS with a whole POINTS, or LO:HI:LIKELY_LO:LIKELY_HI.")
