"""Many scalar outputs

CPU seconds of whole tasks, with their reports, on a Python function of 4 parameters that gives 200
scalars. The baseline fits each output separately, as for fewer than 13 outputs.
"""

import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import yaml

import fabneso_plus
from benchmarks.harness import Row, measure_time
from fabneso_plus.uq.history_matching.selection import EmulatorSelector
from fabneso_plus.uq.pce.shared_fit import SharedFit

SOURCE = """import numpy as np
def simulate(a, b, c, d):
    t = np.linspace(0.01, 2, 200)
    values = (1 + a) * np.exp(-b * t) * np.cos(2 * c * t) + d * t
    return {f"y{index}": value for index, value in enumerate(values)}
"""


def write_config(directory: Path) -> None:
    times = np.linspace(0.01, 2, 200)
    values = 1.5 * np.exp(-0.5 * times) * np.cos(times) + 0.5 * times
    config = {
        "solver": {"python": "model.py:simulate"},
        "parameters": dict.fromkeys("abcd", "0:1"),
        "observations": {
            f"y{index}": {"value": value, "noise_std": 0.05}
            for index, value in enumerate(values.tolist())
        },
    }
    (directory / "model.py").write_text(SOURCE)
    (directory / "config.yml").write_text(yaml.safe_dump(config))


def measure_task(name: str) -> tuple[float, int]:
    """Return the CPU seconds and the run count."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        (config := Path(directory, "case")).mkdir()
        write_config(config)
        task = getattr(fabneso_plus, name)
        seconds, result = measure_time(lambda: task(config))
        return seconds, result["runs"]


def measure() -> Iterator[Row]:
    patches = {
        "pce_analysis": mock.patch.object(SharedFit, "_fit_together", return_value={}),
        "history_match": mock.patch.object(EmulatorSelector, "is_shared", return_value=False),
    }
    for name, patch in patches.items():
        actual = measure_task(name)
        with patch:
            baseline = measure_task(name)
        texts = (f"{seconds:.1f} s, {count} runs" for seconds, count in (baseline, actual))
        yield Row(f"`{name}`", *texts, "a third", actual[0] <= baseline[0] / 3)
