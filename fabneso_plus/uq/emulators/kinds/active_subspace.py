"""`emulator=active_subspace`: kernel dimension reduction, then a Gaussian process."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from fabneso_plus.uq.core.emulator import TrainingData
from fabneso_plus.uq.emulators.component_emulator import ComponentEmulator
from fabneso_plus.uq.emulators.subspace.ridge import fit_kernel_ridge, fit_ridges, validate_size
from fabneso_plus.uq.emulators.subspace.search import MAX_DIRECTIONS


def check_input_count(input_count: int) -> None:
    validate_size("active_subspace", input_count=input_count)


def check_request(run_count: int, context: Mapping[str, Any]) -> None:
    validate_size("active_subspace", run_count=run_count)


def fit(
    training: TrainingData,
    generator: np.random.Generator,
    *,
    dimension: Annotated[int | None, Field(ge=1, le=MAX_DIRECTIONS)] = None,
) -> ComponentEmulator:
    return fit_ridges(training, generator, dimension, fit_kernel_ridge)
