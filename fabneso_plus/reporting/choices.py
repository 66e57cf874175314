"""Showing `choice:` parameters by their values, where points hold their indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fabneso_plus.reporting.task_report import Table
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace


def label_choice_axis(axis: Any, choices: Sequence[str | float] | None) -> None:
    """Label a Matplotlib axis of indices with the choices, if there are any."""
    if choices:
        axis.set_ticks(range(len(choices)), [str(choice) for choice in choices])


def compute_choice_probabilities(
    space: ParameterSpace, samples: FloatArray, weights: FloatArray | None = None
) -> dict[str, dict[str, float]]:
    """Return each choice's frequency among (samples, parameters), by parameter and value."""
    probabilities = {}
    for column, choices in space.choices.items():
        counts = np.bincount(samples[:, column].round().astype(int), weights, len(choices))
        frequencies = (counts / counts.sum()).tolist()
        probabilities[space.names[column]] = dict(zip(map(str, choices), frequencies, strict=True))
    return probabilities


def build_choice_tables(probabilities: dict[str, dict[str, float]]) -> list[Table]:
    rows = [(name, *item) for name, values in probabilities.items() for item in values.items()]
    return (
        [Table("Choices", ("parameter", "value", "probability"), rows, bars=(2,))] if rows else []
    )
