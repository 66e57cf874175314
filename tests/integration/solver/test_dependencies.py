"""A change to a solver outside its config must invalidate its stored runs."""

import shutil
import subprocess

import pytest

import fabneso_plus
from testbed.workspace import require_component

MAIN = '#include <stdio.h>\nint answer(void);\nint main() { printf("%d\\n", answer()); }\n'


def build_library(directory, answer):
    (directory / "answer.c").write_text(f"int answer(void) {{ return {answer}; }}\n")
    command = "gcc -shared -fPIC answer.c -o libanswer.so"
    subprocess.run(command.split(), cwd=directory, check=True)


def install_solver(workspace, directory):
    require_component(shutil.which("gcc"), "gcc")
    directory.mkdir()
    build_library(directory, 1)
    (directory / "main.c").write_text(MAIN)
    link = "gcc main.c -o solve -L. -lanswer -Wl,-rpath,$ORIGIN"
    subprocess.run(link.split(), cwd=directory, check=True)
    solver = f"solver: {{executable: {directory}/solve, arguments: []}}"
    workspace.write_files({"case/config.yml": f"{solver}\noutputs: {{y: {{file: stdout}}}}"})


def run_case(**options):
    result = fabneso_plus.run("case", name="x", **options)
    return result["outputs"]["y"], result["new_runs"]


@pytest.mark.parametrize("machine", ["localhost", "testcluster"])
def test_rebuilt_library_invalidates_runs(workspace, request, machine):
    host = workspace if machine == "localhost" else request.getfixturevalue("cluster")
    directory = host.directory / f"bin-{workspace.directory.name}"
    install_solver(workspace, directory)
    actual = [run_case(machine=machine, wait=True) for _ in range(2)]
    build_library(directory, 2)
    assert [*actual, run_case(machine=machine, wait=True)] == [(1, 1), (1, 0), (2, 1)]


def test_program_only_build_digest_is_valid_until_library_changes(workspace, monkeypatch, capsys):
    install_solver(workspace, workspace.directory / "bin")
    with monkeypatch.context() as patch:
        patch.setattr("fabneso_plus.runner.runtime.list_bundled_libraries", lambda *_: [])
        assert run_case() == (1, 1)
    assert [run_case(), run_case(seed=1)] == [(1, 0), (1, 0)]
    assert len(workspace.read_runs("x")) == 1
    build_library(workspace.directory / "bin", 2)
    assert "have changed" not in capsys.readouterr().err
    assert run_case() == (2, 1)
    assert "have changed" in capsys.readouterr().err


SESSION = """<NEKTAR><CONDITIONS><PARAMETERS><P> a = 1 </P></PARAMETERS>
<FUNCTION NAME="BaseFlow"><F VAR="u" FILE="OUTSIDE" /></FUNCTION></CONDITIONS></NEKTAR>"""


@pytest.mark.parametrize("argument", ["OUTSIDE", "own.sh, conditions.xml"])
def test_edited_external_file_invalidates_runs(workspace, argument):
    external_path = workspace.directory / "outside.sh"
    config = (
        f"solver: {{executable: sh, arguments: [{argument}]}}\noutputs: {{y: {{file: stdout}}}}"
    )
    files = {"config.yml": config, "own.sh": ". OUTSIDE"}
    files |= {"conditions.xml": SESSION} if "xml" in argument else {}
    workspace.write_files(
        {f"case/{k}": v.replace("OUTSIDE", str(external_path)) for k, v in files.items()}
    )
    for value in (1, 2):
        external_path.write_text(f"echo {value}")
        assert run_case() == (value, 1)
