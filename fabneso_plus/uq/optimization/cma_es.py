"""CMA-ES (Hansen et al. 2003), for objectives that are noisy, rough or sometimes fail."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fabneso_plus.uq.core.arrays import FloatArray

# CMA-ES uses only ranks, so any large cost can stand for a failed evaluation.
FAILURE_COST = 1e300


@dataclass(frozen=True)
class Optimum:
    """A position (d,), a covariance factor (d, d) of exp(-cost), and each iteration's min cost."""

    position: FloatArray
    cost: float
    axes: FloatArray
    history: tuple[float, ...]


@dataclass(frozen=True)
class CmaEs:
    """Minimises a negative log density, with one batch of evaluations for each generation.

    Attributes:
        population_size: The evaluations in each generation.
        tolerance: It stops when the last two median costs are this close to the minimum.
        stall_generations: It also stops if the median stagnates for this many, plus d.
        min_signal_to_noise: After a stall, `axes` come from the last generation whose excess
            median cost is this many times the noise.
    """

    population_size: int = 16
    tolerance: float = 0.5
    stall_generations: int = 8
    min_signal_to_noise: float = 5.0

    def minimise(
        self,
        compute_costs: Callable[[FloatArray], FloatArray],
        start: FloatArray,
        step_size: float,
        bounds: FloatArray,
        max_evaluations: int,
        generator: np.random.Generator,
    ) -> Optimum:
        """Search from start (d,) within bounds (2, d). `compute_costs` maps (n, d) to (n,)."""
        dimension, strategy = len(start), self._create_strategy(start, step_size, bounds, generator)
        populations, costs = [], []
        for _ in range(max(max_evaluations // self.population_size, 1)):
            candidates = strategy.ask()
            populations.append(np.array(candidates)[:, :dimension])
            costs.append(np.nan_to_num(compute_costs(populations[-1]), nan=FAILURE_COST))
            strategy.tell(candidates, costs[-1].tolist())
            min_cost, medians = np.min(costs), np.median(costs, axis=1)
            is_stalled = len(costs) - medians.argmin() > self.stall_generations + dimension
            if is_stalled or (len(costs) > 1 and medians[-2:].max() - min_cost < self.tolerance):
                break
        best, end, scale = np.vstack(populations)[np.argmin(costs)], len(costs), 1.0
        # Under noise the population drifts and contracts by chance, so an earlier one is used.
        excess, noise = medians - medians.min(), medians[-3:].mean() - min_cost
        is_resolved = (excess > self.min_signal_to_noise * noise) & (excess < FAILURE_COST / 10)
        if is_stalled and is_resolved.any():
            end = int(np.flatnonzero(is_resolved)[-1]) + 1
            scale = dimension / (2 * excess[end - 1])
        covariance = scale * np.atleast_2d(np.cov(np.vstack(populations[:end][-2:]).T))
        axes = np.linalg.cholesky(covariance + np.diag(1e-10 * covariance.diagonal() + 1e-24))
        return Optimum(best, float(min_cost), axes, tuple(np.min(costs, axis=1).tolist()))

    def _create_strategy(
        self, start: FloatArray, step: float, bounds: FloatArray, generator: np.random.Generator
    ) -> Any:
        with warnings.catch_warnings(action="ignore"):
            import cma

        if len(start) == 1:
            # The library needs two dimensions. The second has no effect on the cost.
            start, bounds = np.append(start, 0.5), np.column_stack([bounds, [0.0, 1.0]])
        options = {
            "bounds": bounds.tolist(),
            "popsize": self.population_size,
            "randn": lambda *shape: generator.standard_normal(shape),
            "seed": math.nan,
            "verbose": -9,
        }
        return cma.CMAEvolutionStrategy(start, step, options)
