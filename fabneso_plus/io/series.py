"""Values along a coordinate: interpolation, arithmetic, and reductions over a window."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from fabneso_plus.errors import OutputError

type _Floats = NDArray[np.float64]

# Solvers print rounded coordinates, so they count as equal within this fraction of their range.
COORDINATE_TOLERANCE = 1e-6
_FFT_PADDING_FACTOR = 8


def is_same_coordinate(first: Any, second: Any) -> bool:
    """Return whether two coordinates of shape (rows,) are equal to their rounding."""
    if first is second or first.shape != second.shape:
        return first is second
    first, second = np.asarray(first), np.asarray(second)
    return bool(np.abs(first - second).max() <= COORDINATE_TOLERANCE * np.ptp(first))


def select_covered(points: _Floats, low: float, high: float) -> NDArray[np.bool_]:
    """Return which `points` lie from `low` to `high`, to the rounding of a coordinate."""
    margin = COORDINATE_TOLERANCE * (high - low)
    return (points >= low - margin) & (points <= high + margin)


@dataclass(frozen=True, eq=False)
class Series(NDArrayOperatorsMixin):
    """`values` (rows, ...) at `coordinate` (rows,). Without one, the row index takes its role.

    Operators and ufuncs interpolate series with different coordinates to the first one's.
    """

    values: _Floats
    coordinate: _Floats | None = None

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        series = [operand for operand in operands if isinstance(operand, Series)]
        grids = [item.coordinate for item in series if item.coordinate is not None]
        grid = grids[0] if grids else None
        for other in grids[1:]:
            assert grid is not None
            grid = grid[select_covered(grid, other.min(), other.max())]
        if grid is not None and not len(grid):
            raise OutputError("it combines outputs whose coordinates do not overlap")
        ndim = max(item.values.ndim for item in series)

        def align_operand(item: Series) -> _Floats:
            has_grid = grid is not None and item.coordinate is not None
            values = item.interpolate_values(np.asarray(grid)) if has_grid else item.values
            return values.reshape(values.shape + (1,) * (ndim - values.ndim))

        arrays = [align_operand(item) if isinstance(item, Series) else item for item in operands]
        try:
            return Series(np.asarray(ufunc(*arrays), dtype=float), grid)
        except ValueError:
            shapes = " and ".join(str(item.values.shape) for item in series)
            raise OutputError(f"it combines outputs of the shapes {shapes}") from None

    def sort_rows(self) -> tuple[_Floats, _Floats]:
        """Return the coordinate, strictly ascending, and its values. The last duplicate is kept."""
        coordinate = self.coordinate
        if coordinate is None:
            return np.arange(len(self.values), dtype=float), self.values
        steps = np.diff(coordinate)
        if (steps > 0).all():
            return coordinate, self.values
        unique, reversed_indices = np.unique(coordinate[::-1], return_index=True)
        if len(unique) < len(coordinate) and steps.min() < 0 < steps.max():
            raise OutputError("its coordinate reverses and repeats, so it cannot be interpolated")
        return unique, self.values[::-1][reversed_indices]

    def interpolate_values(self, points: _Floats) -> _Floats:
        """Interpolate linearly to shape (points, ...). Raise `OutputError` outside the range."""
        if self.coordinate is not None and is_same_coordinate(self.coordinate, points):
            return self.values
        grid, values = self.sort_rows()
        _require_covered(points, grid)
        columns = [np.interp(points, grid, column) for column in values.reshape(len(grid), -1).T]
        return np.stack(columns, axis=-1).reshape(len(points), *values.shape[1:])

    def select_window(self, low: float, high: float, *, with_ends: bool = True) -> Series:
        """Return the rows from `low` to `high`; `with_ends` adds interpolated rows at both."""
        if not low < high:
            raise OutputError(f"the window {low:g} to {high:g} is empty; write it as LO, HI")
        grid, values = self.sort_rows()
        _require_covered(np.array([low, high]), grid)
        if with_ends and self.coordinate is not None:
            points = np.concatenate([[low], grid[(grid > low) & (grid < high)], [high]])
            return Series(self.interpolate_values(points), points)
        if not (is_inside := select_covered(grid, low, high)).any():
            raise OutputError(f"it has no value from {low:g} to {high:g}")
        return Series(values[is_inside], grid[is_inside])


def _require_covered(points: _Floats, grid: _Floats) -> None:
    if not (is_covered := select_covered(points, grid[0], grid[-1])).all():
        raise OutputError(
            f"{points[~is_covered][-1]:g} is outside its coordinate, which runs from "
            f"{grid[0]:g} to {grid[-1]:g}"
        )


def compute_integral(series: Series) -> Any:
    grid, values = series.sort_rows()
    return np.trapezoid(values, grid, axis=0)


def compute_mean(series: Series) -> Any:
    """Weight by the coordinate, with the trapezoidal rule; without one, weight rows equally."""
    if series.coordinate is None or not np.ptp(series.coordinate):
        return series.values.mean(axis=0)
    return compute_integral(series) / np.ptp(series.coordinate)


def compute_std(series: Series) -> Any:
    squares = (series.values - compute_mean(series)) ** 2
    return np.sqrt(compute_mean(Series(squares, series.coordinate)))


def locate_maximum(series: Series) -> Any:
    grid, values = series.sort_rows()
    return grid[values.argmax(axis=0)]


def fit_growth_rate(series: Series) -> Any:
    """Return the least-squares slope of the logarithm."""
    grid, values = series.sort_rows()
    if len(grid) < 2 or values.min() <= 0:
        raise OutputError("growth_rate needs 2 or more values in its window, all positive")
    offsets, logarithms = grid - grid.mean(), np.log(values)
    return np.tensordot(offsets, logarithms - logarithms.mean(axis=0), 1) / (offsets @ offsets)


def fit_frequency(series: Series) -> Any:
    """Return the dominant frequency, in cycles per unit of the coordinate; 0 for a constant."""
    grid, values = series.sort_rows()
    if len(grid) < 4:
        raise OutputError("frequency needs 4 or more values in its window")
    times = (grid - grid[0]) / np.ptp(grid)
    cycles = [_fit_cycle_count(times, column) for column in values.reshape(len(grid), -1).T]
    return np.reshape(cycles, values.shape[1:]) / np.ptp(grid)


def _fit_cycle_count(times: _Floats, values: _Floats) -> float:
    """Refine the periodogram's peak by fitting a sinusoid and a trend, with `times` in [0, 1]."""
    from scipy.optimize import minimize_scalar

    if not np.ptp(values):
        return 0.0
    uniform_times = np.linspace(0, 1, len(times))
    uniform = np.interp(uniform_times, times, values)
    uniform -= np.polyval(np.polyfit(uniform_times, uniform, 1), uniform_times)
    size = _FFT_PADDING_FACTOR * len(times)
    spectrum = np.abs(np.fft.rfft(uniform * np.hanning(len(times)), size))
    peak = (1 + spectrum[1:].argmax()) * (len(times) - 1) / size
    weights = np.sqrt(np.gradient(times)) * np.sin(np.pi * times)
    target = weights * (values - values.mean()) / np.ptp(values)

    def compute_residual(cycle_count: float) -> float:
        phases = 2 * np.pi * cycle_count * times
        basis = np.column_stack([np.cos(phases), np.sin(phases), np.ones_like(times), times])
        basis *= weights[:, None]
        return float(((basis @ np.linalg.lstsq(basis, target)[0] - target) ** 2).sum())

    bounds = max(peak - 0.5, peak / 2), min(peak + 0.5, (len(times) - 1) / 2)
    return float(minimize_scalar(compute_residual, bounds=bounds, options={"xatol": 1e-9}).x)
