"""The data that a filter's files, figures and messages are made from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.filtering.base import Filter, FilterResult
from fabneso_plus.uq.filtering.estimates import PARAMETER_STATISTICS
from fabneso_plus.uq.filtering.model import StateSpaceModel


class Layout(Protocol):
    @property
    def fields(self) -> tuple[str, ...]: ...
    @property
    def points(self) -> FloatArray: ...
    def format_label(self, index: int) -> str: ...


@dataclass(frozen=True)
class FilterRun:
    """A finished filter. `observations` start at step 1; `truth` and `usage` start at step 0.

    `true_parameters` is None unless the data are simulated.
    """

    name: str
    default_name: str
    algorithm: Filter[Any]
    model: StateSpaceModel
    layout: Layout
    observation_name: str
    observations: FloatArray
    truth: FloatArray | None
    result: FilterResult
    usage: Mapping[str, IntArray]
    true_parameters: Mapping[str, float] | None
    max_failure_logs: int

    @property
    def parameters(self) -> dict[str, dict[str, FloatArray]]:
        """Each statistic of each estimated parameter, by step."""
        arrays = self.result.history.parameters.transpose(1, 2, 0)
        pairs = zip(self.model.space.names, arrays, strict=True)
        return {name: dict(zip(PARAMETER_STATISTICS, rows, strict=True)) for name, rows in pairs}
