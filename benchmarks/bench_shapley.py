"""Shapley effects

The largest error of an effect from 100 runs, over 3 seeds, with the emulators that `sensitivity`
compares by default. The exact effects are in `testbed/emulation_problems.py`.
"""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row
from testbed.emulation_problems import SHAPLEY_CASES, estimate_shapley_effects


def measure() -> Iterator[Row]:
    for name, (space, function, expected) in SHAPLEY_CASES.items():
        effects = [estimate_shapley_effects(space, function, 100, seed) for seed in range(3)]
        error = float(np.abs(np.array(effects) - expected).max())
        yield Row(name, "", f"{error:.4f}", "0.01", error <= 0.01)
