import h5py
import numpy as np
import pytest

import fabneso_plus
from fabneso_plus.proxies.anisotropic_heat import solve

BASE = {"theta": 0.8, "k_par": 1, "k_perp": 0.01, "power": 1, "width": 0.08, "n_mode": 36}
BASE |= {"x_source": 0.75, "y_source": 0.4}


def compute_profiles(config, **parameters):
    result = fabneso_plus.ensemble(config, theta="0.6:1.2:3", k_perp=0.02, **parameters)
    with h5py.File(result.campaign / "results.h5") as file:
        return file["outputs/T"][...][np.argsort(file["parameters/theta"][...])]


def test_proxy_matches_nektar(workspace, nektar):
    proxy, reference = (
        compute_profiles("anisotropic_heat", power=1),
        compute_profiles("anisotropic_heat_nektar"),
    )
    # The solution is singular in the corner at x = 0, which Nektar++'s even mesh rounds off.
    np.testing.assert_allclose(proxy[:, 10:], reference[:, 10:], atol=0.01)
    assert np.abs(proxy[1] - reference[0]).max() > 0.3


def test_isotropic_case_matches_fourier_series():
    actual = solve(BASE | {"k_perp": 1, "x_source": 0.6, "y_source": 0.5})
    k_x, k_y = np.pi * np.arange(1, 40)[:, None], np.pi * (np.arange(40) + 0.5)
    squares = k_x**2 + k_y**2
    modes = 4 * np.sin(0.6 * k_x) * np.cos(0.5 * k_y) * np.exp(-squares * 0.08**2 / 2) / squares
    np.testing.assert_allclose(actual["T"], modes.sum(1) @ np.sin(k_x * actual["x"]), atol=1e-5)
    heat = np.sum(modes * (1 - np.cos(k_x)) / k_x * np.sin(k_y) / k_y)
    assert actual["heat"] == pytest.approx(heat, rel=1e-4)


def test_unresolved_source_fails():
    with pytest.raises(SystemExit, match="n_mode"):
        solve(BASE | {"width": 0.005})
