"""Objectives with known minima. A function returns the objective, then margins that must be < 0."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fabneso_plus.uq.core.parameter_space import ParameterSpace


class Objective(NamedTuple):
    space: ParameterSpace
    function: Callable
    minimum: float
    budget: int


def build_cube(dimension):
    return ParameterSpace.parse(**{f"x{index}": "0:1" for index in range(dimension)})


def build_wells(depths, widths, centres):
    def evaluate_wells(x):
        return -np.exp(-np.sum(widths * (x[:, None] - centres) ** 2, axis=2)) @ depths

    return evaluate_wells


def evaluate_branin(x):
    a, b = x.T
    valley = b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def evaluate_gramacy(x):
    a, b = x.T
    wave = 1.5 - a - 2 * b - 0.5 * np.sin(2 * np.pi * (a**2 - 2 * b))
    return np.column_stack([a + b, wave, a**2 + b**2 - 1.5])


def evaluate_camel(x):
    a, b = x.T
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + (4 * b**2 - 4) * b**2


def evaluate_gardner(x):
    a, b = x.T
    return np.column_stack([np.cos(2 * a) * np.cos(b) + np.sin(a), np.cos(a + b) - 0.5])


def build_random_wells(seed, dimension=6):
    """A narrow global minimum of depth 3.2, a wider local one of 3, and two shallow wells."""
    generator = np.random.default_rng(seed)
    centres = generator.uniform(0.1, 0.9, (4, dimension))
    centres[1] = (centres[0] - 0.1 + generator.uniform(0.25, 0.55, dimension)) % 0.8 + 0.1
    widths = generator.permuted(np.tile(np.geomspace(1, 16, dimension), (4, 1)), axis=1)
    widths[0] *= 1.3
    function = build_wells(np.array([3.2, 3.0, 1.0, 1.2]), widths, centres)
    samples = centres[0] + generator.normal(0, 0.03, (20_000, dimension))
    return Objective(build_cube(dimension), function, float(function(samples).min()), 70)


_HARTMANN_DEPTHS = np.array([1.0, 1.2, 3.0, 3.2])
_HARTMANN6 = build_wells(
    _HARTMANN_DEPTHS,
    np.array(
        [
            [10, 3, 17, 3.5, 1.7, 8],
            [0.05, 10, 17, 0.1, 8, 14],
            [3, 3.5, 1.7, 10, 17, 8],
            [17, 8, 0.05, 10, 0.1, 14],
        ]
    ),
    1e-4
    * np.array(
        [
            [1312, 1696, 5569, 124, 8283, 5886],
            [2329, 4135, 8307, 3736, 1004, 9991],
            [2348, 1451, 3522, 2883, 3047, 6650],
            [4047, 8828, 8732, 5743, 1091, 381],
        ]
    ),
)

# The defaults were chosen on these.
TUNING_PROBLEMS = {
    "six-hump camel": Objective(
        ParameterSpace.parse(a="-2:2", b="-1:1"), evaluate_camel, -1.031628, 40
    ),
    "Gardner": Objective(ParameterSpace.parse(a="0:6", b="0:6"), evaluate_gardner, -2.0, 50),
    **{f"random wells {seed}": build_random_wells(seed) for seed in (1, 2)},
}
HELD_OUT_PROBLEMS = {
    "Branin": Objective(ParameterSpace.parse(a="-5:10", b="0:15"), evaluate_branin, 0.397887, 50),
    "Hartmann6": Objective(build_cube(6), _HARTMANN6, -3.32237, 70),
    "Gramacy": Objective(build_cube(2), evaluate_gramacy, 0.59979, 50),
}


def count_runs_to_minimum(problem, runs):
    """Return the number of runs until a feasible one is within 1% of the minimum, or None."""
    values = np.reshape(problem.function(runs.points), (len(runs), -1))
    is_close = values[:, 0] <= problem.minimum + 0.01 * abs(problem.minimum)
    rows = np.flatnonzero(is_close & (values[:, 1:] <= 0).all(axis=1))
    return int(rows[0]) + 1 if len(rows) else None
