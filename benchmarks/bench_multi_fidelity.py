"""Multi-fidelity means and emulators.

The mean is that of x^5 on U(0, 1), with x^4 to x as coarse models that are each ten times cheaper,
a budget of 100 including the pilot, and 100 seeds. Monte Carlo's variance is exact; PyApprox's
figure is for the exact covariance and no pilot, and is not measured here. Emulators have nested
Latin hypercubes and 1,000 test points; errors are medians and coverages are means of five seeds,
with SMT's MFK on the same runs. The unrelated coarse model costs 0.1, and both emulators of that
row have a budget of 30 fine runs.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from benchmarks import fidelity_problems as problems
from benchmarks.harness import Row, call_peer, measure_time
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.emulators.surrogate import Surrogate, fit_surrogate
from fabneso_plus.uq.multi_fidelity.design import FidelityDesign, FidelityDesignProblem
from fabneso_plus.uq.multi_fidelity.emulation import fit_fidelity_surrogate
from fabneso_plus.uq.multi_fidelity.monte_carlo import MonteCarloProblem, MultilevelMonteCarlo
from fabneso_plus.uq.multi_fidelity.simulator import LevelRequest
from fabneso_plus.uq.sampling import designs
from testbed.peers import create_peer_environment

# Parameters were chosen on seeds below these, except the threshold for using a coarse fidelity.
SEEDS = range(100, 105)
NAMES = ("coarse", "fine")


def measure_mean(seeds: Sequence[int] = range(100, 200)) -> Iterator[Row]:
    estimates, costs = [], []
    for seed in seeds:
        simulator = problems.create_polynomial_ensemble()
        result = run_algorithm(MultilevelMonteCarlo(100, seed), MonteCarloProblem(simulator))
        estimates.append(result.estimates["y"])
        costs.append(simulator.run_counts @ simulator.costs)
    errors = np.array([estimate.mean for estimate in estimates]) - 1 / 6
    gain = (1 / 11 - 1 / 36) / 100 / np.mean(errors**2)
    coverage = np.mean(np.abs(errors) <= [estimate.half_width for estimate in estimates])
    ours = f"{gain:.0f}x, at a cost of at most {max(costs):.1f}"
    yield Row("Mean: variance below Monte Carlo's", "PyApprox: 21x", ours, "100x", gain >= 100)
    yield Row("Mean: coverage of 95% intervals", "", f"{coverage:.0%}", "90%", coverage >= 0.9)


def score_prediction(truth, mean, variance) -> tuple[float, float]:
    errors = truth - np.asarray(mean)
    is_covered = np.abs(errors) <= 1.96 * np.sqrt(np.maximum(variance, 0))
    return np.sqrt(np.mean(errors**2)) / truth.std(), is_covered.mean()


def summarise_scores(scores) -> tuple[float, float]:
    return np.median([score[0] for score in scores]), np.mean([score[1] for score in scores])


def build_nested_design(dimension: int, coarse_count: int, fine_count: int, seed: int):
    """Move the nearest point of a coarse Latin hypercube onto each point of a fine one."""
    generator = np.random.default_rng(seed)
    coarse, fine = (
        designs.sample_maximin(n, dimension, generator) for n in (coarse_count, fine_count)
    )
    for point in fine:
        coarse = np.delete(coarse, np.linalg.norm(coarse - point, axis=1).argmin(), axis=0)
    return np.vstack([coarse, fine]), fine, generator.random((1000, dimension))


def predict_from_runs(space, runs: Sequence[Runs], seed: int, test):
    return fit_fidelity_surrogate(space, NAMES, runs, seed).predict(test)["y"]


def measure_emulator(name: str, seeds: Sequence[int] = SEEDS) -> Iterator[Row]:
    coarse_model, model, dimension, *counts = problems.PAIRS[name]
    simulator = problems.create_fidelities([coarse_model, model], dimension, [0.1, 1])
    cases, scores, seconds = [], [], 0.0
    for seed in seeds:
        coarse, fine, test = build_nested_design(dimension, *counts, seed)
        runs = simulator.evaluate_levels([LevelRequest(0, coarse), LevelRequest(1, fine)])
        elapsed, prediction = measure_time(
            partial(predict_from_runs, simulator.space, runs, seed, test)
        )
        scores.append(score_prediction(model(test), *prediction))
        seconds += elapsed
        arrays = {"coarse_points": coarse, "coarse_values": coarse_model(coarse), "points": fine}
        arrays |= {"values": model(fine), "test": test}
        cases.append({key: array.tolist() for key, array in arrays.items()})
    replies = call_peer(create_peer_environment("smt", ["smt"]), "smt_cokriging.py", cases)
    peer_error, peer_coverage = summarise_scores(
        [
            score_prediction(model(np.array(case["test"])), reply["mean"], reply["variance"])
            for case, reply in zip(cases, replies, strict=True)
        ]
    )
    error, coverage = summarise_scores(scores)
    ratio = seconds / sum(reply["seconds"] for reply in replies)
    yield Row(
        f"{name}: error",
        f"SMT: {peer_error:.2%}",
        f"{error:.2%}",
        "at most SMT's",
        error <= peer_error,
    )
    yield Row(
        f"{name}: coverage", f"SMT: {peer_coverage:.0%}", f"{coverage:.0%}", "90%", coverage >= 0.9
    )
    yield Row(f"{name}: CPU time", "SMT: 1", f"{ratio:.2f}", "0.5", ratio <= 0.5)


def design_surrogate(simulator, max_cost: float, seed: int) -> Surrogate:
    space = simulator.space
    fit = partial(fit_fidelity_surrogate, space, NAMES, seed=seed)

    def sample_prior(count: int, generator: np.random.Generator):
        return space.map_from_unit_cube(designs.sample_sobol(count, space.dimension, generator))

    problem = FidelityDesignProblem(simulator, NAMES, fit, sample_prior)
    return run_algorithm(FidelityDesign(max_cost, seed), problem).surrogate


def measure_unrelated(name: str, seeds: Sequence[int] = SEEDS, budget: int = 30) -> Iterator[Row]:
    _, model, dimension, *_ = problems.PAIRS[name]
    scores, single_scores = [], []
    for seed in seeds:
        simulator = problems.create_fidelities(
            [problems.compute_unrelated, model], dimension, [0.1, 1]
        )
        generator = np.random.default_rng(seed)
        test, points = (
            generator.random((1000, dimension)),
            designs.sample_maximin(budget, dimension, generator),
        )
        surrogate = design_surrogate(simulator, budget, seed)
        scores.append(score_prediction(model(test), *surrogate.predict(test)["y"]))
        (runs,) = simulator.evaluate_levels([LevelRequest(1, points)])
        single = fit_surrogate(simulator.space, runs, "gp", seed)
        single_scores.append(score_prediction(model(test), *single.predict(test)["y"]))
    (error, coverage), (single_error, _) = map(summarise_scores, (scores, single_scores))
    yield Row(
        f"{name} with an unrelated coarse model",
        f"one fidelity: {single_error:.2%}",
        f"{error / single_error:.2f}x that error; coverage {coverage:.0%}",
        "1.3x; coverage 90%",
        error <= 1.3 * single_error and coverage >= 0.9,
    )


def measure() -> Iterator[Row]:
    yield from measure_mean()
    for name in problems.PAIRS:
        yield from measure_emulator(name)
    for name in ("Currin", "Park"):
        yield from measure_unrelated(name)
