"""The temperature along a wall against the angle of the field (AQUIFER report, section 4.3)."""

import numpy as np

from fabneso_plus.proxies.anisotropic_heat import solve

SOURCE = {"power": 1.0, "width": 0.08, "x_source": 0.75, "y_source": 0.4}


def simulate(theta, k_perp=0.01, n_point=641, noise=0.0, seed=0):
    """Return the profile at `n_point` even places, each with an error of std `noise` added."""
    plasma = {"theta": theta, "k_par": 1.0, "k_perp": k_perp, "n_mode": 36}
    outputs = solve(plasma | SOURCE, int(n_point))
    return {"x": outputs["x"], "T": np.random.default_rng(seed).normal(outputs["T"], noise)}
