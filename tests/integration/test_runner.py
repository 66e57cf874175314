import json
import os
import shlex
import signal
import subprocess

import h5py
import numpy as np
import psutil
import pytest
import xarray

import fabneso_plus
from fabneso_plus.errors import InputError
from testbed.workspace import require_component, wait_until
from tests.support.solvers import CountingSolver, assert_rows_correct

GRID = {"a": "0:7:8", "name": "x"}
SLOW_COMMAND = "ensemble:case,a=0:7:8,pause=0.4,slots=2,name=x"


def read_statuses(workspace):
    return {float(row["a"]): (row["status"], row["reason"]) for row in workspace.read_runs("x")}


def test_repeated_and_extended_designs_reuse_runs(workspace):
    counter = CountingSolver(workspace)
    assert fabneso_plus.ensemble("case", **GRID)["new_runs"] == 8
    assert fabneso_plus.ensemble("case", **GRID)["new_runs"] == 0
    wider = fabneso_plus.ensemble("case", a="0:9:10", name="x")
    assert (wider["runs"], wider["new_runs"], wider["rounds"]) == (10, 2, 1)
    assert fabneso_plus.run("case", name="x")["new_runs"] == 0
    counter.assert_finished_once(10)
    assert_rows_correct(workspace.read_runs("x"), 10)


def test_unnamed_campaigns_share_runs(workspace):
    counter = CountingSolver(workspace)
    first, second = (fabneso_plus.ensemble("case", a=text) for text in ("0:2:3", "0:4:3"))
    assert first.campaign != second.campaign
    assert (second["runs"], second["new_runs"], counter.start_count) == (3, 1, 4)
    assert fabneso_plus.ensemble("case", a="0:2:3").campaign == first.campaign


@pytest.mark.parametrize("file", ["mesh.xml", "conditions.xml", "solve.sh"])
def test_changed_input_invalidates_runs(workspace, file):
    CountingSolver(workspace)
    fabneso_plus.ensemble("case", a="0:1:2", name="x")
    with (workspace.directory / "case" / file).open("a") as changed:
        changed.write("\n")
    assert fabneso_plus.ensemble("case", a="0:1:2", name="x")["new_runs"] == 2
    assert len(workspace.read_runs("x")) == 2


def test_rebuilt_solver_invalidates_runs_but_notes_do_not(workspace):
    CountingSolver(workspace)
    solver = (workspace.directory / "case/solve.sh").rename(workspace.directory / "solve")
    assert fabneso_plus.run("case", solver=str(solver), name="x")["new_runs"] == 1
    workspace.write_files({f"case/{name}": "1" for name in ("notes.md", "points.csv", "plot.py")})
    assert fabneso_plus.run("case", solver=str(solver), name="x")["new_runs"] == 0
    solver.write_text(solver.read_text() + "# rebuilt\n")
    assert fabneso_plus.run("case", solver=str(solver), name="x")["new_runs"] == 1


@pytest.mark.parametrize(
    ("arguments", "name"), [("[mesh.xml]", "scale.txt"), ("[]", "sca''le.txt")]
)
def test_file_opened_by_installed_program_is_an_input(workspace, arguments, name):
    solver = f"solver: {{executable: {workspace.directory}/solve, arguments: {arguments}}}"
    files = {"config.yml": solver + "\noutputs: {y: {file: y.txt}}", "mesh.xml": ""}
    workspace.write_files(
        {"solve": f"#!/bin/sh\ncat {name} >y.txt"} | {f"c/{k}": v for k, v in files.items()}
    )
    for scale in (2, 3):
        workspace.write_files({"c/scale.txt": str(scale)})
        assert fabneso_plus.run("c", name="x")["outputs"]["y"] == scale
    assert fabneso_plus.run(name="x")["new_runs"] == 0


