"""Bayesian optimisation.

Runs until a feasible one is within 1% of the minimum, on problems on which no default was tuned.
Ours uses 20 seeds and batches of 4. The peer is EGObox with its defaults, one run a round, on 10
seeds. Runs and rounds are medians over the seeds that succeed within the budget.
"""

from collections.abc import Iterator

import egobox
import numpy as np

from benchmarks.harness import Row
from fabneso_plus.uq.bayesian_optimization.optimiser import BayesianOptimisation
from fabneso_plus.uq.core.simulator import Runs
from testbed.optimisation_problems import HELD_OUT_PROBLEMS, Objective, count_runs_to_minimum
from testbed.reliability_problems import build_response_problem

SEED_COUNT, PEER_SEED_COUNT = 20, 10
MIN_SUCCESSES = {"Hartmann6": 17, "Gramacy": 19}


def run_ours(problem: Objective, seed: int) -> tuple[int, int] | None:
    """Return the runs and rounds up to the end of the first batch that succeeds."""
    responses, _ = build_response_problem(problem.space, problem.function)
    algorithm = BayesianOptimisation(seed, problem.budget, 4)
    state = algorithm.create_state(responses)
    while not count_runs_to_minimum(problem, state.runs):
        if algorithm.is_finished(state):
            return None
        state = algorithm.advance_state(responses, state)
    return len(state.runs), len(state.run_counts)


def run_egobox(problem: Objective, seed: int) -> tuple[int, int] | None:
    batches = []

    def evaluate_points(points):
        batches.append(points)
        return np.reshape(problem.function(points), (len(points), -1))

    bounds = problem.space.bounds
    constraint_count = np.size(problem.function(bounds[:1])) - 1
    target = problem.minimum + 0.01 * abs(problem.minimum)
    optimiser = egobox.Egor(bounds.T.tolist(), n_cstr=constraint_count, target=target)
    optimiser.minimize(
        evaluate_points, max_iters=problem.budget - max(problem.space.dimension + 1, 5), seed=seed
    )
    points = np.vstack(batches)[: problem.budget]
    count = count_runs_to_minimum(problem, Runs(points, {}, np.ones(len(points), dtype=bool)))
    return count and (count, max(count - len(batches[0]), 0) + 1)


def measure() -> Iterator[Row]:
    for name, problem in HELD_OUT_PROBLEMS.items():
        ours = [result for seed in range(SEED_COUNT) if (result := run_ours(problem, seed))]
        peer = [result for seed in range(PEER_SEED_COUNT) if (result := run_egobox(problem, seed))]
        (runs, rounds), (peer_runs, peer_rounds) = np.median(ours, axis=0), np.median(peer, axis=0)
        is_efficient = runs <= 1.3 * peer_runs and rounds <= peer_rounds / 3
        yield Row(
            f"{name}, budget {problem.budget}",
            f"{len(peer)} of {PEER_SEED_COUNT}; {peer_runs:g} runs, {peer_rounds:g} rounds",
            f"{len(ours)} of {SEED_COUNT}; {runs:g} runs, {rounds:g} rounds",
            f"{MIN_SUCCESSES[name]} of 20"
            if name in MIN_SUCCESSES
            else "a third of the rounds, 1.3x the runs",
            len(ours) >= MIN_SUCCESSES[name] if name in MIN_SUCCESSES else is_efficient,
        )
