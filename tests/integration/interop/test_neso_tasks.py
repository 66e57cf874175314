"""FabNESO's seven tasks, on its kind of config directory and on the shipped ones for NESO."""

import inspect
import json
import shutil
import subprocess
import sys

import chaospy
import h5py
import numpy as np
import pytest

import fabneso_plus
from fabneso_plus.errors import InputError
from fabneso_plus.io.files import SHIPPED_DIRECTORY
from fabneso_plus.solver.nektar.session import read_parameters
from testbed import neso
from testbed.cluster import write_machines

RANGES = {"HW_alpha": "0:2", "Te_eV": "5:20"}
H3LAPD = {"solver": "H3LAPD", "processes": 1}
# The commands of section 11 of the AQUIFER report, as the shell splits their lines into words.
ENSEMBLE = [
    "neso_pce_ensemble:",
    "config=2Din3D-hw,solver=H3LAPD,",
    "nodes=4,processes=512,",
    "polynomial_order=3,variant=pseudo-spectral,",
    "HW_alpha=0:2,Te_eV=5:20",
]
VBMC = (
    "neso_vbmc:config=two_stream,solver=Electrostatic2D3V,processes=16,"
    "reference_field_file=observations.txt,particle_initial_velocity=0:2:0.5:1.5,"
    "particle_charge_density=0:200:50:150,particle_number_density=0:200:50:150"
)


@pytest.fixture
def directory(workspace):
    workspace.write_files(neso.build_legacy_config("config_files/hw"))
    solvers = neso.install_solvers(workspace.directory / "bin", sys.executable)
    write_machines(workspace.directory, localhost={"neso_bin_dir": solvers})
    return workspace.directory


def assert_exact_moments(outputs):
    factors = np.arange(1, 4)
    variance = factors**2 / 3 + 1.5**2 / 12
    np.testing.assert_allclose(outputs["E"]["mean"], factors + 1.25, rtol=1e-6)
    np.testing.assert_allclose(outputs["E"]["std"], np.sqrt(variance), rtol=1e-6)
    first = outputs["E"]["sobol_first"]["HW_alpha"]
    np.testing.assert_allclose(first, factors**2 / 3 / variance, rtol=1e-6)
    np.testing.assert_allclose(outputs["W"]["mean"], 12.5, rtol=1e-6)


def test_signatures_match_fabneso():
    files = "solver=Electrostatic2D3V conditions_file_name=conditions.xml mesh_file_name=mesh.xml"
    resources = "processes=4 nodes=1 cpus_per_process=1 wall_time=00:15:00"
    expected = {
        "neso": f"config {files} {resources}",
        "neso_grid_ensemble": f"config {files} {resources}",
        "neso_qmc_ensemble": f"config {files} {resources} n_sample=100 seed=1234 "
        "rule=latin_hypercube",
        "neso_pce_ensemble": f"config {files} polynomial_order=4 variant=pseudo-spectral "
        f"{resources}",
        "neso_pce_analysis": "config results_dir extract_outputs_script=extract_outputs.py",
        "neso_vbmc": f"config reference_field_file {files} observation_noise_std=0.1 {resources} "
        "output_directory_name=",
        "neso_write_field": f"config {files} {resources} out_file_name=field_write_out.txt",
    }
    for name, signature in expected.items():
        actual = [
            parameter.name if parameter.default is None else f"{parameter.name}={parameter.default}"
            for parameter in inspect.signature(getattr(fabneso_plus, name)).parameters.values()
            if parameter.kind == parameter.POSITIONAL_OR_KEYWORD
        ]
        assert actual == signature.split()


def test_neso_accepts_file_names_and_create_missing_parameters(workspace, directory):
    (directory / "config_files/hw/conditions.xml").rename(directory / "config_files/hw/other.xml")
    command = "neso:hw,H3LAPD,other.xml,mesh.xml,1,name=x,hw_alpha=2,fresh=2*Te_eV"
    error = workspace.run_fabsim(
        "localhost", f"{command},create_missing_parameters=False", status=2
    )
    assert "Unknown option or parameter 'fresh'" in error
    workspace.run_fabsim("localhost", f"{command},create_missing_parameters=True")
    assert workspace.read_summary("x", "run")["outputs"]["E"] == [3, 5, 7]
    (written,) = directory.glob("results/x/RUNS/*/other.xml")
    assert read_parameters(written) == {"HW_alpha": 2, "Te_eV": 10, "fresh": 20}


