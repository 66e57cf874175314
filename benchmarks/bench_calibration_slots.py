"""Slot utilisation of tmcmc_calibrate and abc_calibrate.

One parameter, on 8 slots, with a Python solver that sleeps for 0.05 to 0.25 s at random. The figure
is the time spent in runs over the slots' time, from the first run's start to the last one's end.
Slots idle only between stages, so a smaller `n` than TMCMC's default 250 leaves more idle; ABC's is
a quarter of its default. Pi4U's figures are those of its paper, on a cluster with runs of minutes.
This measures wall time, so it needs an idle machine.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row
from fabneso_plus.io.files import read_json
from fabneso_plus.reporting.result import OUTCOME_FILE, Result

FABNESO = Path(sys.executable).with_name("fabneso")
MODEL = """\
import random, time

def simulate(a):
    time.sleep(random.uniform(0.05, 0.25))
    return {"y": a}
"""
CONFIG = """\
solver: {python: "model.py:simulate"}
parameters: {a: "0:1"}
observations: {y: {value: 0.4, noise_std: 0.05}}
"""


def measure() -> Iterator[Row]:
    for task, size, peer, target in (
        ("tmcmc_calibrate", 250, "Pi4U 94.5%", 0.97),
        ("abc_calibrate", 500, "Pi4U 70-92%", 0.95),
    ):
        with tempfile.TemporaryDirectory() as directory:
            config_directory = Path(directory) / "case"
            config_directory.mkdir()
            (config_directory / "model.py").write_text(MODEL)
            (config_directory / "config.yml").write_text(CONFIG)
            command = f"{task}:case,name=busy,n={size},slots=8"
            subprocess.run(
                [FABNESO, "localhost", command], cwd=directory, capture_output=True, check=True
            )
            result = Result(Path(directory) / "results" / "busy", task)
            efficiency = read_json(result.folder / OUTCOME_FILE)["usage"]["slot_efficiency"]
            actual = f"{efficiency:.1%} over {result['runs']:,} runs"
        yield Row(f"{task}, n={size}", peer, actual, f"{target:.0%}", efficiency >= target)
