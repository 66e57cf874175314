"""The points of an ensemble, from a design's name, a region, samples or a user's table."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fabneso_plus.errors import InputError
from fabneso_plus.io.table import strip_unit
from fabneso_plus.io.tables import Table, read_table
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.distributions import Distribution
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.sampling import designs
from fabneso_plus.workflows.point_table import (
    HYPERPARAMETER_PREFIXES,
    infer_choices,
    stack_parameter_columns,
)
from fabneso_plus.workflows.study import StudySpec

# The defaults that the options of `ensemble` document.
_POINTS_PER_PARAMETER, _GRID_POINTS, _QUADRATURE_ORDER, _REGION_FRACTION = 10, 5, 4, 2 / 3
# A design within samples is selected from this many random samples for each of its points.
_CANDIDATES_PER_POINT = 4


@dataclass(frozen=True)
class EnsembleDesign:
    """A design whose points, shape (points, parameters), are generated only after planning.

    Attributes:
        weights: Of a quadrature rule, shape (points,).
        notes: Caveats about the ensemble's statistics.
    """

    kind: str
    space: ParameterSpace
    point_count: int
    generate_points: Callable[[], FloatArray]
    weights: FloatArray | None = None
    notes: tuple[str, ...] = ()


def build_named_design(
    spec: StudySpec, kind: str | None, count: int | None, order: int | None
) -> EnsembleDesign:
    space = spec.space
    if kind is None and space.dimension == len(space.choices) > 0 and not count:
        kind = "grid"
    kind = kind or ("grid" if any(d.grid_points for d in space.distributions) else "maximin")
    if kind in ("quadrature", "sparse_grid") and not space.is_independent:
        raise InputError(
            f"design={kind} needs independent parameters, and these are correlated or "
            "constrained. Use design=sobol or design=maximin."
        )
    if not space.dimension:
        return EnsembleDesign("one point", space, 1, lambda: np.empty((1, 0)))
    if kind == "grid":
        points = designs.build_grid(space, count or _GRID_POINTS)
        if not len(points := points[space.is_feasible(points)]):
            raise InputError("No point of the grid satisfies the constraints. Use more points.")
        note = "A grid ignores correlation, so statistics over its runs are not the prior's."
        notes = (note,) if space.dependences else ()
        return EnsembleDesign(kind, space, len(points), lambda: points, notes=notes)
    if kind in ("quadrature", "sparse_grid"):
        from fabneso_plus.uq.pce import grids

        if count:
            raise InputError(f"n={count}: the size of design={kind} is set by polynomial_order.")
        rule = grids.GRID_BUILDERS[kind](space, _QUADRATURE_ORDER if order is None else order)
        return EnsembleDesign(kind, space, len(rule), lambda: rule.points, rule.weights)
    count = count or _POINTS_PER_PARAMETER * space.dimension

    def generate_points() -> FloatArray:
        generator = create_generator(spec.seed, "design")
        return designs.sample_design(space, kind, count, generator)

    return EnsembleDesign(kind, space, count, generate_points)


def build_region_design(
    spec: StudySpec, text: str, fraction: float | None, count: int | None
) -> EnsembleDesign:
    from fabneso_plus.uq.sampling.region_design import Region, RegionSampler

    if not (space := spec.space).dimension:
        spec.require_ranges()
    count = count or _POINTS_PER_PARAMETER * space.dimension
    designs.validate_design_size(count, f"n={count}")
    values = {**spec.solver.known_parameters, **spec.fixed_parameters}
    region = Region(text, space, {k: v for k, v in values.items() if isinstance(v, int | float)})
    generator = create_generator(spec.seed, "design")
    points = RegionSampler().sample_design(region, count, fraction or _REGION_FRACTION, generator)
    note = (
        f"{region.contains(points).sum()} of the {len(points)} points fill the region {text} "
        "evenly, and any others the rest. So statistics over these runs are not those of the "
        "parameters' distributions: for those, run emulate on this campaign."
    )
    return EnsembleDesign("region", space, len(points), lambda: points, notes=(note,))


def build_sample_design(
    spec: StudySpec, count: int | None, *, is_space_filling: bool
) -> EnsembleDesign:
    """Select `count` of the samples of `within=`, either far apart or at random."""
    assert spec.within_samples is not None
    space, samples = spec.space, np.unique(spec.space.round_integers(spec.within_samples), axis=0)
    count = count or min(_POINTS_PER_PARAMETER * space.dimension, len(samples))
    if count > len(samples):
        raise InputError(f"n={count}, but within= has only {len(samples)} different samples.")
    points = create_generator(spec.seed, "design").permutation(samples)
    points = points[: _CANDIDATES_PER_POINT * count if is_space_filling else count]
    if is_space_filling:
        points = points[designs.select_farthest_points(space.map_to_unit_cube(points), count)]
    return EnsembleDesign("samples", space, len(points), lambda: points)


def build_table_design(spec: StudySpec, path: Path, count: int | None) -> EnsembleDesign:
    """Take a table's rows, or the first `count` of them. Its columns override the config."""
    table = read_table(path)
    if not table.names:
        raise InputError(f"{path} needs a header that names the parameter of each column.")
    columns = _list_parameter_columns(spec, table)
    if not columns:
        raise InputError(f"{path} has no column that is named like a parameter of the solver.")
    try:
        names = tuple(spec.resolve_name(name) for name in columns)
    except InputError as error:
        raise InputError(f"In the header of {path}: {error}") from None
    _validate_columns(spec, path, names)
    if count and count > len(table):
        raise InputError(f"n={count}, but {path} has only {len(table)} rows.")
    priors = dict(zip(spec.space.names, spec.space.distributions, strict=True))
    unbounded = Distribution("normal", (0.0, 1.0))
    headers = dict(zip(names, columns, strict=True))
    if fields := spec.space.fields:
        # A field's columns keep their positions.
        headers = {name: headers[name] for name in (*spec.space.names, *names)}
    marginals = {
        header: infer_choices(table, header, priors.get(name)) or priors.get(name, unbounded)
        for name, header in headers.items()
    }
    points = stack_parameter_columns(table, marginals, count)
    space = ParameterSpace(tuple(headers), tuple(marginals.values()), fields=fields)
    return EnsembleDesign("table", space, len(points), lambda: points)


