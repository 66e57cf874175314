"""`emulator=deep_gp`: layers of Gaussian processes, for outputs with cliffs and plateaus."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from fabneso_plus.errors import InputError
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.emulator import Emulator, TrainingData
from fabneso_plus.uq.emulators.component_emulator import (
    FOUR_SINGLETON_GROUP_EDGES,
    ComponentEmulator,
    fit_component_emulator,
)
from fabneso_plus.uq.emulators.deep.process import DeepProcessFitter
from fabneso_plus.uq.gp.fitting import fit_gp

MAX_RUNS = 1000


def check_request(run_count: int, context: Mapping[str, Any]) -> None:
    if run_count > MAX_RUNS:
        raise InputError(
            f"emulator=deep_gp takes at most {MAX_RUNS:,} runs, not {run_count:,}: its time grows "
            "with their cube. Lower n=, or use emulator=treed_gp."
        )


def fit(
    training: TrainingData,
    generator: np.random.Generator,
    *,
    layers: Annotated[int, Field(ge=2, le=4)] = 2,
) -> ComponentEmulator:
    points = training.points
    check_request(len(points), training.context)

    def fit_scores(scores: FloatArray) -> Emulator:
        if scores.shape[1] > 1:
            return fit_gp(points, scores, generator)
        is_adaptive = training.context.get("is_adaptive", False)
        return DeepProcessFitter(layers, is_adaptive).fit_process(points, scores[:, 0], generator)

    return fit_component_emulator(training.values, fit_scores, FOUR_SINGLETON_GROUP_EDGES)
