"""Record the seeded results of every study task, and compare a later version against them.

    python -m benchmarks.seeded_results record DIRECTORY [PATTERN]
    python -m benchmarks.seeded_results compare DIRECTORY [PATTERN]

A refactoring must leave every number unchanged. The numbers depend on the BLAS kernel, so record
and compare on one machine. PATTERN is a regular expression that selects commands.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

COMMANDS = (
    "run:anisotropic_heat",
    "ensemble:ishigami,design=maximin,n=20",
    "ensemble:ishigami,region=x1+x2<0,n=20",
    "observe:ishigami,noise_std=0.1",
    "pce_analysis:ishigami",
    "pce_analysis:wall_profile,n=30",
    "pce_analysis:ishigami,method=projection,design=sparse_grid,polynomial_order=4",
    "pce_analysis:ishigami,method=collocation,polynomial_order=3",
    "pce_analysis:ishigami,method=regression,polynomial_order=3",
    "sensitivity:ishigami,n=50",
    "sensitivity:ishigami,n=50,method=derivative",
    "emulate:wall_profile,n=30",
    "emulate:ishigami,n=30,emulator=gp:lengths=sampled",
    "emulate:ishigami,n=24,emulator=deep_gp",
    "emulate:ishigami,n=24,emulator=auto",
    "emulate:ishigami,n=40,emulator=treed_gp",
    "emulate:ishigami,n=40,emulator=simplex",
    "emulate:ishigami,n=40,emulator=active_subspace",
    "emulate:ishigami,n=40,emulator=deep_active_subspace",
    "emulate:toy_blanket,n=40,emulator=heteroscedastic",
    "emulate:wall_profile,n=20,emulator=outer_product",
    "emulate:heat_chain,n=10,emulator=linked:components=3",
    "predict:line,points=points.csv",
    "sequential_design:ishigami,n=40",
    "sequential_design:line,n=24,criterion=gradient",
    "history_match:line,n=10,waves=2",
    "gp_calibrate:line",
    "gp_calibrate:line,emulator=treed_gp",
    "laplace_calibrate:line",
    "tmcmc_calibrate:line,n=200",
    "abc_calibrate:line,n=200",
    "vbmc_calibrate:line,max_runs=15",
    "pf_assimilate:lorenz63,particles=40",
    "pf_assimilate:lorenz63,particles=20,filter=enkf",
    "pf_assimilate:lorenz96,particles=20",
)
INPUT_FILES = {
    "line/model.py": "import math\n\ndef simulate(a, b):\n"
    '    return {"y": [math.sin(3 * a) + b * x + a * x * x for x in (0, 0.5, 1)]}\n',
    "line/config.yml": "solver: {python: model.py:simulate}\nparameters: {a: 0:1, b: 0:2}\n"
    "observations:\n  y: {value: [0.78, 1.36, 2.08], noise_std: 0.05}\n",
    "points.csv": "a,b\n0.2,0.3\n0.7,1.5\n",
}


def compute_summary(command: str) -> dict[str, Any]:
    """Run `command` in an empty directory, and return its summary.json."""
    with tempfile.TemporaryDirectory() as directory:
        for name, text in INPUT_FILES.items():
            Path(directory, name).parent.mkdir(exist_ok=True)
            Path(directory, name).write_text(text)
        executable = Path(sys.executable).with_name("fabneso")
        arguments = [executable, "localhost", f"{command},name=seeded,slots=1"]
        process = subprocess.run(arguments, cwd=directory, capture_output=True, text=True)
        paths = list(Path(directory).glob("results/seeded/*/summary.json"))
        return json.loads(paths[0].read_text()) if paths else {"error": process.stderr[-600:]}


def flatten_values(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flatten_values(item, f"{path}.{key}")
    else:
        yield path, value


def list_differences(expected: Any, actual: Any) -> list[str]:
    """Describe each recorded value that changed or disappeared. New keys are allowed."""
    actual_values = dict(flatten_values(actual))
    differences = [f"failed: {actual['error']}"] if "error" in actual else []
    for path, old in flatten_values(expected):
        new = actual_values.get(path, "<missing>")
        are_floats = isinstance(old, float) and isinstance(new, float)
        if old != new and not (are_floats and math.isclose(old, new, rel_tol=1e-9, abs_tol=1e-13)):
            differences.append(f"{path}: {old!r} -> {new!r}")
    return differences


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("pattern", nargs="?", default="")
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    changed_count = 0
    for command in filter(re.compile(arguments.pattern).search, COMMANDS):
        path = arguments.directory / (re.sub(r"\W", "_", command) + ".json")
        summary = compute_summary(command)
        if arguments.action == "record":
            path.write_text(json.dumps(summary))
        differences = list_differences(json.loads(path.read_text()), summary)
        changed_count += bool(differences)
        print(f"{command}: {len(differences)} differences", *differences[:4], sep="\n    ")
    return int(changed_count > 0)


if __name__ == "__main__":
    sys.exit(main())
