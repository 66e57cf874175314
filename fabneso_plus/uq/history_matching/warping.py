"""Monotone transforms of an observed output, and emulators that are fitted through them."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.emulator import Emulator, Prediction
from fabneso_plus.uq.history_matching.targets import ObservationTarget

# Values that have underflowed to 0 are taken to have this logarithm.
_MIN_LOGARITHM, _MAX_LOGARITHM = -700.0, 200.0
# The logarithm is compressed beyond this distance from the target's.
_LOG_SCALE = 4.0


@dataclass(frozen=True)
class OutputWarp:
    """asinh((h(y) - `centre`) / `scale`), where h is the identity or the log of `signs` * y.

    It is linear in h near the observations, and compresses the values far from them. Every array
    has shape (values,).

    Attributes:
        lower, upper: The interval of y that matches the observations.
    """

    kind: Literal["asinh", "log"]
    centre: FloatArray
    scale: FloatArray
    signs: FloatArray
    lower: FloatArray
    upper: FloatArray

    def __getitem__(self, indices: IntArray) -> OutputWarp:
        names = ("centre", "scale", "signs", "lower", "upper")
        return replace(self, **{name: getattr(self, name)[indices] for name in names})

    def transform_values(self, values: FloatArray) -> FloatArray:
        return np.arcsinh((self._take_logarithms(values) - self.centre) / self.scale)

    def invert_values(self, warped: FloatArray) -> FloatArray:
        values = self.centre + self.scale * np.sinh(warped.clip(-100, 100))
        if self.kind == "asinh":
            return values
        return self.signs * np.exp(values.clip(_MIN_LOGARITHM, _MAX_LOGARITHM))

    def compute_log_slopes(self, values: FloatArray) -> FloatArray:
        """Return the logarithm of the transform's absolute derivative at (n, values)."""
        inner = self._take_logarithms(values)
        return -np.log(np.hypot(self.scale, inner - self.centre)) - inner * (self.kind == "log")

    def linearise_prediction(self, warped: Prediction) -> Prediction:
        """Return a prediction of y that is as many standard deviations from the nearer limit.

        So the implausibility follows the skewed distribution on the side that faces the target.
        """
        mean = self.invert_values(warped.mean)
        limits = np.where(2 * mean < self.lower + self.upper, self.lower, self.upper)
        distances = np.abs(self.transform_values(limits) - warped.mean)
        slopes = np.abs(limits - mean) / np.maximum(distances, 1e-12)
        return Prediction(mean, warped.variance * slopes**2)

    def _take_logarithms(self, values: FloatArray) -> FloatArray:
        if self.kind == "asinh":
            return values
        return np.log(np.maximum(self.signs * values, np.exp(_MIN_LOGARITHM)))


def list_warps(target: ObservationTarget, values: FloatArray, cutoff: float) -> list[OutputWarp]:
    """Return the transforms that apply to the target's values at some runs, (runs, values)."""
    radius = target.half_width + cutoff * target.bonferroni_factor * np.sqrt(target.variance)
    limits = target.values - radius, target.values + radius
    scale = np.maximum(np.median(np.abs(values - target.values), axis=0), radius)
    signs = np.where(values.max(axis=0) > 0, 1.0, -1.0)
    warps = [OutputWarp("asinh", target.values, scale, signs, *limits)]
    # The observations must allow that sign too, or the log would hide how far away they are.
    if np.all(signs * values >= 0) and np.all(signs * target.values + radius > 0):
        centre = np.log(np.maximum(signs * target.values, radius))
        warps.append(OutputWarp("log", centre, np.full_like(scale, _LOG_SCALE), signs, *limits))
    return warps


@dataclass(frozen=True)
class WarpedEmulator(Emulator):
    """Wraps an emulator of the transformed values. Its variance serves only the implausibility."""

    inner: Emulator
    warp: OutputWarp

    def predict(self, points: FloatArray) -> Prediction:
        return self.warp.linearise_prediction(self.inner.predict(points))

    def select_columns(self, columns: IntArray) -> WarpedEmulator:
        return WarpedEmulator(self.inner.select_columns(columns), self.warp[columns])
