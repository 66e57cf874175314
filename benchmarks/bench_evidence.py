"""The evidence from tmcmc_calibrate.

The prior is uniform on [-5, 5] and the likelihood normal with sd 0.2 in each parameter, so the
evidence is known. Errors are means over 40 seeds, with their standard errors. The original
algorithm, whose chains have unequal lengths, makes 5 moves for each of 1,000 samples. `particles`
0.4 runs its default waste-free tempering with 250 chains of 10 states, after a warm-up; ours has
250 chains. Since time can be traded for error, CPU time is also given times the mean square error.
"""

import math
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row, call_peer
from fabneso_plus.uq.calibration.likelihood import Likelihood
from fabneso_plus.uq.calibration.problem import CalibrationProblem
from fabneso_plus.uq.calibration.tmcmc import TransitionalMCMC
from fabneso_plus.uq.core.observations import Observations, ObservedOutput
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import FunctionSimulator
from fabneso_plus.uq.sampling.weights import ImportanceWeights, find_next_temperature
from testbed.peers import create_peer_environment

SEED_COUNT = 40
NOISE_STD = 0.2


def run_tmcmc(likelihood: Likelihood, dimension: int, seed: int) -> tuple[float, int]:
    space = ParameterSpace.parse(**{f"x{index}": "-5:5" for index in range(dimension)})
    simulator = FunctionSimulator(space, lambda points, _: {"y": points})
    problem, algorithm = CalibrationProblem(simulator, likelihood), TransitionalMCMC(seed)
    state = algorithm.create_state(problem)
    while state.stage.temperature < 1:
        state = algorithm.advance_state(problem, state)
    return state.stage.log_evidence, simulator.run_count


def run_original_tmcmc(likelihood: Likelihood, dimension: int, seed: int) -> float:
    """Ching and Chen (2007): a start that is resampled k times gives one chain of k samples."""
    generator = create_generator(seed, "original")
    points, temperature, log_evidence = generator.uniform(-5, 5, (1000, dimension)), 0.0, 0.0
    while temperature < 1:
        log_values, previous = likelihood(points), temperature
        temperature = find_next_temperature(log_values, temperature, 0.5)
        weights = ImportanceWeights((temperature - previous) * log_values)
        log_evidence += weights.log_mean
        covariance = np.cov(points.T, aweights=weights.normalised) * 2.38**2 / dimension
        factor, samples = np.linalg.cholesky(covariance), []
        lengths = generator.multinomial(len(points), weights.normalised)
        while (is_active := lengths > 0).any():
            points, log_values, lengths = (
                points[is_active],
                log_values[is_active],
                lengths[is_active] - 1,
            )
            for _ in range(5):
                proposals = points + generator.standard_normal(points.shape) @ factor.T
                proposed = np.where(
                    np.abs(proposals).max(axis=1) < 5, likelihood(proposals), -np.inf
                )
                accept = temperature * (proposed - log_values) > -generator.exponential(
                    size=len(proposed)
                )
                points[accept], log_values[accept] = proposals[accept], proposed[accept]
            samples.append(points.copy())
        points = np.vstack(samples)
    return log_evidence


def format_bias(errors: np.ndarray) -> str:
    return f"{errors.mean():+.3f} ({errors.std(ddof=1) / math.sqrt(len(errors)):.3f})"


def measure() -> Iterator[Row]:
    python = create_peer_environment("particles", ["particles==0.4"])
    for dimension in (2, 6, 10):
        likelihood = Likelihood(Observations((ObservedOutput("y", np.ones(dimension), NOISE_STD),)))
        exact, name = -dimension * math.log(10), f"{dimension} parameters"
        seeds, start = range(SEED_COUNT), time.process_time()
        estimates, runs = np.transpose([run_tmcmc(likelihood, dimension, seed) for seed in seeds])
        seconds, errors = (time.process_time() - start) / SEED_COUNT, estimates - exact
        original_errors = (
            np.array([run_original_tmcmc(likelihood, dimension, seed) for seed in seeds]) - exact
        )
        peer = call_peer(python, "particles_evidence.py", [dimension, SEED_COUNT, NOISE_STD])
        peer_errors = np.array(peer["log_evidences"]) - exact
        yield Row(
            f"{name}: error of the log evidence",
            f"original {format_bias(original_errors)}; particles {format_bias(peer_errors)}",
            format_bias(errors),
            "within 2.5 standard errors of 0",
            bool(abs(errors.mean()) < 2.5 * errors.std(ddof=1) / math.sqrt(SEED_COUNT)),
        )
        yield Row(
            f"{name}: CPU time and runs",
            f"particles {peer['seconds']:.3f} s, {peer['runs']:,.0f}",
            f"{seconds:.3f} s, {runs.mean():,.0f}",
            "half the runs",
            bool(2 * runs.mean() <= peer["runs"]),
        )
        costs = peer["seconds"] * np.mean(peer_errors**2), seconds * np.mean(errors**2)
        yield Row(
            f"{name}: CPU time times mean square error",
            f"particles {1e3 * costs[0]:.2f} ms",
            f"{1e3 * costs[1]:.2f} ms",
            "half",
            bool(2 * costs[1] <= costs[0]),
        )
