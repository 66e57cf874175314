"""The prior in coordinates of order one, in which a linear ridge stays linear."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray
from fabneso_plus.uq.core.distributions import Distribution
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.sampling.mixture import StudentMixture
from fabneso_plus.uq.sampling.tempering import TemperingStage, temper_from_mixture


@dataclass(frozen=True)
class ScaledPrior:
    """A position is a parameter, or its log under a log prior, scaled to about [0, 1].

    Points and positions have shape (n, parameters).
    """

    space: ParameterSpace

    @property
    def dimension(self) -> int:
        return self.space.dimension

    def map_to_points(self, positions: FloatArray) -> FloatArray:
        """Return the parameter values at positions inside the prior."""
        return np.clip(self._map_unclipped(positions), *self.space.bounds)

    def map_to_named_values(self, position: FloatArray) -> dict[str, float]:
        return dict(zip(self.space.names, self.map_to_points(position).tolist(), strict=True))

    def sample_posterior(
        self,
        log_likelihood: Callable[[FloatArray], FloatArray],
        base: StudentMixture,
        generator: np.random.Generator,
        chains: tuple[int, int],
    ) -> TemperingStage:
        """Temper from `base` to a cheap posterior. `chains` is their count and final length."""
        return temper_from_mixture(
            base,
            lambda positions: self.compute_log_density(positions) + log_likelihood(positions),
            generator,
            is_flat=self.is_flat,
            chain_count=chains[0],
            final_move_count=chains[1],
        )

    def map_to_positions(self, points: FloatArray) -> FloatArray:
        return (self._apply_log(points) - self._reference_interval[0]) / self._widths

    def map_from_unit_cube(self, unit: FloatArray) -> FloatArray:
        """Map each column's probabilities to positions, ignoring any dependence."""
        return np.where(
            self._has_flat_marginal,
            unit,
            self.map_to_positions(self.space.independent_space.map_from_unit_cube(unit)),
        )

    def draw_samples(self, count: int, generator: np.random.Generator) -> FloatArray:
        return self._map_jointly(generator.random((count, self.dimension)))

    def round_integers(self, positions: FloatArray) -> FloatArray:
        """Move integer parameters to the values that would be run."""
        if not self.space.is_integer.any():
            return positions
        return np.where(
            self.space.is_integer, self.map_to_positions(self.map_to_points(positions)), positions
        )

    def compute_log_density(self, positions: FloatArray) -> FloatArray:
        lower, upper = self.bounds
        result = np.where(((positions >= lower) & (positions <= upper)).all(axis=1), 0.0, -np.inf)
        if not self._has_flat_marginal.all():
            points = self._map_unclipped(positions)
            for column in np.flatnonzero(~self._has_flat_marginal):
                values = points[:, column]
                result += self.space.distributions[column].compute_log_density(values)
                jacobian = np.maximum(values, 1e-300) if self._is_log_scaled[column] else 1.0
                result += np.log(jacobian * self._widths[column])
        if not self.space.is_independent:
            # An integer is not rounded, as the dependence varies across its interval.
            result += self.space.compute_log_dependence(self._map_unrounded(positions))
        return np.nan_to_num(result, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    @cached_property
    def bounds(self) -> FloatArray:
        """The bounds of the support as positions, shape (2, parameters). They may be infinite."""
        with np.errstate(divide="ignore"):
            return np.where(
                self._has_flat_marginal, [[0.0], [1.0]], self.map_to_positions(self.space.bounds)
            )

    @cached_property
    def search_bounds(self) -> FloatArray:
        """Finite bounds (2, parameters), at the prior quantiles 1e-6 and 1 - 1e-6."""
        return self.map_from_unit_cube(np.repeat([[1e-6], [1 - 1e-6]], self.dimension, axis=1))

    @cached_property
    def plausible_quantiles(self) -> FloatArray:
        """The plausible bounds as prior probabilities, shape (2, parameters)."""
        return np.transpose(
            [
                distribution.compute_cdf(np.array(distribution.plausible))
                if distribution.plausible
                else [0.0, 1.0]
                for distribution in self.space.distributions
            ]
        )

    def map_design(self, unit: FloatArray) -> FloatArray:
        """Map a design on the unit cube to positions within the plausible bounds."""
        lower, upper = self.plausible_quantiles
        return self._map_jointly(lower + (upper - lower) * unit)

    def _map_jointly(self, unit: FloatArray) -> FloatArray:
        """Map uniform points of the unit cube to positions that follow the prior."""
        if self.space.is_independent:
            return self.map_from_unit_cube(unit)
        probabilities = self.space.map_to_marginal_probabilities(unit)
        return self.map_from_unit_cube(probabilities)

    def _map_unclipped(self, positions: FloatArray) -> FloatArray:
        return self.space.round_integers(self._map_unrounded(positions))

    def _map_unrounded(self, positions: FloatArray) -> FloatArray:
        points = self._reference_interval[0] + self._widths * positions
        if self._is_log_scaled.any():
            points[..., self._is_log_scaled] = np.exp(
                np.minimum(points[..., self._is_log_scaled], 700)
            )
        return points

    def _apply_log(self, points: FloatArray) -> FloatArray:
        return np.where(
            self._is_log_scaled, np.log(np.where(self._is_log_scaled, points, 1.0)), points
        )

    def _has_kind(self, *kinds: str) -> BoolArray:
        return np.array([distribution.kind in kinds for distribution in self.space.distributions])

    @cached_property
    def _is_log_scaled(self) -> BoolArray:
        return self._has_kind("loguniform", "lognormal")

    @cached_property
    def is_flat(self) -> BoolArray:
        """Whether the density is constant in each position, within the support."""
        is_flat = self._has_flat_marginal.copy()
        for mixture in self.space.dependences:
            is_flat[mixture.columns] = False
        return is_flat

    @cached_property
    def _has_flat_marginal(self) -> BoolArray:
        return self._has_kind("uniform", "loguniform", "integer")

    @cached_property
    def _reference_interval(self) -> FloatArray:
        def get_interval(distribution: Distribution, is_flat: bool) -> FloatArray:
            if is_flat:
                return distribution.bounds + np.array([-0.5, 0.5]) * distribution.is_integer
            return distribution.compute_quantiles(np.array([0.025, 0.975]))

        return self._apply_log(
            np.transpose(
                list(
                    map(
                        get_interval, self.space.distributions, self._has_flat_marginal, strict=True
                    )
                )
            )
        )

    @cached_property
    def _widths(self) -> FloatArray:
        return self._reference_interval[1] - self._reference_interval[0]
