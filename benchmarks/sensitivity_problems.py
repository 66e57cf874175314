"""Seeded problems for the moments, Sobol indices and emulators, with brute-force answers.

They were split before any tuning: the published functions alternate between the halves, and each
random family has one member in each.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import FunctionSimulator
from fabneso_plus.uq.sampling.designs import sample_sobol


class Reference(NamedTuple):
    """`indices` and their standard errors are first-order, then total: (2, parameters)."""

    mean: float
    std: float
    indices: FloatArray
    index_errors: FloatArray


@dataclass(frozen=True)
class SensitivityProblem:
    """`function` maps (parameters, points) to (points,). The solver adds relative `noise`."""

    name: str
    priors: tuple[str, ...]
    function: Callable[[FloatArray], FloatArray]
    noise: float = 0.0

    @cached_property
    def space(self) -> ParameterSpace:
        return ParameterSpace.parse(**{f"x{i}": text for i, text in enumerate(self.priors)})

    def build_simulator(self, seed: int) -> FunctionSimulator:
        generator = np.random.default_rng(seed)
        std = self.noise and self.noise * self.reference.std

        def simulate(points: FloatArray, _: object) -> dict[str, FloatArray]:
            return {"y": self.function(points.T) + generator.normal(0, std, len(points))}

        return FunctionSimulator(self.space, simulate)

    @cached_property
    def reference(self) -> Reference:
        """By Saltelli's estimator on 4 scramblings of 32,768 Sobol points."""
        generator, rows = np.random.default_rng(0), []
        for _ in range(4):
            unit = sample_sobol(1 << 15, 2 * self.space.dimension, generator)
            left, right = (self.space.map_from_unit_cube(unit[:, i::2]).T.copy() for i in (0, 1))
            base, other = self.function(left), self.function(right)
            both, changes = np.append(base, other), []
            for column in range(len(left)):
                mixed = left.copy()
                mixed[column] = right[column]
                changes.append(self.function(mixed) - base)
            first = np.mean(np.array(changes) * (other - both.mean()), axis=1) / both.var()
            total = np.mean(np.square(changes), axis=1) / 2 / both.var()
            rows.append([both.mean(), both.std(), *first, *total])
        means, errors = np.mean(rows, axis=0), np.std(rows, axis=0, ddof=1) / 2
        return Reference(means[0], means[1], means[2:].reshape(2, -1), errors[2:].reshape(2, -1))


def compute_borehole(x: FloatArray) -> FloatArray:
    well, radius, upper, upper_head, lower, lower_head, length, conductivity = x
    logarithm = np.log(radius / well)
    resistance = 1 + 2 * length * upper / (logarithm * well**2 * conductivity) + upper / lower
    return 2 * np.pi * upper * (upper_head - lower_head) / (logarithm * resistance)


def compute_circuit(x: FloatArray) -> FloatArray:
    base, gain = 12 * x[1] / (x[0] + x[1]) + 0.74, x[5] * (x[4] + 9)
    return (base * gain + 11.35 * x[2] + 0.74 * x[2] * gain / x[3]) / (gain + x[2])


def compute_piston(x: FloatArray) -> FloatArray:
    mass, area, volume, spring, pressure, ambient, filling = x
    force = pressure * area + 19.62 * mass - spring * volume / area
    energy = pressure * volume * ambient / filling
    final = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * energy) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * energy / final**2))


def compute_branin(x: FloatArray) -> FloatArray:
    valley = x[1] - 5.1 / (4 * np.pi**2) * x[0] ** 2 + 5 / np.pi * x[0] - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10


def compute_g_function(x: FloatArray) -> FloatArray:
    offsets = np.array([[0], [1], [4.5], [9], [99]])
    return np.prod((np.abs(4 * x - 2) + offsets) / (1 + offsets), axis=0)


_UNIT, _ANGLE = ("0:1",), (f"{-math.pi}:{math.pi}",)
_PUBLISHED = (
    SensitivityProblem("Oakley and O'Hagan", ("normal:0:4",), lambda x: 5 + x[0] + np.cos(x[0])),
    SensitivityProblem("Forrester", _UNIT, lambda x: (6 * x[0] - 2) ** 2 * np.sin(12 * x[0] - 4)),
    SensitivityProblem(
        "Ishigami",
        _ANGLE * 3,
        lambda x: np.sin(x[0]) * (1 + 0.1 * x[2] ** 4) + 7 * np.sin(x[1]) ** 2,
    ),
    SensitivityProblem("Branin", ("-5:10", "0:15"), compute_branin),
    SensitivityProblem(
        "borehole",
        (
            *("0.05:0.15", "100:50000", "63070:115600", "990:1110"),
            *("63.1:116", "700:820", "1120:1680", "9855:12045"),
        ),
        compute_borehole,
    ),
    SensitivityProblem(
        "piston",
        ("30:60", "0.005:0.02", "0.002:0.01", "1000:5000", "90000:110000", "290:296", "340:360"),
        compute_piston,
    ),
    SensitivityProblem("Sobol's g", _UNIT * 5, compute_g_function),
    SensitivityProblem(
        "Friedman",
        _UNIT * 5,
        lambda x: 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4],
    ),
    SensitivityProblem(
        "Rosenbrock",
        ("normal:0:1",) * 2,
        lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2,
    ),
    SensitivityProblem(
        "OTL circuit",
        ("50:150", "25:70", "0.5:3", "1.2:2.5", "0.25:1.2", "50:300"),
        compute_circuit,
    ),
)


def build_random_problems(seed: int) -> list[SensitivityProblem]:
    """Return a member of each family, the first four after Genz (1984)."""
    generator = np.random.default_rng(seed)
    a, u = generator.uniform(0.4, 1, (20, 1)), generator.uniform(0.25, 0.75, (20, 1))
    decay = a[:, 0] * 0.7 ** np.arange(20)

    def sum_inputs(x: FloatArray) -> FloatArray:
        return a[: len(x), 0] @ x

    def compute_distance(x: FloatArray, order: int) -> FloatArray:
        return np.sum(np.abs(a[: len(x)] * (x - u[: len(x)])) ** order, axis=0)

    normal = ("normal:0:1",)
    families = {
        "oscillatory": (_UNIT * 4, lambda x: np.cos(6 * u[0] + 3 * sum_inputs(x))),
        "Gaussian peak": (_UNIT * 3, lambda x: np.exp(-20 * compute_distance(x, 2))),
        "kinked": (_UNIT * 2, lambda x: np.exp(-4 * compute_distance(x, 1))),
        "discontinuous": (_UNIT * 2, lambda x: np.exp(sum_inputs(x)) + (x[0] > u[0])),
        "ridge": (_UNIT * 20, lambda x: np.tanh(2 * decay @ (x - u))),
        "heavy tail": (("lognormal:0:0.6",) * 3, lambda x: np.prod(x ** a[:3], axis=0)),
        "wavy tails": (normal * 2, lambda x: sum_inputs(x) + np.sin(5 * a[2] * x[0] + u[2])),
        "noisy": (_UNIT * 3, lambda x: np.sin(2 * sum_inputs(x)) + x[0], 0.05),
    }
    return [SensitivityProblem(name, *fields) for name, fields in families.items()]


TUNING_PROBLEMS = (*_PUBLISHED[::2], *build_random_problems(1))
UNTUNED_PROBLEMS = (*_PUBLISHED[1::2], *build_random_problems(2))
