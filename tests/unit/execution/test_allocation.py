"""Site profiles, as dry runs that open no connection."""

import socket

import pytest

import fabneso_plus
from fabneso_plus.config.machines import load_machine
from fabneso_plus.errors import InputError
from fabneso_plus.execution import launcher
from fabneso_plus.execution.allocation import Allocation, RunPlan, RunResources, compute_allocation
from tests.support.solvers import CountingSolver


@pytest.fixture
def dry_run(workspace, monkeypatch):
    CountingSolver(workspace)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a dry run connected"))

    def run_dry(machine, extra="", **options):
        workspace.write_files(
            {"machines_user.yml": f"{machine}: {{username: me, project: e01, {extra}}}"}
        )
        return fabneso_plus.ensemble(
            "case", machine=machine, a="0:1", dry_run=True, **options
        ).pending

    return run_dry


def test_archer2_packs_runs_onto_nodes(dry_run, workspace):
    text = dry_run("archer2", n=10, processes=32, wall_time="01:00:00")
    for option in (
        "nodes=3",
        "ntasks-per-node=128",
        "cpus-per-task=1",
        "account=e01",
        "qos=standard",
    ):
        assert f"#SBATCH --{option}\n" in text
    assert "/work/e01/e01/me/FabSim/results" in text
    assert "At most 10 runs, 10 at once" in text
    assert "at most 3.267 node-hours" in text
    assert not (workspace.directory / "results").exists()


def test_qos_limits_nodes_time_and_jobs(dry_run):
    assert "4 job(s) of 32 node(s) for up to 00:20:00" in dry_run(
        "archer2", "qos_name: short", n=100_000, slots=100_000
    )
    assert "up to 24:00:00" in dry_run("archer2", "qos_name: long", n=2, wall_time="1h")
    with pytest.raises(InputError, match="never fit"):
        dry_run("archer2", wall_time="25:00:00")
    with pytest.raises(InputError, match="can have 2"):
        dry_run("cirrus", "qos_name: short", processes=1000)


def test_cirrus_is_exclusive_only_on_several_nodes(dry_run):
    assert "--exclusive" not in dry_run("cirrus", n=10)
    assert "--exclusive" in dry_run("cirrus", n=10, processes=64)


def test_mpi_runs_are_sharded_below_step_limit(dry_run):
    assert "3 job(s)" in dry_run("archer2", n=100_000, processes=4)


def test_srun_prefix_specifies_all_resources(dry_run):
    dry_run("archer2")
    machine = load_machine("archer2")
    allocation = compute_allocation(machine, RunResources(32, 1, 2), RunPlan(max_runs=4), None)
    prefixes = launcher.build_slot_prefixes(machine, allocation, ["a", "b"])
    assert sorted(prefix[5] for prefix in prefixes) == ["--nodelist=a"] * 2 + ["--nodelist=b"] * 2
    assert {"--exact", "--nodes=1", "--ntasks=32", "--cpus-per-task=2", "--mem=96000M"} <= set(
        prefixes[0]
    )


def test_allocation_keeps_its_stored_keys():
    allocation = Allocation(RunResources(4), slots=8, nodes=2, shard_count=3, seconds=60)
    stored = allocation.to_dict()
    assert stored.keys() == {"shape", "slots", "nodes", "parts", "seconds", "obstacle"}
    assert stored["shape"] == {"processes": 4, "nodes": 1, "cpus_per_process": 1, "seconds": None}
    assert Allocation.from_dict(stored) == allocation
