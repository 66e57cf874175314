"""A seeded corpus of calibration problems with wide priors, and brute-force answers.

Each list alternates between the tuning half and the held-out half. Data are simulated at the
stated truth, except for BoxBOD (NIST StRD) and theophylline (Boeckmann et al. 1994, subject 1).
"""

import hashlib
import inspect
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import softmax

from fabneso_plus.uq.calibration.likelihood import Likelihood
from fabneso_plus.uq.calibration.problem import CalibrationProblem
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.distributions import parse_value
from fabneso_plus.uq.core.observations import Observations, ObservedOutput
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import FunctionSimulator
from fabneso_plus.uq.sampling import mcmc
from fabneso_plus.uq.sampling.mixture import combine_mixtures, fit_mixture
from fabneso_plus.uq.sampling.tempering import Tempering

type Model = Callable[[FloatArray], FloatArray]


@dataclass(frozen=True)
class CorpusCase:
    """`model` maps points (n, d) to values (n, values).

    Attributes:
        noise_prior: If given, `noise_std` is inferred under this prior.
        solver_std: The solver's own noise, which adds to the data's in the exact likelihood.
    """

    name: str
    model: Model
    priors: Sequence[str]
    truth: Sequence[float]
    noise_std: float
    noise_prior: str | None = None
    data: Sequence[float] | None = None
    solver_std: float = 0.0

    def build_problem(self, seed: int = 0, is_exact: bool = False) -> CalibrationProblem:
        """`seed` seeds the solver's noise, which `is_exact` moves into the likelihood."""
        space = ParameterSpace.parse(**{f"p{i}": prior for i, prior in enumerate(self.priors)})
        total_std = float(np.hypot(self.noise_std, self.solver_std))
        data = self.model(np.array([self.truth], dtype=float))[0]
        data = data + total_std * create_generator(0, self.name).standard_normal(len(data))
        solver_std, generator = 0.0 if is_exact else self.solver_std, create_generator(seed, "run")

        def simulate(points: FloatArray, _: object) -> dict[str, FloatArray]:
            with np.errstate(all="ignore"):
                values = self.model(points)
            return {"y": generator.normal(values, solver_std) if solver_std else values}

        std = total_std if is_exact else self.noise_std
        noise = parse_value("noise_std", self.noise_prior) if self.noise_prior else std
        observed = ObservedOutput("y", np.array(data if self.data is None else self.data), noise)
        likelihood = Likelihood(Observations((observed,)))
        return CalibrationProblem(FunctionSimulator(space, simulate), likelihood, 1, solver_std > 0)


def define_curve(
    name: str,
    formula: Callable[..., FloatArray],
    x: Sequence[float] | FloatArray,
    priors: str,
    truth: Sequence[float],
    noise_std: float,
    noise_prior: str | None = None,
    data: Sequence[float] | None = None,
) -> CorpusCase:
    """`formula` takes the coordinate and the parameters. In `priors`, log: is log-uniform."""

    def model(points: FloatArray) -> FloatArray:
        return formula(np.array(x, dtype=float), *points.T[:, :, None])

    texts = priors.replace("log:", "loguniform:").split()
    return CorpusCase(name, model, texts, truth, noise_std, noise_prior, data)


def simulate_saturation(x: FloatArray, a: FloatArray, b: FloatArray) -> FloatArray:
    return a * (1 - np.exp(-b * x))


def simulate_absorption(x: FloatArray, a: FloatArray, e: FloatArray, v: FloatArray) -> FloatArray:
    return 4.02 * a / (v * (a - e + 1e-12)) * (np.exp(-(e - 1e-12) * x) - np.exp(-a * x))


