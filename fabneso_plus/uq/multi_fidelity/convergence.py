"""The observed order, Richardson extrapolation and the grid convergence index (GCI).

The error is modelled as C h^p (Roache 1994; Celik et al. 2008). Exponential convergence in a
polynomial order n is the same model with h = exp(-n), where p is the decay rate.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import brentq

from fabneso_plus.uq.core.arrays import FloatArray

MIN_LEVEL_COUNT = 3
type Behaviour = Literal[
    "asymptotic", "unverified", "not_asymptotic", "oscillatory", "divergent", "constant"
]


@dataclass(frozen=True)
class ConvergenceEstimate:
    """One output's convergence. A profile has one order, from the norms of its differences.

    Attributes:
        behaviour: "unverified" is monotone, but has nothing to compare its order with.
        observed_order: From the finest levels; NaN if they diverge or are equal.
        reference_order: The expected order, or else that without the finest level, or NaN.
        extrapolated: Shape (values,). It is the finest level's unless convergence is monotone.
        errors: A bound on each level's error, with the safety factor, shape (levels, values).
        relative_errors: Their norms over that of the finest values, shape (levels,).
    """

    behaviour: Behaviour
    observed_order: float
    reference_order: float
    extrapolated: FloatArray
    errors: FloatArray
    relative_errors: FloatArray

    @property
    def gci(self) -> float:
        """The finest level's grid convergence index, as a fraction."""
        return float(self.relative_errors[-1])

    @property
    def discrepancy_stds(self) -> FloatArray:
        """Half of each level's root-mean-square bound, which is about a 95% interval: (levels,)."""
        return np.sqrt(np.mean(self.errors**2, axis=1)) / 2


@dataclass(frozen=True)
class ConvergenceAnalysis:
    """Estimates the discretisation error from levels that are ordered coarsest first.

    Attributes:
        is_exponential: Whether the levels are polynomial orders. Their errors often alternate in
            sign and their rate grows, so only a rate that falls counts against them.
        expected_order: The scheme's formal order, if it is known.
        safety_factor, unsafe_factor: Multiply the error inside and outside the asymptotic range.
        order_tolerance: The relative difference from the reference order in the asymptotic range.
        min_order: A lower observed order is never asymptotic.
        min_alignment: The cosine between successive differences that extrapolation needs.
        rounding: Relative differences below this are rounding errors.
    """

    is_exponential: bool = False
    expected_order: float | None = None
    safety_factor: float = 1.25
    unsafe_factor: float = 3.0
    order_tolerance: float = 0.2
    min_order: float = 0.5
    min_alignment: float = 0.9
    rounding: float = 1e-12

    def estimate_errors(self, log_spacings: FloatArray, values: FloatArray) -> ConvergenceEstimate:
        """Analyse `values` (levels, values) at the decreasing `log_spacings` (levels,)."""
        differences = np.diff(values, axis=0)
        norms, scale = np.linalg.norm(differences, axis=1), np.linalg.norm(values[-1])
        # By symmetry, often only every second polynomial order reduces the error.
        lag = 2 if self.is_exponential and len(norms) > 2 else 1
        order, reference = _solve_order(log_spacings, norms, lag), self.expected_order
        if reference is None and len(norms) > lag + 1:
            reference = _solve_order(log_spacings[:-1], norms[:-1], lag)
        alignment = differences[-1] @ differences[-2] / max(norms[-1] * norms[-2], 1e-300)
        behaviour = self._classify_behaviour(order, reference, alignment)
        if norms[-1] <= self.rounding * scale:
            behaviour, order = "constant", math.nan
        last, extrapolated = np.abs(differences[-1]), values[-1]
        if math.isnan(order):
            error = self.unsafe_factor * np.abs(differences[-2:]).max(axis=0)
            error = last if behaviour == "constant" else error
        else:
            remainder = 1 / math.expm1(order * (log_spacings[-2] - log_spacings[-1]))
            if alignment >= self.min_alignment:
                extrapolated = values[-1] + remainder * differences[-1]
            # The next polynomial order may gain nothing, and leave an error like the last change.
            if self.is_exponential or behaviour not in ("asymptotic", "unverified"):
                error = max(self.unsafe_factor * remainder, 1.0) * last
            else:
                error = self.safety_factor * remainder * last
        errors = np.maximum(self.safety_factor * np.abs(values - extrapolated), error)
        errors[-1] = error
        relative = np.linalg.norm(errors, axis=1) / (scale or np.abs(values).max() or 1.0)
        reference = math.nan if reference is None else reference
        return ConvergenceEstimate(behaviour, order, reference, extrapolated, errors, relative)

    def _classify_behaviour(
        self, order: float, reference: float | None, alignment: float
    ) -> Behaviour:
        if alignment < 0 and not self.is_exponential:
            return "oscillatory"
        if math.isnan(order):
            return "divergent"
        if not self.is_exponential and (order < self.min_order or alignment < self.min_alignment):
            return "not_asymptotic"
        if reference is None:
            return "unverified"
        if self.is_exponential:
            return "asymptotic" if order >= reference / 2 else "not_asymptotic"
        is_close = abs(order - reference) <= self.order_tolerance * reference
        return "asymptotic" if is_close else "not_asymptotic"


def _solve_order(log_spacings: FloatArray, norms: FloatArray, lag: int) -> float:
    """Return the positive order that fits the last difference and that `lag` before, else NaN."""
    coarse_norm, fine_norm = norms[[-1 - lag, -1]]
    if not (coarse_norm and fine_norm):
        return math.nan
    coarse_step, fine_step = -np.diff(log_spacings)[[-1 - lag, -1]]
    distance = log_spacings[-2 - lag] - log_spacings[-2]

    def compute_mismatch(order: float) -> float:
        ratio = math.expm1(-order * coarse_step) / math.expm1(-order * fine_step)
        return order * distance + math.log(ratio) - math.log(coarse_norm / fine_norm)

    lower, upper = 1e-6, 200 / max(distance, fine_step)
    if not compute_mismatch(lower) < 0 < compute_mismatch(upper):
        return math.nan
    return float(brentq(compute_mismatch, lower, upper))


def find_cheapest_level(relative_errors: FloatArray, tolerance: float) -> int | None:
    """Return the coarsest of (levels,) that is within `tolerance`, with all the finer ones."""
    failing = np.flatnonzero(~(relative_errors <= tolerance))
    level = int(failing.max(initial=-1)) + 1
    return level if level < len(relative_errors) else None
