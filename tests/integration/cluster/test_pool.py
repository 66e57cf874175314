"""Many nodes, MPI runs, wall-time ends and faults, on the real two-node Slurm."""

import os
import re
import signal
import socket
import ssl
from contextlib import suppress

import psutil
import pytest

from testbed.workspace import wait_until
from tests.support.solvers import CountingSolver, assert_rows_correct

WIDE_ENSEMBLE = "ensemble:case,a=0:59:60,slots=20,name=x"


def create_gated_solver(workspace, cluster, ungated_count=20):
    """The first runs finish, and the others wait until the test opens the gate."""
    gate = cluster.directory / f"gate-{cluster.home.name}"
    before = f"until [[ $a -lt {ungated_count} || -e {gate} ]]; do sleep 0.2; done"
    return CountingSolver(workspace, cluster.directory, before=before), gate


def find_job_processes(cluster, module):
    processes = []
    for process in psutil.process_iter(["cmdline"]):
        with suppress(psutil.Error):
            arguments = process.info["cmdline"] or [""]
            if (
                arguments[1:3] == ["-m", f"fabneso_plus.{module}"]
                and str(cluster.home) in process.cwd()
            ):
                processes.append(process)
    return processes


def start_and_fill_slots(workspace, cluster):
    solver, gate = create_gated_solver(workspace, cluster)
    workspace.run_fabsim("testcluster", WIDE_ENSEMBLE)
    wait_until(lambda: solver.end_count == 20 and solver.start_count == 40)
    return solver, gate


def assert_complete_ensemble(workspace, solver):
    solver.assert_finished_once(60)
    assert_rows_correct(workspace.read_runs("x"), 60)
    assert [float(row["a"]) for row in workspace.read_runs("x")] == list(range(60))
    summary = workspace.read_summary("x", "ensemble")
    assert (summary["failed"], summary["outputs"]["y"]["mean"]) == (0, 29.5)


