"""The layout of a state: one or more fields at the same points, concatenated."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path

import numpy as np

from fabneso_plus.config.state_space import ArraySource, StateSpaceConfig
from fabneso_plus.errors import InputError, OutputError, suggest_name
from fabneso_plus.solver.nektar.fields import FIELD_SUFFIXES, NektarStateFiles
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.workflows.array_sources import (
    is_array_file,
    load_array,
    load_coordinates,
    load_point_values,
)

_MAX_DIMENSION = 50_000_000


@dataclass(frozen=True)
class StateLayout:
    """`points` has shape (points, axes), and `period` is 0 along an axis that is not periodic."""

    fields: tuple[str, ...]
    points: FloatArray
    period: FloatArray
    directory: Path
    nektar: NektarStateFiles | None = None

    @classmethod
    def from_config(cls, config: StateSpaceConfig, directory: Path, files: object) -> StateLayout:
        if isinstance(files, NektarStateFiles):
            if (config.coordinates, config.period, config.dimension) != (None, None, None):
                raise InputError("state_space: the mesh defines dimension, coordinates and period.")
            return cls(files.fields, files.mesh.nodes, files.mesh.period, directory, files)
        fields = config.fields or ("state",)
        period = load_array("state_space.period", config.period or "0", directory).ravel()
        points = _build_points(config, len(fields), period, directory)
        if len(period) not in (1, points.shape[1]):
            raise InputError(f"state_space.period needs 1 or {points.shape[1]} numbers.")
        period = np.broadcast_to(period, points.shape[1])
        if np.any((period != 0) & (period < np.ptp(points, axis=0))):
            raise InputError(
                f"state_space.period={config.period} is less than the span of the coordinates, "
                f"{np.ptp(points, axis=0).tolist()}. Write 0 for an axis that is not periodic."
            )
        if config.dimension not in (None, len(fields) * len(points)):
            raise InputError(
                f"state_space.dimension={config.dimension}, but {len(fields)} field(s) at "
                f"{len(points)} point(s) make {len(fields) * len(points)} values."
            )
        return cls(fields, points, period, directory)

    @property
    def dimension(self) -> int:
        return len(self.fields) * len(self.points)

    @cached_property
    def state_points(self) -> FloatArray:
        """The location of each value, shape (dimension, axes); its index if there is one point."""
        if len(self.points) == 1:
            return np.arange(self.dimension, dtype=float)[:, None] + 0 * self.points
        return np.tile(self.points, (len(self.fields), 1))

    def format_label(self, index: int) -> str:
        field, point = divmod(index, len(self.points))
        return self.fields[field] if len(self.points) == 1 else f"{self.fields[field]}[{point}]"

    def get_field_index(self, key: str, name: str) -> int:
        if name not in self.fields:
            raise InputError(f"{key}: unknown field '{name}'. {suggest_name(name, self.fields)}")
        return self.fields.index(name)

    def load_state(self, key: str, source: ArraySource) -> FloatArray:
        """Return shape (dimension,), from one source or a mapping with a source for each field."""
        if isinstance(source, Mapping):
            state = np.zeros((len(self.fields), len(self.points)))
            for name, item in source.items():
                state[self.get_field_index(key, name)] = self._load_fields(f"{key}.{name}", item, 1)
            return state.ravel()
        if self.nektar and isinstance(source, str) and source.endswith(FIELD_SUFFIXES):
            try:
                return self.nektar.read(self.directory / source)
            except OutputError as error:
                raise InputError(f"{key}: {error}.") from None
        return self._load_fields(key, source, len(self.fields))

    def compute_interpolation(self, point: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the indices and weights of the points that interpolate a field at `point`."""
        if self.nektar and (stencil := self.nektar.mesh.compute_interpolation_weights(point)):
            return stencil
        if not self.nektar:
            brackets = map(_bracket_coordinate, self._grid_lines, point, self.period, strict=True)
            corners = list(itertools.product(*brackets))
            indices = [self._point_indices.get(tuple(x for x, _ in corner)) for corner in corners]
            if indices and None not in indices:
                return np.array(indices), np.array(corners)[..., 1].prod(axis=1)
        raise InputError(
            f"state_space.observe.points: {point.tolist()} lies outside the mesh or grid. "
            "Where the coordinates form no grid, each sensor must be at one of them."
        )

    def _load_fields(self, key: str, source: ArraySource, field_count: int) -> FloatArray:
        values = load_point_values(key, source, self.points, self.directory, field_count)
        if len(values) not in (1, field_count, size := field_count * len(self.points)):
            raise InputError(f"{key} has {len(values)} values, and the state has {size}.")
        return np.repeat(values, size // len(values))

    @cached_property
    def _grid_lines(self) -> list[FloatArray]:
        return list(map(np.unique, self.points.T))

    @cached_property
    def _point_indices(self) -> dict[tuple[float, ...], int]:
        return {tuple(point): index for index, point in enumerate(self.points.tolist())}


def _bracket_coordinate(line: FloatArray, x: float, period: float) -> list[tuple[float, float]]:
    """Return the one or two nodes of `line` that enclose `x`, each with its linear weight."""
    nodes = np.append(line, line[0] + period) if period else line
    x = line[0] + (x - line[0]) % period if period else x
    nearest = int(np.argmin(np.abs(nodes - x)))
    if abs(nodes[nearest] - x) <= 1e-9 * np.ptp(nodes):
        return [(line[nearest % len(line)], 1.0)]
    if (upper := int(np.searchsorted(nodes, x))) in (0, len(nodes)):
        return []
    fraction = (x - nodes[upper - 1]) / (nodes[upper] - nodes[upper - 1])
    return [(line[upper - 1], 1 - fraction), (line[upper % len(line)], fraction)]


def _build_points(
    config: StateSpaceConfig, field_count: int, period: FloatArray, directory: Path
) -> FloatArray:
    if config.coordinates is not None:
        key, max_count = "state_space.coordinates", _MAX_DIMENSION // field_count
        return load_coordinates(key, config.coordinates, directory, max_count, period.tolist())
    dimension = config.dimension or max(field_count, _infer_dimension(config, directory))
    _validate_dimension(dimension)
    return np.arange(max(1, dimension // field_count), dtype=float)[:, None]


def _validate_dimension(dimension: float) -> None:
    if dimension > _MAX_DIMENSION:
        raise InputError(f"The state has {dimension:,.0f} values; the limit is {_MAX_DIMENSION:,}.")


def _infer_dimension(config: StateSpaceConfig, directory: Path) -> int:
    vectors = ("initial.mean", "initial.std", "state_noise.std")
    for key in (*vectors, "initial.covariance", "state_noise.covariance", "observe.matrix"):
        if isinstance(source := attrgetter(key)(config), list) or is_array_file(source, directory):
            array = load_array(f"state_space.{key}", source, directory)
            return array.size if key in vectors else array.shape[-1]
    return 1
