"""The Gaussian likelihood of the observations, with unknown noise and discrepancy integrated out.

Those unknowns cost no solver run, so they are summed over a grid. Every method then samples only
the solver's parameters, and the unknowns are drawn afterwards, given each sample's residuals.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from fabneso_plus.uq.core.arrays import BoolArray, FloatArray, IntArray
from fabneso_plus.uq.core.distributions import Distribution
from fabneso_plus.uq.core.emulator import iterate_blocks
from fabneso_plus.uq.core.observations import MAX_CORRELATED_VALUES, Observations, ObservedOutput
from fabneso_plus.uq.gp.kernels import compute_correlation


@dataclass(frozen=True)
class CovarianceGrid:
    """Covariances that share their eigenvectors: one for each node of a grid of the unknowns.

    Attributes:
        directions: The eigenvectors that have their own variances, shape (directions, values).
        variances: Along those, shape (nodes, directions).
        noise: The variance along every other direction, shape (nodes,).
        log_weights: The log of each node's prior probability over its normalising constant.
        unknowns: The value of each unknown at each node, by name.
    """

    directions: FloatArray
    variances: FloatArray
    noise: FloatArray
    log_weights: FloatArray
    unknowns: dict[str, FloatArray]

    def __getitem__(self, nodes: BoolArray | IntArray) -> CovarianceGrid:
        unknowns = {name: values[nodes] for name, values in self.unknowns.items()}
        arrays = self.variances[nodes], self.noise[nodes], self.log_weights[nodes]
        return CovarianceGrid(self.directions, *arrays, unknowns)

    def compute_log_joint(self, residuals: FloatArray) -> FloatArray:
        """Return the joint log density of residuals (n, values) and nodes, shape (n, nodes)."""
        total = np.einsum("ij,ij->i", residuals, residuals)[:, None]
        if not len(self.directions):
            return self.log_weights - total / (2 * self.noise)
        projected = (residuals @ self.directions.T) ** 2
        orthogonal = np.maximum(total - projected.sum(axis=1, keepdims=True), 0.0)
        return self.log_weights - (orthogonal / self.noise + projected @ (1 / self.variances).T) / 2


@dataclass(frozen=True)
class ErrorModel:
    """The distribution of one output's whitened residuals (n, values): a Gaussian mixture."""

    grids: tuple[CovarianceGrid, ...]

    @cached_property
    def noise(self) -> FloatArray:
        return np.concatenate([grid.noise for grid in self.grids])

    @cached_property
    def unknowns(self) -> dict[str, FloatArray]:
        names = self.grids[0].unknowns
        return {
            name: np.concatenate([grid.unknowns[name] for grid in self.grids]) for name in names
        }

    def compute_log_joint(self, residuals: FloatArray) -> FloatArray:
        return np.hstack([grid.compute_log_joint(residuals) for grid in self.grids])

    def compute_log_density(self, residuals: FloatArray) -> FloatArray:
        if len(self.noise) == 1:
            return self.grids[0].compute_log_joint(residuals)[:, 0]
        result = np.empty(len(residuals))
        for rows in iterate_blocks(len(residuals), len(self.noise)):
            joint = self.compute_log_joint(residuals[rows])
            largest = joint.max(axis=1, keepdims=True)
            # Subnormal exponentials are slow, and add nothing.
            weights = np.exp(np.maximum(joint - largest, -60.0))
            result[rows] = largest[:, 0] + np.log(weights.sum(axis=1))
        return result

    def estimate_noise(self, residual: FloatArray) -> float:
        """Return the noise variance of the most probable node, given one residual (values,)."""
        return float(self.noise[self.compute_log_joint(residual[None]).argmax()])

    def draw_nodes(self, residuals: FloatArray, generator: np.random.Generator) -> IntArray:
        """Draw a node from its posterior, given each row of residuals."""
        joint = self.compute_log_joint(residuals)
        return (joint + generator.gumbel(size=joint.shape)).argmax(axis=1)

    def standardise_residual(
        self, residual: FloatArray, node: int, power: float = -0.5
    ) -> FloatArray:
        """Multiply a residual (values,) by a `power` of the covariance of `node`; -0.5 whitens."""
        ends = np.cumsum([len(grid.noise) for grid in self.grids])
        grid = self.grids[index := int(np.searchsorted(ends, node, side="right"))]
        scale, variances = self.noise[node] ** power, grid.variances[node - ends[index]]
        corrections = (grid.directions @ residual) * (variances**power - scale)
        return residual * scale + corrections @ grid.directions

    def project_onto_basis(self, residual: FloatArray, basis: FloatArray) -> ErrorModel:
        """Return a model for scores on `basis`, without the nodes negligible at `residual`."""
        threshold = self.compute_log_joint(residual[None]).max() - 25
        grids = (grid[grid.compute_log_joint(residual[None])[0] > threshold] for grid in self.grids)
        projected = (replace(grid, directions=grid.directions @ basis.T) for grid in grids)
        return ErrorModel(tuple(grid for grid in projected if len(grid.noise)))


