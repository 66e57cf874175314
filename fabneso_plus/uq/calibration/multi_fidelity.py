"""Calibration of the last fidelity, starting from the posterior of the coarsest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from fabneso_plus.errors import MethodError
from fabneso_plus.uq.calibration.active_learning import (
    ActiveLearningCalibration,
    ActiveLearningState,
)
from fabneso_plus.uq.calibration.emulator_refinement import EmulatorRefinement, ObservationEmulator
from fabneso_plus.uq.calibration.gp_refinement import GPRefinement
from fabneso_plus.uq.calibration.likelihood import Likelihood
from fabneso_plus.uq.calibration.posterior import Posterior
from fabneso_plus.uq.calibration.problem import CalibrationProblem
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic
from fabneso_plus.uq.core.emulator import MIN_TRAINING_RUNS
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.multi_fidelity.companion import CompanionSimulator
from fabneso_plus.uq.multi_fidelity.design import check_fidelity_use
from fabneso_plus.uq.multi_fidelity.emulation import fit_fidelity_surrogate
from fabneso_plus.uq.multi_fidelity.simulator import FidelitySimulator
from fabneso_plus.uq.sampling.designs import select_farthest_points

type Phase = Literal["locate", "correct", "fine_only", "finished"]


@dataclass(frozen=True)
class FidelityCalibrationProblem:
    """`existing_runs` are by fidelity, and cost nothing more."""

    simulator: FidelitySimulator
    names: Sequence[str]
    likelihood: Likelihood
    existing_runs: Sequence[Runs]


@dataclass(frozen=True)
class FidelityCalibrationState:
    """The next `phase`, each fidelity's runs, and the posterior of the previous phase."""

    phase: Phase
    runs: tuple[Runs, ...]
    posterior: Posterior | None = None
    diagnostics: tuple[Diagnostic, ...] = ()


@dataclass(frozen=True)
class LocalCalibration(ActiveLearningCalibration):
    """Starts from the positions `design` (points, d), and stops early once `should_stop()`."""

    design: FloatArray = field(kw_only=True)
    should_stop: Callable[[], bool] = field(kw_only=True)

    def create_state(self, problem: CalibrationProblem) -> ActiveLearningState:
        return replace(super().create_state(problem), pending=self.design)

    def is_finished(self, state: ActiveLearningState) -> bool:
        return super().is_finished(state) or self.should_stop()