def test_added_output_is_read_without_new_runs(workspace):
    counter = CountingSolver(workspace)
    first = fabneso_plus.ensemble("case", a="1:3:3")
    with (workspace.directory / "case/config.yml").open("a") as config:
        config.write("  z: {file: stdout, pattern: 'twice a: (\\d+)'}\n")
    second = fabneso_plus.ensemble("case", a="1:3:3")
    assert (second.campaign, second["new_runs"], counter.start_count) == (first.campaign, 0, 3)
    with h5py.File(second.campaign / "results.h5") as file:
        assert file["outputs/z"][:].tolist() == [11, 22, 33]


def test_failure_modes_are_reported_per_run(workspace):
    after = """case $a in
        1) echo 'matrix is singular' >&2; exit 3;; 2) kill -SEGV $$;; 3) rm y.txt;;
        4) echo nan >y.txt;; 5) sleep 60;; 6) touch -d yesterday y.txt;; esac"""
    CountingSolver(workspace, after=after)
    output = workspace.run_fabsim(
        "localhost", "ensemble:case,a=0:7:8,wall_time=4s,name=x", status=1
    )
    statuses = read_statuses(workspace)
    assert [statuses[a] for a in (0, 7)] == [("ok", "")] * 2
    expected = [
        "status 3: matrix is singular",
        "SIGSEGV",
        "missing",
        "not finite",
        "time limit",
        "stale",
    ]
    for a, fragment in enumerate(expected, start=1):
        assert statuses[a][0] == "failed"
        assert fragment in statuses[a][1]
    assert "6 failed" in output
    assert "matrix is singular" in workspace.run_fabsim("localhost", "logs:name=x")
    assert "matrix is singular" in workspace.run_fabsim("localhost", "stat:name=x")
    with xarray.open_datatree(workspace.directory / "results/x/results.h5") as tree:
        assert np.isnan(tree["outputs/y"].values).tolist() == [False, *[True] * 6, False]
        assert tree["parameters/a"].dims == ("run",)


def test_truncated_output_fails_even_in_majority(workspace):
    CountingSolver(workspace, after="seq $((a < 6 ? 3 : 5)) >y.txt")
    result = fabneso_plus.ensemble("case", **GRID)
    assert (result["failed"], result.sound) == (6, False)
    assert read_statuses(workspace)[0][1] == "output y is short: 3 values, and other runs have 5"


def test_stale_output_in_config_directory_is_ignored(workspace):
    CountingSolver(workspace, after="rm y.txt", before="[[ -e y.txt ]] && exit 7")
    workspace.write_files({"case/y.txt": "42"})
    assert not fabneso_plus.run("case", a=1, name="x").sound
    assert read_statuses(workspace)[1] == ("failed", "output y: y.txt is missing")


def test_failed_runs_are_retried_only_on_request(workspace):
    flag = workspace.directory / "fixed"
    counter = CountingSolver(workspace, before=f"[[ $a == 3 && ! -e {flag} ]] && exit 1")
    assert fabneso_plus.ensemble("case", **GRID, retries=1)["failed"] == 1
    assert counter.start_count == 9
    flag.touch()
    assert fabneso_plus.ensemble("case", **GRID, retries=1)["failed"] == 1
    repeated = fabneso_plus.ensemble("case", **GRID, retries=2)
    assert (repeated["failed"], repeated["new_runs"], counter.start_count) == (0, 1, 10)


