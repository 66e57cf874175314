"""Hardware threads, GPUs, memory limits, hidden partitions and site policies, on the real Slurm."""

import stat
import uuid

import pytest

from testbed import cluster as clusters
from testbed.workspace import wait_until

CONFIG = """\
solver: {executable: solver, arguments: ["{{ x }}"]}
outputs: {y: {file: stdout, pattern: "y = (.*)"}}
"""
STEP_MEMORY = "scontrol --all show step $SLURM_JOB_ID.$SLURM_STEP_ID | grep -o 'mem=[0-9A-Z]*'"
# Ends only when `RUN_COUNT` runs have started, which proves that they run at the same time.
CONCURRENT_RUNS = """\
[[ ${SLURM_PROCID:-0} == 0 ]] || exit 0
echo "$SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $(STEP_MEMORY)" >seen
until [[ $(ls ../*/seen | wc -l) -ge RUN_COUNT ]]; do sleep 0.2; done"""


@pytest.fixture(scope="module")
def gpu_cluster(running_cluster):
    with clusters.start_temporary_cluster(has_gpus=True) as cluster:
        yield cluster


@pytest.fixture
def site(gpu_cluster, job_environment, workspace):
    """The machine testcluster: two nodes of 4 cores, 8 threads, 8000 MB and 2 GPUs."""
    home = uuid.uuid4().hex[:8]

    def configure(**overrides):
        # The tests share one upload of the package, and its bytecode.
        paths = {"work_path": str(gpu_cluster.directory / "work/shared")}
        paths["results_path"] = "$home_path/FabSim/results"
        machine = gpu_cluster.build_machine_entry(home, job_environment, **paths | overrides)
        clusters.write_machines(workspace.directory, testcluster=machine)

    configure()
    profile = gpu_cluster.directory / "home/.bash_profile"
    original_profile = profile.read_text()
    yield clusters.ClusterSession(
        gpu_cluster.directory, gpu_cluster.directory / "work" / home, configure
    )
    profile.write_text(original_profile)
    gpu_cluster.cancel_all()


def write_solver(workspace, code):
    code = code.replace("STEP_MEMORY", STEP_MEMORY)
    script = f'#!/bin/bash\n{code}\n[[ ${{SLURM_PROCID:-0}} != 0 ]] || echo "y = $1"\n'
    workspace.write_files({"case/solver": script, "case/config.yml": CONFIG})


def extend_login_profile(site, code):
    with (site.directory / "home/.bash_profile").open("a") as profile:
        profile.write(f"{code}\n")


def run_concurrently(workspace, site, run_count, options, name="x"):
    write_solver(workspace, CONCURRENT_RUNS.replace("RUN_COUNT", str(run_count)))
    command = f"ensemble:case,x=0:1:{run_count},wall_time=100s,name={name},wait=true,{options}"
    workspace.run_fabsim("testcluster", command)
    paths = site.get_campaign_directory(name).glob("RUNS/*/seen")
    return sorted(path.read_text().split() for path in paths)


@pytest.mark.parametrize("processes", [1, 2])
def test_each_run_gets_its_own_gpu(workspace, site, processes):
    rows = run_concurrently(workspace, site, 4, f"gpus=1,processes={processes}")
    assert [row[:2] for row in rows] == [[node, gpu] for node in ("n1", "n2") for gpu in "01"]


def test_slots_count_cores_and_divide_memory_in_hidden_partition(workspace, site):
    site.configure(partition_name="private", memory="8000M", exclusive=True)
    rows = run_concurrently(workspace, site, 4, "processes=2", name="5%noise")
    assert [(row[0], row[-1]) for row in rows] == [("n1", "mem=4000M")] * 2 + [
        ("n2", "mem=4000M")
    ] * 2


