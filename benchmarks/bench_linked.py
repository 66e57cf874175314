"""Linked emulator and outer product.

Chains of smooth functions whose whole is sharper than any stage, from Latin hypercubes. The error
is the root-mean-square error at 2,500 new points over their standard deviation. dgpsi 2.6.0 links
GPs with its default kernel, the faster one, and is timed once compiled. Times are CPU seconds to
fit and predict. With 15 runs they are the overhead of some 120 small likelihoods, from our two
starts and three kernels against dgpsi's one. Each figure is the median over 5 designs. The outer
product is fitted to the `wall_profile` config at 40 even angles, and tried at 20 others.
"""

import tracemalloc
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row, call_peer, measure_time
from config_files.wall_profile.model import simulate
from fabneso_plus.uq.core.emulator import TrainingData
from fabneso_plus.uq.emulators.kinds import gp, linked, outer_product
from fabneso_plus.uq.sampling.designs import sample_latin_hypercube
from testbed.peers import create_peer_environment

N_DESIGN = 5
CHAINS = {
    "3 stages, 1 input, 15 runs": (
        (1, 15),
        [lambda x: np.sin(np.pi * (2 * x - 1)), lambda w: np.cos(5 * w), lambda w: np.sin(w**2)],
    ),
    "2 stages, 3 inputs, 100 runs": (
        (3, 100),
        [
            lambda x: np.column_stack([np.sin(3 * x[:, 0]) + x[:, 1] * x[:, 2], np.exp(x[:, 1])]),
            lambda w: np.tanh(5 * (w[:, :1] - 1)) * w[:, 1:],
        ],
    ),
}


def run_chain(functions, points):
    stages = [points]
    for function in functions:
        stages.append(function(stages[-1]))
    return stages[1:]


def build_training_data(points, stages) -> TrainingData:
    names, inputs = [f"w{i}" for i in range(len(stages))], tuple(map(str, range(points.shape[1])))
    links = [
        {"parameters": () if i else inputs, "inputs": names[i - 1 : i], "outputs": [name]}
        for i, name in enumerate(names)
    ]
    outputs = dict(zip(names, stages, strict=True))
    return TrainingData(points, stages[-1], names[-1], inputs, None, outputs, {"stages": links})


def compute_error(mean, truth) -> float:
    return float(
        np.sqrt(np.mean((np.reshape(mean, truth.shape) - truth) ** 2) / truth.var(0).mean())
    )


def build_chain_rows(name, functions, input_count, run_count, generator) -> Iterator[Row]:
    test = generator.random((2500, input_count))
    truth, cases, figures = run_chain(functions, test)[-1], [], []
    for _ in range(N_DESIGN):
        points = sample_latin_hypercube(run_count, input_count, generator)
        stages = run_chain(functions, points)
        lists = [item.tolist() for item in stages]
        cases.append({"points": points.tolist(), "stages": lists, "test": test.tolist()})
        training = build_training_data(points, stages)
        seconds, prediction = measure_time(
            lambda t=training: linked.fit(t, generator).predict(test)
        )
        whole = gp.fit(training, generator).predict_mean(test)
        figures.append(
            [seconds, compute_error(prediction.mean, truth), compute_error(whole, truth)]
        )
    replies = call_peer(
        create_peer_environment("dgpsi", ["dgpsi==2.6.0"]), "dgpsi_linked.py", cases
    )
    seconds, ours, whole = np.median(figures, axis=0)
    peer_seconds = np.median([item["fit"] + item["predict"] for item in replies])
    peer_error = np.median([compute_error(item["mean"], truth) for item in replies])
    peers = f"one GP {whole:.2g}; dgpsi {peer_error:.2g}"
    yield Row(f"{name}: error", peers, f"{ours:.2g}", "half the one GP's", ours < whole / 2)
    speed, is_met = f"{seconds:.3f} s ({peer_seconds / seconds:.1f}x)", peer_seconds > 2 * seconds
    yield Row(f"{name}: time", f"dgpsi {peer_seconds:.3f} s", speed, "2x faster", is_met)


def build_profile_rows(generator) -> Iterator[Row]:
    points, test = np.linspace(0, 1, 40)[:, None], generator.random((20, 1))
    values, truth = (np.array([simulate(np.pi / 2 * u)["T"] for (u,) in x]) for x in (points, test))
    training, name = TrainingData(points, values), "Outer product, 40 runs of 641 values"
    seconds, emulator = measure_time(lambda: outer_product.fit(training, generator))
    yield Row(f"{name}: fit", "", f"{seconds:.3f} s", "under 1 s", seconds < 1)
    tracemalloc.start()
    outer_product.fit(training, generator).predict(test)
    peak, dense = tracemalloc.get_traced_memory()[1] / 1e6, 8 * values.size**2 / 1e6
    tracemalloc.stop()
    whole = f"the whole covariance: {dense:,.0f} MB"
    yield Row(f"{name}: memory", whole, f"{peak:.1f} MB", "no such matrix", peak < dense / 100)
    ours = compute_error(emulator.predict_mean(test), truth)
    plain = compute_error(gp.fit(training, generator).predict_mean(test), truth)
    yield Row(f"{name}: error", f"`gp` {plain:.2g}", f"{ours:.2g}", "no worse", ours <= plain)


def measure() -> Iterator[Row]:
    generator = np.random.default_rng(0)
    for name, (sizes, functions) in CHAINS.items():
        yield from build_chain_rows(name, functions, *sizes, generator)
    yield from build_profile_rows(generator)
