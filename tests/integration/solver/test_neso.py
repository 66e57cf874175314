"""Sessions in current NESO's layout, with a stub that reads Te_eV only from PARTICLES."""

import re
import shutil
import sys

import numpy as np
import pytest

import fabneso_plus
from fabneso_plus.errors import InputError
from fabneso_plus.io.files import SHIPPED_DIRECTORY
from testbed import neso
from testbed.cluster import write_machines


@pytest.fixture(autouse=True)
def install_stubs(workspace):
    bin_directory = neso.install_solvers(workspace.directory / "bin", sys.executable)
    write_machines(workspace.directory, localhost={"neso_bin_dir": bin_directory})


@pytest.fixture
def conditions_path(workspace):
    shutil.copytree(SHIPPED_DIRECTORY / "config_files/2Din3D-hw", "case")
    return workspace.directory / "case/conditions.xml"


def compute_enstrophy(**parameters):
    """Return the stub's W, which is HW_alpha * Te_eV."""
    return fabneso_plus.run("case", processes=1, **parameters)["outputs"]["W"][0]


def test_pce_ensemble_varies_particle_parameter(workspace):
    workspace.run_fabsim(
        "localhost",
        "neso_pce_ensemble:config=2Din3D-hw,solver=DriftReduced,processes=1,"
        "polynomial_order=3,variant=pseudo-spectral,HW_alpha=0:2,Te_eV=5:20",
    )
    (campaign,) = workspace.directory.glob("results/*")
    workspace.run_fabsim("localhost", f"neso_pce_analysis:config=2Din3D-hw,results_dir={campaign}")
    energy = workspace.read_summary(campaign.name, "pce_analysis")["outputs"]["E"]
    # E = HW_alpha * (1 + step) + Te_eV / 10.
    factors, temperature_variance = np.arange(1, 4), 1.5**2 / 12
    expected_index = temperature_variance / (factors**2 / 3 + temperature_variance)
    np.testing.assert_allclose(energy["mean"], factors + 1.25, rtol=1e-6)
    np.testing.assert_allclose(energy["sobol_first"]["Te_eV"], expected_index, rtol=1e-6)


def test_name_in_both_blocks_is_set_in_both(conditions_path):
    text = conditions_path.read_text()
    conditions_path.write_text(text.replace("<P> Bxy", "<P> Te_eV = 3 </P><P> Bxy"))
    assert compute_enstrophy(HW_alpha=1) == 10
    assert compute_enstrophy(HW_alpha=1, Te_eV=7, name="both") == 7
    (rendered,) = conditions_path.parents[1].glob("results/both/RUNS/*/conditions.xml")
    assert re.findall(r"Te_eV = (\S+)", rendered.read_text()) == ["7", "7"]


def test_new_parameter_reaches_particles(conditions_path):
    conditions_path.write_text(conditions_path.read_text().replace("<P> Te_eV = 10 </P>", ""))
    result = fabneso_plus.neso(
        "case", processes=1, create_missing_parameters=True, HW_alpha=1, Te_eV=7
    )
    assert result["outputs"]["W"][0] == 7


def test_last_particles_block_overrides_earlier_file(conditions_path):
    particles = "<PARTICLES><PARAMETERS><P> Te_eV = 4 </P></PARAMETERS></PARTICLES>"
    conditions_path.with_name("mesh.xml").write_text(f"<NEKTAR>{particles}</NEKTAR>")
    assert compute_enstrophy(HW_alpha=2, Te_eV=7) == 14
    with pytest.raises(InputError, match="n_bg_SI"):
        compute_enstrophy(n_bg_SI=1e17)


def test_only_particles_can_reference_the_other_block(conditions_path):
    assert compute_enstrophy(particle_output_freq="NumSteps/10") == 1
    with pytest.raises(InputError, match="'Te_eV' is unknown"):
        compute_enstrophy(HW_alpha="Te_eV/10")
