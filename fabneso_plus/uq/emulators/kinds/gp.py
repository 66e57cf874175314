"""Stationary Gaussian processes, through principal components for profiles."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.emulator import Emulator, TrainingData
from fabneso_plus.uq.emulators import log_transform
from fabneso_plus.uq.emulators.registry import RunLimitError
from fabneso_plus.uq.gp.cross_fitting import cross_fit_process
from fabneso_plus.uq.gp.fitting import fit_gp
from fabneso_plus.uq.gp.hyperparameter_sampling import HyperparameterSampler

# A hard limit: the correlation matrix of this many runs takes 800 MB.
MAX_RUNS = 10_000


def check_request(run_count: int, context: Mapping[str, Any]) -> None:
    if run_count > MAX_RUNS:
        raise RunLimitError(
            f"A Gaussian process takes at most {MAX_RUNS:,} runs, not {run_count:,}: its memory "
            "use is quadratic in the run count."
        )


def fit(
    training: TrainingData,
    generator: np.random.Generator,
    *,
    kernel: Literal["auto", "matern32", "matern52", "squared_exponential"] = "auto",
    degree: Annotated[int, Field(ge=0, le=2)] = 1,
    lengths: Literal["optimised", "sampled"] = "optimised",
    scale: Literal["auto", "linear", "log"] = "auto",
) -> Emulator:
    def fit_scores(points: FloatArray, scores: FloatArray) -> Emulator:
        process = fit_gp(points, scores, generator, kernel=kernel, degree=degree)
        if lengths == "sampled":
            return HyperparameterSampler().sample_processes(process, degree, generator)
        return cross_fit_process(process, degree, generator)

    transform = None
    if scale == "auto":
        transform = log_transform.LogTransformSelector().select_transform(training, generator)
    elif scale == "log":
        if (signs := log_transform.find_constant_signs(training.values)) is None:
            raise MethodError(
                f"Output {training.name} changes sign or is 0 in some runs, so it has no "
                "logarithm. Use scale=auto."
            )
        transform = log_transform.LogTransform(np.ones(training.points.shape[1]), signs)
    return log_transform.fit_transformed_emulator(training, transform, fit_scores)