def test_ensemble_points_match_fabneso(workspace, directory):
    fabneso_plus.neso_grid_ensemble("hw", name="grid", HW_alpha="0:2:3", Te_eV="5:20:2", **H3LAPD)
    points = {(float(row["HW_alpha"]), float(row["Te_eV"])) for row in workspace.read_runs("grid")}
    assert points == {(a, t) for a in (0, 1, 2) for t in (5, 20)}
    joint = chaospy.J(chaospy.Uniform(0, 2), chaospy.Uniform(5, 20))
    for rule in ("latin_hypercube", "sobol"):
        arguments = {"name": rule, "rule": rule, "n_sample": 4, **RANGES, **H3LAPD}
        assert fabneso_plus.neso_qmc_ensemble("hw", **arguments)["new_runs"] == 4
        points = [[float(row[name]) for name in RANGES] for row in workspace.read_runs(rule)]
        np.testing.assert_allclose(points, joint.sample(4, rule=rule, seed=1234).T, rtol=1e-12)
        assert fabneso_plus.neso_qmc_ensemble("hw", **arguments)["new_runs"] == 0
    with pytest.raises(InputError, match="NAME=LO:HI"):
        fabneso_plus.neso_qmc_ensemble("hw", Te_eV=3, **H3LAPD)


@pytest.mark.parametrize(
    ("variant", "run_count"),
    [("pseudo-spectral", 16), ("pseudo-spectral-sparse", 25), ("point-collocation", 20)],
)
def test_pce_variant_is_analysed_without_new_runs(directory, variant, run_count):
    arguments = {"variant": variant, "polynomial_order": 3, **RANGES, **H3LAPD}
    ensemble = fabneso_plus.neso_pce_ensemble("2Din3D-hw", **arguments)
    result = fabneso_plus.neso_pce_analysis("2Din3D-hw", ensemble.campaign)
    assert (result["runs"], result["new_runs"], result.sound) == (run_count, 0, True)
    assert_exact_moments(
        json.loads((ensemble.campaign / "pce_analysis/summary.json").read_text())["outputs"]
    )


def test_analysis_uses_current_extractor_and_stored_inputs(workspace, directory):
    ensemble = fabneso_plus.neso_pce_ensemble("hw", polynomial_order=2, **RANGES, **H3LAPD)
    changed = {"conditions.xml": neso.build_session(HW_alpha=1, Te_eV=1, more=2)}
    changed["other.py"] = neso.EXTRACTOR.replace("float(row[key])", "2 * float(row[key])")
    workspace.write_files({f"config_files/hw/{name}": text for name, text in changed.items()})
    result = fabneso_plus.neso_pce_analysis("hw", ensemble.campaign.name, "other.py")
    assert result["new_runs"] == 0
    np.testing.assert_allclose(result["outputs"]["W"]["mean"], 25)
    (directory / "bin/H3LAPD").write_text(neso.H3LAPD + "# rebuilt\n")
    with pytest.raises(InputError, match="makes no runs"):
        fabneso_plus.neso_pce_analysis("hw", ensemble.campaign)
    with pytest.raises(InputError, match=f"There are: {ensemble.campaign}"):
        fabneso_plus.neso_pce_analysis("hw", "results")


def write_fabneso_results(workspace, points):
    """Lay out runs as FabNESO does, with a pickle that would fail to load."""
    samples = [dict(zip(RANGES, point, strict=True)) for point in points.T.tolist()]
    files = {"parameter_samples.json": json.dumps(samples), "pce_sampler.pickle": "no pickle"}
    for i, sample in enumerate(samples):
        files[f"RUNS/sample_{i}/conditions.xml"] = neso.build_session(**sample)
        files[f"RUNS/sample_{i}/mesh.xml"] = neso.MESH
    workspace.write_files({f"old/{name}": text for name, text in files.items()})
    for run in workspace.directory.glob("old/RUNS/*"):
        command = [workspace.directory / "bin/H3LAPD", "conditions.xml", "mesh.xml"]
        subprocess.run(command, cwd=run, check=True)
    return workspace.directory / "old"


