"""A nested design that divides a budget between fidelities by the emulator error of each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.diagnostics import Diagnostic
from fabneso_plus.uq.core.emulator import MIN_TRAINING_RUNS
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.emulators.kinds.multi_fidelity import CoKrigingEmulator
from fabneso_plus.uq.emulators.surrogate import Surrogate
from fabneso_plus.uq.multi_fidelity.simulator import FidelitySimulator, LevelRequest
from fabneso_plus.uq.sampling.designs import sample_design, select_farthest_points


@dataclass(frozen=True)
class FidelityDesignProblem:
    """`fit` takes each fidelity's runs. `sample_prior` returns (count, parameters)."""

    simulator: FidelitySimulator
    names: Sequence[str]
    fit: Callable[[Sequence[Runs]], Surrogate]
    sample_prior: Callable[[int, np.random.Generator], FloatArray]


@dataclass(frozen=True)
class FidelityDesignState:
    """Each fidelity has been run at a prefix of `points`, shape (points, parameters)."""

    points: FloatArray
    runs: tuple[Runs, ...]
    surrogate: Surrogate
    round_count: int = 1

    @property
    def counts(self) -> IntArray:
        return np.array(list(map(len, self.runs)))


@dataclass(frozen=True)
class FidelityDesign:
    """An `Algorithm` that makes a pilot, then adds runs where they remove most variance per cost.

    A fidelity that no output's emulator uses gets no more runs.

    Attributes:
        max_cost: The budget in runs of the last fidelity, including the pilot.
        pilot_fraction: Of the budget, for the last fidelity's pilot; at most 3 d + 3 runs.
        coarse_pilot_fraction: Of the budget, for each coarse pilot; at most 10 runs a parameter.
        design_fraction: Of the budget, the size of the design that the first points come from.
        round_count: Including the pilot.
        smoothness: A fidelity's variance is assumed to fall as its run count to the power of
            -2 `smoothness` / parameters, and at least as the reciprocal.
        max_runs: Of one fidelity. More would cost much fitting time for little accuracy.
    """

    max_cost: float
    seed: int = 0
    pilot_fraction: float = 0.5
    coarse_pilot_fraction: float = 0.03
    design_fraction: float = 0.95
    round_count: int = 4
    smoothness: float = 2.5
    max_runs: int = 500
    probe_count: int = 256

    def draw_points(self, problem: FidelityDesignProblem) -> FloatArray:
        """Return the first points, which do not depend on the costs, with every prefix spread out.

        They are a maximin design of most of the budget, in case no coarse fidelity is of use.
        """
        space = problem.simulator.space
        count = int(np.clip(self.design_fraction * self.max_cost, MIN_TRAINING_RUNS, self.max_runs))
        generator = create_generator(self.seed, "pilot")
        points = space.round_integers(sample_design(space, "maximin", count, generator))
        return points[
            select_farthest_points(space.independent_space.map_to_unit_cube(points), count)
        ]

    def create_state(self, problem: FidelityDesignProblem) -> FidelityDesignState:
        costs, points = problem.simulator.costs, self.draw_points(problem)
        if (min_cost := MIN_TRAINING_RUNS * costs.sum()) > self.max_cost + 1e-9:
            raise MethodError(
                f"max_cost={self.max_cost:g} is below the cost of {MIN_TRAINING_RUNS} runs of each "
                f"fidelity. Give at least {math.ceil(min_cost)}."
            )
        preferred = np.clip(
            self.pilot_fraction * self.max_cost, MIN_TRAINING_RUNS, 3 * points.shape[1] + 3
        )
        size = min(len(points), int(preferred), int(self.max_cost / costs.sum() + 1e-9))
        counts = np.full(len(costs), size)
        for level, cost in enumerate(costs[:-1]):
            limit = min(self.coarse_pilot_fraction * self.max_cost / cost, 10 * points.shape[1])
            affordable = (self.max_cost - counts @ costs) / cost
            counts[level] += max(int(min(limit - size, affordable)), 0)
        return self._extend_runs(problem, points, (), counts, 1)

    def advance_state(
        self, problem: FidelityDesignProblem, state: FidelityDesignState
    ) -> FidelityDesignState:
        costs, counts = problem.simulator.costs, state.counts
        probes = problem.sample_prior(self.probe_count, create_generator(self.seed, "probes"))
        variances = _attribute_variance(state.surrogate, problem.names, probes)
        spent = counts @ costs
        budget = spent + (self.max_cost - spent) / (self.round_count - state.round_count)
        exponent = max(2 * self.smoothness / probes.shape[1], 1.0)

        def predict_variance(new_counts: IntArray) -> float:
            return float(variances @ (new_counts / state.counts) ** -exponent)

        def add_run(level: int) -> IntArray:
            """Add a run, and keep it nested in the coarser fidelities that are in use."""
            is_raised = (np.arange(len(counts)) <= level) & (variances > 0)
            return np.maximum(counts, is_raised * (counts[level] + 1))

        while options := [
            option
            for option in map(
                add_run, np.flatnonzero((variances > 0) & (counts < self.max_runs)).tolist()
            )
            if option @ costs <= self.max_cost + 1e-9
        ]:
            current = predict_variance(counts)
            gains = [(current - predict_variance(o)) / ((o - counts) @ costs) for o in options]
            best = options[int(np.argmax(gains))]
            if best @ costs > budget + 1e-9:
                break
            counts = best
        round_count = state.round_count + 1
        if (counts == state.counts).all():
            return FidelityDesignState(state.points, state.runs, state.surrogate, round_count)
        return self._extend_runs(problem, state.points, state.runs, counts, round_count)

    def is_finished(self, state: FidelityDesignState) -> bool:
        return state.round_count >= self.round_count

    def build_result(
        self, problem: FidelityDesignProblem, state: FidelityDesignState
    ) -> FidelityDesignState:
        return state

    def _extend_runs(
        self,
        problem: FidelityDesignProblem,
        points: FloatArray,
        runs: Sequence[Runs],
        counts: IntArray,
        round_count: int,
    ) -> FidelityDesignState:
        space = problem.simulator.space
        if (missing_count := counts.max() - len(points)) > 0:
            # Among many more candidates, the farthest would all lie in the corners.
            generator = create_generator(self.seed, "candidates", round_count)
            candidates = space.round_integers(problem.sample_prior(4 * counts.max(), generator))
            unit, existing = map(space.independent_space.map_to_unit_cube, (candidates, points))
            rows = select_farthest_points(unit, missing_count, existing)
            points = np.vstack([points, candidates[rows]])
        starts = list(map(len, runs)) or [0] * len(counts)
        requests = [LevelRequest(i, points[starts[i] : count]) for i, count in enumerate(counts)]
        new_runs = problem.simulator.evaluate_levels(requests)
        merged = tuple(map(Runs.concatenate, runs, new_runs, strict=True) if runs else new_runs)
        return FidelityDesignState(points, merged, problem.fit(merged), round_count)


def _attribute_variance(
    surrogate: Surrogate, names: Sequence[str], points: FloatArray
) -> FloatArray:
    """Return each fidelity's part of the outputs' summed relative variances, shape (levels,)."""
    features, totals = surrogate.scale_inputs(points), np.zeros(len(names))
    for name in surrogate.nrmse_by_output:
        emulator, values = (
            surrogate.outputs[name].emulator,
            surrogate.outputs[name].example_values,
        )
        levels = [*map(names.index, emulator.describe().get("fidelities_used", ())), -1]
        if isinstance(emulator, CoKrigingEmulator):
            parts = emulator.split_variance(features)
        else:
            parts = [emulator.predict(features).variance.sum()]
        totals[levels] += np.array(parts) / values.var(axis=0).sum() + 1e-300
    return totals


def check_fidelity_use(surrogate: Surrogate, names: Sequence[str]) -> list[Diagnostic]:
    """Warn of each coarse fidelity among `names` that improves no output's emulator."""
    emulators = (fitted.emulator for fitted in surrogate.outputs.values())
    used = {
        name for emulator in emulators for name in emulator.describe().get("fidelities_used", ())
    }
    return [
        Diagnostic("unused_fidelity", "warning", subject=n) for n in names[:-1] if n not in used
    ]
