"""Gaussian noise, conditioned on an observation. The largest matrix is sensors by sensors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.filtering.covariances import Covariance
from fabneso_plus.uq.filtering.model import Observation


class PrecisionLossError(MethodError):
    """The prior is too wide, relative to the sensors' errors, for double precision."""


@dataclass(frozen=True)
class ConditionalNoise:
    """The noise about a centre, given an observation of their sum.

    `at_sensors` is its covariance at the sensors present. That, and every `misfits` of shape
    (sensors present, centres), are in units of the sensors' errors.
    """

    noise: Covariance
    observation: Observation
    at_sensors: FloatArray

    @classmethod
    def from_all_sensors(
        cls, noise: Covariance, observation: Observation, at_sensors: FloatArray
    ) -> ConditionalNoise:
        return cls(noise, observation, at_sensors[np.ix_(*[observation.is_present] * 2)])

    def compute_log_likelihoods(self, misfits: FloatArray) -> FloatArray:
        """Return the observation's log density under each centre, shape (centres,)."""
        whitened = self.whiten_columns(misfits)
        constant = self.observation.log_constant - np.log(np.diag(self._cholesky)).sum()
        return constant - np.einsum("ij,ij->j", whitened, whitened) / 2

    def compute_means(self, misfits: FloatArray) -> FloatArray:
        """Return the mean of the noise about each centre, shape (centres, dimension)."""
        return self.noise.multiply_rows(
            (self.observation.operator.T @ self.solve_columns(misfits)).T
        )

    def draw_members(self, centres: FloatArray, generator: np.random.Generator) -> FloatArray:
        """Add noise to (centres, dimension), by correcting an unconditional draw (Doucet 2010)."""
        members = centres + self.noise.draw_samples(generator, len(centres))
        if not self.at_sensors.any():
            return members
        errors = generator.standard_normal((len(self.observation), len(centres)))
        return members + self.compute_means(self.observation.compute_misfits(members) + errors)

    def solve_columns(self, columns: FloatArray) -> FloatArray:
        """Multiply (sensors present, columns) by the inverse of the innovation covariance."""
        from scipy.linalg import cho_solve

        return cho_solve((self._cholesky, True), columns, check_finite=False)

    def whiten_columns(self, columns: FloatArray) -> FloatArray:
        """Multiply (sensors present, columns) by the inverse of its Cholesky factor."""
        from scipy.linalg import solve_triangular

        return solve_triangular(self._cholesky, columns, lower=True, check_finite=False)

    @cached_property
    def _cholesky(self) -> FloatArray:
        try:
            return np.linalg.cholesky(self.at_sensors + np.eye(len(self.at_sensors)))
        except np.linalg.LinAlgError:
            raise PrecisionLossError(
                "The innovation covariance is singular: the sensors' errors are lost to rounding."
            ) from None
