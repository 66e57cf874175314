"""A spectral proxy for nektar-driftwave: the Hasegawa-Wakatani equations on a periodic square.

    d zeta/dt + {phi, zeta} = alpha (phi - n)
    d n/dt    + {phi, n}    = alpha (phi - n) - kappa d phi/dy,        laplacian(phi) = zeta

A state is the vorticity zeta and then the density n, each on a square grid with y the fast axis.
The potential has mean zero. Hyperviscosity replaces the upwind fluxes' dissipation.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft

MAX_TIME_STEP = 0.25
COURANT_NUMBER = 2.0
MAX_STEP_COUNT = 10_000
# The damping rate of the shortest wave that takes part in advection.
DAMPING = 2.0
# Small states are advanced together, in blocks that fit in the CPU cache.
_BLOCK_VALUES = 2**15


def advance(
    state: NDArray, alpha: float = 2, kappa: float = 1, interval: float = 0.5, side: float = 40
) -> NDArray:
    """Advance states of shape (2 n^2,) or (states, 2 n^2) independently, by the time `interval`.

    The scheme is Runge-Kutta, with an integrating factor for the linear terms.
    """
    cell_count = math.isqrt(np.shape(state)[-1] // 2)
    system = _get_system(cell_count, side, alpha, kappa)
    # Single precision halves the cost, and its rounding is far below the error of the time steps.
    fields = np.reshape(state, (-1, 2, cell_count, cell_count)).astype(np.float32)
    blocks = np.array_split(fields, min(len(fields), 1 + fields.size // _BLOCK_VALUES))
    advanced = [_advance_spectra(system, fft.rfft2(block), interval) for block in blocks]
    return np.concatenate(advanced).reshape(np.shape(state)).astype(float)


def _advance_spectra(system: _System, spectra: NDArray, interval: float) -> NDArray:
    """Advance spectra of shape (states, 2, x, y), each with its own stable time step."""
    rates = np.maximum(1 / MAX_TIME_STEP, system.compute_advection_rates(spectra) / COURANT_NUMBER)
    counts = np.ceil(interval * rates)
    if not counts.max() <= MAX_STEP_COUNT:
        raise FloatingPointError(f"The flow has diverged: it needs {counts.max():g} time steps.")
    for step_count in set(counts.astype(int).tolist()):
        selected = spectra[counts == step_count]
        propagator = _compute_propagator(system, interval / step_count / 2)
        for _ in range(step_count):
            selected = _take_runge_kutta_step(system, selected, propagator, interval / step_count)
        spectra[counts == step_count] = selected
    return fft.irfft2(spectra, system.shape)


@dataclass(frozen=True)
class _System:
    cell_count: int
    side: float
    alpha: float
    kappa: float

    @cached_property
    def wavenumbers(self) -> NDArray:
        spacing = self.side / self.cell_count / (2 * np.pi)
        frequencies = fft.fftfreq(self.cell_count, spacing), fft.rfftfreq(self.cell_count, spacing)
        return np.array(np.meshgrid(*frequencies, indexing="ij"))

    @property
    def shape(self) -> tuple[int, int]:
        return self.cell_count, self.cell_count

    @property
    def cutoff(self) -> float:
        """Two thirds of the grid's highest wavenumber, below which products do not alias."""
        return 2 * np.pi / self.side * ((self.cell_count - 1) // 3 + 0.5)

    @cached_property
    def potential(self) -> NDArray:
        """The factor from vorticity to potential."""
        squares = (self.wavenumbers**2).sum(axis=0)
        return -1 / np.where(squares > 0, squares, np.inf)

    @cached_property
    def linear(self) -> NDArray:
        """The linear terms of each wave, shape (x, y, 2, 2)."""
        damping = DAMPING * ((self.wavenumbers**2).sum(axis=0) / self.cutoff**2) ** 4
        coupling, drive = self.alpha * self.potential, 1j * self.kappa * self.wavenumbers[1]
        rows = [
            [coupling - damping, np.full_like(damping, -self.alpha)],
            [coupling - drive * self.potential, -self.alpha - damping],
        ]
        return np.moveaxis(np.array(rows), (0, 1), (2, 3))

    @cached_property
    def _factors(self) -> tuple[NDArray, NDArray, NDArray]:
        """The dealiasing mask, and the factors for the velocity and for minus the divergence."""
        mask = np.all(np.abs(self.wavenumbers) < self.cutoff, axis=0)
        d_x, d_y = 1j * self.wavenumbers * mask
        factors = mask, np.array([-d_y, d_x]) * self.potential, -np.array([d_x, d_y])
        mask, velocity, convergence = (array.astype(np.complex64) for array in factors)
        return mask, velocity, convergence

    def compute_advection_rates(self, spectra: NDArray) -> NDArray:
        velocity = fft.irfft2(self._factors[1] * spectra[:, :1], self.shape)
        return np.abs(velocity).sum(axis=1).max(axis=(1, 2)).astype(float) * self.cutoff

    def compute_advection(self, spectra: NDArray) -> NDArray:
        mask, velocity, convergence = self._factors
        stacked = np.concatenate([velocity * spectra[:, :1], mask * spectra], axis=1)
        fields = fft.irfft2(stacked, self.shape, overwrite_x=True)
        fluxes = fft.rfft2(fields[:, :2, None] * fields[:, None, 2:])
        return convergence[0] * fluxes[:, 0] + convergence[1] * fluxes[:, 1]


_get_system = lru_cache(maxsize=4)(_System)


@lru_cache(maxsize=64)
def _compute_propagator(system: _System, time: float) -> NDArray:
    """Return the exponential of each wave's 2 by 2 matrix, shape (2, 2, x, y)."""
    matrix = np.moveaxis(system.linear, (2, 3), (0, 1)) * time
    centre = (matrix[0, 0] + matrix[1, 1]) / 2
    identity = np.eye(2)[..., None, None]
    traceless = matrix - centre * identity
    gap = np.sqrt(traceless[0, 0] ** 2 + traceless[0, 1] * traceless[1, 0]) + 1e-9
    upper, lower = np.exp(centre + gap), np.exp(centre - gap)
    return ((upper + lower) / 2 * identity + (upper - lower) / (2 * gap) * traceless).astype("c8")


def _take_runge_kutta_step(
    system: _System, spectra: NDArray, propagator: NDArray, step: float
) -> NDArray:
    def propagate(array: NDArray) -> NDArray:
        return propagator[:, 0] * array[:, :1] + propagator[:, 1] * array[:, 1:]

    middle, first = propagate(spectra), propagate(system.compute_advection(spectra))
    second = system.compute_advection(middle + step / 2 * first)
    third = system.compute_advection(middle + step / 2 * second)
    fourth = system.compute_advection(propagate(middle + step * third))
    return propagate(middle + step / 6 * (first + 2 * (second + third))) + step / 6 * fourth
