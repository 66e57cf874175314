import pytest

from fabneso_plus.config.machines import Machine
from fabneso_plus.errors import InputError
from fabneso_plus.execution.schedulers import get_scheduler
from fabneso_plus.execution.schedulers.base import JobStatus

MACHINE = Machine(name="hpc", scheduler="slurm", max_nodes=3)
SLURM = get_scheduler(MACHINE)
REPLY = {"scheduler": [""], "steps": ["100"], "partition": ["a*|8|16+|1:00:00", "b|2|4|infinite"]}


def test_only_known_terminal_states_are_inactive():
    lines = ["JOBID|STATE", "", "slurm_load_jobs error", "9|BRAND_NEW|x"]
    lines += [f"1|{state}|None" for state in ("TIMEOUT", "OUT_OF_MEMORY", "CANCELLED by 7")]
    flags = [(job.is_active, job.has_known_state) for job in SLURM.parse_jobs(lines)]
    assert flags == [(True, False), *[(False, True)] * 3]


def test_pending_reason_excludes_job_name():
    jobs = SLURM.parse_jobs(["12|PENDING|BeginTime|fabneso-1-2"])
    assert jobs == [JobStatus("12", "PENDING", "BeginTime")]


@pytest.mark.parametrize(
    ("partition", "expected"), [(None, (3, 16, "01:00:00", 100)), ("b", (2, 4, None, 100))]
)
def test_partition_tightens_machine_limits(partition, expected):
    machine = SLURM.apply_limits(MACHINE.model_copy(update={"partition_name": partition}), REPLY)
    limits = (machine.max_nodes, machine.corespernode, machine.max_wall_time, machine.max_steps)
    assert limits == expected


def test_unknown_partition_and_missing_sbatch_are_rejected():
    with pytest.raises(InputError, match="no partition 'c'"):
        SLURM.apply_limits(MACHINE.model_copy(update={"partition_name": "c"}), REPLY)
    with pytest.raises(InputError, match="no sbatch"):
        SLURM.apply_limits(MACHINE, {})


def test_successor_id_is_parsed_after_banner(workspace, monkeypatch):
    workspace.write_files({"sbatch": "#!/bin/sh\necho 'Budget: 5; low'; echo '13;hpc'; echo Bye\n"})
    workspace.write_files({"job.sh": "#SBATCH --nodes=1\n"})
    monkeypatch.setenv("SLURM_JOB_ID", "12")
    environment = {"PATH": str(workspace.directory)}
    assert SLURM.submit_successor(workspace.directory / "job.sh", [], environment) == "13"


@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        ("g*|4|256|infinite|2:64:2|gpu:a100:4(S:0-1),nvme:1", (), (128, 4, True)),
        ("g*|4|128|infinite|2:64:2|gpu:a:2(S:0),gpu:b:1(S:0,1)", (), (128, 3, False)),
        ("g*|4|36+|infinite|2+:18+:1+|(null)", (), (36, None, False)),
        ("g*|4|256|infinite|2:64:2|(null)", ("--hint=multithread",), (256, None, False)),
    ],
)
def test_cores_and_gpus_are_read_from_sinfo(row, options, expected):
    machine = MACHINE.model_copy(update={"sbatch_options": options})
    machine = SLURM.apply_limits(machine, {"scheduler": [""], "partition": [row]})
    has_hint = "--hint=nomultithread" in machine.sbatch_options
    assert (machine.corespernode, machine.gpus_per_node, has_hint) == expected
