"""Calibration: the verdict on held-out problems.

The held-out half of benchmarks/calibration_corpus.py: 18 problems of 1 to 20 parameters, with
every method at its defaults. A result is wrong if a mean is off by 0.3 standard deviations or a
standard deviation by 25%, and sound if its command would exit with status 0. ABC omits
the problems with inferred noise. VBMC runs three problems, for its CPU time. Simulation-based
calibration draws 30 truths from the prior of a saturation curve, and data from each, and tests that
the truths' ranks in the posteriors are uniform.
"""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats import kstest

from benchmarks.calibration_corpus import (
    HALVES,
    CorpusCase,
    define_curve,
    load_reference,
    simulate_saturation,
)
from benchmarks.harness import Row
from fabneso_plus.errors import MethodError
from fabneso_plus.uq.calibration.abc import AbcProblem, SubsetABC
from fabneso_plus.uq.calibration.active_learning import ActiveLearningCalibration
from fabneso_plus.uq.calibration.distances import EuclideanDistance
from fabneso_plus.uq.calibration.gp_refinement import GPRefinement
from fabneso_plus.uq.calibration.laplace import LaplaceApproximation
from fabneso_plus.uq.calibration.posterior import Posterior
from fabneso_plus.uq.calibration.problem import CalibrationProblem
from fabneso_plus.uq.calibration.tmcmc import TransitionalMCMC
from fabneso_plus.uq.calibration.vbmc import Vbmc
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.random_streams import create_generator

# For each method: its seeds, the stride through the problems, and the target for right and sound.
PLANS = {
    "gp": ((1,), 1, 0.95),
    "tmcmc": ((1, 2), 1, 0.95),
    "abc": ((1,), 1, 0.85),
    "laplace": ((1, 2), 1, None),
    "vbmc": ((1,), 6, None),
}


class Trial(NamedTuple):
    """The worst errors of a mean and of a std, in standard deviations, and the failed checks."""

    case: str
    mean_error: float
    std_error: float
    error_codes: list[str]
    run_count: int
    cpu_seconds: float

    @property
    def is_right(self) -> bool:
        return self.mean_error <= 0.3 and self.std_error <= 0.25


def run_method(method: str, problem: CalibrationProblem, seed: int) -> Posterior:
    """Run `<method>_calibrate` with the defaults of its task."""
    dimension, observations = problem.prior.dimension, problem.likelihood.observations
    match method:
        case "gp":
            budget = 200 + 50 * dimension
            return run_algorithm(ActiveLearningCalibration(GPRefinement(), budget, seed), problem)
        case "vbmc":
            return run_algorithm(Vbmc(200 + 50 * dimension, seed), problem)
        case "laplace":
            budget = 1000 * dimension + 7 * LaplaceApproximation(0).count_min_points(dimension)
            return run_algorithm(LaplaceApproximation(budget, seed), problem)
        case "tmcmc":
            return run_algorithm(TransitionalMCMC(seed), problem)
    distance = EuclideanDistance(observations)
    abc = AbcProblem(problem.simulator, observations, distance, 1, problem.is_stochastic)
    return run_algorithm(SubsetABC(seed), abc)


def run_trial(method: str, case: CorpusCase, seed: int) -> Trial:
    problem, (means, stds, _) = case.build_problem(seed), load_reference(case)
    start, errors = time.process_time(), [math.inf, math.inf]
    try:
        posterior = run_method(method, problem, seed)
    except MethodError as error:
        codes = [type(error).__name__]
    else:
        scores = (posterior.stack_samples(problem.prior.space.names) - means) / stds
        errors = [np.abs(scores.mean(axis=0)).max(), np.abs(scores.std(axis=0) - 1).max()]
        codes = [check.code for check in posterior.diagnostics if check.is_error]
        codes += [] if posterior.fits_data else ["fit"]
    run_count, seconds = vars(problem.simulator)["run_count"], time.process_time() - start
    return Trial(case.name, errors[0], errors[1], codes, run_count, seconds)


def compute_truth_ranks(method: str, count: int = 30) -> FloatArray:
    """Return the fraction of each posterior below its truth, shape (count, 2)."""
    generator, ranks = create_generator(0, "truths"), []
    for index in range(count):
        truth = [generator.uniform(1, 10), np.exp(generator.uniform(np.log(0.1), np.log(3)))]
        case = define_curve(
            f"truth {index}", simulate_saturation, [1, 2, 3, 5], "1:10 log:0.1:3", truth, 0.2
        )
        posterior = run_method(method, case.build_problem(), index)
        ranks.append((posterior.stack_samples(["p0", "p1"]) < truth).mean(axis=0))
    return np.array(ranks)


def measure() -> Iterator[Row]:
    for method, (seeds, stride, target) in PLANS.items():
        cases = [c for c in HALVES["held-out"][::stride] if method != "abc" or not c.noise_prior]
        trials = [run_trial(method, case, seed) for case in cases for seed in seeds]
        print(*trials, sep="\n", flush=True)
        task, total = f"`{method}_calibrate`", len(trials)
        verdicts = [trial.is_right for trial in trials if not trial.error_codes]
        wrong, right = verdicts.count(False), sum(map(bool, verdicts))
        yield Row(f"{task}: wrong but sound", "", f"{wrong} of {total}", "1%", wrong <= total / 100)
        runs = np.median([trial.run_count for trial in trials])
        yield Row(
            f"{task}: right and sound",
            "",
            f"{right} of {total}, in a median of {runs:,.0f} runs",
            f"{target:.0%}" if target else "none",
            right >= (target or 0) * total,
        )
    for method in ("laplace", "tmcmc", "gp"):
        p_value = min(kstest(ranks, "uniform").pvalue for ranks in compute_truth_ranks(method).T)
        title = f"`{method}_calibrate`: min p-value of uniform ranks"
        yield Row(title, "", f"{p_value:.2f}", "above 0.01", bool(p_value > 0.01))