def test_timed_out_run_is_retried_with_longer_timeout(workspace):
    CountingSolver(workspace)
    options = {"pause": "0:1.5:2", "name": "x"}
    assert fabneso_plus.ensemble("case", wall_time="1s", **options)["failed"] >= 1
    assert fabneso_plus.ensemble("case", wall_time="60s", **options)["failed"] == 0


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_neither_loses_nor_repeats_runs(workspace, signal_number):
    counter = CountingSolver(
        workspace,
        before=f"until [[ $a -lt 3 || -e {workspace.directory}/go ]]; do sleep 0.05; done",
    )
    with workspace.start_fabsim("localhost", SLOW_COMMAND) as driver:
        wait_until(lambda: counter.start_count == 5)
        driver.send_signal(signal_number)
        output, _ = driver.communicate()
    if signal_number != signal.SIGKILL:
        assert (driver.returncode, "resumes" in output) == (130, True)
        solvers = [int(row[2]) for row in counter.read_events("start")]
        assert not any(
            psutil.pid_exists(p) and psutil.Process(p).status() != "zombie" for p in solvers
        )
        assert (
            sorted(row["status"] for row in workspace.read_runs("x"))
            == ["interrupted"] * 2 + ["ok"] * 3
        )
    with workspace.start_fabsim("localhost", SLOW_COMMAND) as resumed:
        (workspace.directory / "go").touch()
        resumed.communicate()
    counter.assert_finished_once(8)
    assert_rows_correct(workspace.read_runs("x"), 8)
    # Solvers outlive a driver that is killed with SIGKILL, and the next driver adopts their runs.
    assert counter.start_count == (8 if signal_number == signal.SIGKILL else 10)


def test_cancel_job_stops_local_campaign(workspace):
    counter = CountingSolver(workspace)
    with workspace.start_fabsim("localhost", "ensemble:case,a=0:1:2,pause=100,name=x") as driver:
        wait_until(lambda: counter.start_count)
        assert "running" in workspace.run_fabsim("localhost", "stat")
        assert "Cancelled" in workspace.run_fabsim("localhost", "cancel_job")
        assert driver.wait() == 130
    assert "resumes" in workspace.run_fabsim("localhost", "wait_complete", status=1)


def test_concurrent_commands_execute_each_run_once(workspace):
    counter = CountingSolver(workspace)
    drivers = [workspace.start_fabsim("localhost", SLOW_COMMAND) for _ in range(2)]
    assert [driver.communicate() and driver.returncode for driver in drivers] == [0, 0]
    assert counter.start_count == 8


def test_torn_journal_is_rebuilt_without_new_runs(workspace):
    counter = CountingSolver(workspace)
    campaign = fabneso_plus.ensemble("case", **GRID).campaign
    before = [(row["run"], row["y"]) for row in workspace.read_runs("x")]
    (journal,) = campaign.glob("journal/*")
    journal.write_bytes(journal.read_bytes()[:-30])
    (campaign / "runs.csv").unlink()
    assert fabneso_plus.ensemble("case", **GRID).sound
    assert ([(row["run"], row["y"]) for row in workspace.read_runs("x")], counter.start_count) == (
        before,
        8,
    )


def test_full_disk_stops_campaign_without_failing_runs(workspace):
    counter = CountingSolver(workspace, after="head -c 300000 /dev/zero >padding || exit 1")
    disk = workspace.directory / "results"
    disk.mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1500k", "tmpfs", disk])
    require_component(not mounted.returncode, "the right to mount a small file system")
    try:
        command = "ensemble:case,a=0:7:8,slots=1,name=x"
        assert "no space left" in workspace.run_fabsim("localhost", command, status=1)
        assert 0 < counter.end_count < 8
        subprocess.run(["mount", "-o", "remount,size=20m", disk], check=True)
        workspace.run_fabsim("localhost", command)
        assert_rows_correct(workspace.read_runs("x"), 8)
        counter.assert_finished_once(8)
    finally:
        subprocess.run(["umount", disk], check=True)


def test_large_mesh_is_stored_once(workspace):
    CountingSolver(workspace)
    (workspace.directory / "case/mesh.xml").write_bytes(os.urandom(2_000_000))
    campaign = fabneso_plus.ensemble("case", **GRID).campaign
    assert len({path.resolve() for path in campaign.glob("RUNS/*/mesh.xml")}) == 1
    assert sum(path.lstat().st_size for path in campaign.rglob("*")) < 2_500_000


