"""Campaigns through real OpenSSH and Slurm."""

import os
import re
import shutil

import numpy as np
import pytest

from testbed.workspace import wait_until
from tests.support.solvers import CountingSolver, assert_rows_correct


def compute_exact_statistics():
    """Mean, variance and first-order indices of the wave, which is a product of three factors."""
    nodes, weights = np.polynomial.legendre.leggauss(40)
    unit, weights = (nodes[:, None, None] + 1) / 2, weights[:, None, None] / 2
    t, x = np.linspace(0, 0.5, 11)[:, None], np.array([0.1, 0.35, 0.6])
    factors = {
        "amplitude": 0.5 + unit + 0 * t * x,
        "speed": np.sin(2 * np.pi * (x - (0.3 + 0.4 * unit) * t)),
        "epsilon": np.exp(-4 * np.pi**2 * (0.005 + 0.045 * unit) * t) + 0 * x,
    }
    means = {name: (weights * factor).sum(axis=0) for name, factor in factors.items()}
    squares = {name: (weights * factor**2).sum(axis=0) for name, factor in factors.items()}
    mean = np.prod(list(means.values()), axis=0)
    variance = np.prod(list(squares.values()), axis=0) - mean**2
    others = {n: np.prod([m for k, m in means.items() if k != n], axis=0) for n in factors}
    return (
        mean,
        variance,
        {n: (squares[n] - means[n] ** 2) * others[n] ** 2 / variance for n in factors},
    )


def test_pce_of_adr_solver_matches_closed_form_on_slurm_and_localhost(workspace, cluster, nektar):
    logins, submissions = cluster.count_logins(), cluster.count_submissions()
    workspace.run_fabsim(
        "testcluster", "pce_analysis:advection_diffusion,name=remote,slots=4,wait=true"
    )
    assert (cluster.count_logins() - logins, cluster.count_submissions() - submissions) == (1, 1)
    workspace.run_fabsim("localhost", "pce_analysis:advection_diffusion,name=local")
    remote_result, local_result = (
        workspace.read_summary(name, "pce_analysis")["outputs"]["probes"]
        for name in ("remote", "local")
    )
    mean, variance, first_order = compute_exact_statistics()
    for actual in (remote_result, local_result):
        np.testing.assert_allclose(actual["mean"], mean, atol=2e-3)
        np.testing.assert_allclose(actual["std"], np.sqrt(variance), atol=3e-3)
        for name, index in first_order.items():
            np.testing.assert_allclose(actual["sobol_first"][name], index, atol=0.01)
    assert (
        np.abs(np.array(remote_result["sobol_first"]["speed"]) - first_order["epsilon"]).max() > 0.5
    )
    # The two may use different BLAS kernels, whose rounding the fit magnifies.
    np.testing.assert_allclose(remote_result["std"], local_result["std"], rtol=1e-5)


def test_submit_stat_wait_and_fetch(workspace, cluster):
    gate = cluster.directory / f"gate-{cluster.home.name}"
    before = "[[ $a == 1 ]] && { echo diverged >&2; exit 4; }\n"
    before += f"until [[ -e {gate} ]]; do sleep 0.1; done"
    solver = CountingSolver(workspace, cluster.directory, before=before)
    (workspace.directory / "case/mesh.xml").write_bytes(os.urandom(1_000_000))
    command, local = "ensemble:case,a=0:3:4,name=x", workspace.directory / "results/x"
    submissions = cluster.count_submissions()
    assert "Submitted" in workspace.run_fabsim("testcluster", command)
    assert "already" in workspace.run_fabsim("testcluster", command)
    status = wait_until(
        lambda: "diverged" in (text := workspace.run_fabsim("testcluster", "stat")) and text
    )
    assert "running" in status
    assert "1/4 runs, 1 failed" in status
    assert "no result yet" in workspace.run_fabsim("testcluster", "fetch_results")
    gate.touch()
    assert "3 of 4 runs succeeded" in workspace.run_fabsim("testcluster", "wait_complete", status=1)
    assert (cluster.count_submissions() - submissions, solver.start_count) == (1, 4)
    assert "No unfinished" in workspace.run_fabsim("testcluster", "job_stat")
    assert "diverged" in workspace.run_fabsim("testcluster", "logs")
    assert not (local / "RUNS").exists()
    workspace.run_fabsim("testcluster", "fetch_results:name=x,raw=true", status=1)
    assert (len(list(local.glob("RUNS/*/y.txt"))), list(local.glob("RUNS/*/mesh.xml"))) == (3, [])
    assert (
        sum(path.lstat().st_size for path in cluster.get_campaign_directory("x").rglob("*"))
        < 1_500_000
    )


