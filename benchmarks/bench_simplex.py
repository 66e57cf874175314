"""Simplex collocation of a function with a jump.

Two polynomials meet along a curve in the unit square. Each method refines to 60 runs in batches of
at most 10, and predicts 1,000 random points; figures are means over 20 starts. The error is the
root mean square over the function's standard deviation, and the time is CPU seconds. EasyVVUQ 1.3
forks a process for each element; here those calls are made in one process, which is quicker for it.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.harness import Row, call_peer, measure_time
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.emulator import TrainingData
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import FunctionSimulator, Runs
from fabneso_plus.uq.emulators.kinds import simplex
from testbed.peers import create_peer_environment

N_RUN, BATCH, SEEDS = 60, 10, range(20)


def jump(points: FloatArray) -> FloatArray:
    a, b = points.T
    return np.where(b <= 0.75 - 0.6 * a**2, a + b - 1, a**3 + b**2 + 1)


def run_ours(seed: int, tests: FloatArray) -> FloatArray:
    space = ParameterSpace.parse(a="0:1", b="0:1")
    simulator = FunctionSimulator(space, lambda points, _: {"y": jump(points)})
    none = Runs(np.zeros((0, 2)), {}, np.zeros(0, dtype=bool))
    runs = simplex.extend_design(simulator, none, N_RUN, seed, BATCH)
    emulator = simplex.fit(
        TrainingData(runs.points, runs.stack_outputs()), np.random.default_rng(seed)
    )
    return emulator.predict_mean(tests)[:, 0]


def measure() -> Iterator[Row]:
    tests = np.random.default_rng(0).random((1000, 2))
    truth = jump(tests)
    python = create_peer_environment("easyvvuq", ["easyvvuq==1.3", "six", "setuptools<80"])
    request = {"seeds": list(SEEDS), "n_run": N_RUN, "batch": BATCH, "tests": tests.tolist()}
    replies = call_peer(python, "easyvvuq_simplex.py", request)
    results = {
        "peer": [(item["seconds"], np.array(item["predicted"])) for item in replies],
        "run_ours": [measure_time(partial(run_ours, seed, tests)) for seed in SEEDS],
    }
    seconds, errors, overshoots = {}, {}, {}
    for key, starts in results.items():
        predicted = np.array([values for _, values in starts])
        seconds[key] = np.mean([time for time, _ in starts])
        errors[key] = np.sqrt(np.mean((predicted - truth) ** 2, axis=1)).mean() / truth.std()
        overshoots[key] = max(predicted.max() - 3, -1 - predicted.min(), 0)
    peer, own = errors["peer"], errors["ours"]
    yield Row("Error", f"EasyVVUQ {peer:.3f}", f"{own:.3f}", "no worse", own <= peer)
    peer, own = overshoots["peer"], overshoots["ours"]
    yield Row("Worst overshoot of the range", f"EasyVVUQ {peer:.2g}", f"{own:.2g}", "0", own == 0)
    peer, own = seconds["peer"], seconds["ours"]
    text = f"{own:.2g} s: {peer / own:.0f}x"
    yield Row("Time", f"EasyVVUQ {peer:.2g} s", text, "5x", peer >= 5 * own)
