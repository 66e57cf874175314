"""Sensitivity and emulation on the untuned corpus

The untuned half of `benchmarks/sensitivity_problems.py`, 13 problems of 1 to 20 inputs with 2 seeds
each, by each task's defaults, in-process. An answer is right if every Sobol index is within 0.05,
the standard deviation within 10%, and the mean within 0.1 of that. An interval counts only if it
is wider than six standard errors of the brute-force answer. The emulator's 95% intervals are tested
at 2,000 new points.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.harness import Row
from benchmarks.sensitivity_problems import UNTUNED_PROBLEMS, SensitivityProblem
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.arrays import BoolArray, FloatArray
from fabneso_plus.uq.core.diagnostics import has_errors
from fabneso_plus.uq.design.confirmed_doubling import ConfirmedDoubling
from fabneso_plus.uq.emulators.diagnostics import SurrogateLimits
from fabneso_plus.uq.pce.adaptive import AdaptivePce, PceProblem, count_initial_runs
from fabneso_plus.uq.pce.diagnostics import PceValidator
from fabneso_plus.uq.pce.sampling import RegressionDesign
from fabneso_plus.uq.sensitivity.sobol import SobolEstimator
from fabneso_plus.workflows.sensitivity import SENSITIVITY_DOUBLING
from testbed.emulation_problems import build_design_problem, create_empty_runs

SEEDS = (0, 1)


@dataclass(frozen=True)
class Outcome:
    """`is_covered` has an entry for each interval that the reference resolves."""

    run_count: int
    is_sound: bool
    is_right: bool
    is_covered: BoolArray


def score_answer(
    problem: SensitivityProblem,
    moments: tuple[float, float],
    indices: FloatArray,
    intervals: FloatArray,
) -> tuple[bool, BoolArray]:
    expected, (low, high) = problem.reference, intervals[..., 0]
    is_right = (
        abs(moments[0] - expected.mean) < 0.1 * expected.std
        and abs(moments[1] / expected.std - 1) < 0.1
        and np.abs(indices[..., 0] - expected.indices).max() < 0.05
    )
    values = expected.indices.clip(0, 1)
    is_resolved = (high - low > 6 * expected.index_errors) & (problem.space.dimension > 1)
    return bool(is_right), ((low <= values) & (values <= high))[is_resolved]


def run_pce(problem: SensitivityProblem, seed: int) -> Outcome:
    simulator, design = problem.build_simulator(seed), RegressionDesign(seed)
    sample = design.weigh_runs(problem.space, create_empty_runs(problem.space))
    sample = design.extend_runs(sample, simulator, count_initial_runs(problem.space.dimension))
    result = run_algorithm(AdaptivePce(seed, 500), PceProblem(simulator, sample))[-1]
    expansion, error = result.fits["y"].expansion, result.estimate_surrogate_error("y")
    indices = np.array([expansion.sobol_first, expansion.sobol_total])
    moments = expansion.mean[0], expansion.std[0]
    scores = score_answer(problem, moments, indices, error.compute_index_intervals(indices))
    is_sound = not has_errors(PceValidator().check_result(result))
    return Outcome(simulator.run_count, is_sound, *scores)


def run_sensitivity(problem: SensitivityProblem, seed: int) -> Outcome:
    simulator = problem.build_simulator(seed)
    algorithm = replace(SENSITIVITY_DOUBLING, seed=seed)
    surrogate = run_algorithm(algorithm, build_design_problem(simulator, seed, "gp", "polynomial"))
    result = SobolEstimator().estimate_indices(surrogate, "y", np.random.default_rng(seed))
    indices = np.array([result.first, result.total])
    error = surrogate.outputs["y"].validation.estimate_surrogate_error()
    intervals = error.compute_index_intervals(indices, result.sampling_errors[:, None])
    scores = score_answer(problem, (result.mean[0], result.variance[0] ** 0.5), indices, intervals)
    is_sound = not has_errors(SurrogateLimits().check_indices(surrogate, "sobol", False))
    return Outcome(simulator.run_count, is_sound, *scores)


def measure_emulator_coverage(problem: SensitivityProblem, seed: int) -> float:
    simulator = problem.build_simulator(seed)
    surrogate = run_algorithm(ConfirmedDoubling(seed=seed), build_design_problem(simulator, seed))
    runs = simulator.evaluate_points(problem.space.draw_samples(2000, np.random.default_rng(9)))
    mean, variance = surrogate.predict(runs.points)["y"]
    return float(np.mean(np.abs(mean - runs.outputs["y"]) <= 1.96 * np.sqrt(variance)))


def summarise_outcomes(task: str, outcomes: Sequence[Outcome]) -> Iterator[Row]:
    count = len(outcomes)
    wrong = sum(item.is_sound and not item.is_right for item in outcomes)
    right = sum(item.is_sound and item.is_right for item in outcomes)
    is_covered = np.concatenate([item.is_covered for item in outcomes])
    runs, coverage = np.median([item.run_count for item in outcomes]), is_covered.mean()
    yield Row(f"`{task}`: wrong but sound", "", f"{wrong} of {count}", "1%", wrong <= count / 100)
    actual = f"{right} of {count}, in a median of {runs:.0f} runs"
    yield Row("... right and sound", "", actual, "92%", right >= 0.92 * count)
    actual = f"{coverage:.1%} of {len(is_covered)}"
    yield Row("... intervals that cover", "", actual, "90% to 99%", bool(0.9 <= coverage <= 0.99))


def measure() -> Iterator[Row]:
    cases = [(problem, seed) for problem in UNTUNED_PROBLEMS for seed in SEEDS]
    yield from summarise_outcomes("pce_analysis", [run_pce(*case) for case in cases])
    yield from summarise_outcomes("sensitivity", [run_sensitivity(*case) for case in cases])
    coverages = [measure_emulator_coverage(*case) for case in cases]
    actual = f"mean {np.mean(coverages):.1%}, lowest {min(coverages):.1%}"
    yield Row("`emulate`: coverage", "", actual, "never below 85%", min(coverages) >= 0.85)
