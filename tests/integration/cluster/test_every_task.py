"""Tasks give the same numbers through the pool on two nodes as on one slot here."""

import pytest

import fabneso_plus

MODEL = """
import math, os, pathlib, signal

def simulate(a, b):
    if fuse := os.environ.get("FUSE"):
        with open(fuse, "a") as file:
            file.write(".")
            if file.tell() >= int(pathlib.Path(fuse).name):
                os.kill(os.getppid(), signal.SIGKILL)
    return {"y": [math.sin(3 * a) + b * x + a * x * x for x in (0, 0.5, 1)]}
"""
CONFIG = """
solver: {python: model.py:simulate}
parameters: {a: 0:1, b: 0:2}
observations:
  y: {value: [0.78, 1.36, 2.08], noise_std: 0.05}
"""

FILTER_CONFIG = """
solver: {python: model.py:advance}
state_space:
  initial: {mean: [0, 1], std: 1}
  state_noise: {std: 0.3}
  observe: {indices: [0]}
  twin: {steps: 3}
observations:
  y: {noise_std: 0.5}
"""


def flatten_numbers(value):
    if isinstance(value, dict | list):
        items = [value[key] for key in sorted(value)] if isinstance(value, dict) else value
        return [number for item in items for number in flatten_numbers(item)]
    return [value] if isinstance(value, int | float) else []


@pytest.mark.parametrize(
    ("task", "config", "options", "key"),
    [
        ("tmcmc_calibrate", "case", {"n": 64}, "parameters"),
        ("pf_assimilate", "filtered", {"particles": 40}, "ess"),
        ("ensemble", "heat_chain", {"n": 18, "design": "lhs"}, "outputs"),
    ],
)
def test_two_nodes_match_one_local_slot(workspace, cluster, task, config, options, key):
    workspace.write_files(
        {"case/model.py": MODEL, "case/config.yml": CONFIG, "filtered/config.yml": FILTER_CONFIG}
    )
    workspace.write_files(
        {"filtered/model.py": "def advance(state):\n    return 0.9 * state[::-1]\n"}
    )
    function = getattr(fabneso_plus, task)
    local = function(config, name="local", slots=1, **options)
    remote = function(config, name="remote", machine="testcluster", slots=18, wait=True, **options)
    (script,) = cluster.get_campaign_directory("remote").glob("requests/*/job.sh")
    assert "--nodes=2" in script.read_text()
    assert flatten_numbers(remote[key]) == pytest.approx(
        flatten_numbers(local[key]), rel=1e-6, abs=1e-9
    )
    assert (remote["runs"], remote["rounds"]) == (local["runs"], local["rounds"])


SLOW_STEP_SCRIPT = """\
#!/bin/sh
[ -z "$SLURM_JOB_ID" ] || { sleep 4; echo ended >>'EVENT_LOG'; }
awk '{ printf "%.17g\\n", 0.9 * $1 }' before.txt >after.txt
"""


def test_filter_resumes_in_successor_job(workspace, cluster):
    event_log = cluster.directory / f"event_log-{cluster.home.name}"
    event_log.touch()
    event_log.chmod(0o666)
    config = FILTER_CONFIG.replace("python: model.py:advance", "executable: step.sh, arguments: []")
    files = "files: {input: before.txt, output: after.txt}"
    config = config.replace("twin: {steps: 3}", files).replace("y: {", "y: {file: y.csv, ")
    workspace.write_files({"case/step.sh": SLOW_STEP_SCRIPT.replace("EVENT_LOG", str(event_log))})
    workspace.write_files(
        {"case/config.yml": config, "case/y.csv": "y\n0.2\n0.5\n-0.1\n0.3\n0.1\n"}
    )
    cluster.configure(job_wall_time="00:01:00")
    submissions, options = (
        cluster.count_submissions(),
        {"filter": "enkf", "particles": 12, "slots": 4},
    )
    local = fabneso_plus.pf_assimilate("case", name="local", **options)
    remote = fabneso_plus.pf_assimilate(
        "case", name="remote", machine="testcluster", wait=True, **options
    )
    assert cluster.count_submissions() - submissions >= 2
    assert remote["log_likelihood"] == pytest.approx(local["log_likelihood"], rel=1e-9)
    assert remote["runs"] == remote["new_runs"] == len(event_log.read_text().split()) == 60
