"""The constraints of all waves, and the implausibility of a point under them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.emulator import Emulator, Prediction, iterate_blocks
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.history_matching.shared_emulator import PredictionCache, SharedColumns
from fabneso_plus.uq.history_matching.targets import ObservationTarget

_INFEASIBLE_IMPLAUSIBILITY = 1e30


@dataclass(frozen=True)
class ImplausibilityConstraint:
    """One wave's emulator of one target. Its methods take a cache of encoded features, (n, d).

    Attributes:
        widening: The factor on the emulator's standard deviation.
        is_valid: Whether the emulator passed validation. If not, it rules nothing out.
        active_indices: The target's values that are tested: all, except of a long profile.
        label: The kind of emulator and its transform.
    """

    wave: int
    target: ObservationTarget
    emulator: Emulator
    nrmse: float
    widening: float
    is_valid: bool
    active_indices: IntArray
    label: str = ""

    def predict(self, cache: PredictionCache) -> Prediction:
        mean, variance = cache.predict(self.emulator)
        return Prediction(mean, variance * self.widening**2)

    def compute_implausibility(self, cache: PredictionCache) -> FloatArray:
        target, emulator = self._active
        mean, variance = cache.predict(emulator)
        return target.compute_maximum(mean, variance * self.widening**2)

    @cached_property
    def _active(self) -> tuple[ObservationTarget, Emulator]:
        return self.target[self.active_indices], self.emulator.select_columns(self.active_indices)


@dataclass(frozen=True)
class ImplausibilityModel:
    """Rules out points (n, d) whose `nth` most implausible output exceeds `cutoff`.

    `space` has no constraints, so that its unit cube can be searched. If the prior has some, it is
    `constrained_space`, and a point that violates them is ruled out.
    """

    space: ParameterSpace
    targets: tuple[ObservationTarget, ...]
    cutoff: float
    nth: int
    constraints: tuple[ImplausibilityConstraint, ...] = ()
    constrained_space: ParameterSpace | None = None

    @property
    def prior(self) -> ParameterSpace:
        return self.constrained_space or self.space

    @property
    def output_names(self) -> list[str]:
        return [target.output for target in self.targets]

    @property
    def latest_constraints(self) -> tuple[ImplausibilityConstraint, ...]:
        return self.constraints[-len(self.targets) :]

    def compute_by_output(self, points: FloatArray, limit: float = math.inf) -> FloatArray:
        """Return each output's maximum implausibility over the waves, shape (n, outputs).

        Once a point is known to exceed `limit`, its remaining constraints are skipped.
        """
        maxima, constraints = np.zeros((len(self.targets), len(points))).T, self._test_order
        width = max((len(constraint.active_indices) for constraint in constraints), default=1)
        indices = {name: index for index, name in enumerate(self.output_names)}
        for block in iterate_blocks(len(points), max(width, 8, len(indices) // 8)):
            rows = np.arange(*block.indices(len(points)))
            cache = PredictionCache(self.space.encode_features(points[block]))
            violations = np.zeros_like(rows)
            shared_key: object = None
            for constraint in constraints:
                # Dropping rows discards the cache, so that waits until a shared emulator is done.
                emulator, previous_key = constraint.emulator, shared_key
                shared_key = emulator.key if isinstance(emulator, SharedColumns) else None
                is_reusable = shared_key is not None and shared_key == previous_key
                if not is_reusable and not (mask := violations < self.nth).all():
                    rows, violations = rows[mask], violations[mask]
                    cache = PredictionCache(cache.features[mask])
                if not len(rows):
                    break
                column = maxima[:, indices[constraint.target.output]]
                previous, current = column[rows], constraint.compute_implausibility(cache)
                column[rows] = np.maximum(previous, current)
                violations += (current > limit) & (previous <= limit)
        if self.constrained_space:
            maxima[~self.constrained_space.is_feasible(points)] = _INFEASIBLE_IMPLAUSIBILITY
        return maxima

    @cached_property
    def _test_order(self) -> list[ImplausibilityConstraint]:
        """The valid constraints: the latest first, as the tightest, with shared ones adjacent."""
        valid = (constraint for constraint in self.constraints[::-1] if constraint.is_valid)
        return sorted(valid, key=lambda item: (-item.wave, getattr(item.emulator, "key", "")))

    def combine_outputs(self, by_output: FloatArray) -> FloatArray:
        """Reduce implausibilities (n, outputs) to their `nth` largest, shape (n,)."""
        return by_output.max(axis=1) if self.nth == 1 else np.sort(by_output)[:, -self.nth]

    def compute_implausibility(self, points: FloatArray, limit: float = math.inf) -> FloatArray:
        """Return shape (n,): exact up to `limit`, and above it a lower bound that exceeds it."""
        return self.combine_outputs(self.compute_by_output(points, limit))

    def score_positions(self, positions: FloatArray, limit: float) -> FloatArray:
        """Apply `compute_implausibility` to positions in the unit cube."""
        return self.compute_implausibility(self.space.map_from_unit_cube(positions), limit)

    def is_nroy(self, points: FloatArray) -> BoolArray:
        return self.compute_implausibility(points, self.cutoff) <= self.cutoff

    def compute_misfit(self, points: FloatArray) -> FloatArray:
        """Return shape (n,): 0 if NROY. It is concave, so its minimum violates few outputs."""
        smallest = np.sort(self.compute_by_output(points))[:, : len(self.targets) + 1 - self.nth]
        return np.log(np.maximum(smallest / self.cutoff, 1.0)).sum(axis=1)