@pytest.mark.parametrize("design", ["tensor", "sparse", "collocation"])
def test_ranges_are_inferred_from_fabneso_results(workspace, directory, design):
    joint = chaospy.J(chaospy.Uniform(0, 2), chaospy.Uniform(5, 20))
    points, _ = chaospy.generate_quadrature(3, joint, rule="G", sparse=design == "sparse")
    if design == "collocation":
        points = chaospy.generate_samples(20, domain=joint, rule="M")
    result = fabneso_plus.neso_pce_analysis("2Din3D-hw", write_fabneso_results(workspace, points))
    assert result.folder == directory / "old/pce_analysis"
    assert (result["new_runs"], result["failed"]) == (0, 0)
    assert_exact_moments(result["outputs"])


def test_failures_in_fabneso_results_are_detected(workspace, directory):
    points = np.random.default_rng(0).uniform((0, 5), (2, 20), (16, 2)).T
    results = write_fabneso_results(workspace, points)
    with pytest.raises(InputError, match="HW_alpha=LO:HI,Te_eV=LO:HI"):
        fabneso_plus.neso_pce_analysis("hw", results)
    (results / "RUNS/sample_1/JobID-7.error").write_text("JOB 7 CANCELLED DUE TO TIME LIMIT\n")
    (results / "RUNS/sample_2/outputs.json").write_text('{"E": [9, 9, 9], "W": [9, 9, 9]}')
    (results / "RUNS/sample_2/growth_rates.csv").rename(directory / "late.csv")
    result = fabneso_plus.neso_pce_analysis("hw", results, **RANGES)
    assert (result["runs"], result["failed"]) == (14, 2)
    assert_exact_moments(result["outputs"])
    (directory / "late.csv").rename(results / "RUNS/sample_2/growth_rates.csv")
    assert fabneso_plus.neso_pce_analysis("2Din3D-hw", results, **RANGES)["failed"] == 1
    (results / "RUNS/sample_0/conditions.xml").write_text(neso.build_session(hw_alpha=1, Te_eV=1))
    with pytest.raises(InputError, match="FabNESO never varied it"):
        fabneso_plus.neso_pce_analysis("hw", results, **RANGES)


def test_neso_vbmc_recovers_field_parameters(workspace, directory):
    values = {"particle_initial_velocity": 1, "particle_num_time_steps": 1800}
    values |= {"particle_charge_density": 100, "particle_number_density": 50}
    workspace.write_files(
        {"beams/conditions.xml": neso.build_session(**values), "beams/mesh.xml": neso.MESH}
    )
    truth = {"particle_initial_velocity": 0.8, "particle_num_time_steps": 1010}
    fabneso_plus.neso_write_field("beams", processes=1, **truth)
    angles = 2 * np.pi * (np.arange(100) + 0.5) / 100
    expected = 0.8 * np.sin(angles) + np.cos(angles) + 0.5
    np.testing.assert_allclose(np.loadtxt("field_write_out.txt"), expected)
    result = fabneso_plus.neso_vbmc(
        "beams",
        "field_write_out.txt",
        observation_noise_std="0.5",
        processes=1,
        output_directory_name="posteriors",
        max_runs=15,
        particle_initial_velocity="0:2:0.5:1.5",
    )
    actual = result["parameters"]["particle_initial_velocity"]
    assert "does not fit" not in result.verdict
    assert actual["mean"] == pytest.approx(0.8, abs=0.02)
    assert actual["std"] == pytest.approx(0.5 / np.sqrt(50), rel=0.2)
    assert {path.suffix for path in directory.glob("posteriors/final_*")} == {".nc", ".csv"}