@dataclass(frozen=True)
class LikelihoodTerm:
    """One output's factor of the likelihood.

    Attributes:
        columns: The output's columns among all observed values.
        factor: Whitens the residuals: their scales, or the Cholesky factor of their covariance.
    """

    output: str
    columns: slice
    values: FloatArray
    factor: FloatArray
    error_model: ErrorModel

    def compute_residuals(self, predictions: FloatArray) -> FloatArray:
        return _whiten_rows(self.factor, predictions[:, self.columns] - self.values)

    def reconstruct_predictions(self, residuals: FloatArray) -> FloatArray:
        is_matrix = self.factor.ndim == 2
        return self.values + (residuals @ self.factor.T if is_matrix else residuals * self.factor)


@dataclass(frozen=True)
class Likelihood:
    """The density of the observations, given predictions of shape (n, values).

    Attributes:
        smooth_discrepancy: Whether each profile differs from reality by a Matern process of
            unknown size and length (Kennedy and O'Hagan 2001), of expected size `discrepancy_std`.
        discrepancy_lengths: The grid of its lengths, as fractions of the profile's extent.
        discrepancy_std_count: The nodes of the grid of its sizes.
        max_discrepancy_rank: The limit on the eigenvectors that represent it.
    """

    observations: Observations
    smooth_discrepancy: bool = False
    discrepancy_lengths: tuple[float, ...] = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
    discrepancy_std_count: int = 16
    max_discrepancy_rank: int = 100

    def __post_init__(self) -> None:
        for observed in self.observations:
            validate_error_model(observed, self.smooth_discrepancy)

    def __call__(self, predictions: FloatArray) -> FloatArray:
        """Return the log likelihood of each row. That of a failed run is minus infinity."""
        ok = ~np.isnan(predictions[:, 0])
        result, rows = np.full(len(predictions), -np.inf), predictions[ok]
        with np.errstate(over="ignore", invalid="ignore"):
            logs = [
                t.error_model.compute_log_density(t.compute_residuals(rows)) for t in self.terms
            ]
        result[ok] = np.nan_to_num(sum(logs), nan=-np.inf, neginf=-np.inf)
        return result

    @cached_property
    def terms(self) -> list[LikelihoodTerm]:
        return [self._build_term(observed) for observed in self.observations]

    @property
    def has_unknowns(self) -> bool:
        return any(term.error_model.unknowns for term in self.terms)

    def standardise_residuals(self, predictions: FloatArray, reference: FloatArray) -> FloatArray:
        """Scale residuals (n, values) by the errors most probable at the `reference` (values,)."""
        blocks = []
        for term in self.terms:
            model, residuals = term.error_model, term.compute_residuals(predictions)
            node = int(model.compute_log_joint(term.compute_residuals(reference[None])).argmax())
            blocks.append([model.standardise_residual(residual, node) for residual in residuals])
        return np.hstack(blocks)

    def _build_term(self, observed: ObservedOutput) -> LikelihoodTerm:
        size, name = observed.size, observed.output
        is_smooth = self.smooth_discrepancy and size > 1
        is_inferred = isinstance(observed.noise_std, Distribution)
        fixed = observed.select_present(0.0 if is_smooth else observed.discrepancy_std) ** 2
        noise = (np.ones(size), 0.0) if is_inferred else (observed.noise_variance, fixed)
        factor = _factorise_noise(observed, *noise)
        scales, log_priors = _build_noise_grid(observed, is_coarse=is_smooth)
        unknowns = {f"noise_std.{name}": scales} if is_inferred else {}
        log_priors = log_priors - np.log(factor if factor.ndim == 1 else factor.diagonal()).sum()
        base = CovarianceGrid(
            np.empty((0, size)), np.empty((len(scales), 0)), scales**2, log_priors, unknowns
        )
        if is_smooth:
            lengths = self.discrepancy_lengths
            grids = [self._add_discrepancy(base, observed, factor, length) for length in lengths]
        elif not is_inferred or not fixed.any():
            grids = [base]
        elif observed.correlation is None and np.ptp(fixed) == 0:
            grids = [replace(base, noise=base.noise + fixed[0])]
        else:
            variances, directions = _diagonalise_covariance(factor, np.diag(fixed))
            grids = [
                replace(base, directions=directions, variances=base.noise[:, None] + variances)
            ]
        model = ErrorModel(tuple(_normalise_grid(grid, size) for grid in grids))
        columns = self.observations.slices[name]
        return LikelihoodTerm(name, columns, observed.values[observed.is_present], factor, model)

    def _add_discrepancy(
        self, base: CovarianceGrid, observed: ObservedOutput, factor: FloatArray, length: float
    ) -> CovarianceGrid:
        coordinates, rank = observed.coordinates, self.max_discrepancy_rank
        coordinates = observed.select_present(
            np.arange(len(observed.values)) if coordinates is None else coordinates
        )
        length *= np.ptp(coordinates) or 1.0
        scaled = ((coordinates - coordinates.mean()) / length)[:, None]
        correlation = compute_correlation("matern52", scaled, scaled)
        eigenvalues, directions = _diagonalise_covariance(factor, correlation)
        stds, log_priors = _build_discrepancy_grid(observed, self.discrepancy_std_count)
        noise_nodes, std_nodes = np.indices((len(base.noise), len(stds))).reshape(2, -1)
        grid = base[noise_nodes]
        unknowns = {
            f"discrepancy_std.{observed.output}": stds[std_nodes],
            f"discrepancy_length.{observed.output}": np.full(len(std_nodes), length),
        }
        return CovarianceGrid(
            directions[:rank],
            grid.noise[:, None] + stds[std_nodes, None] ** 2 * eigenvalues[:rank],
            grid.noise,
            grid.log_weights + log_priors[std_nodes] - math.log(len(self.discrepancy_lengths)),
            grid.unknowns | unknowns,
        )


