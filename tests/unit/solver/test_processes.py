"""Solver processes: Slurm's messages, orphans, and file systems without flock."""

import errno
import fcntl
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from fabneso_plus.io import locks
from fabneso_plus.solver.processes import adopt_run, run_process
from testbed.workspace import wait_until

# The formats of Slurm 22.05, and of 25.05 and later, whose prefix is a timestamp.
OLD_PREFIX = "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-04-29T23:36:37"
NEW_PREFIX = "[2026-04-29T23:36:37.809] error: *** STEP 7.0 ON n1 CANCELLED AT 2026-04-29T23:36:37"


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def read_pid(path):
    return int(wait_until(lambda: path.exists() and path.read_text()))


@pytest.fixture
def no_flock(monkeypatch):
    def reject_lock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", reject_lock)


@pytest.mark.parametrize("prefix", [OLD_PREFIX, NEW_PREFIX])
@pytest.mark.parametrize(
    ("cause", "expected_status"),
    [
        ("", "failed"),
        (" DUE TO TASK FAILURE", "failed"),
        (" DUE TO TIME LIMIT", "interrupted"),
        (" DUE TO PREEMPTION", "interrupted"),
        (" DUE TO JOB REQUEUE", "interrupted"),
        (" DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS", "interrupted"),
    ],
)
def test_only_scheduler_causes_interrupt_a_step(tmp_path, prefix, cause, expected_status):
    log = f"diverged\n{prefix}{cause} ***\nsrun: error: n1: task 0: Terminated"
    outcome = run_process(["sh", "-c", 'echo "$0" >&2; exit 3', log], tmp_path, None, None)
    assert outcome.status == expected_status
    assert expected_status == "interrupted" or outcome.reason == "exit status 3: diverged"


def test_background_process_ends_with_its_run(tmp_path):
    assert run_process(["sh", "-c", "sleep 99 & echo $! >pid"], tmp_path, None, None).status == "ok"
    wait_until(lambda: not is_running(read_pid(tmp_path / "pid")), 20)


def test_timeout_terminates_descendant_in_another_session(tmp_path):
    outcome = run_process(["sh", "-c", "setsid sleep 99 & echo $! >pid; wait"], tmp_path, None, 2)
    assert outcome.status == "timeout"
    wait_until(lambda: not is_running(read_pid(tmp_path / "pid")), 20)


def test_timeout_is_enforced_after_driver_is_killed(tmp_path):
    code = (
        "import pathlib, sys; from fabneso_plus.solver.processes import run_process\n"
        "run_process(['sh', '-c', 'sleep 1; echo $$ >pid; exec sleep 99'], "
        "pathlib.Path(sys.argv[1]), None, 4)"
    )
    with subprocess.Popen([sys.executable, "-c", code, tmp_path]) as driver:
        pid = read_pid(tmp_path / "pid")
        driver.kill()
    wait_until(lambda: not is_running(pid), 30)


@pytest.mark.parametrize("host", [None, "another-node"])
def test_live_run_is_adopted_without_flock(tmp_path, no_flock, host):
    command = ["sh", "-c", "echo $$ >pid; until [ -e go ]; do sleep 0.05; done"]
    with ThreadPoolExecutor() as executor:
        executor.submit(run_process, command, tmp_path, None, 60)
        read_pid(tmp_path / "pid")
        if host:
            (tmp_path / ".lease").write_text(host)
        threading.Timer(0.7, (tmp_path / "go").touch).start()
        assert adopt_run(tmp_path, None).status == "ok"


def test_expired_run_lease_frees_the_directory(tmp_path, no_flock):
    files = {".status": f"1\n{os.getpgrp()}\n", "stdout": "", ".lease": "another-node"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        os.utime(tmp_path / name, (0, 0))
    assert adopt_run(tmp_path, 1) is None


def test_leases_exclude_each_other_without_flock(tmp_path, no_flock):
    path, counter = tmp_path / ".lock", tmp_path / "counter"
    counter.write_text("0")

    def increment_counter(_):
        with locks.hold_file_lock(path, lambda: None):
            value = int(counter.read_text())
            assert locks.is_file_locked(path)
            counter.write_text(str(value + 1))

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(increment_counter, range(12)))
    assert (counter.read_text(), locks.is_file_locked(path)) == ("12", False)
    with (
        locks.hold_file_lock(path, pytest.fail, shared=True),
        locks.hold_file_lock(path, pytest.fail, shared=True),
    ):
        assert locks.is_file_locked(path)