def _list_parameter_columns(spec: StudySpec, table: Table) -> list[str]:
    """Return the names, without units, of the columns that the design must pass to the solver."""
    names = [
        strip_unit(n) for i, n in enumerate(table.names) if _is_parameter_column(spec, table, i)
    ]
    while table.ends_with_responses and names and not _is_known_parameter(spec, names[-1]):
        names.pop()
    return names


def _is_known_parameter(spec: StudySpec, name: str) -> bool:
    return name in spec.space.names or spec.solver.match_parameter(name) is not None


def _is_parameter_column(spec: StudySpec, table: Table, index: int) -> bool:
    """Exclude hyperparameters, and text columns whose name resembles no parameter's."""
    name, solver = strip_unit(table.names[index]), spec.solver
    is_similar = difflib.get_close_matches(name, solver.known_parameters, cutoff=0.8)
    is_known = is_similar or _is_known_parameter(spec, name)
    is_comment = table.is_text_column(index) and not is_known
    is_comment = is_comment or index in table.identifier_columns
    return not is_comment and not name.startswith(HYPERPARAMETER_PREFIXES)


def _validate_columns(spec: StudySpec, path: Path, names: tuple[str, ...]) -> None:
    if len(set(names)) < len(names):
        raise InputError(f"{path} has two columns for one parameter. Keep one.")
    for name in spec.space.names:
        if name not in names:
            raise InputError(f"{name} has a range, but no column in {path}. Add {name}=VALUE.")
    for name in map(spec.resolve_name, spec.command_parameters):
        if name in names and name in spec.fixed_parameters:
            raise InputError(f"{name} is fixed by the command, and a column of {path} too.")
