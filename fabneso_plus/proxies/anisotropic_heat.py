"""Steady heat transport across and along a uniform magnetic field, on the unit square.

    div(D grad T) = -source,   D = k_perp I + (k_par - k_perp) b b',   b = (cos theta, sin theta)

T is 0 on the left, top and right, no heat crosses the bottom, and the source is a Gaussian spot.
This is the case of section 4.1 of the AQUIFER report (Guillas 2024). The method is
Legendre-Galerkin, with `n_mode` polynomials along each side.

Usage: python -m fabneso_plus.proxies.anisotropic_heat conditions.xml

It writes temperature.h5, which holds `x`, the temperature `T` along the bottom, its `peak`, and
the `heat` in the whole square.
"""

import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

from fabneso_plus.solver.nektar.session import read_parameters

PARAMETERS = ("theta", "k_par", "k_perp", "power", "width", "x_source", "y_source", "n_mode")
# The highest modes may have at most this fraction of the largest amplitude.
_MAX_TAIL_FRACTION = 3e-3
# Maps [-1, 1] to [0, 1], clustering points at the ends, as T is singular in the bottom corners.
_GRADING = np.polynomial.Polynomial([0.5, 0.735, 0, -0.235])

Array = NDArray[Any]


class _AxisBasis(NamedTuple):
    """A basis along one axis of [0, 1], and its integrals. `mixed` is of derivative times value."""

    series: Array
    mass: Array
    stiffness: Array
    mixed: Array
    load: Array
    integrals: Array

    def evaluate_basis(self, positions: Array) -> Array:
        grid = np.linspace(-1, 1, 20_001)
        points = np.interp(positions, _GRADING(grid), grid)
        return legendre.legvander(points, len(self.series) - 1) @ self.series


def solve(parameters: Mapping[str, float], point_count: int = 101) -> dict[str, Any]:
    """Solve for values of `PARAMETERS`. The outputs `x` and `T` have shape (point_count,)."""
    theta, k_par, k_perp, power, width, x_source, y_source, mode_count = (
        parameters[name] for name in PARAMETERS
    )
    x_basis = _build_axis_basis(int(mode_count), x_source, width, is_free_at_zero=False)
    y_basis = _build_axis_basis(int(mode_count), y_source, width, is_free_at_zero=True)
    cosine, sine, excess = math.cos(theta), math.sin(theta), k_par - k_perp
    x_factors = [
        (k_perp + excess * cosine**2) * x_basis.stiffness,
        (k_perp + excess * sine**2) * x_basis.mass,
        excess * cosine * sine * x_basis.mixed,
        excess * cosine * sine * x_basis.mixed.T,
    ]
    y_factors = [y_basis.mass, y_basis.stiffness, y_basis.mixed.T, y_basis.mixed]
    load = np.kron(x_basis.load, y_basis.load)
    matrix = np.tensordot(x_factors, y_factors, (0, 0)).swapaxes(1, 2).reshape(len(load), -1)
    modes = np.linalg.solve(matrix, load).reshape(len(x_basis.load), -1)
    _validate_resolution(x_basis.series @ modes @ y_basis.series.T)
    x = np.linspace(0, 1, point_count)
    bottom = power * modes @ y_basis.evaluate_basis(np.zeros(1))[0]
    profile = x_basis.evaluate_basis(x) @ bottom
    profile[[0, -1]] = 0.0
    peak = (x_basis.evaluate_basis(np.linspace(0, 1, 4001)) @ bottom).max()
    heat = power * x_basis.integrals @ modes @ y_basis.integrals
    return {"x": x, "T": profile, "peak": peak, "heat": heat}


def _build_axis_basis(
    mode_count: int, centre: float, width: float, *, is_free_at_zero: bool
) -> _AxisBasis:
    # Differences of Legendre polynomials two apart vanish at both ends (Shen 1994).
    series = np.eye(mode_count, mode_count - 2) - np.eye(mode_count, mode_count - 2, -2)
    if is_free_at_zero:
        series = np.column_stack([np.pad([0.5, -0.5], (0, mode_count - 2)), series])
    nodes, weights = legendre.leggauss(2 * mode_count)
    values = legendre.legvander(nodes, mode_count - 1) @ series
    jacobian = _GRADING.deriv()(nodes)
    slopes = legendre.legvander(nodes, mode_count - 2) @ legendre.legder(series) / jacobian[:, None]
    weights = weights * jacobian
    source = np.exp(-((_GRADING(nodes) - centre) ** 2) / (2 * width**2))
    return _AxisBasis(
        series,
        mass=values.T * weights @ values,
        stiffness=slopes.T * weights @ slopes,
        mixed=slopes.T * weights @ values,
        load=values.T @ (weights * source) / (math.sqrt(2 * math.pi) * width),
        integrals=values.T @ weights,
    )


def _validate_resolution(field: Array) -> None:
    norms = 1 / np.sqrt(2 * np.arange(len(field)) + 1)
    amplitudes = np.abs(field) * np.outer(norms, norms)
    if max(amplitudes[-2:].max(), amplitudes[:, -2:].max()) > _MAX_TAIL_FRACTION * amplitudes.max():
        sys.exit(f"n_mode={len(field)} cannot resolve so narrow a source or plume. Raise it.")


def main() -> None:
    parameters: dict[str, float] = {}
    for path in sys.argv[1:]:
        parameters |= {name.lower(): value for name, value in read_parameters(Path(path)).items()}
    if missing := [name for name in PARAMETERS if name not in parameters]:
        sys.exit(f"Give a conditions file that sets {', '.join(missing)}.")
    are_positive = all(parameters[name] > 0 for name in ("k_par", "k_perp", "width"))
    if not are_positive or not 8 <= parameters["n_mode"] <= 100:
        sys.exit("k_par, k_perp and width must be above 0, and n_mode between 8 and 100.")
    outputs = solve(parameters)
    with h5py.File("temperature.h5", "w") as file:
        file.update(outputs)


if __name__ == "__main__":
    main()
