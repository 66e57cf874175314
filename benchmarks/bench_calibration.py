"""Calibration: gp_calibrate beside PyVBMC.

Four problems with three data sets trial, both methods at their defaults until they stop by
themselves. References come from tempering on the exact model. A result is right if every mean is
within 0.1 sd and every sd within 10%. "First right" is the run count from which a method's
posterior stays right, which neither could know. Rounds are for 8 slots, with PyVBMC's first design
run in parallel. Figures are compute_medians, and CPU time leaves out imports.
"""

import math
import time
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.calibration_problems import CASES, CalibrationCase, compute_moment_errors
from benchmarks.harness import Row
from fabneso_plus.uq.calibration.active_learning import (
    ActiveLearningCalibration,
    ActiveLearningState,
)
from fabneso_plus.uq.calibration.gp_refinement import GPRefinement
from fabneso_plus.uq.calibration.problem import CalibrationProblem
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.arrays import FloatArray

SEEDS = (101, 102, 103)
SLOTS = 8


class Trial(NamedTuple):
    """`path` holds the run count and samples after trial round, and ends with the result."""

    path: list[tuple[int, FloatArray]]
    rounds: int
    seconds: float

    @property
    def runs(self) -> int:
        return self.path[-1][0]

    def find_first_accurate_count(self, reference: FloatArray) -> float:
        first = math.inf
        for runs, samples in reversed(self.path):
            if max(compute_moment_errors(samples, reference)) > 0.1:
                break
            first = runs
        return first


class TimedCase:
    """Keeps the CPU time spent in the model, so that it can be left out."""

    def __init__(self, case: CalibrationCase) -> None:
        self.seconds, self._model = 0.0, case.model
        self.case = CalibrationCase(self._call, case.priors, case.truth, case.noise_std)

    def _call(self, points: FloatArray) -> FloatArray:
        start = time.process_time()
        values = self._model(points)
        self.seconds += time.process_time() - start
        return values


def run_gp_calibrate(case: CalibrationCase, seed: int) -> Trial:
    likelihood, timed = case.build_likelihood(seed), TimedCase(case)
    problem, dimension = (
        CalibrationProblem(timed.case.build_simulator(), likelihood),
        len(case.priors),
    )
    algorithm, path = ActiveLearningCalibration(GPRefinement(), 200 + 50 * dimension, seed), []

    def record_round(state: ActiveLearningState) -> None:
        path.append((state.new_count, problem.prior.map_to_points(state.model.samples)))

    start = time.process_time()
    samples = run_algorithm(algorithm, problem, on_step=record_round).samples
    seconds = time.process_time() - start - timed.seconds
    path[-1] = path[-1][0], np.column_stack(list(samples.values()))
    batches = np.diff([0, *(runs for runs, _ in path)])
    return Trial(path, int(np.ceil(batches / SLOTS).sum()), seconds)


def run_pyvbmc(case: CalibrationCase, seed: int) -> Trial:
    from pyvbmc import VBMC

    likelihood, timed, space = case.build_likelihood(seed), TimedCase(case), case.space
    calls: list[int] = []

    def compute_log_posterior(points: FloatArray) -> FloatArray:
        calls.append(len(points))
        return likelihood(timed.case.model(points)) + space.compute_log_density(points)

    inner = space.map_from_unit_cube(np.repeat([[0.1], [0.9]], space.dimension, axis=1))
    plausible = np.transpose(
        [prior.plausible or pair for prior, pair in zip(space.distributions, inner.T, strict=True)]
    )
    options = {"vectorized_target": True, "display": "off", "show_tips": False}
    start = time.process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        peer = VBMC(
            compute_log_posterior,
            plausible.mean(axis=0),
            *space.bounds,
            *plausible,
            options=options | {"performance_calibration": "off"},
            seed=seed,
        )
        result, _ = peer.optimize()
    seconds = time.process_time() - start - timed.seconds
    history = zip(peer.iteration_history["func_count"], peer.iteration_history["vp"], strict=True)
    path = [(int(runs), mixture.sample(4000)[0]) for runs, mixture in history]
    path[-1] = sum(calls), result.sample(4000)[0]
    return Trial(path, sum(math.ceil(size / SLOTS) for size in calls), seconds)


def compare_trials(name: str, trials: list[tuple[Trial, Trial, FloatArray]]) -> Iterator[Row]:
    """Each trial is the peer's, run_gp_calibrate and the reference."""
    peers, own_trials = [trial[0] for trial in trials], [trial[1] for trial in trials]
    firsts = np.array(
        [[side.find_first_accurate_count(trial[2]) for side in trial[:2]] for trial in trials]
    )
    right, first = np.isfinite(firsts).sum(axis=0), np.median(firsts, axis=0)

    def compute_medians(figure: str) -> list[float]:
        return [
            float(np.median([getattr(trial, figure) for trial in side]))
            for side in (peers, own_trials)
        ]

    runs, rounds, seconds = (
        compute_medians("runs"),
        compute_medians("rounds"),
        compute_medians("seconds"),
    )
    peer, own = (
        f"{n:.0f}; right in {k} of {len(trials)}" for n, k in zip(runs, right, strict=True)
    )
    is_met = 2 * runs[1] <= runs[0] and right[1] == len(trials)
    yield Row(f"{name}: runs to stop", peer, own, "half, all right", bool(is_met))
    peer, own = ("never" if math.isinf(count) else f"{count:.0f}" for count in first)
    is_met = math.isfinite(first[1]) and 2 * first[1] <= first[0]
    yield Row(f"{name}: runs until first right", peer, own, "half", bool(is_met))
    peer, own = (f"{count:.0f}" for count in rounds)
    yield Row(f"{name}: rounds", peer, own, "a tenth", 10 * rounds[1] <= rounds[0])
    peer, own = (f"{value:.1f} s" for value in seconds)
    yield Row(f"{name}: CPU outside the solver", peer, own, "a fifth", 5 * seconds[1] <= seconds[0])


def measure() -> Iterator[Row]:
    for name, case in CASES.items():
        trials = [
            (run_pyvbmc(case, seed), run_gp_calibrate(case, seed), case.sample_reference(seed)[0])
            for seed in SEEDS
        ]
        yield from compare_trials(name, trials)
