"""The child process of a Python solver."""

import psutil

import fabneso_plus
from testbed.workspace import wait_until

MODEL = """
import os, signal, time
def simulate(x):
    if x > 0.9:
        if not (pid := os.fork()):
            time.sleep(999)
        with open(PID_PATH, "w") as file:
            file.write(str(pid))
        os.kill(os.getpid(), signal.SIGSEGV)
    return x
"""


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_crash_of_forking_function_fails_one_run_and_leaves_no_orphan(workspace):
    pid_path = workspace.directory / "pid"
    workspace.write_files({"m/model.py": MODEL.replace("PID_PATH", repr(str(pid_path)))})
    assert fabneso_plus.ensemble("m/model.py:simulate", x="0:1:3", slots=1)["failed"] == 1
    wait_until(lambda: has_exited(int(pid_path.read_text())))