def test_finished_request_needs_no_job_or_solver(workspace, cluster):
    solver = CountingSolver(workspace, cluster.directory)
    programs = cluster.directory / f"bin-{cluster.home.name}"
    programs.mkdir()
    shutil.move(workspace.directory / "case/solve.sh", programs)
    cluster.configure(neso_bin_dir=str(programs))
    command = "ensemble:case,a=0:1,b=0:1,n=20,name=x,wait=true"
    workspace.run_fabsim("testcluster", command)
    submissions = cluster.count_submissions()
    workspace.run_fabsim("testcluster", command)
    assert (workspace.read_summary("x", "ensemble")["new_runs"], cluster.count_submissions()) == (
        0,
        submissions,
    )
    workspace.run_fabsim("localhost", "pce_analysis:name=x")
    indices = workspace.read_summary("x", "pce_analysis")["outputs"]["y"]["sobol_first"]
    assert (indices, solver.start_count) == (pytest.approx({"a": 0.2, "b": 0.8}), 20)


def test_superseded_result_is_reported(workspace, cluster):
    CountingSolver(workspace, cluster.directory)
    for values in ("a=0:1:2", "a=0:1:3"):
        workspace.run_fabsim("testcluster", f"ensemble:case,{values},name=x")
    wait_until(lambda: workspace.run_fabsim("testcluster", "stat").count("finished") == 2)
    output = workspace.run_fabsim("testcluster", "wait_complete", status=1)
    assert (output.count("has replaced"), output.count("3 of 3 runs succeeded")) == (1, 1)


def test_solver_environment_is_isolated_and_paths_are_quoted(workspace, cluster):
    CountingSolver(workspace, cluster.directory, after="env >seen")
    home = cluster.home / "it's $(touch injected) here"
    cluster.configure(
        home_path_template=str(home),
        run_prefix_commands=["export FOR_SOLVER=$machine_name"],
        python_prefix_commands=["export FOR_PYTHON=yes"],
    )
    name = 'a "b" `touch injected`; $(touch injected)\''
    workspace.run_fabsim("testcluster", f"run:case,name={name},wait=true")
    (variables,) = (path.read_text() for path in home.glob("FabSim/results/*/RUNS/*/seen"))
    assert "FOR_SOLVER=testcluster\n" in variables
    assert "OMP_NUM_THREADS=1\n" in variables
    assert not any(word in variables for word in ("FOR_PYTHON", "PYTHONPATH", "VIRTUAL_ENV"))
    own_names = re.findall(r"(?m)^FABNESO\w*", variables)
    assert {*own_names} <= {"FABNESO_PRELOAD", "FABNESO_TRACE_LOG", "FABNESO_TRACE_SHARED"}
    workspace.run_fabsim("testcluster", f"logs:name={name}")
    assert workspace.read_runs(name)[0]["status"] == "ok"
    assert not [*cluster.directory.rglob("injected"), *os.popen("ls ~hpcuser/injected 2>/dev/null")]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("solver=NoSuchSolver", "NoSuchSolver"),
        ("processes=64", "needs 4 nodes"),
        ("processes=20,nodes=1", "Use nodes=2"),
        ("wall_time=2-00:00:00", "never fit"),
    ],
)
def test_infeasible_request_is_rejected_before_upload(
    workspace, cluster, options, expected_message
):
    CountingSolver(workspace, cluster.directory)
    assert expected_message in workspace.run_fabsim("testcluster", f"run:case,{options}", status=2)
    assert not cluster.home.exists()
    assert not (workspace.directory / "results").exists()


def test_job_without_status_file_fails(workspace, cluster):
    CountingSolver(workspace, cluster.directory)
    cluster.configure(run_prefix_commands=["echo 'no such module' >&2; exit 0"])
    output = workspace.run_fabsim("testcluster", "run:case,name=x,wait=true", status=1)
    assert "no result" in output
    assert "no such module" in output


def test_workstation_without_scheduler(workspace, cluster):
    solver = CountingSolver(
        workspace,
        cluster.directory,
        before=f"until [[ $a -lt 2 || -e {cluster.home}/go ]]; do sleep 0.1; done",
    )
    cluster.configure(scheduler="none")
    command, submissions = "ensemble:case,a=0:3:4,slots=2,name=x", cluster.count_submissions()
    workspace.run_fabsim("testcluster", command)
    wait_until(lambda: solver.start_count == 4)
    assert "running" in workspace.run_fabsim("testcluster", "stat")
    assert "Cancelled" in workspace.run_fabsim("testcluster", "cancel_job:name=x")
    wait_until(lambda: "stopped" in workspace.run_fabsim("testcluster", "stat"))
    (cluster.home / "go").touch()
    workspace.run_fabsim("testcluster", f"{command},wait=true")
    solver.assert_finished_once(4)
    assert_rows_correct(workspace.read_runs("x"), 4)
    assert cluster.count_submissions() == submissions


def test_doctor_passes_valid_machine_and_detects_wrong_launcher(workspace, cluster):
    output = workspace.run_fabsim("testcluster", "doctor:advection_diffusion")
    assert [line.split()[1] for line in output.splitlines() if line.startswith("ok ")] == [
        *("config", "login", "scheduler", "environment", "libraries", "solver", "MPI")
    ]
    cluster.configure(run_command="srun --mpi=none")
    output = workspace.run_fabsim("testcluster", "doctor:advection_diffusion", status=1)
    assert "FAIL MPI" in output
    assert "--mpi=pmi2" in output