def validate_error_model(observed: ObservedOutput, smooth_discrepancy: bool) -> None:
    """Raise InputError if the observations define no likelihood."""
    is_smooth, build_error = smooth_discrepancy and observed.size > 1, observed.build_error
    if np.any(observed.half_width):
        raise build_error("an interval has no likelihood. Give value: and noise_std: to calibrate.")
    fixed = observed.select_present(0.0 if is_smooth else observed.discrepancy_std)
    if not (observed.noise_variance + fixed**2 > 0).all():
        raise build_error(
            "a likelihood needs noise_std above 0 at every value. Give the measurement error, "
            "or a prior such as loguniform:0.001:1 to infer it."
        )
    is_dense = is_smooth or (isinstance(observed.noise_std, Distribution) and np.ptp(fixed) > 0)
    if is_dense and observed.size > MAX_CORRELATED_VALUES:
        raise build_error(f"this error model takes at most {MAX_CORRELATED_VALUES} values.")


def _factorise_noise(
    observed: ObservedOutput, noise: FloatArray, independent: FloatArray | float
) -> FloatArray:
    if observed.correlation is None:
        return np.sqrt(noise + independent)
    correlation = observed.correlation[np.ix_(observed.is_present, observed.is_present)]
    covariance = correlation * np.outer(noise**0.5, noise**0.5)
    covariance[np.diag_indices(observed.size)] += independent
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        raise observed.build_error("the noise covariance is not positive definite.") from None


def _whiten_rows(factor: FloatArray, rows: FloatArray) -> FloatArray:
    if factor.ndim == 1:
        return rows / factor
    return solve_triangular(factor, rows.T, lower=True, check_finite=False).T


def _diagonalise_covariance(
    factor: FloatArray, matrix: FloatArray
) -> tuple[FloatArray, FloatArray]:
    eigenvalues, directions = np.linalg.eigh(_whiten_rows(factor, _whiten_rows(factor, matrix).T))
    return np.maximum(eigenvalues[::-1], 0.0), directions.T[::-1]


def _build_noise_grid(observed: ObservedOutput, is_coarse: bool) -> tuple[FloatArray, FloatArray]:
    """Return scales of the whitened noise, and their log prior probabilities."""
    if not isinstance(prior := observed.noise_std, Distribution):
        return np.ones(1), np.zeros(1)
    lower, upper = prior.compute_quantiles(np.array([1e-9, 1 - 1e-9]))
    lower = max(lower, 1e-12 * upper)
    # The posterior of log(noise) has a standard deviation of 1 / sqrt(2 n), which this resolves.
    spacing = (1.5 if is_coarse else 0.5) / math.sqrt(2 * observed.size)
    count = max(math.ceil(math.log(upper / lower) / spacing), 16 if is_coarse else 128)
    edges = np.geomspace(lower, upper, count + 1)
    masses = np.maximum(np.diff(prior.compute_cdf(edges)), 1e-300)
    return np.sqrt(edges[1:] * edges[:-1]), np.log(masses / masses.sum())


def _build_discrepancy_grid(observed: ObservedOutput, count: int) -> tuple[FloatArray, FloatArray]:
    """Log-normal about the expected size; without one, log-uniform up to the data's range."""
    if expected := observed.select_present(observed.discrepancy_std).mean():
        offsets = np.linspace(-3, 3, count)
        log_priors = -(offsets**2) / 2
        return expected * 2**offsets, log_priors - np.log(np.exp(log_priors).sum())
    values = observed.values[observed.is_present]
    max_std = np.ptp(values) or abs(values[0]) or 1.0
    min_std = min(0.1 * math.sqrt(observed.noise_variance.min()), 1e-3 * max_std)
    return np.geomspace(min_std, max_std, count), np.full(count, -math.log(count))


def _normalise_grid(grid: CovarianceGrid, value_count: int) -> CovarianceGrid:
    log_determinants = np.log(2 * np.pi * grid.variances).sum(axis=1)
    log_determinants += (value_count - len(grid.directions)) * np.log(2 * np.pi * grid.noise)
    return replace(grid, log_weights=grid.log_weights - log_determinants / 2)
