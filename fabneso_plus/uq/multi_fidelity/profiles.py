"""Moving a profile from one mesh to another."""

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray


def resample_profiles(grid: FloatArray, values: FloatArray, target: FloatArray) -> FloatArray:
    """Interpolate (runs, grid, ...) to (runs, target, ...). Beyond `grid` the end values hold.

    The spline is cubic, so that its own error does not hide that of a second-order solver. A run
    with NaN stays NaN.
    """
    from scipy.interpolate import make_interp_spline

    grid, rows = np.unique(grid, return_index=True)
    result = np.full((len(values), len(target), *values.shape[2:]), np.nan)
    is_finite = np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
    if is_finite.any():
        spline = make_interp_spline(grid, values[is_finite][:, rows], min(len(grid) - 1, 3), axis=1)
        result[is_finite] = spline(np.clip(target, grid[0], grid[-1]))
    return result
