"""Every iterative task, killed midway, resumes with other slots to its uninterrupted result."""

import signal

import pytest

import fabneso_plus

MODEL = """
import math, os, pathlib, signal

def simulate(a, b):
    if counter_path := os.environ.get("KILL_COUNTER"):
        with open(counter_path, "a") as file:
            file.write(".")
            if file.tell() >= int(pathlib.Path(counter_path).name):
                os.kill(os.getppid(), signal.SIGKILL)
    return {"y": [math.sin(3 * a) + b * x + a * x * x for x in (0, 0.5, 1)]}
"""
CONFIG = """
solver: {python: model.py:simulate}
parameters: {a: 0:1, b: 0:2}
observations:
  y: {value: [0.78, 1.36, 2.08], noise_std: 0.05}
"""


@pytest.mark.parametrize(
    ("task", "options", "kill_count"),
    [
        ("pce_analysis", {"tolerance": 1e-7}, 14),
        ("sequential_design", {"n": 26, "batch": 3}, 23),
        ("history_match", {"n": 10, "waves": 2}, 14),
        ("vbmc_calibrate", {"max_runs": 15}, 13),
        ("laplace_calibrate", {}, 70),
        ("tmcmc_calibrate", {"n": 64}, 400),
        ("abc_calibrate", {"n": 100}, 250),
    ],
)
def test_killed_task_resumes_to_same_result(workspace, monkeypatch, task, options, kill_count):
    workspace.write_files({"case/model.py": MODEL, "case/config.yml": CONFIG})
    function = getattr(fabneso_plus, task)
    uninterrupted = function("case", name="uninterrupted", slots=1, **options).summary
    with monkeypatch.context() as patch:
        patch.setenv("KILL_COUNTER", str(workspace.directory / str(kill_count)))
        arguments = "".join(f",{key}={value}" for key, value in options.items())
        workspace.run_fabsim(
            "localhost", f"{task}:case,name=killed,slots=2{arguments}", status=-signal.SIGKILL
        )
    resumed = function("case", name="killed", slots=3, **options).summary
    # The two runs that were in progress are the only ones to be repeated.
    assert resumed.pop("new_runs") <= uninterrupted.pop("new_runs") - kill_count + 2
    assert resumed == uninterrupted
