"""The ensemble smoother on 100 unknowns.

The prior is a Gaussian field on 100 cells with covariance exp(-distance / 0.1). The linear problem
observes 20 block means with noise 0.1; the Darcy problem observes 9 pressures with noise 0.01. The
error is that of the posterior mean, as a root mean square in posterior standard deviations, and
the spread is the mean ratio of standard deviations; both are averaged over 10 seeds. The reference
is exact for the linear problem, and from MCMC for Darcy. The peer is iterative_ensemble_smoother's
ES-MDA in four steps with 400 runs, in whichever of its two settings has the lower error. Ours has
200 runs and its defaults, which were chosen on the smooth truth and not on the truths drawn from
the prior. Its error includes 0.016 from taking the mean of 4,000 samples.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, call_peer
from testbed.field_problems import MODELS, FieldProblem
from testbed.peers import create_peer_environment
from testbed.smoother import compute_errors, run_smoother

SEED_COUNT = 10
TARGETS = {"linear": 0.24, "darcy": 0.30}


def measure() -> Iterator[Row]:
    python = create_peer_environment("esmda", ["iterative_ensemble_smoother"])
    for model, truth_seed in itertools.product(MODELS, range(3)):
        problem = FieldProblem.create(model, truth_seed)
        reference = problem.compute_reference()
        request = [str(Path(__file__).parent.parent), model, truth_seed, 400, SEED_COUNT]
        peers = {
            setting: np.mean([compute_errors(*np.array(pair), reference) for pair in moments], 0)
            for setting, moments in call_peer(python, "esmda_smoother.py", request).items()
        }
        setting = min(peers, key=lambda key: peers[key][0])
        samples = (run_smoother(problem, 200, seed)[1] for seed in range(SEED_COUNT))
        error, spread = np.mean(
            [compute_errors(x.mean(0), x.std(0), reference) for x in samples], 0
        )
        truth = f"prior draw {truth_seed}" if truth_seed else "smooth truth"
        yield Row(
            f"{model}, {truth}: error, spread",
            f"{peers[setting][0]:.2f}, {peers[setting][1]:.2f} ({setting})",
            f"{error:.3f}, {spread:.2f}",
            f"{TARGETS[model]:.2f}, 0.9 to 1.1",
            error <= TARGETS[model] and abs(spread - 1) <= 0.1,
        )
