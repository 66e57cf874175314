"""Posterior means and stds from iterative_ensemble_smoother's ES-MDA, in four steps."""

import json
import sys

import numpy as np
from iterative_ensemble_smoother import ESMDA, AdaptiveESMDA

root, model, truth_seed, run_count, seed_count = json.load(sys.stdin)
sys.path.insert(0, root)

from testbed.field_problems import FACTOR, FieldProblem  # noqa: E402

problem = FieldProblem.create(model, truth_seed)


def run_esmda(smoother_type, seed):
    generator = np.random.default_rng(seed)
    variances = np.full(len(problem.data), problem.noise_std**2)
    smoother = smoother_type(variances, problem.data, alpha=4, seed=generator)
    members = FACTOR @ generator.standard_normal((len(FACTOR), run_count // 4))
    options = {"n_jobs": 1} if smoother_type is AdaptiveESMDA else {}
    for _ in range(smoother.num_assimilations()):
        smoother.prepare_assimilation(Y=problem.simulate(members.T).T)
        members = smoother.assimilate_batch(X=members, **options)
    return members.mean(axis=1).tolist(), members.std(axis=1, ddof=1).tolist()


types = {"no localisation": ESMDA, "adaptive localisation": AdaptiveESMDA}
print(json.dumps({k: [run_esmda(v, seed) for seed in range(seed_count)] for k, v in types.items()}))
