"""The search for further posterior modes among the local minima of the emulated misfit.

An emulator refined at one mode is overconfident elsewhere, but usually still has a local minimum
near another mode. Each such minimum is run until its depth is certain.
"""

from dataclasses import dataclass, field

import numpy as np

from fabneso_plus.uq.calibration.output_emulator import OutputEmulator
from fabneso_plus.uq.calibration.prior import ScaledPrior
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.gp.kernels import compute_squared_distances
from fabneso_plus.uq.optimization.levenberg_marquardt import LevenbergMarquardt, LocalMinima
from fabneso_plus.uq.sampling.designs import select_farthest_points
from fabneso_plus.uq.sampling.mixture import StudentMixture

_UNIT_UNIFORM_PRECISION = 12.0


@dataclass(frozen=True)
class ModeSearch:
    """Multistart least squares on an emulator. Positions and samples have shape (n, d).

    Attributes:
        start_count: The starts, drawn from the prior.
        min_basin_starts: Minima that fewer starts reach are taken for extrapolation artefacts.
        basin_radius: Minima closer than this, per parameter, are the same.
        max_resolved_variance: The emulator's variance, over the noise's, at a certain depth.
        max_modes: The limit on the components of the mixture of known modes.
        max_log_mass_gap: Modes with this much less log mass than the largest are ignored.
        reference_count: The posterior samples that give its median log density.
        local_counts: The random points about a candidate mode, and the best that are shortlisted.
    """

    start_count: int = 100
    min_basin_starts: int = 8
    basin_radius: float = 0.1
    max_resolved_variance: float = 1.0
    max_modes: int = 16
    max_log_mass_gap: float = 12.0
    reference_count: int = 200
    local_counts: tuple[int, int] = (400, 60)
    optimiser: LevenbergMarquardt = field(default_factory=lambda: LevenbergMarquardt(max_steps=25))

    def find_minima(
        self, emulator: OutputEmulator, prior: ScaledPrior, generator: np.random.Generator
    ) -> LocalMinima:
        """Return the local minimum of the emulated misfit that each start reaches."""
        starts = prior.draw_samples(self.start_count, generator)
        return self.optimiser.minimise(emulator.predict_residuals, starts, prior.search_bounds)

    def build_mode_mixture(
        self, emulator: OutputEmulator, minima: LocalMinima, log_densities: FloatArray
    ) -> StudentMixture | None:
        """Return a component at each resolved mode, since tempering can lose a narrow one."""
        positions, dimension = minima.positions, minima.positions.shape[1]
        precisions = minima.hessians + _UNIT_UNIFORM_PRECISION * np.eye(dimension)
        log_masses = log_densities - np.linalg.slogdet(precisions)[1] / 2
        log_masses[emulator.predict_variance(positions) > self.max_resolved_variance] = -np.inf
        if not (is_uncovered := log_masses > log_masses.max() - self.max_log_mass_gap).any():
            return None
        modes: list[int] = []
        while is_uncovered.any() and len(modes) < self.max_modes:
            modes.append(index := np.flatnonzero(is_uncovered)[log_masses[is_uncovered].argmax()])
            offsets = positions - positions[index]
            is_uncovered &= ((offsets @ precisions[index]) * offsets).sum(axis=1) > 9 * dimension
        eigenvalues, axes = np.linalg.eigh(precisions[modes])
        # The floor keeps the covariance positive definite under rounding.
        eigenvalues = np.maximum(eigenvalues, 1e-12 * eigenvalues[:, -1:])
        factors = np.linalg.cholesky(axes / eigenvalues[:, None] @ axes.mT)
        return StudentMixture(np.full(len(modes), 1 / len(modes)), positions[modes], factors)

    def select_candidate_modes(
        self, emulator: OutputEmulator, prior: ScaledPrior, minima: FloatArray, samples: FloatArray
    ) -> FloatArray:
        """Return the unresolved minima that may be as deep as the posterior, broadest first."""
        is_same = compute_squared_distances(minima, minima) < self.basin_radius**2 * prior.dimension
        breadths = is_same.sum(axis=1) / self.min_basin_starts
        at_samples, at_minima = (
            prior.compute_log_density(positions) + emulator.compute_plugin_log_likelihood(positions)
            for positions in (samples[: self.reference_count], minima)
        )
        deficits = np.median(at_samples) - at_minima
        variances = emulator.predict_variance(minima)
        # A broader basin needs stronger evidence that it is shallow.
        is_plausible = deficits < 2 * breadths**1.5 * variances
        breadths[~(is_plausible & (variances > self.max_resolved_variance))], selected = 0, []
        while breadths.max() >= 1:
            selected.append(breadths.argmax())
            breadths[is_same[selected[-1]]] = 0
        return minima[selected]

    def select_batch(
        self,
        emulator: OutputEmulator,
        prior: ScaledPrior,
        modes: FloatArray,
        count: int,
        generator: np.random.Generator,
    ) -> FloatArray:
        """Return `count` positions: the candidate modes, then well-fitting ones near the first."""
        offsets = generator.standard_normal((self.local_counts[0], prior.dimension))
        nearby = np.clip(modes[0] + self.basin_radius * offsets, *prior.search_bounds)
        best = nearby[np.argsort(-emulator.compute_plugin_log_likelihood(nearby))]
        rows = select_farthest_points(
            best[: self.local_counts[1]], max(count - len(modes), 0), modes
        )
        return np.vstack([modes, best[rows]])[:count]
