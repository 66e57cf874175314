"""The docs' example of a solver that is driven through a template: real LAMMPS."""

import shutil

import numpy as np
import pytest

from testbed.workspace import require_component


def test_helium_is_calibrated_through_a_template(workspace):
    require_component(shutil.which("lmp"), "LAMMPS: Debian's lammps")
    workspace.run_fabsim("localhost", "gp_calibrate:lennard_jones,name=helium")
    posterior = np.genfromtxt(
        "results/helium/gp_calibrate/posterior.csv", delimiter=",", names=True
    )
    # The priors' standard deviations are 0.23 and 0.0087.
    for name, truth, spread in (("sigma", 2.556, 0.03), ("epsilon", 0.0203, 0.0005)):
        assert posterior[name].mean() == pytest.approx(truth, abs=3 * spread)
        assert posterior[name].std() < 2 * spread
    scripts = list(workspace.directory.glob("results/helium/RUNS/*/in.helium"))
    seeds = {script.read_text().split("create 30 ")[1].split()[0] for script in scripts}
    assert len(seeds) == len(scripts) == len(workspace.read_runs("helium"))
