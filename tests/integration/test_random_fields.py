"""Random fields, the smoother's task, and Nektar++'s settings as parameters."""

from pathlib import Path

import h5py
import numpy as np
import pytest

import fabneso_plus
from fabneso_plus.errors import InputError
from tests.support.pages import ROOT

MATERN = "{std: 1, length: 0.5, smoothness: 0.5}"
FIELD = "{random_field: {coordinates: x.txt, mean: 2*x, matern: " + MATERN + "}}"
POINTS = np.linspace(0, 1, 12)


def write_field_case(workspace, solver, files, sections):
    config = f"solver: {solver}\nparameters: {{k: {FIELD}}}\n{sections}"
    points = "\n".join(map(str, POINTS))
    workspace.write_files({"case/config.yml": config, "case/x.txt": points, **files})


def test_smoother_reports_field_and_its_posterior_is_a_prior(workspace):
    model = {"case/model.py": "def simulate(k):\n    return k[:, 0]"}
    solver = "{python: model.py:simulate, vectorised: true}"
    write_field_case(workspace, solver, model, "observations: {y: {value: 1, noise_std: 0.5}}")
    result = fabneso_plus.smoother_calibrate("case", max_runs=40, name="study")
    assert (result.sound, result["runs"], result["rounds"]) == (True, 40, 5)
    covariances, field = np.exp(-POINTS / 0.5), result["parameters"]["k"]
    np.testing.assert_allclose(field["mean"], 2 * POINTS + covariances / 1.25, atol=0.06)
    np.testing.assert_allclose(field["std"], np.sqrt(1 - covariances**2 / 1.25), rtol=0.05)
    path = "results/study/smoother_calibrate/posterior.csv"
    output = fabneso_plus.ensemble(name="study", prior=path, design="sobol", n=128)["outputs"]["y"]
    assert (output["mean"], output["std"]) == pytest.approx((0.8, 0.2**0.5), abs=0.04)


def test_executable_receives_field_as_file(workspace):
    script = {"case/run.sh": "#!/bin/sh\ncp k.txt out.txt\n"}
    solver = "{executable: ./run.sh, arguments: []}"
    write_field_case(workspace, solver, script, "outputs: {y: {file: out.txt}}")
    fabneso_plus.ensemble("case", n=2, name="study")
    with h5py.File("results/study/results.h5") as file:
        assert file["parameters/k"].shape == (2, 12)
        np.testing.assert_array_equal(file["outputs/y"][...].reshape(2, 12), file["parameters/k"])


def test_invalid_field_is_rejected(workspace):
    solver, model = "{python: model.py:simulate}", {"case/model.py": "def simulate(k): return 0"}
    write_field_case(workspace, solver, model, "")
    with pytest.raises(InputError, match="mean has 2 values, for 12 points"):
        fabneso_plus.run("case", k=FIELD.replace("2*x", "[0, 1]"))


def test_conductivity_example_reproduces_its_probes(workspace, nektar):
    truth = "0.9*exp(-((x-0.3)^2+(y-0.25)^2)/0.06) - 0.9*exp(-((x-0.75)^2+(y-0.7)^2)/0.06)"
    grid, matern = {"x": [0, 1, 11], "y": [0, 1, 11]}, {"std": 1, "length": 1, "smoothness": 0.5}
    field = {"random_field": {"coordinates": grid, "mean": truth, "matern": matern}}
    outputs = fabneso_plus.run("conductivity_field", log_k=field)["outputs"]
    probes = np.genfromtxt(
        ROOT / "config_files/conductivity_field/probes.csv", delimiter=",", names=True
    )
    for name, values in outputs.items():
        np.testing.assert_allclose(values, probes[name], atol=0.03)


def test_settings_reach_nektar(workspace, nektar):
    fixed = {"amplitude": 1, "speed": 0.5, "epsilon": 0.02}
    fabneso_plus.ensemble(
        "advection_diffusion", name="study", nummodes="choice:3:7", projection="Galerkin", **fixed
    )
    exact = np.exp(-4 * np.pi**2 * 0.02 * 0.5) * np.sin(2 * np.pi * (0.1 - 0.25))
    with h5py.File("results/study/results.h5") as file:
        assert file["parameters/NUMMODES"][...].tolist() == [3, 7]
        coarse, fine = np.abs(file["outputs/probes"][:, -1, 0] - exact)
    assert fine < 1e-4 < 1e-3 < coarse
    for path in Path("results/study/runs").rglob("conditions.xml"):
        assert 'VALUE="Galerkin"' in path.read_text()
