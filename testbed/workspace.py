"""Using the product as people do: in a directory of their own, through the installed command."""

import csv
import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

FABNESO = str(Path(sys.executable).with_name("fabneso"))


def require_component(component, description):
    """Skip on a laptop that lacks a real component, and fail in CI."""
    if not component:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {description}")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


@dataclass
class Workspace:
    directory: Path

    def write_files(self, files):
        """Write texts by their paths. One that starts with #! is made executable."""
        for name, text in files.items():
            path = self.directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
            if text.lstrip().startswith("#!"):
                path.chmod(0o755)

    def start_fabsim(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(
            [FABNESO, *arguments], cwd=self.directory, stdin=subprocess.DEVNULL, **pipes | options
        )

    def run_fabsim(self, *arguments, status=0, timeout=300):
        """Run the command, check its exit status, and return all that it printed."""
        with self.start_fabsim(*arguments) as process:
            try:
                output, _ = process.communicate(timeout=timeout)
            finally:
                process.kill()
        assert process.returncode == status, output
        assert "Traceback (most" not in output or "logs" in arguments[1], output
        return output

    def read_summary(self, name, task):
        return json.loads((self.directory / "results" / name / task / "summary.json").read_text())

    def read_runs(self, name):
        with (self.directory / "results" / name / "runs.csv").open(encoding="utf-8") as file:
            return list(csv.DictReader(file))
