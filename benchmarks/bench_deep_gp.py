"""Deep GP.

Two layers, beside dgpsi 2.6.0 with its defaults (the squared-exponential kernel, its faster one;
500 iterations; 10 imputations), timed once compiled. Both get the same Latin hypercubes and
predict a 50 x 50 grid. The error is the root-mean-square error over the grid's standard deviation;
coverage is that of 95% intervals, ours as `emulate` gives them. Our fit includes cross-validation,
and dgpsi's does not. Times are CPU seconds. Figures are means over 4 designs at 30 runs and 2 at
100; there is one at 200. The Lorenz surface is averaged over 20,000 steps.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import erf

from benchmarks.harness import Row, call_peer, measure_time
from config_files.lorenz_nusselt.model import simulate
from fabneso_plus.uq.core.emulator import TrainingData
from fabneso_plus.uq.emulators.kinds import deep_gp, gp, treed_gp
from fabneso_plus.uq.emulators.validation import NORMAL_95, cross_validate_emulator
from fabneso_plus.uq.sampling.designs import build_tensor_product, sample_latin_hypercube
from testbed.peers import create_peer_environment

DESIGNS = {30: 4, 100: 2, 200: 1}
SURFACES = {
    "Plateau": lambda unit: erf(-4 - 6 * (2 * unit - 1).sum(axis=1)),
    "Lorenz": lambda unit: simulate(*(0.1 + 100 * unit.T), steps=20_000)["nusselt"],
}
GRID = build_tensor_product([np.linspace(0, 1, 50)] * 2)


def compute_accuracy(truth, mean, variance) -> tuple[float, float]:
    errors = np.abs(np.ravel(mean) - truth)
    coverage = np.mean(errors <= NORMAL_95 * np.sqrt(np.ravel(variance)))
    return np.sqrt(np.mean(errors**2)) / truth.std(), coverage


def run_ours(training, truth, generator) -> list[float]:
    fit_seconds, emulator = measure_time(lambda: deep_gp.fit(training, generator))
    widening = cross_validate_emulator(emulator, deep_gp.fit, training, generator).widening_factor
    seconds, (mean, variance) = measure_time(lambda: emulator.predict(GRID))
    others = [
        compute_accuracy(truth, *k.fit(training, generator).predict(GRID))[0]
        for k in (gp, treed_gp)
    ]
    return [fit_seconds, seconds, *compute_accuracy(truth, mean, variance * widening**2), *others]


def run_peer(trainings, truth) -> list[list[float]]:
    cases = [
        {
            "points": item.points.tolist(),
            "values": item.values[:, 0].tolist(),
            "test": GRID.tolist(),
        }
        for item in trainings
    ]
    replies = call_peer(create_peer_environment("dgpsi", ["dgpsi==2.6.0"]), "dgpsi_deep.py", cases)
    return [
        [x["fit"], x["predict"], *compute_accuracy(truth, x["mean"], x["variance"])]
        for x in replies
    ]


def build_rows(name, theirs, own) -> Iterator[Row]:
    for index, (what, factor) in enumerate((("fit", 3), ("predict", 5))):
        ratio = theirs[index] / own[index]
        seconds = f"{theirs[index]:.3g} s", f"{own[index]:.3g} s ({ratio:.1f}x)"
        yield Row(f"{name}: {what}", *seconds, f"{factor}x faster", ratio >= factor)
    errors = f"{theirs[2]:.3g}", f"{own[2]:.3g} (`gp` {own[4]:.3g}, `treed_gp` {own[5]:.3g})"
    yield Row(f"{name}: error", *errors, "no worse", own[2] <= theirs[2])
    yield Row(f"{name}: coverage", f"{theirs[3]:.0%}", f"{own[3]:.0%}", "90%", own[3] >= 0.9)


def measure() -> Iterator[Row]:
    generator = np.random.default_rng(0)
    sizes = np.repeat(list(DESIGNS), list(DESIGNS.values()))
    designs = [sample_latin_hypercube(run_count, 2, generator) for run_count in sizes]
    for name, surface in SURFACES.items():
        *values, truth = np.split(surface(np.vstack([*designs, GRID])), np.cumsum(sizes))
        trainings = [TrainingData(x, y[:, None]) for x, y in zip(designs, values, strict=True)]
        theirs = np.array(run_peer(trainings, truth))
        own = np.array([run_ours(item, truth, generator) for item in trainings])
        for run_count in DESIGNS:
            means = (item[sizes == run_count].mean(axis=0) for item in (theirs, own))
            yield from build_rows(f"{name}, {run_count} runs", *means)