def test_longest_runs_start_first(workspace):
    counter = CountingSolver(workspace, before="sleep 0.$((100 + 10 * a))")
    fabneso_plus.ensemble("case", a="integer:0:29", design="lhs", n=30, slots=2)
    last_started = [int(row[0]) for row in counter.read_events("start")][-10:]
    assert np.corrcoef(last_started, range(10))[0, 1] < -0.7


STOCHASTIC_MODEL = """
import numpy as np
def simulate(a, seed):
    return {"y": a + np.random.default_rng(seed).standard_normal(2)}
"""


def test_seeds_are_independent_of_slot_count(workspace):
    workspace.write_files({"m/model.py": STOCHASTIC_MODEL})

    def compute_noise(name, **options):
        result = fabneso_plus.ensemble(
            "m/model.py:simulate", a="0:1", n=6, replicas=3, name=name, **options
        )
        with h5py.File(result.campaign / "results.h5") as file:
            return file["outputs/y"][:] - file["parameters/a"][:][:, None]

    noise = compute_noise("one", slots=1)
    assert len(np.unique(noise)) == 36
    np.testing.assert_array_equal(noise, compute_noise("five", slots=5))
    assert not np.isin(compute_noise("other", seed=1), noise).any()


FAILING_MODEL = """
import os, time
def simulate(a):
    print("log line")
    if a == 1: raise ValueError("a is invalid")
    if a == 2: os.abort()
    if a == 3: time.sleep(60)
    return {"y": "diverged"} if a == 4 else {"y": a}
"""


def test_python_solver_failure_affects_one_run(workspace):
    workspace.write_files({"m/model.py": FAILING_MODEL})
    fabneso_plus.ensemble("m/model.py:simulate", a="0:5:6", wall_time="3s", name="x")
    statuses = read_statuses(workspace)
    expected = ["", "ValueError: a is invalid", "SIGABRT", "time limit", "not a number", ""]
    assert all(fragment in statuses[a][1] for a, fragment in enumerate(expected))
    assert [statuses[a][0] for a in (0, 5)] == ["ok", "ok"]


def test_kwargs_solver_rejects_unknown_parameter(workspace):
    workspace.write_files(
        {"m/model.py": "def f(**kwargs): return kwargs.get('epsilon', 0) + len(kwargs)"}
    )
    assert fabneso_plus.run("m/model.py:f", EPSILON=5, other=1)["outputs"]["y"] == 7
    with pytest.raises(InputError, match="epsilno"):
        fabneso_plus.run("m/model.py:f", epsilno=5)


def test_vectorised_solver_isolates_failed_runs(workspace):
    model = """
    import numpy as np
    def simulate(a, scale):
        assert scale.shape == a.shape and 3 not in a
        t = np.arange(4.0)
        return {"y": np.outer(a * scale, t), "t": t}
    """
    config = "solver: {python: model.py:simulate, vectorised: true}\noutputs: {y: {coordinate: t}}"
    workspace.write_files({"m/model.py": model, "m/config.yml": config})
    result = fabneso_plus.ensemble("m", scale=2, **GRID)
    assert [a for a, (status, _) in read_statuses(workspace).items() if status != "ok"] == [3]
    with xarray.open_datatree(result.campaign / "results.h5") as tree:
        assert tree["outputs/y"].sel(y_coordinate=3.0).values[7] == 42


def test_analysis_inherits_named_campaign(workspace):
    counter = CountingSolver(workspace)
    campaign = fabneso_plus.ensemble("case", a="0:1", B="0:1", n=20, name="x").campaign
    result = fabneso_plus.pce_analysis(results_dir=campaign)
    assert (result["new_runs"], counter.start_count) == (0, 20)
    assert result["outputs"]["y"]["sobol_first"] == pytest.approx({"a": 0.2, "b": 0.8})