def test_aquifer_commands_run_with_archer2_profile(workspace, cluster, job_environment):
    solvers = neso.install_solvers(cluster.directory / "neso", job_environment / "bin/python")
    machine = cluster.build_machine_entry(cluster.home.name, job_environment, neso_bin_dir=solvers)
    machine["manual_ssh"] = False
    write_machines(
        workspace.directory, archer2=machine | neso.TEST_CLUSTER_OVERRIDES | {"corespernode": 128}
    )
    script = workspace.run_fabsim("archer2", *ENSEMBLE, "dry_run=true")
    assert "At most 16 runs" in script
    assert "--ntasks-per-node=128" in script
    np.savetxt("observations.txt", np.zeros(100))
    assert "At most 350 runs" in workspace.run_fabsim("archer2", VBMC, "dry_run=true")

    write_machines(workspace.directory, archer2=machine | neso.TEST_CLUSTER_OVERRIDES)
    smaller = [word.replace("nodes=4,processes=512", "nodes=2,processes=2") for word in ENSEMBLE]
    workspace.run_fabsim("archer2", *smaller)
    (campaign,) = workspace.directory.glob("results/*")
    analysis = f"neso_pce_analysis:config=2Din3D-hw,results_dir={campaign}"
    assert "fetch_results" in workspace.run_fabsim("localhost", analysis, status=2)
    workspace.run_fabsim("archer2", "wait_complete")
    workspace.run_fabsim("localhost", analysis)
    assert_exact_moments(workspace.read_summary(campaign.name, "pce_analysis")["outputs"])
    more = f"pce_analysis:name={campaign.name},n=40"
    assert "cannot be made here" in workspace.run_fabsim("localhost", more, status=2)


def test_hdf5_growth_rates_are_read_in_step_order(workspace):
    with h5py.File("source.h5", "w") as file:
        for step in range(12):
            file[f"step_data/{step}/E"], file[f"step_data/{step}/W"] = [step], [-step]
    workspace.write_files(
        {"DriftReduced": f"#!/bin/sh\ncp '{workspace.directory}/source.h5' growth_rates.h5"}
    )
    outputs = fabneso_plus.neso("2Din3D-hw", "./DriftReduced", processes=1)["outputs"]
    assert outputs == {"E": list(range(12)), "W": list(range(0, -12, -1))}


@pytest.mark.parametrize(
    ("config", "proxy"), [("two_stream", "two_stream_proxy"), ("2Din3D-hw", "driftwave")]
)
def test_missing_neso_error_names_proxy(workspace, config, proxy):
    with pytest.raises(InputError, match=proxy):
        fabneso_plus.neso(config)
    assert not (workspace.directory / "results").exists()


@pytest.mark.parametrize(
    ("config", "equation", "wave"),
    [
        ("two_stream", "PoissonPIC", "sin(2*PI*(x-t))"),
        ("2Din3D-hw", "2DHW", "sin(0.4*PI*(x+y-2*t)+0.2*PI*(z-t))"),
    ],
)
def test_shipped_session_advects_periodic_wave(workspace, nektar, config, equation, wave):
    """ADRSolver takes the session's parameters, expansions and boundaries, and its mesh."""
    shutil.copytree(SHIPPED_DIRECTORY / "config_files" / config, "case")
    path = workspace.directory / "case/conditions.xml"
    is_2d = config == "two_stream"
    fields = ["u", "rho"] if is_2d else ["ne", "w", "phi", "ne_src"]
    functions = {
        name: dict.fromkeys(fields, wave) for name in ("InitialConditions", "ExactSolution")
    }
    functions["AdvectionVelocity"] = {"Vx": 1, "Vy": 0} if is_2d else {"Vx": 1, "Vy": 1, "Vz": 1}
    added = "".join(
        f'<FUNCTION NAME="{name}">'
        + "".join(f'<E VAR="{key}" VALUE="{value}"/>' for key, value in values.items())
        + "</FUNCTION>"
        for name, values in functions.items()
    )
    if is_2d:
        added += "<TIMEINTEGRATIONSCHEME><METHOD>RungeKutta</METHOD><ORDER>4</ORDER>"
        added += "</TIMEINTEGRATIONSCHEME>"
    text = path.read_text().replace("</CONDITIONS>", f"{added}</CONDITIONS>")
    text = text.replace(equation, "UnsteadyAdvection").replace('NUMMODES="6"', 'NUMMODES="3"')
    path.write_text(text.replace('<COLLECTIONS DEFAULT="MatrixFree" />', ""))
    pattern = r"L inf error \(variable \w+\) : (\S+)"
    outputs = f"outputs:\n  error: {{file: stdout, pattern: '{pattern}'}}"
    workspace.write_files({"case/config.yml": outputs})
    steps = {"TimeStep": 0.01 if is_2d else 0.02, "NumSteps": 10, "IO_CheckSteps": 0}
    result = fabneso_plus.neso(
        "case", "ADRSolver", processes=1, create_missing_parameters=True, **steps
    )
    assert len(result["outputs"]["error"]) == len(fields)
    assert max(result["outputs"]["error"]) < 0.08
