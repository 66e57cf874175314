"""Directories of prepared runs: FabSim3's SWEEP, and EasyVVUQ's campaigns."""

import csv
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import fabneso_plus
from fabneso_plus.errors import InputError
from testbed import neso
from testbed.peers import create_peer_environment
from testbed.workspace import FABNESO
from tests.support.solvers import SESSION, CountingSolver


def write_prepared_runs(workspace, **runs):
    files = {name: SESSION.replace("a = 1", f"a = {a}") for name, a in runs.items()}
    workspace.write_files(
        {f"case/SWEEP/{name}/conditions.xml": text for name, text in files.items()}
    )


def run_sweep(**options):
    return fabneso_plus.ensemble("case", design="SWEEP", **options)


def read_copied_outputs(name="y.txt"):
    return {
        path.parent.name: path.read_text().strip() for path in Path().glob(f"case/SWEEP/*/{name}")
    }


def test_extended_sweep_reuses_runs(workspace):
    solver = CountingSolver(workspace, after="mkdir deep; echo $a >deep/a.txt")
    write_prepared_runs(workspace, run_2=2, run_10=10)
    first = run_sweep()
    assert read_copied_outputs() == {"run_2": "2", "run_10": "10"}
    assert not read_copied_outputs("mesh.xml")
    Path("case/SWEEP/run_2/y.txt").unlink()
    assert run_sweep()["new_runs"] == 0
    write_prepared_runs(workspace, run_1=1, run_10=11)
    last = run_sweep()
    assert (last.campaign, last["runs"], last["new_runs"]) == (first.campaign, 3, 2)
    assert read_copied_outputs() == {"run_1": "1", "run_2": "2", "run_10": "11"}
    assert Path("case/SWEEP/run_10/deep/a.txt").read_text() == "11\n"
    solver.assert_finished_once(4)
    with (last.folder / "prepared.csv").open() as file:
        rows = [(row["prepared"], float(row["y"])) for row in csv.DictReader(file)]
    assert rows == [("run_1", 1), ("run_2", 2), ("run_10", 11)]


def test_identical_directories_are_replicas(workspace):
    CountingSolver(workspace, after="echo $$ >y.txt")
    write_prepared_runs(workspace, one=1, two=1)
    assert run_sweep()["new_runs"] == len(set(read_copied_outputs().values())) == 2


def test_failed_run_copies_back_only_logs(workspace):
    CountingSolver(workspace, after="[[ $a != 3 ]] || { echo diverged >&2; exit 1; }")
    write_prepared_runs(workspace, good=1, regressed=2, old=3)
    Path("case/SWEEP/old/y.txt").write_text("99\n")
    run_sweep()
    write_prepared_runs(workspace, regressed=3)
    result = run_sweep()
    assert (result.sound, result["failed"], read_copied_outputs()) == (False, 2, {"good": "1"})
    assert read_copied_outputs("stderr") == {"good": "", "regressed": "diverged", "old": "diverged"}


def test_overwritten_input_keeps_run_key(workspace):
    solver = CountingSolver(workspace, after="echo more >>state.txt")
    write_prepared_runs(workspace, one=1)
    Path("case/SWEEP/one/state.txt").write_text("start\n")
    run_sweep()
    write_prepared_runs(workspace, two=2)
    run_sweep()
    assert read_copied_outputs("state.txt") == {"one": "start\nmore", "two": "more"}
    solver.assert_finished_once(2)


def test_invalid_prepared_request_is_rejected(workspace):
    solver = CountingSolver(workspace)
    Path("case/SWEEP").mkdir()
    with pytest.raises(InputError, match="contains no prepared runs"):
        run_sweep()
    write_prepared_runs(workspace, one=1)
    for key in ("a", "n", "replicas"):
        with pytest.raises(InputError, match=f"{key}= cannot be given"):
            run_sweep(**{key: 2})
    Path("case/conditions.xml").unlink()
    Path("case/SWEEP/bare").mkdir()
    with pytest.raises(InputError, match="not a file in the prepared run bare"):
        run_sweep()
    assert solver.start_count == 0


def test_fetch_skips_modified_prepared_directory(workspace, cluster):
    CountingSolver(workspace, cluster.directory, before="[[ $a != 9 ]] || exit 1")
    write_prepared_runs(workspace, one=1, two=2)
    workspace.run_fabsim("testcluster", "ensemble:case,design=SWEEP")
    write_prepared_runs(workspace, two=5)
    assert "such as two, have changed" in workspace.run_fabsim("testcluster", "wait_complete")
    assert read_copied_outputs() == {"one": "1"}
    write_prepared_runs(workspace, one=9)
    workspace.run_fabsim("testcluster", "ensemble:case,design=SWEEP,wait=true", status=1)
    assert read_copied_outputs() == {"two": "5"}


def test_easyvvuq_campaign_on_slurm_matches_pce_analysis(workspace, cluster):
    python = create_peer_environment("easyvvuq", ["easyvvuq==1.3", "six", "setuptools<80"])
    files = {
        "template.xml": neso.build_session(HW_alpha="$HW_alpha", Te_eV="$Te_eV"),
        "case/conditions.xml": neso.build_session(HW_alpha=0, Te_eV=0),
        "case/mesh.xml": neso.MESH,
        "case/solve.sh": neso.H3LAPD.replace("a * t", "exp(a / 2) * sqrt(t)"),
        "case/config.yml": """
            solver: {executable: solve.sh}
            outputs:
              E: {file: growth_rates.csv, column: E}
              W: {file: growth_rates.csv, column: W}
            """,
    }
    workspace.write_files(files)
    command = [python, Path(__file__).with_name("easyvvuq_campaign.py"), FABNESO, "testcluster"]
    reply = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert reply.returncode == 0, reply.stderr
    reference = json.loads(reply.stdout.splitlines()[-1])
    assert reference["new_runs"] == [6, 10]
    actual = fabneso_plus.pce_analysis(
        "case", method="projection", polynomial_order=3, HW_alpha="0:2", Te_eV="5:20"
    )["outputs"]
    for name, expected in reference["outputs"].items():
        for key in ("mean", "std"):
            np.testing.assert_allclose(actual[name][key], expected[key], rtol=1e-5)
        for key in ("sobol_first", "sobol_total"):
            for parameter, index in expected[key].items():
                np.testing.assert_allclose(actual[name][key][parameter], index, atol=1e-4)
