"""Heteroscedastic GP.

Fit, and predict 1,000 new runs, beside hetgpy 1.0.6 with its default settings. It is run with
its Gaussian and its Matern kernel, and the better of the two is shown for each measure. Times are
CPU seconds. The log score is the mean log density of the new runs, so more is better. Each figure
is the mean over 5 designs. Neither side sees the blanket's own estimate of its variance.
"""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row, call_peer, measure_time
from config_files.toy_blanket.model import simulate
from fabneso_plus.uq.core.emulator import TrainingData
from fabneso_plus.uq.emulators.kinds import heteroscedastic
from fabneso_plus.uq.sampling.designs import sample_latin_hypercube
from testbed.peers import create_peer_environment

N_DESIGN = 5


def blanket(unit, generator):
    inputs = [1, 2] + unit * [89, 98]
    return np.array([simulate(*item, seed=generator)["tbr"] for item in inputs])


def wave(unit, generator):
    x = unit[:, 0]
    std = np.exp(np.sin(2 * np.pi * x)) / 3
    return generator.normal(2 * np.exp(-30 * (x - 0.25) ** 2) + 2 * np.sin(np.pi * x**2), std)


def slope(unit, generator):
    mean = np.sin(4 * unit[:, 0]) + unit[:, 1] * unit[:, 2] + unit[:, 3] ** 2
    return generator.normal(mean, 0.02 * np.exp(2 * unit[:, 0] + unit[:, 3]))


CASES = {
    "Toy blanket, 100 single runs": (blanket, 2, 100, 1),
    "Toy blanket, 40 points run 5 times": (blanket, 2, 40, 5),
    "1 input, 60 single runs": (wave, 1, 60, 1),
    "4 inputs, 200 points run twice": (slope, 4, 200, 2),
}


def compute_log_score(values, mean, variance) -> float:
    mean, variance = np.ravel(mean), np.ravel(variance)
    return float(-np.mean((values - mean) ** 2 / variance + np.log(2 * np.pi * variance)) / 2)


def run_ours(points, values, test):
    training = TrainingData(np.array(points), np.array(values)[:, None])
    return heteroscedastic.fit(training, np.random.default_rng(0)).predict(np.array(test))


def measure() -> Iterator[Row]:
    python, generator = (
        create_peer_environment("hetgpy", ["hetgpy==1.0.6"]),
        np.random.default_rng(0),
    )
    for name, (function, input_count, point_count, replica_count) in CASES.items():
        test = generator.random((1000, input_count))
        truth, cases = function(test, generator), []
        for _ in range(N_DESIGN):
            points = np.repeat(
                sample_latin_hypercube(point_count, input_count, generator), replica_count, axis=0
            )
            case = {"points": points, "values": function(points, generator), "test": test}
            cases.append({key: array.tolist() for key, array in case.items()})
        peers = call_peer(python, "hetgpy_noise.py", cases).values()
        peer_time = min(np.mean([item["seconds"] for item in replies]) for replies in peers)
        peer_score = max(
            np.mean([compute_log_score(truth, item["mean"], item["variance"]) for item in replies])
            for replies in peers
        )
        times, predictions = zip(
            *(measure_time(lambda c=case: run_ours(**c)) for case in cases), strict=True
        )
        time, score = (
            np.mean(times),
            np.mean([compute_log_score(truth, *item) for item in predictions]),
        )
        speed = f"{time:.3f} s ({peer_time / time:.1f}x)"
        yield Row(f"{name}: time", f"{peer_time:.3f} s", speed, "2x faster", peer_time > 2 * time)
        is_met = score >= peer_score
        yield Row(f"{name}: log score", f"{peer_score:.3f}", f"{score:.3f}", "no worse", is_met)
