"""Applying `correlation`, `constraints`, `prior=` and `within=` to independent parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.io.expressions import find_names
from fabneso_plus.io.tables import read_table
from fabneso_plus.reporting.task_report import Check
from fabneso_plus.solver.protocol import Solver
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.constraints import Constraint
from fabneso_plus.uq.core.derived import DerivedParameter, sort_derived_parameters
from fabneso_plus.uq.core.diagnostics import Diagnostic
from fabneso_plus.uq.core.distributions import Distribution
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.workflows.point_table import (
    HYPERPARAMETER_PREFIXES,
    infer_choices,
    read_points,
    stack_parameter_columns,
)

_MIN_PRIOR_SAMPLES = 20


def apply_correlation(
    space: ParameterSpace,
    entries: Sequence[tuple[str, str, float]],
    solver: Solver,
    fixed: Mapping[str, Any],
) -> ParameterSpace:
    """Add a Gaussian copula. An entry is ignored if one of its parameters is fixed."""
    if not entries:
        return space
    matrix, seen = np.eye(space.dimension), set()
    for *pair, value in entries:
        label = f"correlation: [{pair[0]}, {pair[1]}, {value:g}]"
        names = [n if n in space.names else solver.match_parameter(n) or n for n in pair]
        for name in names:
            if name not in space.names and (name not in fixed or isinstance(fixed[name], str)):
                hint = suggest_name(name, space.names)
                raise InputError(f"{label}: {name} is not a parameter with a range. {hint}")
            if name in space.names and space.distributions[space.names.index(name)].is_categorical:
                raise InputError(f"{label}: {name} is a choice of words, which have no order.")
        if len(set(names)) < 2 or frozenset(names) in seen or not -1 < value < 1:
            raise InputError(
                f"{label}: list each pair of different parameters once, with a value above -1 "
                "and below 1. To tie one parameter to another, use expression:."
            )
        seen.add(frozenset(names))
        if not fixed.keys() & names:
            first, second = map(space.names.index, names)
            matrix[first, second] = matrix[second, first] = value
    try:
        return space.add_correlation(matrix)
    except np.linalg.LinAlgError:
        raise InputError(
            "correlation: the values contradict one another (the matrix has the eigenvalue "
            f"{np.linalg.eigvalsh(matrix)[0]:.3g}). A pair that is not listed has correlation 0."
        ) from None


def apply_constraints(
    space: ParameterSpace, texts: Sequence[str], solver: Solver, fixed: Mapping[str, Any]
) -> ParameterSpace:
    """Condition on inequalities in varied, fixed and derived parameters, and solver defaults."""
    values = {**solver.known_parameters, **fixed}
    numbers = {k: repr(v) for k, v in values.items() if isinstance(v, int | float)}
    derived = {name: fixed[name].expression for name in sort_derived_parameters(fixed)}
    available = [item for item in (numbers | derived).items() if item[0] not in space.names]
    for text in texts:
        required, definitions = find_names(text), list[tuple[str, str]]()
        for name, expression in reversed(available):
            if name in required:
                required |= find_names(expression)
                definitions.insert(0, (name, expression))
        constraint = Constraint(text, tuple(definitions))
        median = space.independent_space.map_from_unit_cube(np.full((1, space.dimension), 0.5))
        try:
            is_satisfied = constraint.is_satisfied(space.build_variables(median))
        except InputError as error:
            raise InputError(f"constraints: {error}") from None
        if required & {*space.names}:
            space = replace(space, constraints=(*space.constraints, constraint))
        elif not is_satisfied and required & fixed.keys():
            raise InputError(f"The fixed parameters violate the constraint {text}.")
    return space


def apply_sample_prior(
    space: ParameterSpace, path: Path, solver: Solver, fixed: Mapping[str, Any], ignored: set[str]
) -> ParameterSpace:
    """Take the joint prior of the table's parameters from its rows.

    A column overrides the config, unless its parameter is derived or `ignored`. Columns that are
    no parameter, such as an inferred noise_std, are skipped.
    """
    from fabneso_plus.uq.sampling.sample_priors import SamplePriorEstimator

    table, headers = read_table(path), {}
    for header in table.names:
        name = header if header in (*space.names, *fixed) else solver.match_parameter(header)
        is_derived = isinstance(fixed.get(name or ""), DerivedParameter)
        if name and not (
            name in ignored or is_derived or header.startswith(HYPERPARAMETER_PREFIXES)
        ):
            headers[name] = header
    if not headers:
        expected = ", ".join(space.names[:10] or solver.known_parameters)
        raise InputError(f"prior={path} has no column for a parameter to vary, such as {expected}.")
    if len(table) < (min_count := max(_MIN_PRIOR_SAMPLES, len(headers) + 2)):
        raise InputError(f"prior={path} has {len(table)} rows, and needs at least {min_count}.")
    unbounded = Distribution("normal", (0.0, 1.0))
    added = [name for name in headers if name not in space.names]
    space = space.add_parameters({n: infer_choices(table, headers[n]) or unbounded for n in added})
    columns = np.array([index for index, name in enumerate(space.names) if name in headers])
    marginals = {headers[space.names[index]]: space.distributions[index] for index in columns}
    samples = stack_parameter_columns(table, marginals)
    lower, upper = space.bounds[:, columns]
    is_invalid = space.is_integer[columns] & ((samples < lower) | (samples > upper)).any(axis=0)
    if is_invalid.any():
        name = space.names[columns[is_invalid.argmax()]]
        raise InputError(f"prior={path} has values of the integer {name} outside its range.")
    try:
        return SamplePriorEstimator().fit_prior(space, columns, samples)
    except InputError as error:
        raise InputError(f"prior={path}: {error}") from None


def apply_within(
    space: ParameterSpace, path: Path, fixed: Mapping[str, Any], *, is_restriction: bool
) -> tuple[ParameterSpace, FloatArray, float]:
    """Return the space that follows the table's rows, the rows, and the prior's retained fraction.

    Args:
        is_restriction: Whether to condition the prior on the region of the rows, as an inference
            must so that it does not count its data twice. Otherwise they replace the prior.
    """
    from fabneso_plus.uq.sampling.sample_priors import SamplePriorEstimator

    samples = read_points(path, space, fixed)
    if len(samples := samples[space.contains(samples)]) < 2:
        raise InputError(f"within={path} has fewer than 2 rows inside the ranges and constraints.")
    estimator = SamplePriorEstimator()
    if is_restriction:
        space, fraction = estimator.restrict_prior(space, samples)
        return space, samples, fraction
    try:
        return estimator.fit_prior(space, np.arange(space.dimension), samples), samples, 1.0
    except InputError as error:
        raise InputError(f"within={path}: {error}") from None


def check_run_correlation(space: ParameterSpace, points: FloatArray) -> list[Check]:
    """Warn if stored runs, (runs, parameters), are correlated although the prior is not."""
    from fabneso_plus.uq.sampling.sample_priors import find_correlated_pair

    if not space.is_independent or not (pair := find_correlated_pair(points)):
        return []
    first, second, value = space.names[pair[0]], space.names[pair[1]], pair[2]
    message = (
        f"In the {len(points)} stored runs, {first} and {second} have rank correlation "
        f"{value:.2f}, but the prior treats them as independent, so these results extrapolate "
        "beyond the runs. If they are dependent, add correlation or constraints to config.yml, "
        "or pass their samples as prior=FILE."
    )
    return [Check(Diagnostic("correlated_runs", "warning", value, subject=first), message)]
