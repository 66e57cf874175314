"""Maximum a posteriori estimation: multistart least squares, then CMA-ES if it is inconclusive."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.special import chdtrc

from fabneso_plus.uq.calibration.problem import CalibrationProblem, require_successful_runs
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.dependence import compute_normal_scores
from fabneso_plus.uq.optimization.cma_es import FAILURE_COST, CmaEs, Optimum
from fabneso_plus.uq.optimization.levenberg_marquardt import LevenbergMarquardt
from fabneso_plus.uq.sampling.designs import sample_maximin, select_farthest_points


class MapObjective:
    """The negative log posterior, NaN at failures. It keeps its budget and latest predictions."""

    def __init__(self, problem: CalibrationProblem, max_points: int) -> None:
        self.problem, self.remaining_points, self.predictions = problem, max_points, np.empty(0)
        # Some prior densities vanish or diverge exactly at their bounds.
        self.bounds = problem.prior.bounds + np.array([[1e-9], [-1e-9]])

    def __call__(self, positions: FloatArray) -> FloatArray:
        self.remaining_points -= len(positions)
        self.predictions = self.problem.evaluate_positions(positions)
        values = self.problem.likelihood(self.predictions)
        values += self.problem.prior.compute_log_density(positions)
        return np.where(np.isfinite(values), -values, np.nan)

    def compute_residuals(self, reference: FloatArray, positions: FloatArray) -> FloatArray:
        """Run positions (n, d). A non-flat prior adds the residual of its normal score."""
        self(positions)
        prior = self.problem.prior
        quantiles = prior.space.map_to_unit_cube(prior.map_to_points(positions))[:, ~prior.is_flat]
        residuals = self.problem.likelihood.standardise_residuals(self.predictions, reference)
        return np.hstack([residuals, compute_normal_scores(quantiles)])


@dataclass(frozen=True)
class MapSearch:
    """Finds the local maxima of a posterior. Costs are in units of the log density.

    Attributes:
        design_size: The points of the initial design, whose better half supplies the starts.
        start_counts: The least-squares starts for up to 10 parameters, and for more.
        agreement_tolerance: Starts whose final costs differ by less found the same optimum.
        min_p_value: A fit with a higher chi-square p-value needs no global search.
        step_sizes: CMA-ES's initial step from a stalled least-squares start, and from the design.
        min_barrier: The rise in cost between two positions that implies separate basins.
    """

    design_size: int = 32
    start_counts: tuple[int, int] = (8, 4)
    agreement_tolerance: float = 1.0
    min_p_value: float = 0.01
    step_sizes: tuple[float, float] = (0.01, 0.2)
    min_barrier: float = 2.0
    least_squares: LevenbergMarquardt = field(default_factory=LevenbergMarquardt)
    cma_es: CmaEs = field(default_factory=CmaEs)

    def find_optima(self, objective: MapObjective, generator: np.random.Generator) -> list[Optimum]:
        """Return one or more optima in order of increasing cost."""
        prior, population_size = objective.problem.prior, self.cma_es.population_size

        def run_cma_es(start: FloatArray, step_size: float) -> Optimum:
            return self.cma_es.minimise(
                objective, start, step_size, objective.bounds, objective.remaining_points, generator
            )

        design = prior.map_design(sample_maximin(self.design_size, prior.dimension, generator))
        costs = np.nan_to_num(objective(design), nan=FAILURE_COST)
        require_successful_runs(objective.predictions)
        order = np.argsort(costs)[: self.design_size // 2]
        design, costs, count = design[order], costs[order], self.start_counts[prior.dimension > 10]
        starts = design[[0, *(1 + select_farthest_points(design[1:], count - 1, design[:1]))]]
        budget = (len(starts) + 1) * (prior.dimension + 2) * (self.least_squares.max_steps + 1)
        optima: list[Optimum] = []
        is_conclusive, is_affordable = False, objective.remaining_points >= budget + population_size
        if is_affordable and not objective.problem.is_stochastic:
            reference = objective.predictions[order[0]]
            optima, stalled, is_conclusive = self._run_least_squares(objective, starts, reference)
            if stalled is not None:
                optima.append(run_cma_es(stalled, self.step_sizes[0]))
        if not optima or (not is_conclusive and objective.remaining_points >= population_size):
            optima.append(first := run_cma_es(design[0], self.step_sizes[1]))
            if objective.remaining_points >= len(design) + population_size:
                barriers = objective((design + first.position) / 2) - costs
                for start in design[barriers > self.min_barrier][:1]:
                    # The midpoint is then three standard deviations of the population away.
                    step_size = np.linalg.norm(start - first.position) / (6 * len(start) ** 0.5)
                    optima.append(run_cma_es(start, float(step_size)))
        return sorted(optima, key=lambda optimum: optimum.cost)

    def _run_least_squares(
        self, objective: MapObjective, starts: FloatArray, reference: FloatArray
    ) -> tuple[list[Optimum], FloatArray | None, bool]:
        """Return the optima, the best position if it stalled, and whether that is conclusive."""
        likelihood, tolerance = objective.problem.likelihood, self.agreement_tolerance
        minimise = partial(
            self.least_squares.minimise, bounds=objective.problem.prior.search_bounds
        )
        minima = minimise(partial(objective.compute_residuals, reference), starts)
        costs = np.nan_to_num(objective(minima.positions), nan=FAILURE_COST)
        reference = np.asarray(objective.predictions[best := costs.argmin()])
        is_conclusive = 2 * (costs < costs[best] + tolerance).sum() > len(starts)
        if likelihood.has_unknowns:
            # The inferred errors weight the residuals, and are far smaller now than at the start.
            last = minimise(
                partial(objective.compute_residuals, reference), minima.positions[[best]]
            )
            for array, update in zip(minima, last, strict=True):
                array[best] = update[0]
            costs[best] = objective(last.positions)[0]
        else:
            chi_square = (likelihood.standardise_residuals(reference[None], reference) ** 2).sum()
            is_conclusive |= chdtrc(len(reference), chi_square) > self.min_p_value
        optima = []
        for position, hessian, is_converged, cost in zip(*minima, costs.tolist(), strict=True):
            if is_converged:
                curvatures, directions = np.linalg.eigh(hessian)
                axes = directions / np.sqrt(np.maximum(curvatures, 1.0))
                optima.append(Optimum(position, cost, axes, (cost,)))
        is_reached = any(optimum.cost < costs[best] + tolerance / 2 for optimum in optima)
        return optima, None if is_reached else minima.positions[best], bool(is_conclusive)
