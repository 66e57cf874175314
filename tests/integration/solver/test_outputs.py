import shutil

import fabneso_plus
from fabneso_plus.io.files import SHIPPED_DIRECTORY
from tests.support.solvers import CountingSolver


def test_early_last_step_fails_run(workspace):
    CountingSolver(
        workspace,
        after="for step in 10 20; do [[ $a$step == 120 ]] || echo $a >z_$step.txt; done",
        settings="  z: {file: 'z_{last}.txt'}",
    )
    assert fabneso_plus.ensemble("case", a="0:2:3", name="x")["failed"] == 1
    assert "ends at step 10, and other runs at 20" in workspace.read_runs("x")[1]["reason"]


def test_extractor_failure_ignores_stale_json(workspace):
    solver = CountingSolver(workspace)
    script = """
    import json, pathlib, sys
    y = float(pathlib.Path(sys.argv[1], "y.txt").read_text())
    json.dump({"both": [y, -y]}, open(sys.argv[2], "w"))
    """
    workspace.write_files({"case/extract_outputs.py": script})
    assert fabneso_plus.run("case", a=3, name="x")["outputs"] == {"y": 3, "both": [3, -3]}
    workspace.write_files({"case/extract_outputs.py": "raise SystemExit('no such step')"})
    assert not fabneso_plus.run("case", a=3, name="x").sound
    assert ("no such step" in workspace.read_runs("x")[0]["reason"], solver.start_count) == (
        True,
        1,
    )


def test_extractor_inputs_are_not_copied_from_config(workspace):
    CountingSolver(workspace, after="[[ $a == 1 ]] || echo 5 >z.txt")
    script = "import sys; open(sys.argv[2], 'w').write('{\"z\": %s}' % open('z.txt').read())"
    workspace.write_files({"case/extract_outputs.py": script, "case/z.txt": "42"})
    fabneso_plus.ensemble("case", a="0:1:2", name="x")
    assert [(row["status"], row["z"]) for row in workspace.read_runs("x")] == [
        ("ok", "5.0"),
        ("failed", ""),
    ]


def test_nektar_failure_reason_and_line_outside_mesh(workspace, nektar):
    assert not fabneso_plus.run("advection_diffusion", epsilon=-5, name="x").sound
    assert workspace.read_runs("x")[0]["reason"].startswith("exit status 1: ")
    shutil.copytree(SHIPPED_DIRECTORY / "config_files/advection_diffusion", "wave")
    with open("wave/config.yml", "a") as config:  # noqa: PTH123
        config.write("  T: {file: conditions.fld, variable: u, line: [5, 0, 0, 2, 0]}\n")
    assert not fabneso_plus.run("wave", name="y").sound
    assert "leaves the mesh" in workspace.read_runs("y")[0]["reason"]
