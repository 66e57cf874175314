"""Sequential design

Section 6.5 of the AQUIFER report, from 20 starts: 50 runs (10, then batches of 8) with a deep GP,
against Latin hypercubes of 100 runs with the better of a GP and a deep GP. Lorenz's Nusselt number
(beta = 8/3) is interpolated from a 150 x 150 grid. The error is relative to the output's standard
deviation. "Locating" is the mean negative log probability given to the true map of where the
gradient is over three times its typical size; a perfect map scores 0.001. The true gradient is
exact on the plateau, and a difference over 0.02 on the Lorenz surface, which is rough. Each figure
is a median, with the worst start. The plateau changes along one direction only, so every criterion
puts about 20 runs on its step and all locate it about equally well.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.special import erf

from benchmarks.harness import Row
from config_files.lorenz_nusselt.model import simulate
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import FunctionSimulator
from fabneso_plus.uq.design.criteria import BatchSelector
from fabneso_plus.uq.design.sequential import DesignProblem, SequentialDesign
from fabneso_plus.uq.design.transitions import (
    DEFAULT_SHARPNESS,
    compute_typical_norm,
    predict_transition_probability,
)
from fabneso_plus.uq.emulators.surrogate import Surrogate, fit_surrogate
from fabneso_plus.uq.sampling import designs

type Surface = Callable[[FloatArray], FloatArray]

SQUARE = ParameterSpace.parse(a="0:1", b="0:1")
TEST_POINTS = designs.sample_sobol(2048, 2, np.random.default_rng(0))
SEEDS = range(100, 120)
CRITERIA = ("alc", "mice", "gradient")


def plateau(points: FloatArray) -> FloatArray:
    return erf(-4 - 6 * (2 * points - 1).sum(axis=1))


def build_lorenz_surface() -> Surface:
    axis = np.linspace(0, 1, 150)
    rayleigh, prandtl = 0.1 + 100 * designs.build_tensor_product([axis, axis]).T
    values = simulate(rayleigh, prandtl, 8 / 3, 20_000)["nusselt"]
    return RegularGridInterpolator((axis, axis), values.reshape(150, 150))


def run_sequential_design(simulator: FunctionSimulator, criterion: str, seed: int) -> Surrogate:
    points = designs.sample_maximin(10, 2, create_generator(seed, "design"))
    problem = DesignProblem(
        simulator,
        simulator.evaluate_points(points),
        lambda runs: fit_surrogate(SQUARE, runs, "deep_gp", seed, context={"is_adaptive": True}),
        lambda runs, _: runs,
        lambda count, generator: designs.sample_sobol(count, 2, generator),
    )
    algorithm = SequentialDesign(seed, BatchSelector(criterion), initial_runs=10, max_runs=50)
    return run_algorithm(algorithm, problem).state.surrogate


def compute_error(surface: Surface, surrogate: Surrogate) -> float:
    truth = surface(TEST_POINTS)
    return np.sqrt(np.mean((surrogate.predict_mean(TEST_POINTS)["y"] - truth) ** 2)) / truth.std()


def compute_transition_log_loss(surface: Surface, surrogate: Surrogate) -> float:
    steps = (1e-5 if surface is plateau else 0.01) * np.eye(2)
    ends = [(np.clip(TEST_POINTS + h, 0, 1), np.clip(TEST_POINTS - h, 0, 1)) for h in steps]
    norms = np.hypot(*((surface(b) - surface(a)) / (b - a).sum(axis=1) for b, a in ends))
    inside = np.clip(predict_transition_probability(surrogate, "y", TEST_POINTS), 1e-3, 1 - 1e-3)
    return -np.mean(
        np.log(
            np.where(norms > DEFAULT_SHARPNESS * compute_typical_norm(norms), inside, 1 - inside)
        )
    )


def format_scores(values: FloatArray) -> str:
    return f"{np.median(values):.2g} ({max(values):.2g})"


def compare_designs(name: str, surface: Surface) -> Iterator[Row]:
    simulator = FunctionSimulator(SQUARE, lambda points, _: {"y": surface(points)})
    hypercubes = [
        simulator.evaluate_points(designs.sample_latin_hypercube(100, 2, create_generator(seed)))
        for seed in SEEDS
    ]
    baselines = {
        kind: [compute_error(surface, fit_surrogate(SQUARE, runs, kind, 0)) for runs in hypercubes]
        for kind in ("gp", "deep_gp")
    }
    peer = "hypercube of 100: " + ", ".join(
        f"{k} {format_scores(values)}" for k, values in baselines.items()
    )
    scores = {}
    for criterion in CRITERIA:
        fits = (run_sequential_design(simulator, criterion, seed) for seed in SEEDS)
        errors, scores[criterion] = np.transpose(
            [(compute_error(surface, f), compute_transition_log_loss(surface, f)) for f in fits]
        )
        if criterion == "alc":
            is_met = np.median(errors) <= min(map(np.median, baselines.values()))
            yield Row(
                f"{name}: error, 50 runs by ALC", peer, format_scores(errors), "no worse", is_met
            )
    gradient_scores = scores.pop("gradient")
    peer = ", ".join(
        f"{criterion.upper()} {format_scores(values)}" for criterion, values in scores.items()
    )
    is_met = np.median(gradient_scores) < min(map(np.median, scores.values()))
    yield Row(
        f"{name}: locating, gradient criterion",
        peer,
        format_scores(gradient_scores),
        "better than both",
        is_met,
    )


def measure() -> Iterator[Row]:
    yield from compare_designs("plateau", plateau)
    yield from compare_designs("Lorenz", build_lorenz_surface())