def test_newer_format_is_rejected(workspace):
    CountingSolver(workspace)
    campaign = fabneso_plus.run("case", name="x").campaign
    (campaign / "campaign.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        fabneso_plus.run("case", name="x")


def test_user_text_is_escaped(workspace):
    CountingSolver(
        workspace, before="[[ $a == 1 ]] && { echo '=1+1<b>' >&2; exit 1; }", name="my case"
    )
    name = 'it\'s "$(touch hacked)" <script>'
    result = fabneso_plus.ensemble("my case", a="0:1:2", name=name)
    page = result.report.read_text()
    assert "<script" not in page
    assert "=1+1&lt;b&gt;" in page
    assert "=1+1<b>" in workspace.run_fabsim("localhost", f"logs:name={name}")
    assert not list(workspace.directory.rglob("hacked"))


def test_report_marks_results_of_outdated_inputs(workspace):
    CountingSolver(workspace)
    first = fabneso_plus.ensemble("case", **GRID)
    fabneso_plus.run("case", name="x")
    assert "other input files" not in first.report.read_text(encoding="utf-8")
    workspace.write_files({"case/mesh.xml": "<NEKTAR>finer</NEKTAR>"})
    fabneso_plus.run("case", name="x")
    assert first.report.read_text(encoding="utf-8").count("other input files") == 1


@pytest.mark.parametrize(("extra", "outputs"), [("'converged'", ""), ("{}", "outputs: {y: {}}")])
def test_non_numeric_return_value_is_ignored(workspace, extra, outputs):
    model = f"def simulate(a):\n    return {{'y': 2 * a, 'about': {extra}}}"
    config = f"solver: {{python: model.py:simulate}}\n{outputs}"
    workspace.write_files({"case/model.py": model, "case/config.yml": config})
    assert fabneso_plus.run("case", a=2)["outputs"] == {"y": 4}


def test_reported_command_escapes_commas(workspace):
    workspace.write_files({"model.py": "def simulate(word, a):\n    return len(word) + a"})
    result = fabneso_plus.run("model.py:simulate", word="text:a,b", a="max(1,2)")
    command = json.loads((result.folder / "outcome.json").read_text())["command"]
    assert str(result.report) in workspace.run_fabsim(*shlex.split(command)[1:])


def test_checkpoint_of_other_release_is_ignored(workspace, monkeypatch):
    workspace.write_files({"model.py": "def simulate(a):\n    return a * a"})
    first = fabneso_plus.sequential_design("model.py:simulate", a="0:1", n=12, name="x")
    (checkpoint,) = first.campaign.glob("checkpoints/*/*")
    checkpoint.write_text("in a layout that this release does not know")
    (first.campaign / "latest.json").unlink()
    monkeypatch.setattr("fabneso_plus.workflows.study.compute_code_digest", lambda: "another")
    repeated = fabneso_plus.sequential_design("model.py:simulate", a="0:1", n=12, name="x")
    assert (repeated["new_runs"], checkpoint.exists()) == (0, False)


def test_result_files_have_the_stored_keys(workspace):
    CountingSolver(workspace, before="[[ $a == 1 ]] && exit 1")
    result = fabneso_plus.ensemble("case", a="0:2:3")
    common_keys = {"task", "seed", "runs", "new_runs", "failed", "rounds", "sound", "diagnostics"}
    assert result.summary.keys() == common_keys | {"design", "outputs"}
    assert result["diagnostics"] == [
        {"code": "failed_runs", "severity": "error", "subject": None, "value": 1, "threshold": 0}
    ]
    outcome = json.loads((result.folder / "outcome.json").read_text())
    assert outcome.keys() == {
        "task", "time", "request", "setup", "command", "machine", "answer", "verdict", "sound",
        "notes", "counts", "usage", "varied", "fixed", "seed", "solver", "tables", "figures",
        "methods",
    }  # fmt: skip
    assert outcome["tables"][0].keys() == {"title", "header", "rows", "bars", "on_terminal"}