@dataclass(frozen=True)
class MultiFidelityCalibration:
    """An `Algorithm` of up to three phases.

    It locates the posterior on the coarsest fidelity. It then corrects it with a multi-fidelity
    emulator, until new runs of the last fidelity confirm that. If they do not, or if the result
    does not fit the data, it calibrates the last fidelity alone, reusing its runs.

    Attributes:
        max_cost: The budget in runs of the last fidelity.
        batch_size: Points per batch. By default the correction's are `correction_batch_size`.
        locate_fraction: The limit on the first phase's part of the budget.
        locate_points_per_parameter: Another limit on that phase, for d + 1 parameters.
        correction_designs: The limit on the second phase, in multiples of its first batch.
        extra_cost: See `CompanionSimulator`.
    """

    max_cost: float
    seed: int = 0
    batch_size: int | None = None
    correction_batch_size: int = 2
    locate_fraction: float = 0.3
    locate_points_per_parameter: int = 16
    correction_designs: int = 3
    extra_cost: float = 0.05

    @staticmethod
    def get_design_size(dimension: int) -> int:
        return max(dimension + 2, MIN_TRAINING_RUNS)

    def create_state(self, problem: FidelityCalibrationProblem) -> FidelityCalibrationState:
        state = FidelityCalibrationState("locate", tuple(problem.existing_runs))
        size, costs = (
            self.get_design_size(problem.simulator.space.dimension),
            problem.simulator.costs,
        )
        point_cost = self._create_simulator(problem, state, len(costs) - 1).point_cost
        can_locate = self._count_locating_points(problem) >= size
        if can_locate and (size + 1) * point_cost <= (1 - self.locate_fraction) * self.max_cost:
            return state
        warning = Diagnostic("fidelities_too_costly", "warning", self.max_cost)
        return replace(state, phase="fine_only", diagnostics=(warning,))

    def advance_state(
        self, problem: FidelityCalibrationProblem, state: FidelityCalibrationState
    ) -> FidelityCalibrationState:
        if state.phase == "correct":
            return self._correct_posterior(problem, state)
        if state.phase == "fine_only":
            count = int(self._get_remaining_cost(problem, state.runs))
            return self._calibrate_level(problem, state, len(state.runs) - 1, count, "finished")
        simulator = self._create_simulator(problem, state, 0)
        try:
            return self._calibrate_level(
                problem, state, 0, self._count_locating_points(problem), "correct", simulator
            )
        except MethodError:
            if simulator.runs[0].ok.sum() >= self.get_design_size(simulator.space.dimension):
                raise
            warning = Diagnostic("unused_fidelity", "warning", subject=problem.names[0])
            return FidelityCalibrationState("fine_only", tuple(simulator.runs), None, (warning,))

    def is_finished(self, state: FidelityCalibrationState) -> bool:
        return state.phase == "finished"

    def build_result(
        self, problem: FidelityCalibrationProblem, state: FidelityCalibrationState
    ) -> tuple[Posterior, tuple[Diagnostic, ...]]:
        """Return the last fidelity's posterior, and the checks on the use of the others."""
        assert state.posterior is not None
        return state.posterior, state.diagnostics

    def _calibrate_level(
        self,
        problem: FidelityCalibrationProblem,
        state: FidelityCalibrationState,
        level: int,
        max_points: int,
        next_phase: Phase,
        simulator: CompanionSimulator | None = None,
    ) -> FidelityCalibrationState:
        simulator = simulator or self._create_simulator(problem, state, level)
        simulator.has_companions = False
        algorithm = ActiveLearningCalibration(
            GPRefinement(), max_points, seed=self.seed, batch_size=self.batch_size
        )
        single = CalibrationProblem(simulator, problem.likelihood, existing_runs=state.runs[level])
        posterior = run_algorithm(algorithm, single)
        return replace(state, phase=next_phase, runs=tuple(simulator.runs), posterior=posterior)

    def _correct_posterior(
        self, problem: FidelityCalibrationProblem, state: FidelityCalibrationState
    ) -> FidelityCalibrationState:
        simulator = self._create_simulator(problem, state, len(state.runs) - 1)
        space, observations = simulator.space, problem.likelihood.observations
        unused: list[Diagnostic] = []

        def fit_emulator() -> ObservationEmulator:
            surrogate = fit_fidelity_surrogate(
                space, problem.names, simulator.runs, self.seed, output_names=observations.names
            )
            unused[:] = check_fidelity_use(surrogate, problem.names)
            return ObservationEmulator(
                surrogate.predict_mean,
                lambda points: observations.select_values(
                    {name: result.variance for name, result in surrogate.predict(points).items()}
                ),
            )

        assert state.posterior is not None
        local = CalibrationProblem(simulator, problem.likelihood, existing_runs=state.runs[-1])
        # One earlier run, such as that which measured the cost, counts towards the design.
        size = self.get_design_size(space.dimension) - int(state.runs[-1].ok.any())
        samples = state.posterior.stack_samples(space.names)[:200]
        rows = select_farthest_points(samples / (samples.std(axis=0) + 1e-300), size)
        # With 2 d + 2 runs, the correction of an intermediate fidelity gains a linear trend.
        remaining, min_runs = self._get_remaining_cost(problem, state.runs), 2 * space.dimension + 2
        trend_cost = (min_runs - size) * problem.simulator.costs[1:-1].sum()
        if remaining - trend_cost >= 2 * size * simulator.point_cost:
            simulator.min_runs, remaining = min_runs, remaining - trend_cost
        affordable = int(remaining / simulator.point_cost)
        batch_size = self.batch_size or self.correction_batch_size
        algorithm = LocalCalibration(
            EmulatorRefinement(fit_emulator, self.seed),
            min(affordable, max(self.correction_designs * size, size + 2 * batch_size)),
            seed=self.seed,
            batch_size=batch_size,
            design=local.prior.map_to_positions(samples[rows]),
            should_stop=lambda: len(unused) == len(problem.names) - 1,
        )
        posterior, runs = run_algorithm(algorithm, local), tuple(simulator.runs)
        is_confirmed = posterior.details["stopped_because"] == "confirmed"
        can_continue = self._get_remaining_cost(problem, runs) >= 1
        if (is_confirmed and posterior.fits_data) or not can_continue:
            if posterior.converged and not is_confirmed:
                budget = Diagnostic("run_budget", "error", len(runs[-1]), len(runs[-1]))
                posterior = replace(posterior, diagnostics=(*posterior.diagnostics, budget))
            return FidelityCalibrationState("finished", runs, posterior, tuple(unused))
        warning = Diagnostic("coarse_posterior_rejected", "warning")
        return FidelityCalibrationState("fine_only", runs, posterior, (warning,))

    def _create_simulator(
        self, problem: FidelityCalibrationProblem, state: FidelityCalibrationState, level: int
    ) -> CompanionSimulator:
        runs = list(state.runs)
        return CompanionSimulator(problem.simulator, runs, level, self.seed, self.extra_cost)

    def _count_locating_points(self, problem: FidelityCalibrationProblem) -> int:
        limit = self.locate_points_per_parameter * (problem.simulator.space.dimension + 1)
        return int(min(self.locate_fraction * self.max_cost / problem.simulator.costs[0], limit))

    def _get_remaining_cost(
        self, problem: FidelityCalibrationProblem, runs: Sequence[Runs]
    ) -> float:
        counts = np.subtract(list(map(len, runs)), list(map(len, problem.existing_runs)))
        return self.max_cost - float(counts @ problem.simulator.costs) + 1e-9
