"""Seeded history-matching problems whose true sets are found by brute force.

Each family has one member in each half, and they were split before any tuning.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.observations import Observations, ObservedOutput
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import FunctionSimulator
from fabneso_plus.uq.history_matching.targets import build_targets


@dataclass(frozen=True)
class MatchingProblem:
    """`function` maps (parameters, points) to (values, points), and is observed at `truth`."""

    name: str
    priors: tuple[str, ...]
    function: Callable[[FloatArray], FloatArray]
    truth: FloatArray
    noise_std: float

    @cached_property
    def space(self) -> ParameterSpace:
        return ParameterSpace.parse(**{f"x{i}": text for i, text in enumerate(self.priors)})

    def compute_values(self, points: FloatArray) -> FloatArray:
        return np.atleast_2d(self.function(points.T)).T

    def build_simulator(self) -> FunctionSimulator:
        return FunctionSimulator(self.space, lambda points, _: {"y": self.compute_values(points)})

    def build_observations(self) -> Observations:
        values = self.compute_values(self.truth[None])[0]
        return Observations((ObservedOutput("y", values, self.noise_std),))

    def sample_true_set(self, min_count: int = 400) -> tuple[FloatArray, float]:
        """Return at least `min_count` prior samples that match, and their prior probability."""
        (target,), generator = build_targets(self.build_observations(), 3), np.random.default_rng(0)
        blocks, block_size = [], 200_000
        while sum(map(len, blocks)) < min_count:
            points = self.space.draw_samples(block_size, generator)
            blocks.append(points[target.compute_maximum(self.compute_values(points)) <= 3])
        return np.vstack(blocks)[:5000], sum(map(len, blocks)) / (block_size * len(blocks))


def build_problems(seed: int) -> list[MatchingProblem]:
    generator = np.random.default_rng(seed)
    u, a = generator.uniform(0.3, 0.7, 6), generator.uniform(0.7, 1.3, 6)
    unit, times = ("0:1",), np.array([[0.5], [2], [6]])
    locations = 430 + 40 * u[0] + np.array([[-6.0], [0], [6]])

    def compute_peak(x: FloatArray) -> FloatArray:
        return x[0] / x[1] * np.exp(-0.5 * ((locations - x[2]) / x[1]) ** 2)

    def compute_two_peaks(x: FloatArray) -> FloatArray:
        first, second = (
            np.sum((x.T - centre) ** 2, axis=1) for centre in (u[:2] / 2, 1 - u[2:4] / 2)
        )
        return np.exp(-40 * a[0] * first) + np.exp(-40 * a[1] * second)

    def compute_jump(x: FloatArray) -> FloatArray:
        return x[0] + a[2] * x[1] ** 2 + 2 * (a[3] * x[0] + x[1] > a[3] * u[0] + u[1] + 0.05)

    def compute_ridge(x: FloatArray) -> FloatArray:
        return np.array([np.tanh(2 * a @ (x.T - u).T), x[0] * x[1] + x[2] ** 2])

    peak_priors, peak = (
        ("loguniform:0.1:10", "1:20", "400:500"),
        [1.55, 4.1 * a[0], locations[1, 0]],
    )
    families = {
        "narrow peak": (peak_priors, compute_peak, np.array(peak), 0.02),
        "two pieces": (unit * 2, compute_two_peaks, u[:2] / 2 + 0.03, 0.03),
        "jump": (unit * 2, compute_jump, u[:2], 0.01),
        "decay": (
            ("0:10", "loguniform:0.01:10"),
            lambda x: x[0] * np.exp(-x[1] * times),
            u[:2] * [10, 1],
            0.05,
        ),
        "valley": (
            ("-2:2",) * 2,
            lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2,
            np.array([u[0], u[0] ** 2]),
            0.5,
        ),
        "ridge": (unit * 6, compute_ridge, u, 0.02),
    }
    return [MatchingProblem(name, *fields) for name, fields in families.items()]


TUNING_PROBLEMS, UNTUNED_PROBLEMS = build_problems(1), build_problems(2)
