"""Active subspaces of 103 inputs.

A ridge function, tanh(z) + z^2 / 4, where z is one combination of the inputs with variance 1. Its
weights fall by a factor of 0.8 from input to input, or are all normal draws ("dense"). There are
500 runs with noise of a tenth of the output's spread, and 20 starts. The error is the root mean
square at 2,000 new points, without their noise, over that spread. The plain process is
`emulator=gp`, with a linear mean and a length scale for each input. The time is the CPU seconds of
a fit with its cross-validation.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Row, measure_time
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.emulator import TrainingData
from fabneso_plus.uq.emulators.registry import resolve_fit_function
from fabneso_plus.uq.emulators.validation import cross_validate_emulator
from fabneso_plus.uq.gp.fitting import fit_gp
from fabneso_plus.uq.sensitivity.derivatives import estimate_derivative_indices

N_INPUT, N_RUN, SEEDS = 103, 500, range(20)


class Problem(NamedTuple):
    direction: FloatArray
    training: TrainingData
    tests: FloatArray
    truth: FloatArray

    def compute_error(self, predicted: FloatArray) -> float:
        return float(np.sqrt(np.mean((predicted - self.truth) ** 2)) / self.truth.std())


def build_problem(seed: int, is_dense: bool) -> Problem:
    generator = np.random.default_rng(seed)
    draw_states = generator.normal(size=N_INPUT)
    weights = (
        draw_states if is_dense else np.sign(draw_states) * 0.8 ** generator.permutation(N_INPUT)
    )
    direction = weights / np.linalg.norm(weights)
    points = generator.random((N_RUN + 2000, N_INPUT))
    along = (points - 0.5) @ direction[:, None] * np.sqrt(12)
    values = np.tanh(along) + along**2 / 4
    noisy = values[:N_RUN] + generator.normal(0, 0.1 * values.std(), (N_RUN, 1))
    return Problem(direction, TrainingData(points[:N_RUN], noisy), points[N_RUN:], values[N_RUN:])


def compute_score(kind: str, case: Problem) -> tuple[float, float, bool]:
    """Return the error, the angle in degrees, and whether the five leading inputs are in order."""
    emulator = resolve_fit_function(kind, N_INPUT)(case.training, np.random.default_rng(0))
    cosine = abs(np.dot(emulator.describe()["directions"][0], case.direction))
    ranked = np.argsort(-estimate_derivative_indices(emulator, case.tests)[:, 0])
    is_right = np.array_equal(ranked[:5], np.argsort(-np.abs(case.direction))[:5])
    return case.error(emulator.predict_mean(case.tests)), np.degrees(np.arccos(cosine)), is_right


def validated_fit(kind: str, training: TrainingData) -> None:
    fit, generator = resolve_fit_function(kind, N_INPUT), np.random.default_rng(0)
    cross_validate_emulator(fit(training, generator), fit, training, generator)


def compute_plain_error(case: Problem) -> float:
    process = fit_gp(case.training.points, case.training.values, np.random.default_rng(0))
    return case.error(process.predict_mean(case.tests))


def measure() -> Iterator[Row]:
    for is_dense in (False, True):
        cases = [build_problem(seed, is_dense) for seed in SEEDS]
        plain = np.mean([compute_plain_error(case) for case in cases])
        for kind in ("active_subspace", "deep_active_subspace"):
            errors, angles, in_order = np.transpose([compute_score(kind, case) for case in cases])
            label, error = f"`{kind}`{', dense' * is_dense}", errors.mean()
            yield Row(
                f"{label}: error", f"plain {plain:.3f}", f"{error:.3f}", "half", error <= plain / 2
            )
            worst = angles.max()
            yield Row(f"{label}: worst angle", "-", f"{worst:.1f} degrees", "10", worst <= 10)
            if is_dense:
                continue
            text = f"{in_order.sum():.0f} of {len(cases)}"
            yield Row(f"{label}: leading five in order", "-", text, "all", bool(in_order.all()))
            seconds, _ = measure_time(partial(validated_fit, kind, cases[0].training))
            yield Row(f"{label}: time", "-", f"{seconds:.1f} s", "10 s", seconds < 10)
