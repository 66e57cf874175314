"""Connects a study to the history-matching algorithm and its report."""

from dataclasses import replace

from fabneso_plus.reporting.history_matching.report import build_history_match_report
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.emulator import MIN_TRAINING_RUNS
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.emulators.surrogate import Surrogate
from fabneso_plus.uq.history_matching import waves
from fabneso_plus.workflows.emulation import fit_study_surrogate
from fabneso_plus.workflows.fidelities import get_max_cost
from fabneso_plus.workflows.interpolating_simulator import InterpolatingSimulator
from fabneso_plus.workflows.multi_fidelity import create_wave_simulator, fit_study_fidelities
from fabneso_plus.workflows.observations import read_observations
from fabneso_plus.workflows.study import Study


def run_history_match(study: Study, algorithm: waves.HistoryMatching, kind: str) -> TaskReport:
    """Run the waves with emulators of this `kind`, fitted at the observations' coordinates."""
    observations = read_observations(study.config, study.output_names)
    simulator, names = InterpolatingSimulator(study, observations), list(observations.names)
    grids = {item.output: item.coordinates for item in observations if item.coordinates is not None}
    companion = None
    if get_max_cost(study):
        companion, sizes = create_wave_simulator(study, observations, algorithm.wave_sizes)
        algorithm = replace(algorithm, wave_sizes=sizes)

    if companion or kind != "gp":
        algorithm = replace(algorithm, builder=replace(algorithm.builder, selector=None))

    def fit_surrogate(runs: Runs) -> Surrogate:
        study.require_successes(runs, MIN_TRAINING_RUNS)
        observations.select_values(runs.outputs)  # Validates the outputs' names and shapes.
        coordinates = {**study.coordinates, **grids}
        if companion:
            nearby = companion.select_runs_near(runs)
            return fit_study_fidelities(study, nearby, output_names=names, coordinates=coordinates)
        return fit_study_surrogate(study, runs, kind, names, coordinates=coordinates)

    # The waves measure volumes under the prior without its constraints.
    prior_fraction = study.prior_fraction / study.space.feasible_fraction

    def log_wave(state: waves.HistoryMatchState) -> None:
        fraction = state.waves[-1].volume * prior_fraction
        study.log_message(f"Wave {len(state.waves)}: NROY fraction {fraction:.3g}")

    existing_runs = companion.runs[-1] if companion else simulator.load_existing_runs()
    problem = waves.HistoryMatchProblem(
        companion or simulator, observations, fit_surrogate, existing_runs, study.solver.takes_seed
    )
    # The coarse runs are not part of a checkpoint, so that case resumes by replay.
    checkpointer = None if companion else study
    result = run_algorithm(algorithm, problem, checkpointer=checkpointer, on_step=log_wave)
    return build_history_match_report(study.output_directory, result, prior_fraction)
