"""History matching on the untuned corpus

The untuned half of `benchmarks/matching_corpus.py`, with one seed and the task's defaults,
in-process. A row gives the volume over the true volume, and the fraction of the true set that is
kept.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Row
from benchmarks.matching_corpus import UNTUNED_PROBLEMS, MatchingProblem
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.diagnostics import has_errors
from fabneso_plus.uq.history_matching.waves import HistoryMatching
from testbed.matching_problems import build_match_problem


class Outcome(NamedTuple):
    ratio: float
    kept_fraction: float
    run_count: int
    is_sound: bool

    def describe(self) -> str:
        text = f"{self.ratio:.2f}x, keeps {self.kept_fraction:.1%}, {self.run_count} runs"
        return text + ", exit 1" * (not self.is_sound)


def run_match(problem: MatchingProblem, seed: int) -> Outcome:
    size = 10 * problem.space.dimension
    algorithm = HistoryMatching(seed, (size, *[size // 2] * 9), sample_count=1000)
    inputs = build_match_problem(problem.build_simulator(), problem.build_observations(), seed)
    result, (expected, volume) = run_algorithm(algorithm, inputs), problem.sample_true_set()
    state, is_sound = result.state, not has_errors(result.diagnostics)
    kept_fraction = float(state.model.is_nroy(expected).mean())
    return Outcome(state.waves[-1].volume / volume, kept_fraction, len(state.runs), is_sound)


def measure() -> Iterator[Row]:
    outcomes = []
    for problem in UNTUNED_PROBLEMS:
        outcomes.append(item := run_match(problem, 0))
        is_met = item.ratio <= 3 and item.kept_fraction >= 0.99
        yield Row(problem.name, "", item.describe(), "3x, keeping 99%", is_met)
    median = float(np.median([item.ratio for item in outcomes]))
    yield Row("Median", "", f"{median:.2f}x", "1.3x", median <= 1.3)
