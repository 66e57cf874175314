"""Probabilities of rare events.

Problems on which no default was tuned, 20 seeds each, with the budget of the target. "Right" is
within 5% of the reference, and runs and rounds are medians. The peer is OpenTURNS's active
learning on 5 seeds: 12 first points over [-5, 5] in normal space, a Matern 5/2 process, subset
sampling, and one run a round by the U criterion, until U is 2 or for at most 60 rounds.
"""

from collections.abc import Iterator

import numpy as np
import openturns as ot
import openturns.experimental as experimental

from benchmarks.harness import Row
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.reliability.active_learning import ReliabilityAnalysis
from fabneso_plus.uq.reliability.event import map_normals_to_points
from testbed.reliability_problems import HELD_OUT_PROBLEMS, LimitState, build_response_problem

SEED_COUNT, PEER_SEED_COUNT = 20, 5
# Each problem's budget, and the best published result.
TARGETS = {
    "four-branch, k=7": (52, "65 runs"),
    "oscillator": (24, "45 runs"),
    "rare oscillator": (34, "67 runs"),
    "RP111": (120, "none"),
    "RP107": (200, "none"),
}


def run_ours(problem: LimitState, budget: int, seed: int) -> tuple[float, ...]:
    """Return whether it is right, covered and sound, and its runs and rounds."""
    responses, simulator = build_response_problem(problem.space, problem.function)
    result = run_algorithm(ReliabilityAnalysis(seed, ((0,),), budget, 6), responses)
    ratio, lower, upper = np.array(result.estimate[:3]) / problem.probability
    is_sound = not any(diagnostic.is_error for diagnostic in result.diagnostics)
    return (
        abs(ratio - 1) <= 0.05,
        lower <= 1 <= upper,
        is_sound,
        simulator.run_count,
        simulator.round_count,
    )


def run_openturns(problem: LimitState, seed: int) -> tuple[bool, int]:
    ot.Log.Show(ot.Log.NONE)
    ot.RandomGenerator.SetSeed(seed)
    dimension = problem.space.dimension
    prior = ot.Normal(dimension)
    function = ot.PythonFunction(
        dimension,
        1,
        func_sample=lambda x: problem.function(map_normals_to_points(problem.space, np.array(x)))[
            :, None
        ],
    )
    design = ot.LHSExperiment(ot.JointDistribution([ot.Uniform(-5, 5)] * dimension), 12).generate()
    kernel, basis = (
        ot.MaternModel([1.0] * dimension, 2.5),
        ot.ConstantBasisFactory(dimension).build(),
    )
    fitter = ot.GaussianProcessFitter(design, function(design), kernel, basis)
    event = ot.ThresholdEvent(
        ot.CompositeRandomVector(function, ot.RandomVector(prior)), ot.Less(), 0.0
    )
    sampler = ot.SubsetSampling(event)
    sampler.setMaximumOuterSampling(1)
    sampler.setBlockSize(2000)
    algorithm = experimental.ActiveLearningReliabilityAlgorithm(
        fitter, sampler, experimental.ActiveLearningUFunction(0.0, 2.0)
    )
    algorithm.setMaximumIterations(60)
    algorithm.setConvergenceCriterion(algorithm.ACTIVE_LEARNING)
    algorithm.run()
    result = algorithm.getResult()
    ratio = result.getProbabilityEstimate() / problem.probability
    return abs(ratio - 1) <= 0.05, len(design) + result.getFunctionCallNumber()


def measure() -> Iterator[Row]:
    for name, problem in HELD_OUT_PROBLEMS.items():
        budget, published = TARGETS[name]
        ours = np.array([run_ours(problem, budget, seed) for seed in range(SEED_COUNT)])
        peer = np.array([run_openturns(problem, seed) for seed in range(PEER_SEED_COUNT)])
        (right, covered, sound), (runs, rounds) = (
            ours[:, :3].sum(axis=0),
            np.median(ours[:, 3:], axis=0),
        )
        yield Row(
            f"{name} ({problem.probability:.2g})",
            f"right in {peer[:, 0].sum()} of {PEER_SEED_COUNT}, {np.median(peer[:, 1]):.0f} runs; "
            f"published: {published}",
            f"right in {right}, covered in {covered}, sound in {sound}; {runs:.0f} runs, "
            f"{rounds:.0f} rounds",
            f"19 right and 18 covered, within {budget} runs",
            right >= 19 and covered >= 18,
        )
