"""Extends emulators of a few values to profiles and fields, through an output basis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, cast

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.emulator import Emulator, Prediction
from fabneso_plus.uq.core.lazy_rows import LazyRows
from fabneso_plus.uq.emulators import output_basis
from fabneso_plus.uq.emulators.output_basis import OutputBasis

# An output of up to this many values is emulated value by value.
_MAX_SEPARATE_VALUES = 4
# For kinds that fit one component at a time. Stationary processes fit the later groups.
FOUR_SINGLETON_GROUP_EDGES = (0, 1, 2, 3, 4, 8, 16, 64)


@dataclass(frozen=True)
class ComponentEmulator(Emulator):
    """Emulators of consecutive groups of an output's component scores."""

    components: OutputBasis
    groups: tuple[Emulator, ...]
    run_count: int

    def predict(self, points: FloatArray) -> Prediction:
        return self._expand_scores(len(points), [group.predict(points) for group in self.groups])

    def predict_mean(self, points: FloatArray) -> FloatArray:
        return self.components.reconstruct_values(self.predict_scores(points))

    def predict_scores(self, points: FloatArray) -> FloatArray:
        """Return the mean scores, shape (points, components)."""
        return _stack_columns(len(points), [group.predict_mean(points) for group in self.groups])

    def cross_validate(self) -> Prediction | None:
        scores = [held_out for group in self.groups if (held_out := group.cross_validate())]
        is_complete = len(scores) == len(self.groups)
        return self._expand_scores(self.run_count, scores) if is_complete else None

    def predict_variance_components(self, points: FloatArray) -> dict[str, FloatArray]:
        parts = [group.predict_variance_components(points) for group in self.groups]
        squares, names = self.components.basis**2, parts[0] if parts else ()
        return {name: np.hstack([part[name] for part in parts]) @ squares for name in names}

    def describe(self) -> dict[str, Any]:
        leading = self.groups[0].describe() if self.groups else {}
        return {"components": len(self.components.basis), **leading}

    def select_columns(self, columns: IntArray) -> ComponentEmulator:
        return replace(self, components=self.components.select_columns(columns))

    def _expand_scores(self, point_count: int, scores: list[Prediction]) -> Prediction:
        mean = _stack_columns(point_count, [group.mean for group in scores])
        variance = _stack_columns(point_count, [group.variance for group in scores])
        return self.components.expand_prediction(Prediction(mean, variance))


def _stack_columns(point_count: int, columns: list[FloatArray]) -> FloatArray:
    return np.hstack([np.empty((point_count, 0)), *columns])


def fit_output_basis(values: FloatArray, max_components: int) -> OutputBasis:
    """Return the identity basis for (runs, values) of few values, else principal components."""
    if values.shape[1] <= _MAX_SEPARATE_VALUES:
        return output_basis.fit_identity_basis(values)
    return output_basis.fit_grouped_components(values, max_components)[0]


def fit_component_emulator(
    values: FloatArray,
    fit_scores: Callable[[FloatArray], Emulator],
    group_edges: Sequence[int] = (0, 1, 2, 3, 5, 8, 16, 64),
) -> ComponentEmulator:
    """Reduce (runs, values) to scores, and fit the columns between consecutive edges together.

    The edges apply to each scale group, and the last one limits its number of components. Few
    values are always fitted one by one.
    """
    if values.shape[1] <= _MAX_SEPARATE_VALUES:
        components = output_basis.fit_identity_basis(values)
        counts, group_edges = [len(components.basis)], range(values.shape[1] + 1)
        all_scores = components.compute_scores(values)
    elif isinstance(lazy := cast(Any, values), LazyRows):
        components, all_scores, counts = output_basis.fit_blockwise_components(
            lazy, group_edges[-1]
        )
    else:
        components, counts = output_basis.fit_grouped_components(values, group_edges[-1])
        all_scores = components.compute_scores(values)
    by_scale = np.split(all_scores, np.cumsum(counts)[:-1], axis=1)
    blocks = [scores[:, start:stop] for scores in by_scale for start, stop in pairwise(group_edges)]
    groups = tuple(fit_scores(block) for block in blocks if block.size)
    return ComponentEmulator(components, groups, len(values))