# fmt: off
PUBLISHED = [
    define_curve("BoxBOD", simulate_saturation, [1, 2, 3, 5, 7, 10], "1:1000 log:0.01:10",
                 (214, 0.55), 17, "loguniform:1:100", [109, 149, 149, 191, 213, 224]),
    define_curve("Misra1a", simulate_saturation, np.linspace(78, 760, 14),
                 "10:1000 log:1e-5:1e-2", (239, 5.5e-4), 0.1),
    define_curve("theophylline", simulate_absorption,
                 [0.25, 0.57, 1.12, 2.02, 3.82, 5.1, 7.03, 9.05, 12.12, 24.37],
                 "log:0.01:10 log:0.01:10 log:0.005:5", (1.8, 0.054, 0.37), 0.73, None,
                 [2.84, 6.57, 10.5, 9.66, 8.58, 8.36, 7.47, 6.89, 5.94, 3.28]),
    define_curve("consecutive reactions",
                 lambda x, a, b: a / (b - a + 1e-12) * (np.exp(-(a - 1e-12) * x) - np.exp(-b * x)),
                 [0.5, 1, 2, 4, 8, 16], "log:0.01:10 log:0.01:10", (0.21, 0.15), 0.05),
    define_curve("Eckerle4", lambda x, a, b, c: a / b * np.exp(-0.5 * ((x - c) / b) ** 2),
                 np.linspace(400, 500, 35), "log:0.1:10 1:20 400:500", (1.55, 4.1, 451.5), 0.007),
    define_curve("Lorentzian line", lambda x, a, b, c: a / (1 + ((x - c) / b) ** 2),
                 np.linspace(0, 10, 30), "log:0.1:10 log:0.1:5 0:10", (2, 0.7, 6.2), 0.1),
    define_curve("Rat42", lambda x, a, b, c: a / (1 + np.exp(b - c * x)),
                 [9, 14, 21, 28, 42, 57, 63, 70, 79], "10:300 0:10 log:0.005:1",
                 (72.5, 2.62, 0.067), 1.2, "loguniform:0.1:30"),
    define_curve("Gompertz", lambda x, a, b, c: a * np.exp(-b * np.exp(-c * x)),
                 np.arange(1, 13), "100:2000 log:0.5:50 log:0.03:3", (720, 12, 0.45), 30,
                 "loguniform:1:300"),
    define_curve("Chwirut2", lambda x, a, b, c: np.exp(-a * x) / (b + c * x),
                 np.linspace(0.5, 6, 24), "0:1 log:1e-3:0.1 log:1e-3:0.1",
                 (0.167, 0.0052, 0.012), 3.2),
    define_curve("DanWood", lambda x, a, b: a * x**b, [1.31, 1.47, 1.49, 1.57, 1.61, 1.68],
                 "log:0.01:10 0:10", (0.769, 3.86), 0.033, "loguniform:0.001:1"),
    define_curve("MGH09", lambda x, a, b, c, d: a * (x**2 + x * b) / (x**2 + x * c + d),
                 4 / np.array([1, 2, 4, 8, 16, 24, 32, 40, 48, 56, 64]), "0:1 0:2 0:2 0:2",
                 (0.193, 0.191, 0.123, 0.136), 0.0066),
    define_curve("Rat43", lambda x, a, b, c, d: a / (1 + np.exp(b - c * x)) ** (1 / d),
                 np.arange(1, 16), "100:1500 0:15 0.1:2 0.2:5", (700, 5.3, 0.76, 1.28), 28),
    define_curve("Michaelis-Menten", lambda x, a, b: a * x / (b + x),
                 [0.02, 0.06, 0.11, 0.22, 0.56, 1.1], "0:1000 log:0.001:10", (213, 0.064), 11,
                 "loguniform:1:100"),
    define_curve("Hill", lambda x, a, b, c: a / (1 + (b / x) ** c), np.geomspace(0.1, 30, 8),
                 "0:300 log:0.01:100 0.3:5", (100, 3, 1.4), 6),
    define_curve("Arrhenius", lambda x, a, b: a * np.exp(-b * (1 / x - 1 / 300)),
                 np.linspace(320, 400, 8), "log:1e-3:10 1000:9000", (0.1, 4500), 0.1),
    define_curve("Langmuir probe", lambda x, a, b, c: a * (np.exp((x - b) / c) - 1),
                 np.linspace(-30, 5, 20), "log:0.1:10 -15:10 3:30", (1, -4, 8), 0.08),
    define_curve("two exponentials", lambda x, a, b, c, d: a * np.exp(-b * x) + c * np.exp(-d * x),
                 np.linspace(0, 4, 24), "0:5 log:1:20 0:5 log:0.05:1", (1.5, 3, 1, 0.4), 0.03),
    define_curve("damped oscillator", lambda x, a, b, c: a * np.exp(-b * x) * np.cos(c * x),
                 np.linspace(0, 5, 40), "log:0.1:10 log:0.02:3 0.5:6", (2, 0.5, 3.1), 0.1),
    define_curve("Rosenbrock", lambda x, a, b: np.where(x, 10 * (b - a**2), a), [0, 1],
                 "-5:5 -5:25", (1, 1), 0.7),
    define_curve("Himmelblau", lambda x, a, b: np.where(x, a**2 + b, a + b**2), [0, 1],
                 "-6:6 -6:6", (3, 2), 0.5),
]
# fmt: on


