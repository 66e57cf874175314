import sys

import h5py
import numpy as np
import pytest

from fabneso_plus.io.files import SHIPPED_DIRECTORY
from fabneso_plus.proxies import two_stream_proxy as proxy

CONFIG = SHIPPED_DIRECTORY / "config_files" / "two_stream_proxy"
DENSITY = 32 * np.pi**2 / 3


def simulate_energies(velocity, step_count):
    parameters = proxy.DEFAULTS | {
        "num_particles_total": 2**18,
        "particle_time_step": 0.01,
        "particle_num_time_steps": step_count,
        "particle_initial_velocity": velocity,
        "particle_charge_density": DENSITY,
        "particle_number_density": DENSITY,
        "proxy_num_cells": 64,
    }
    rows = [list(snapshot.energies.values()) for snapshot in proxy.simulate(parameters, 1)]
    return 0.01 * np.arange(step_count), *np.transpose(rows)


@pytest.mark.parametrize("velocity", [1.0, 1.25])
def test_growth_rate_matches_linear_theory(velocity):
    times, field, kinetic, potential = simulate_energies(velocity, 150)
    rate = np.polyfit(times[90:], np.log(field[90:]) / 2, 1)[0]
    assert rate == pytest.approx(proxy.compute_growth_rate(velocity, DENSITY, DENSITY), rel=0.05)
    assert np.ptp(kinetic + potential) < 0.05 * np.ptp(potential)


def test_fast_beams_are_stable():
    assert proxy.compute_growth_rate(1.0, DENSITY, DENSITY) == pytest.approx(3.628, abs=1e-3)
    assert proxy.compute_growth_rate(1.8, DENSITY, DENSITY) == 0
    _, field, *_ = simulate_energies(1.8, 150)
    assert field[100:].max() < 3 * field[:50].max()


def test_output_files_match_neso_layout_and_observations(tmp_path, monkeypatch):
    truth = {"initial_velocity": 0.96, "charge_density": 99, "number_density": 103}
    entries = "".join(f"<P> particle_{name} = {value} </P>" for name, value in truth.items())
    text = f"<NEKTAR><CONDITIONS><PARAMETERS>{entries}</PARAMETERS></CONDITIONS></NEKTAR>"
    (tmp_path / "truth.xml").write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["proxy", str(CONFIG / "conditions.xml"), "truth.xml"])
    proxy.main()
    with h5py.File("Electrostatic2D3V_line_field_deriv_evaluations.h5part") as file:
        last = file["Step#445"]
        assert set(last) == {"x", "y", "INDEX_0", "INDEX_1"} | {
            f"FIELD_EVALUATION_{i}" for i in "01"
        }
        residuals = np.loadtxt(CONFIG / "observations.txt") - last["FIELD_EVALUATION_0"][:]
    assert np.sqrt(np.mean(residuals**2)) == pytest.approx(0.1, rel=0.2)
    with h5py.File("Electrostatic2D3V_field_trajectory.h5") as file:
        assert file["step_data/5/field_energy"].shape == (1,)
        assert file["global_data/q"][0] == 99 / 103
