"""Filters on Lorenz-63 and Lorenz-96

The experiments and tunings that DAPPER 1.7.1 lists; its scores are quoted, not rerun. A score is
the error of the mean, averaged over 1,000 steps less a burn-in, and here over three truths. The
second figure is with no tuning given, at the same number of members. 3D-Var's listed background is
a share of the truth's covariance, and `4dvar` with a window of one step is DAPPER's iEnKS.
"""

import numpy as np

from benchmarks.filter_problems import build_lorenz63, build_lorenz96, run_filter, simulate_data
from benchmarks.harness import Row
from fabneso_plus.uq.filtering.covariances import DenseCovariance
from fabneso_plus.uq.filtering.diagnostics import compute_rmse
from fabneso_plus.workflows.assimilation.assimilation import list_filter_fields

SEEDS, STEP_COUNT = (11, 12, 13), 1000


def build_regularised_case(member_count, dimension, factor, resample_below):
    jitter = factor * member_count ** (-1 / (dimension + 4))
    return "bootstrap", member_count, {"jitter": jitter, "resample_below": resample_below}


# By experiment: the model, the steps of burn-in, and each listed score with its filter and tuning.
EXPERIMENTS = {
    "Lorenz-63": (
        build_lorenz63(),
        64,
        [
            (1.04, "3dvar", 1, {"background": 0.1}),
            (0.92, "extended_kalman", 1, {"inflation": 180 ** (0.25 / 2)}),
            (0.80, "enkf", 3, {"inflation": 1.3}),
            (0.60, "enkf", 10, {"inflation": 1.02}),
            (0.31, "4dvar", 10, {"inflation": 1.02, "window": 1}),
            (0.38, *build_regularised_case(100, 3, 2.4, 0.3)),
            (0.28, *build_regularised_case(800, 3, 0.9, 0.2)),
            (0.27, *build_regularised_case(4000, 3, 0.7, 0.05)),
        ],
    ),
    "Lorenz-96": (
        build_lorenz96(),
        400,
        [
            (0.41, "3dvar", 1, {"background": 0.02}),
            (0.24, "extended_kalman", 1, {"inflation": 10 ** (0.05 / 2)}),
            (0.18, "enkf", 24, {"inflation": 1.013}),
            (0.22, "letkf", 7, {"inflation": 1.04, "radius": 1.82 * 4}),
            (0.26, *build_regularised_case(3000, 40, 0.7, 0.5)),
        ],
    ),
    "Lorenz-96, every 12th step": (
        build_lorenz96(12),
        34,
        [(0.46, "4dvar", 25, {"inflation": 1.2, "window": 1})],
    ),
}


def compute_score(name, model, member_count, tuning, twins, burn_in):
    scores = []
    for seed, (truth, rows) in zip(SEEDS, twins, strict=True):
        arguments = dict(tuning)
        if "background" in tuning:
            arguments["background"] = DenseCovariance(tuning["background"] * np.cov(truth.T))
        means = run_filter(name, model, rows, member_count, seed=seed, **arguments).mean
        scores.append(compute_rmse(means, truth)[burn_in:].mean())
    return np.mean(scores)


def measure():
    for title, (model, burn_in, cases) in EXPERIMENTS.items():
        twins = [simulate_data(model, STEP_COUNT, seed) for seed in SEEDS]
        for listed, name, member_count, tuning in cases:
            tuned, untuned = (
                compute_score(name, model, member_count, t, twins, burn_in) for t in (tuning, {})
            )
            yield Row(
                f"{title}, `{name}`"
                + f", {member_count} members" * ("member_count" in list_filter_fields(name)),
                f"DAPPER: {listed:.2f}",
                f"{tuned:.3f}; untuned {untuned:.3f}",
                "within 10%",
                tuned <= 1.1 * listed,
            )
