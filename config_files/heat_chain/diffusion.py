"""Steady isotropic diffusion in a unit square, heated through its top and cold elsewhere."""

import numpy as np
from scipy.fft import dst

N_MODE = 25


def simulate(T):  # noqa: N803
    """Return the central temperature, given that of the top at even places from end to end."""
    modes = np.arange(1, N_MODE + 1) * np.pi / 2
    amplitudes = dst(T[1:-1], type=1)[:N_MODE] / (len(T) - 1)
    return {"centre": amplitudes @ (np.sin(modes) / (2 * np.cosh(modes)))}
