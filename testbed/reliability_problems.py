"""Limit-state functions with known failure probabilities. Failure is g < 0."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import FunctionSimulator, Runs
from fabneso_plus.uq.emulators.response_surface import RESPONSES, ResponseProblem


class LimitState(NamedTuple):
    space: ParameterSpace
    function: Callable
    probability: float


def build_response_problem(space, function, is_stochastic=False):
    """Return a problem whose responses are `function(points)`, and the simulator that counts."""
    simulator = FunctionSimulator(
        space, lambda points, _: {RESPONSES: np.reshape(function(points), (len(points), -1))}
    )
    no_runs = Runs(np.zeros((0, space.dimension)), {}, np.zeros(0, dtype=bool))
    return ResponseProblem(space, simulator.evaluate_points, no_runs, is_stochastic), simulator


def build_normal_space(dimension):
    return ParameterSpace.parse(**{f"x{index}": "normal:0:1" for index in range(dimension)})


def build_four_branch(k, probability):
    def compute_margin(x):
        total, difference = np.abs(x[:, 0] + x[:, 1]), np.abs(x[:, 0] - x[:, 1])
        return np.minimum(3 + 0.1 * difference**2 - total / 2**0.5, k / 2**0.5 - difference)

    return LimitState(build_normal_space(2), compute_margin, probability)


def build_oscillator(force, probability):
    def compute_margin(x):
        mass, c1, c2, r, t, load = x.T
        omega = np.sqrt((c1 + c2) / mass)
        return 3 * r - np.abs(2 * load * np.sin(omega * t / 2) / (mass * omega**2))

    moments = {
        "m": "1:0.05",
        "c1": "1:0.1",
        "c2": "0.1:0.01",
        "r": "0.5:0.05",
        "t": "1:0.2",
        "F": force,
    }
    space = ParameterSpace.parse(**{name: f"normal:{text}" for name, text in moments.items()})
    return LimitState(space, compute_margin, probability)


def _integrate_normal(function):
    x = np.linspace(-9, 9, 20_001)
    return float(np.trapezoid(function(x) * np.exp(-(x**2) / 2), x) / np.sqrt(2 * np.pi))


# The defaults were chosen on these.
TUNING_PROBLEMS = {
    "four-branch, k=6": build_four_branch(6, 4.45733e-3),
    "oscillator, 9e-6": build_oscillator("0.6:0.1", 9.11e-6),
    "two parabolas": LimitState(
        build_normal_space(2),
        lambda x: 4.5 + 0.3 * np.sin(2 * x[:, 0]) - 0.1 * x[:, 0] ** 2 - np.abs(x[:, 1]),
        _integrate_normal(lambda x: 2 * ndtr(-(4.5 + 0.3 * np.sin(2 * x) - 0.1 * x**2).clip(0))),
    ),
    "lognormal ratio": LimitState(
        ParameterSpace.parse(a="lognormal:1.5:0.2", b="lognormal:0:0.3", c="lognormal:0:0.1"),
        lambda x: x[:, 0] - x[:, 1] * x[:, 2],
        float(ndtr(-1.5 / np.sqrt(0.14))),
    ),
}
HELD_OUT_PROBLEMS = {
    "four-branch, k=7": build_four_branch(7, 2.22280e-3),
    "oscillator": build_oscillator("1:0.2", 2.8596e-2),
    "rare oscillator": build_oscillator("0.45:0.075", 1.516e-8),
    "RP111": LimitState(build_normal_space(2), lambda x: 12.5 - np.abs(x.prod(axis=1)), 8.0351e-7),
    "RP107": LimitState(build_normal_space(10), lambda x: 5 * 10**0.5 - x.sum(axis=1), 2.8665e-7),
}