def test_only_run_gets_all_memory_and_crashed_rank_fails_once(workspace, site):
    site.configure(memory="8000M", exclusive=True)
    code = """[[ $SLURM_PROCID != 1 ]] || echo "$1 $(STEP_MEMORY)" >>../../starts
    [[ $1 == 1 && $SLURM_PROCID == 1 ]] && { echo diverged >&2; exit 3; }
    [[ $1 != 1 ]] || sleep 20"""
    write_solver(workspace, code)
    command = "ensemble:case,x=0:1:2,processes=2,slots=1,name=x,wait=true"
    workspace.run_fabsim("testcluster", command, status=1)
    assert [row["status"] for row in workspace.read_runs("x")] == ["ok", "failed"]
    assert "diverged" in workspace.read_runs("x")[1]["reason"]
    assert (site.get_campaign_directory("x") / "starts").read_text() == "0 mem=8000M\n1 mem=8000M\n"


def test_wait_for_step_is_not_run_time(workspace, site):
    # This launcher waits for longer than the run's time limit, as srun does for busy resources.
    workspace.write_files({"srun": '#!/bin/sh\nsleep 7; exec /usr/bin/srun "$@"\n'})
    launcher = (workspace.directory / "srun").copy(site.directory / "slow-srun")
    launcher.chmod(0o755)
    site.configure(run_command=str(launcher))
    write_solver(workspace, "")
    workspace.run_fabsim("testcluster", "run:case,x=1,processes=2,wall_time=6s,name=x,wait=true")
    assert float(workspace.read_runs("x")[0]["seconds"]) < 6


def test_environment_neither_overrides_options_nor_hides_job(workspace, site):
    extend_login_profile(site, "export SBATCH_PARTITION=standard SQUEUE_PARTITION=standard")
    site.configure(partition_name="private", sbatch_options=["--begin=now+1hour"])
    write_solver(workspace, "")
    assert "Submitted" in workspace.run_fabsim("testcluster", "run:case,x=1")
    assert "already" in workspace.run_fabsim("testcluster", "run:case,x=1")
    assert site.run_command("squeue", "--all", "-h", "-o", "%P").split() == ["private"]
    wait_until(lambda: ": BeginTime)" in workspace.run_fabsim("testcluster", "stat"))


def test_login_node_submits_successor_and_secrets_stay_private(workspace, site):
    directory = site.directory / "policy"
    directory.mkdir()
    (directory / "sbatch").write_text(
        '#!/bin/sh\n[ -z "$ENVIRONMENT" ] || { echo "not from a compute node" >&2; exit 1; }\n'
        'echo "Budget: 5"; /usr/bin/sbatch "$@" && echo "Thank you"\n'
    )
    (directory / "sbatch").chmod(0o755)
    extend_login_profile(site, f"PATH={directory}:$PATH")
    site.configure(max_steps=3, max_running=1, run_prefix_commands=["export TOKEN=dummy-token"])
    write_solver(workspace, "[[ $TOKEN == dummy-* ]] || exit 1")
    workspace.run_fabsim("testcluster", "ensemble:case,x=0:2:3,processes=2,slots=1,name=x")
    wait_until(lambda: not site.run_command("squeue", "-h"))
    assert "wait_complete' or the same command" in workspace.run_fabsim("testcluster", "stat")
    assert "from the login node" in workspace.run_fabsim("testcluster", "wait_complete")
    assert [row["status"] for row in workspace.read_runs("x")] == ["ok"] * 3
    for root in (workspace.directory / "results", site.home):
        paths = [p for p in root.rglob("*") if p.is_file() and b"dummy-token" in p.read_bytes()]
        assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}


def test_failed_module_and_excess_gpus_stop_before_submission(workspace, site):
    write_solver(workspace, "")
    assert "has 2" in workspace.run_fabsim("testcluster", "run:case,x=1,gpus=3", status=2)
    site.configure(modules=["missing"])
    output = workspace.run_fabsim("testcluster", "run:case,x=1", status=1)
    assert "'module load missing' failed" in output
    assert not site.home.exists()
