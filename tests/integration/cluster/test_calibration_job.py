import numpy as np
import pytest

from fabneso_plus.io.files import SHIPPED_DIRECTORY


def test_real_solver_calibrates_in_one_slurm_job(workspace, cluster):
    shipped = SHIPPED_DIRECTORY / "config_files" / "advection_diffusion"
    times, coordinates = np.linspace(0, 0.5, 11)[:, None], np.array([0.1, 0.35, 0.6])

    def simulate_wave(amplitude, speed):
        return (
            amplitude
            * np.exp(-0.08 * np.pi**2 * times)
            * np.sin(2 * np.pi * (coordinates - speed * times))
        )

    data = simulate_wave(1.2, 0.45) + 0.02 * np.random.default_rng(0).standard_normal((11, 3))
    files = {path.name: path.read_text() for path in shipped.iterdir() if path.is_file()}
    settings = files["config.yml"].partition("observations:")[0]
    files["config.yml"] = (
        f"{settings}observations:\n  probes: {{value: {data.tolist()}, noise_std: 0.02}}\n"
    )
    workspace.write_files({f"wave/{name}": text for name, text in files.items()})
    submissions = cluster.count_submissions()
    workspace.run_fabsim("testcluster", "gp_calibrate:wave,name=far,epsilon=0.02,slots=4,wait=true")
    assert cluster.count_submissions() == submissions + 1

    grids = np.meshgrid(np.linspace(1.15, 1.25, 101), np.linspace(0.43, 0.47, 101))
    squares = ((simulate_wave(*(grid[..., None, None] for grid in grids)) - data) ** 2).sum(
        axis=(2, 3)
    )
    weights = np.exp(-(squares - squares.min()) / (2 * 0.02**2))
    summary = workspace.read_summary("far", "gp_calibrate")
    for name, grid in zip(["amplitude", "speed"], grids, strict=True):
        mean = np.average(grid, weights=weights)
        std = np.average((grid - mean) ** 2, weights=weights) ** 0.5
        assert summary["parameters"][name]["mean"] == pytest.approx(mean, abs=0.3 * std)
        assert summary["parameters"][name]["std"] == pytest.approx(std, rel=0.1)
    assert (workspace.directory / "results" / "far" / "gp_calibrate" / "posterior.nc").exists()