def connect_without_certificate(address):
    """A port of the pool either requires a certificate, or is a web server without pages."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection(address, 30) as connection, suppress(ConnectionError):
        connection.sendall(b"GET /status HTTP/1.0\r\n\r\n")
        if (reply := connection.recv(100)).startswith(b"HTTP"):
            return reply.split()[1].decode()
    with (
        socket.create_connection(address, 30) as connection,
        suppress(ssl.SSLError, ConnectionError),
    ):
        if context.wrap_socket(connection).recv(1):
            return "admitted"
    return "refused"


def test_dask_pool_uses_tls_and_survives_worker_and_driver_loss(workspace, cluster):
    solver, gate = start_and_fill_slots(workspace, cluster)
    assert {row[3] for row in solver.read_events("start")} == {"n1", "n2"}
    # Serial runs take no job step, and exactly as many are running as there are slots.
    assert len(cluster.run_command("squeue", "--steps", "-h", "-o", "%i").split()) == 3

    workers, (driver,) = (
        find_job_processes(cluster, name) for name in ("runner.worker", "driver.job")
    )
    sockets = [item for process in (driver, *workers) for item in process.net_connections()]
    addresses = [tuple(item.laddr) for item in sockets if item.status == "LISTEN"]
    assert {host for host, _ in addresses} == {"127.0.0.1"}
    assert {connect_without_certificate(address) for address in addresses} == {"refused", "404"}
    files = (path for path in cluster.get_campaign_directory("x").rglob("*") if path.is_file())
    assert not any(b"PRIVATE KEY" in path.read_bytes() for path in files)

    workers[0].kill()
    wait_until(
        lambda: (
            len(now := find_job_processes(cluster, "runner.worker")) == 2 and workers[0] not in now
        )
    )
    driver.kill()
    wait_until(lambda: find_job_processes(cluster, "driver.job") not in ([], [driver]))
    gate.touch()
    workspace.run_fabsim("testcluster", "wait_complete")
    assert_complete_ensemble(workspace, solver)


def test_node_loss_fails_no_run(workspace, cluster):
    solver, gate = start_and_fill_slots(workspace, cluster)
    (worker,) = (
        process
        for process in find_job_processes(cluster, "runner.worker")
        if process.environ()["SLURMD_NODENAME"] == "n2"
    )
    try:
        os.kill(cluster.get_daemon_pid("slurmd-n2"), signal.SIGKILL)
        for process in (worker.parent(), worker, *worker.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        gate.touch()
        workspace.run_fabsim("testcluster", "wait_complete")
    finally:
        # Marking the node down frees it of the job, and its new daemon brings it back.
        cluster.run_command("scontrol", "update", "nodename=n2", "state=down", "reason=test")
        cluster.run_command("scontrol", "update", "nodename=n2", "state=resume", check=False)
        cluster.start_node("n2")
        cluster.wait_for_nodes()
    assert_complete_ensemble(workspace, solver)


def test_scancel_interrupts_runs_and_concurrent_resumes_submit_once(workspace, cluster):
    solver, gate = start_and_fill_slots(workspace, cluster)
    cluster.run_command("scancel", "--user=hpcuser")
    assert "CANCELLED" in workspace.run_fabsim("testcluster", "wait_complete", status=1)
    assert "failed" not in {row["status"] for row in workspace.read_runs("x")}
    submissions = cluster.count_submissions()
    for command in [workspace.start_fabsim("testcluster", WIDE_ENSEMBLE) for _ in range(2)]:
        assert command.communicate()[0] and not command.returncode  # noqa: PT018
    gate.touch()
    workspace.run_fabsim("testcluster", "wait_complete")
    assert cluster.count_submissions() == submissions + 1
    assert_complete_ensemble(workspace, solver)


def test_replicas_are_distinct_and_inherit_no_step_variables(workspace, cluster):
    solver = CountingSolver(
        workspace, cluster.directory, after="env | grep -E '^(PMI|OMP_NUM)' >seen"
    )
    workspace.run_fabsim("testcluster", "ensemble:case,replicas=20,slots=20,name=x,wait=true")
    assert solver.end_count == 20
    assert {
        path.read_text() for path in cluster.get_campaign_directory("x").glob("RUNS/*/seen")
    } == {"OMP_NUM_THREADS=1\n"}


def test_expired_job_submits_successor_and_times_out_endless_run(workspace, cluster):
    # Run 1 never ends. Run 2 starts late in the first job, and is interrupted or deferred.
    before = "case $a in 0) sleep 25;; 1) sleep 1000;; 2) sleep 38;; esac"
    solver = CountingSolver(
        workspace, cluster.directory, before=f"{before}; [[ $a == 3 ]] && sleep 25"
    )
    cluster.configure(job_wall_time="00:01:00")
    submissions = cluster.count_submissions()
    output = workspace.run_fabsim(
        "testcluster", "ensemble:case,a=0:3:4,slots=2,name=x,wait=true", status=1
    )
    assert [row["status"] for row in workspace.read_runs("x")] == ["ok", "failed", "ok", "ok"]
    assert "time limit of 45 s" in output
    assert [row[0] for row in solver.read_events("start")].count("1") == 1
    solver.assert_finished_once(3)
    assert cluster.count_submissions() - submissions == 2
    assert workspace.read_summary("x", "ensemble")["new_runs"] == 4


RANK_SCRIPT = """\
#!/bin/bash
echo "$SLURMD_NODENAME $SLURM_STEP_NUM_TASKS $SLURM_CPUS_PER_TASK" >rank-$SLURM_PROCID
[[ $SLURM_PROCID != 0 ]] || echo {{ a }} >y.txt
"""


def write_mpi_stub(workspace):
    config = "solver: {executable: bash, arguments: [ranks.sh]}\noutputs: {y: {file: y.txt}}"
    workspace.write_files({"case/ranks.sh.j2": RANK_SCRIPT, "case/config.yml": config})


def read_ranks_by_run(cluster):
    directories = cluster.get_campaign_directory("x").glob("RUNS/*")
    return [
        sorted(path.read_text().split() for path in item.glob("rank-*")) for item in directories
    ]


def test_mpi_runs_get_exact_ranks_and_nodes(workspace, cluster):
    write_mpi_stub(workspace)
    workspace.run_fabsim(
        "testcluster", "ensemble:case,a=1:4:4,processes=3,cpus_per_process=2,name=x,wait=true"
    )
    assert sorted(read_ranks_by_run(cluster)) == [
        [[node, "3", "2"]] * 3 for node in ("n1", "n1", "n2", "n2")
    ]
    workspace.run_fabsim("testcluster", "run:case,a=9,processes=4,nodes=2,name=x,wait=true")
    assert [["n1", "4", "1"]] * 2 + [["n2", "4", "1"]] * 2 in read_ranks_by_run(cluster)


def test_ensemble_is_sharded_by_step_limit_and_chain_is_capped(workspace, cluster):
    write_mpi_stub(workspace)
    command = "ensemble:case,a=1:14:14,processes=2,slots=4,name=x,wait=true"
    cluster.configure(max_steps=4, max_running=1, max_chain=1)
    assert "max_chain" in workspace.run_fabsim("testcluster", command, status=1)
    assert len(read_ranks_by_run(cluster)) == 3
    cluster.configure(max_steps=5, max_running=2)
    submissions = cluster.count_submissions()
    assert re.search(r"as job \d+, \d+", workspace.run_fabsim("testcluster", command))
    assert [float(row["y"]) for row in workspace.read_runs("x")] == list(range(1, 15))
    assert cluster.count_submissions() - submissions >= 3
    assert workspace.read_summary("x", "ensemble")["new_runs"] == 11


@pytest.mark.parametrize("machine", ["testcluster", "localhost"])
def test_nektar_on_two_ranks_matches_one_rank(workspace, cluster, nektar, machine):
    for ranks in (1, 2):
        workspace.run_fabsim(
            machine, f"run:advection_diffusion,processes={ranks},name=r{ranks},wait=true"
        )
    one, two = (
        workspace.read_summary(name, "run")["outputs"]["probes"][-1] for name in ("r1", "r2")
    )
    assert two == pytest.approx(one, abs=1e-5)
    directory = (
        workspace.directory / "results/r2"
        if machine == "localhost"
        else cluster.get_campaign_directory("r2")
    )
    assert "Num. Processes: 2" in next(directory.glob("RUNS/*/stdout")).read_text()


def test_serial_copies_are_detected_and_discarded(workspace, cluster):
    command = "run:advection_diffusion,processes=2,name=x,wait=true"
    cluster.configure(run_command="srun --mpi=none")
    assert "2 serial copies" in workspace.run_fabsim("testcluster", command, status=2)
    cluster.configure()
    workspace.run_fabsim("testcluster", command)
    assert workspace.read_summary("x", "run")["new_runs"] == 1
