"""History matching

Three problems whose true sets are known exactly (`testbed/matching_problems.py`), with the
task's defaults. The baseline is one wave on a maximin design with the same emulator: the smallest
that meets the target, of 1, 1.4, 2, 2.8 and 4 times our runs.
"Keeps" is the fraction of the true set that is not ruled out. The last rows
time one emulator of 100 runs in 8 inputs; mogp-emulator gets its points in 20 blocks.
"""

import tracemalloc
from collections.abc import Iterator

import numpy as np

from benchmarks.bench_gaussian_process import SPACE, borehole
from benchmarks.harness import Row, call_peer, measure_time
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.observations import Observations, ObservedOutput
from fabneso_plus.uq.core.simulator import FunctionSimulator, Simulator
from fabneso_plus.uq.history_matching.waves import HistoryMatching, HistoryMatchState
from testbed.matching_problems import REFERENCE_CASES, ReferenceCase, build_match_problem
from testbed.peers import create_peer_environment

SEED = 7


def run_waves(simulator: Simulator, observations: Observations, *sizes: int) -> HistoryMatchState:
    problem = build_match_problem(simulator, observations, SEED)
    return run_algorithm(HistoryMatching(SEED, sizes), problem).state


def evaluate_case(case: ReferenceCase, *sizes: int) -> tuple[int, str, bool]:
    """Return the run count, a description of the result, and whether it meets the target."""
    state = run_waves(case.build_simulator(), case.build_observations(), *sizes)
    ratio = state.waves[-1].volume / case.volume
    coverage = state.model.is_nroy(case.draw_true_samples(np.random.default_rng(0), 4000)).mean()
    text = f"{len(state.runs)} runs: {ratio:.2f}x, keeps {coverage:.1%}"
    return len(state.runs), text, ratio <= 1.5 and coverage >= 0.99


def measure_volume(case: ReferenceCase) -> Row:
    run_count, actual, is_met = evaluate_case(case, 10 * case.dimension, *[5 * case.dimension] * 9)
    for factor in (1, 1.4, 2, 2.8, 4):
        _, baseline, is_sufficient = evaluate_case(case, round(factor * run_count))
        if is_sufficient:
            break
    name, target = f"{case.name}, true volume {case.volume:.1e}", "1.5x, keeping 99%"
    return Row(name, baseline, actual, f"{target}, with half the runs", is_met and factor >= 2)


def measure_throughput() -> Iterator[Row]:
    simulator = FunctionSimulator(SPACE, lambda points, _: {"y": borehole(points)})
    state = run_waves(simulator, Observations((ObservedOutput("y", np.array([80.0]), 2.0),)), 100)
    request = {
        "points": state.runs.points.tolist(),
        "values": state.runs.outputs["y"].tolist(),
        "observation": [80.0, 4.0],
        "n_query": 1_000_000,
        "n_block": 20,
    }
    python = create_peer_environment("mogp", ["mogp-emulator==0.7.2", "numpy<2"])
    peer = call_peer(python, "mogp_matching.py", request)
    points = np.random.default_rng(0).random((1_000_000, 8))
    tracemalloc.start()
    seconds, _ = measure_time(lambda: state.model.compute_implausibility(points))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    speedup = peer["seconds"] / seconds
    name, actual = "Implausibility of a million points", f"{seconds:.2f} s ({speedup:.0f}x)"
    yield Row(name, f"mogp-emulator {peer['seconds']:.1f} s", actual, "2x", speedup >= 2)
    sizes = (f"{size / 1e6:.0f} MB" for size in (peer["bytes"], peak))
    yield Row("... peak memory", *sizes, "less than the points take", peak < points.nbytes)


def measure() -> Iterator[Row]:
    yield from map(measure_volume, REFERENCE_CASES)
    yield from measure_throughput()