def draw_random_case(family: str, dimension: int, index: int) -> CorpusCase:
    """Draw a model of `family`, whose outputs mix nonlinear features of the parameters."""
    generator = create_generator(index, family, dimension)
    mixing = generator.standard_normal((dimension, dimension + 6))
    rotation = np.linalg.qr(generator.standard_normal((dimension, dimension)))[0]
    truth, centre = generator.uniform(-1, 1, (2, dimension))
    is_first, priors = np.arange(dimension) == 0, ["-3:3"] * dimension

    def compute_features(points: FloatArray) -> FloatArray:
        rotated = points @ rotation
        match family:
            case "multimodal":
                return np.where(np.arange(dimension) < 2, (rotated - centre) ** 2, rotated)
            case "ridged":
                return np.where(is_first, 0.03 * rotated, rotated - 0.5 * rotated[:, :1] ** 2)
            case "heavy-tailed":
                return np.tanh(points)
            case "discontinuous":
                return rotated + 0.15 * (rotated[:, :1] > (truth @ rotation)[0] + 0.01)
            case "linear":
                return rotated
        return rotated + 0.5 * np.sin(points)

    return CorpusCase(
        f"{family} {dimension}.{index}",
        lambda points: compute_features(points) @ mixing,
        ["normal:0:2"] * dimension if family in ("linear", "heavy-tailed") else priors,
        truth.tolist(),
        0.3 if family == "heavy-tailed" else 0.1,
        "loguniform:0.01:10" if family == "heavy-tailed" else None,
        solver_std=0.04 if family == "noisy" else 0.0,
    )


_RANDOM_FAMILIES = (
    ("multimodal", 1), ("multimodal", 3), ("ridged", 4), ("heavy-tailed", 2),
    ("discontinuous", 2), ("noisy", 3), ("smooth", 8), ("linear", 20),
)  # fmt: skip
CASES = PUBLISHED + [draw_random_case(*row, index) for row in _RANDOM_FAMILIES for index in (0, 1)]
HALVES = {"tuning": CASES[::2], "held-out": CASES[1::2]}


def compute_reference(case: CorpusCase, draw_count: int = 60_000) -> FloatArray:
    """Return means, stds and the means' standard errors, shape (3, d), by importance sampling.

    Tempering supplies only the proposal, which mixes all of its stages to cover thin tails.
    """
    problem, generator = case.build_problem(is_exact=True), create_generator(0, "reference")
    prior, tempering = problem.prior, Tempering(0.3)
    evaluator = mcmc.FunctionEvaluator(lambda x: problem.likelihood(problem.evaluate_positions(x)))
    target = mcmc.TargetDensity(prior.compute_log_density, lambda rows: rows[:, 0], evaluator)
    stage, mixtures = tempering.create_stage(evaluator, prior.draw_samples(10_000, generator)), []
    while stage.temperature < 1:
        stage = tempering.advance_stage(stage, target, prior.is_flat, 1000, 8, generator)
        mixtures.append(fit_mixture(stage.positions, np.ones(len(stage.positions)), generator))
    proposal = combine_mixtures(combine_mixtures(*mixtures), combine_mixtures(*mixtures[-2:]))
    positions = proposal.draw_samples(draw_count, generator)
    positions = positions[np.isfinite(prior.compute_log_density(positions))]
    log_weights = [
        prior.compute_log_density(block)
        + problem.likelihood(problem.evaluate_positions(block))
        - proposal.compute_log_density(block)
        for block in np.array_split(positions, 40)
    ]
    weights, points = softmax(np.concatenate(log_weights)), prior.map_to_points(positions)
    squares = (points - weights @ points) ** 2
    return np.array([weights @ points, (weights @ squares) ** 0.5, (weights**2 @ squares) ** 0.5])


def load_reference(case: CorpusCase) -> FloatArray:
    """Return `compute_reference(case)`, cached in the temporary directory by this file's source."""
    digest = hashlib.sha256(inspect.getsource(sys.modules[__name__]).encode()).hexdigest()[:12]
    path = Path(tempfile.gettempdir(), f"calibration_corpus_{digest}", f"{case.name}.npy")
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        np.save(path, compute_reference(case))
    return np.load(path)
