"""Twin experiments: a simulated truth and its observations, for pf_assimilate and observe."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fabneso_plus.config.state_space import TwinConfig
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.io.arrays import HDF5_SUFFIXES
from fabneso_plus.io.files import compute_digest, write_json
from fabneso_plus.io.particleda import write_particleda_file
from fabneso_plus.reporting.tables import write_csv
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.filtering.base import FilterProblem
from fabneso_plus.uq.filtering.covariances import DiagonalCovariance
from fabneso_plus.uq.filtering.twin import TruthSimulation
from fabneso_plus.workflows.array_sources import load_array
from fabneso_plus.workflows.assimilation.dynamics import SolverDynamics
from fabneso_plus.workflows.assimilation.problem import StateSpaceProblem, run_checkpointed_filter
from fabneso_plus.workflows.study import Study, StudySpec

_MAX_TRUTH_COLUMNS = 1000


class TwinExperiment:
    """A validated twin experiment.

    It is the config's own, whatever the filter's seed, unless `draws_parameters`: then it takes
    the study's seed, and draws the varied parameters from their priors.
    """

    def __init__(
        self, problem: StateSpaceProblem, step_count: int | None, draws_parameters: bool = False
    ) -> None:
        study, config = problem.study, problem.config.twin or TwinConfig()
        self.problem, self.step_count, self.new_run_count = problem, step_count or config.steps, 0
        self.seed = study.seed if draws_parameters else config.seed
        if draws_parameters:
            (point,) = study.space.draw_samples(1, create_generator(self.seed, "truth")).tolist()
        else:
            point = _select_default_point(study)
        values = dict(zip(study.space.names, point, strict=True))
        explicit = {study.resolve_name(name) for name in study.command_parameters}
        for key, text in config.parameters.items():
            if (name := study.resolve_name(key)) in values or name not in explicit:
                array = load_array(
                    f"state_space.twin.parameters.{key}", text, study.config.directory
                )
                values[name] = array.item(0)
        self.parameters = {name: int(x) if x.is_integer() else x for name, x in values.items()}
        files, space = problem.dynamics.files, ParameterSpace((), ())
        dynamics = SolverDynamics(study, files, space, self.seed, "truth", self.parameters)
        self.model = replace(problem.model, dynamics=dynamics)
        if config.initial is not None:
            mean = problem.layout.load_state("state_space.twin.initial", config.initial)
            self.model = replace(
                self.model, initial_mean=mean, initial=DiagonalCovariance(0 * mean)
            )

    def simulate_data(self, path: Path, forecast_steps: int = 0) -> tuple[FloatArray, FloatArray]:
        """Return (steps, sensors) and (1 + steps + forecast_steps, values), saved to `path`."""
        digest, mean = self.problem.compute_model_digest(), self.model.initial_mean.tolist()
        key = compute_digest(digest, self.seed, self.parameters, mean)
        directory = self.problem.study.campaign.directory / "checkpoints" / "twin" / key
        simulation = TruthSimulation(seed=self.seed)
        problem = FilterProblem(self.model, np.empty((self.step_count + forecast_steps, 0)))
        result, usage = run_checkpointed_filter(simulation, problem, directory, self.step_count)
        truth, self.new_run_count = result.history.mean, int(usage["new_runs"].sum())
        observations = simulation.draw_observations(self.model, truth[: self.step_count + 1])
        write_particleda_file(path, {"observations": observations, "state": truth}, {})
        return observations, truth


def plan_twin_experiment(spec: StudySpec, steps: int | None) -> RunPlan:
    count = TwinExperiment(StateSpaceProblem(spec), steps, draws_parameters=True).step_count
    return RunPlan(max_runs=count, max_concurrency=1, round_count=count)


def run_twin_experiment(study: Study, steps: int | None) -> TaskReport:
    """Write simulated data under the file name that the config reads, ready to be copied there."""
    problem, directory = StateSpaceProblem(study), study.output_directory
    twin = TwinExperiment(problem, steps, draws_parameters=True)
    path = directory / Path(problem.data_config.file or "observations.csv").name
    is_hdf5 = path.suffix in HDF5_SUFFIXES
    hdf5_path, table_path = (
        (path, path.with_suffix(".csv")) if is_hdf5 else (directory / "observations.h5", path)
    )
    observations, truth = twin.simulate_data(hdf5_path)
    (step_count, sensor_count), name = observations.shape, problem.observation_name
    names = [name] if sensor_count == 1 else [f"{name}[{index}]" for index in range(sensor_count)]
    write_csv(table_path, problem.data_config.column_names or names, observations.tolist())
    if problem.layout.dimension <= _MAX_TRUTH_COLUMNS:
        labels = list(map(problem.layout.format_label, range(problem.layout.dimension)))
        write_csv(directory / "truth.csv", labels, truth.tolist())
    parameters = {**study.fixed_parameters, **twin.parameters}
    write_json(directory / "truth.json", {"parameters": parameters})
    counts = {"runs": step_count, "new_runs": twin.new_run_count, "rounds": step_count}
    return TaskReport(
        answer=f"Simulated {step_count} steps of {sensor_count} sensor(s). {table_path.name} holds "
        f"the observations, and {hdf5_path.name} also the true states.",
        summary={"steps": step_count, "truth": parameters, **counts},
        notes=[f"Pass pf_assimilate observations=<this campaign>/observe/{hdf5_path.name}"],
    )


def _select_default_point(spec: StudySpec) -> list[float]:
    """For each range, take the config's or the solver's value if it is inside, else the median."""
    defaults = dict(spec.solver.known_parameters)
    for key, text in spec.config.parameters.items():
        if (name := spec.resolve_name(key)) in spec.space.names:
            defaults[name] = (
                None if ":" in text else load_array(name, text, spec.config.directory).item()
            )
    columns = map(defaults.get, spec.space.names), spec.median_point[0].tolist(), *spec.space.bounds
    return [
        value if value is not None and lower < value < upper else median
        for value, median, lower, upper in zip(*columns, strict=True)
    ]
