"""Expansions with a fixed set of terms: from a quadrature grid, or by least squares."""

from dataclasses import replace

import numpy as np

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.multi_indices import build_terms_within_budget
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.scale_groups import group_by_scale
from fabneso_plus.uq.pce.basis import build_total_degree_costs, evaluate_basis
from fabneso_plus.uq.pce.expansion import Expansion
from fabneso_plus.uq.pce.grids import Grid
from fabneso_plus.uq.pce.validation import (
    ValidatedExpansion,
    estimate_level_truncation,
    estimate_truncation,
    extrapolate_series,
)


def fit_collocation(
    grid: Grid, values: FloatArray, *, is_conservative: bool = False
) -> ValidatedExpansion:
    """Interpolate (points, values) on a grid. The error is estimated from coefficient decay."""
    expansion = Expansion(grid.space, grid.terms, grid.compute_coefficients(values))
    if grid.is_sparse:
        truncation = extrapolate_series(expansion.sum_variance_by_label(grid.levels)[1:])
    else:
        truncation = estimate_truncation(
            expansion, np.array(list(map(len, grid.nodes))), is_conservative=is_conservative
        )
    return ValidatedExpansion(expansion, truncation, np.zeros(0), group_by_scale(values))


def fit_projection(
    grid: Grid, values: FloatArray, *, is_conservative: bool = False
) -> ValidatedExpansion:
    """Project on the terms whose total degree is within the grid's order.

    A sparse grid keeps all its terms: Smolyak's sum of projections is its collocation.
    """
    full = fit_collocation(grid, values, is_conservative=is_conservative)
    if grid.is_sparse:
        return full
    is_retained, coefficients = grid.terms.sum(axis=1) <= grid.order, full.expansion.coefficients
    dropped = np.einsum("ij,ij->j", coefficients[~is_retained], coefficients[~is_retained])
    expansion = Expansion(grid.space, grid.terms[is_retained], coefficients[is_retained])
    return replace(full, expansion=expansion, squared_errors=full.squared_errors + dropped)


def validate_on_runs(
    fit: ValidatedExpansion, points: FloatArray, values: FloatArray
) -> ValidatedExpansion:
    """Replace a fit's error by the one measured at runs that it has not seen."""
    squares = (fit.expansion(points) - values) ** 2
    return replace(fit, squared_errors=squares.mean(axis=0), run_errors=squares.sum(axis=1))


def fit_least_squares(
    space: ParameterSpace, order: int, points: FloatArray, values: FloatArray, weights: FloatArray
) -> ValidatedExpansion:
    """Fit every term up to a total degree, and validate by leaving out each run in turn."""
    terms = build_terms_within_budget(build_total_degree_costs(space, order), order)
    left, singular_values, right = np.linalg.svd(
        evaluate_basis(space, terms, points), full_matrices=False
    )
    if len(points) <= len(terms) or singular_values[-1] < 1e-10 * singular_values[0]:
        raise MethodError(
            f"The {len(points)} successful runs cannot determine and check the {len(terms)} terms "
            f"of order {order}. Lower the order, add runs, or use sparse regression."
        )
    shifted = values - values[0]
    rotated = left.T @ shifted
    coefficients = right.T @ (rotated / singular_values[:, None])
    coefficients[0] += values[0]
    residual_dofs = np.maximum(1 - np.sum(left**2, axis=1), 1e-10)
    squares = ((shifted - left @ rotated) / residual_dofs[:, None]) ** 2
    expansion = Expansion(space, terms, coefficients)
    # The residuals' expected error over the whole distribution (Chapelle et al. 2002).
    residual = np.sum((shifted - left @ rotated) ** 2, axis=0) / (len(points) - len(terms))
    errors = np.maximum(
        np.average(squares, axis=0, weights=weights), residual * np.sum(singular_values**-2)
    )
    errors += estimate_level_truncation(expansion, points)
    return ValidatedExpansion(expansion, errors, squares.sum(axis=1), group_by_scale(values))
