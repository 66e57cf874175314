"""The package as installed, and the files generated from it."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from fabneso_plus.cli.reference import render_generated_files
from fabneso_plus.config.model import find_named_configs
from testbed.workspace import FABNESO

ROOT = Path(__file__).parents[2]


def capture_stdout(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_includes_data_files(workspace, source):
    copy = workspace.directory / "source"
    ignored = shutil.ignore_patterns(".*", "results", "build", "*.egg-info", "__pycache__", "tests")
    shutil.copytree(ROOT, copy, symlinks=True, ignore=ignored)
    if source == "wheel":
        capture_stdout(sys.executable, "-m", "build", "--no-isolation", copy)
        (requirement,) = copy.glob("dist/*.whl")
    else:
        for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
            capture_stdout(
                "git",
                "-c",
                "user.name=test",
                "-c",
                "user.email=test@example.org",
                *arguments,
                cwd=copy,
            )
        requirement = f"git+{copy.as_uri()}"
    target = workspace.directory / "installed"
    options = ["--no-deps", "--no-build-isolation", "--no-compile", "--target", target]
    capture_stdout(sys.executable, "-m", "pip", "install", *options, requirement)
    shutil.rmtree(copy)
    # -S hides the checkout's editable installation.
    paths = os.pathsep.join([str(target), sysconfig.get_path("purelib")])
    command, environment = (
        [sys.executable, "-S", target / "bin/fabneso"],
        os.environ | {"PYTHONPATH": paths},
    )
    assert "archer2" in capture_stdout(*command, "-l", "machines", env=environment)
    assert "report.html" in capture_stdout(
        *command, "localhost", "run:anisotropic_heat", env=environment
    )
    shipped = target / "fabneso_plus/shipped/config_files"
    for name, directory in find_named_configs().items():
        expected = {path.name for path in directory.iterdir() if path.is_file()}
        assert expected <= {path.name for path in (shipped / name).iterdir()}


def test_generated_files_are_current():
    for name, expected in render_generated_files().items():
        assert (ROOT / name).read_text() == expected, name


def test_task_listing_imports_no_heavy_library():
    code = "from fabneso_plus.cli.main import *; main(['-l', 'tasks']); print(*sys.modules)"
    assert not {"numpy", "pydantic", "yaml", "rich"} & set(
        capture_stdout(sys.executable, "-c", code).split()
    )


def test_bash_completes_after_colon(workspace):
    script = """eval "$(fabneso --completion bash)"
    COMP_LINE='fabsim localhost run:ishi'; COMP_POINT=${#COMP_LINE}
    _fabsim; echo "${COMPREPLY[@]}" """
    environment = {"PATH": f"{Path(FABNESO).parent}:{os.defpath}"}
    assert capture_stdout("bash", "-c", script, env=environment) == "ishigami\n"
