import shutil

import numpy as np

from fabneso_plus.io.files import SHIPPED_DIRECTORY


def test_nektar_history_match_runs_in_one_slurm_job(workspace, cluster):
    shutil.copytree(SHIPPED_DIRECTORY / "config_files" / "advection_diffusion", "wave")
    times, locations = np.linspace(0, 0.5, 11)[:, None], np.array([0.1, 0.35, 0.6])
    truth = np.exp(-4 * np.pi**2 * 0.02 * times) * np.sin(2 * np.pi * (locations - 0.45 * times))
    with (workspace.directory / "wave" / "config.yml").open("a") as file:
        file.write(f"observations:\n  probes: {{value: {truth.tolist()}, noise_std: 0.01}}\n")
    workspace.run_fabsim(
        "testcluster", "history_match:wave,amplitude=1,n=10,waves=2,name=x,wait=true"
    )
    summary = workspace.read_summary("x", "history_match")
    path = workspace.directory / "results" / "x" / "history_match" / "nroy.csv"
    nroy = np.genfromtxt(path, delimiter=",", names=True)
    assert (summary["runs"], summary["rounds"]) == (20, 2)
    assert summary["nroy_fraction"] < 0.05
    assert nroy["speed"].min() < 0.45 < nroy["speed"].max()
    assert nroy["epsilon"].min() < 0.02 < nroy["epsilon"].max()
