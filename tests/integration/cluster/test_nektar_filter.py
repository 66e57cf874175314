import shutil
import subprocess

import h5py
import numpy as np
import pytest

from fabneso_plus import pf_assimilate
from fabneso_plus.errors import InputError, OutputError
from fabneso_plus.io.files import SHIPPED_DIRECTORY
from fabneso_plus.solver.nektar.fields import NektarStateFiles
from fabneso_plus.solver.nektar.mesh import Mesh, extract_block_text
from tests.support.meshes import write_mesh_case

SHIPPED_CASE = SHIPPED_DIRECTORY / "config_files" / "advection_filter"


def read_mesh(directory, name="mesh.xml"):
    texts = [(directory / file_name).read_bytes() for file_name in ("conditions.xml", name)]
    return Mesh.parse(texts, {})


@pytest.mark.parametrize(
    ("axis_count", "file_format", "rank_count"),
    [(1, "Xml", 1), (2, "Xml", 1), (2, "Xml", 2), (2, "Hdf5", 2), (3, "Hdf5", 1)],
)
def test_restart_files_and_sensors_match_adrsolver(
    nektar, tmp_path, axis_count, file_format, rank_count
):
    directory, points = tmp_path / "case", np.random.default_rng(0).random((25, axis_count))
    write_mesh_case(directory, axis_count, points)
    mesh = read_mesh(directory)
    files = NektarStateFiles(mesh, ("u", "v"), ("v", "u"), "start.rst", "conditions.fld", 0.25)
    phase = mesh.nodes @ [3, 5, -4][:axis_count]
    state = np.concatenate([np.cos(phase), mesh.nodes[:, 0] * np.sin(phase)])
    files.write(directory / files.input, state, step=3)
    assert files.read(directory / files.input) == pytest.approx(state)
    (directory / "conditions.opt").write_text("<NEKTAR />")
    launcher = [nektar / "mpiexec", "-n", "2"] if rank_count > 1 else []
    command = [*launcher, "ADRSolver", "-i", file_format, "conditions.xml", "mesh.xml"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True, timeout=200)
    before, after = np.loadtxt(directory / "probes.his").reshape(2, len(points), 3)
    assert (before[0, 0], after[0, 0]) == (0.5, 0.75)
    assert np.abs(after - before)[:, 1:].max() > 0.01
    for probes, values in [(before, state), (after, files.read(directory / files.output))]:
        fields = values.reshape(2, -1)[::-1]
        actual = [
            fields[:, nodes] @ weights
            for nodes, weights in map(mesh.compute_interpolation_weights, points)
        ]
        assert np.array(actual) == pytest.approx(probes[:, 1:], abs=1e-6)


@pytest.mark.parametrize("axis_count", [2, 3])
def test_compressed_mesh_matches_plain_mesh(nektar, tmp_path, axis_count):
    directory = tmp_path / "case"
    write_mesh_case(directory, axis_count, np.zeros((1, axis_count)))
    expansions = extract_block_text([(directory / "conditions.xml").read_bytes()], "EXPANSIONS")
    whole = (directory / "mesh.xml").read_text().replace("</NEKTAR>", f"{expansions}</NEKTAR>")
    (directory / "whole.xml").write_text(whole)
    command = ["NekMesh", "whole.xml", "packed.xml"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    packed = (directory / "packed.xml").read_text()
    assert "COMPRESSED" in packed
    (directory / "packed.xml").write_text(packed.split("<EXPANSIONS")[0] + "</NEKTAR>")
    plain, mesh = read_mesh(directory), read_mesh(directory, "packed.xml")
    assert np.sort(mesh.nodes, axis=0) == pytest.approx(np.sort(plain.nodes, axis=0))
    assert np.array_equal(mesh.compute_wall_distances("u") < 1e-12, mesh.nodes[:, 0] < 1e-12)
    assert mesh.compute_wall_distances("v") is None
    assert not mesh.period.any()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("config.yml", "[0.6, 0.8]", "[0.6, 1.2]", "outside the mesh"),
        ("config.yml", "  twin:", "  fields: [U]\n  twin:", "Did you mean 'u'"),
        (
            "conditions.xml",
            '<F VAR="u" FILE="state.rst" />',
            '<E VAR="u" VALUE="0" />',
            "state.rst",
        ),
        ("conditions.xml", "MODIFIED", "GLL_LAGRANGE", "GLL_LAGRANGE"),
        ("conditions.xml", "NumSteps = 20", "FinTime = 1", "NumSteps"),
        ("mesh.xml", "<COMPOSITE>", '<CURVED><E ID="0" /></CURVED><COMPOSITE>', "curved"),
        ("mesh.xml", ">0 13 4 12<", ">0 13 4 99<", "corrupt"),
    ],
)
def test_invalid_restart_session_is_rejected(workspace, file, old, new, message):
    path = shutil.copytree(SHIPPED_CASE, workspace.directory / "case") / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        pf_assimilate("case")


def test_damaged_field_file_raises(tmp_path):
    mesh = read_mesh(SHIPPED_CASE)
    files, path = NektarStateFiles(mesh, ("u",), ("u",), "a.rst", "a.fld", 1), tmp_path / "a.fld"
    files.write(path, np.ones(len(mesh.nodes)), 1)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(OutputError, match="corrupt"):
        files.read(path)


def test_slurm_filter_matches_local_filter(nektar, cluster, workspace):
    options = "filter=bootstrap,particles=6,steps=2"
    workspace.run_fabsim(
        "testcluster", f"pf_assimilate:advection_filter,{options},name=remote,wait=true"
    )
    local = pf_assimilate("advection_filter", filter="bootstrap", particles=6, steps=2, seed=0)
    remote = workspace.read_summary("remote", "pf_assimilate")
    assert remote["log_likelihood"] == pytest.approx(local["log_likelihood"], abs=1e-6)
    assert remote["runs"] == local["runs"] < 12
    x, y = (mesh := read_mesh(SHIPPED_CASE)).nodes.T
    assert list(mesh.period) == [1, 1]
    with h5py.File(workspace.directory / "results/remote/pf_assimilate/observations.h5") as file:
        truth = file["state/t0002"][:]
    assert np.sort(truth[x < 1e-9]) == pytest.approx(np.sort(truth[x > 1 - 1e-9]), abs=1e-6)
    assert np.sort(truth[y < 1e-9]) == pytest.approx(np.sort(truth[y > 1 - 1e-9]), abs=1e-6)


def test_restarts_match_closed_form(nektar, workspace):
    path = shutil.copytree(SHIPPED_CASE, workspace.directory / "case") / "config.yml"
    path.write_text(path.read_text().replace("std: 0.2", "std: 0").replace("std: 0.05", "std: 0"))
    result = pf_assimilate("case", filter="bootstrap", particles=2, steps=2, jitter=0, speed=0.8)
    with h5py.File(result.folder / "filter.h5") as file:
        x, actual = file["coordinates"][:, 0], file["state_avg/t0002"][:]
    expected = np.exp(-0.02 * 4 * np.pi**2 * 0.2) * np.sin(2 * np.pi * (x - 0.8 * 0.2))
    assert actual == pytest.approx(expected, abs=1e-4)
