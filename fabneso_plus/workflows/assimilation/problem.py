"""Build the state-space model of a study's config, and run a filter on it with checkpoints."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.campaign.filter_checkpoints import (
    FilterCheckpointer,
    serialise_section,
    serialise_space,
)
from fabneso_plus.config.state_space import (
    ArraySource,
    MaternConfig,
    NoiseConfig,
)
from fabneso_plus.errors import InputError
from fabneso_plus.io.files import compute_digest
from fabneso_plus.solver.executable import ExecutableSolver
from fabneso_plus.solver.function.solver import FunctionSolver
from fabneso_plus.solver.inputs import list_method_files
from fabneso_plus.solver.nektar.fields import NektarStateFiles
from fabneso_plus.solver.state_files import PlainStateFiles, StateFiles
from fabneso_plus.uq.core.algorithm import run_algorithm
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.derived import evaluate_derived_parameters
from fabneso_plus.uq.filtering import covariances
from fabneso_plus.uq.filtering.base import Filter, FilterProblem, FilterResult
from fabneso_plus.uq.filtering.covariances import Covariance, DiagonalCovariance, Operator
from fabneso_plus.uq.filtering.localization import Localization
from fabneso_plus.uq.filtering.model import StateSpaceModel
from fabneso_plus.workflows.array_sources import load_array
from fabneso_plus.workflows.assimilation.dynamics import SolverDynamics, list_implicit_arguments
from fabneso_plus.workflows.assimilation.layout import StateLayout
from fabneso_plus.workflows.study import Study, StudySpec

_MAX_DENSE_OPERATOR_SIZE = 10_000  # a larger operator is stored as a sparse array


class StateSpaceProblem:
    """A validated state-space config. Its `model` is of the state alone, without parameters."""

    def __init__(self, study: StudySpec) -> None:
        self.study = study
        self.config, self.observation_name, self.data_config = study.config.require_state_space()
        if not isinstance(study.solver, ExecutableSolver | FunctionSolver):
            raise InputError("A state_space needs one solver, not a chain of them.")
        if study.space.constraints or study.space.choices or study.space.fields:
            raise InputError(
                "A filter moves its parameters continuously, so they cannot have constraints or be "
                "a choice or a random field. Fix them, give ranges, or put a field in the state."
            )
        study.validate_solver_inputs(list_implicit_arguments(study))
        self.dynamics = SolverDynamics(study, self._create_state_files(), study.space, study.seed)
        self.layout = StateLayout.from_config(
            self.config, study.config.directory, self.dynamics.files
        )
        operator, sensor_points = self._build_sensors()
        self.model = StateSpaceModel(
            self.dynamics,
            self.layout.load_state("state_space.initial.mean", self.config.initial.mean),
            self.build_covariance("state_space.initial", self.config.initial),
            self.build_covariance("state_space.state_noise", self.config.state_noise),
            operator,
            self._load_error_std(len(sensor_points)),
            Localization(self.layout.state_points, sensor_points, self.layout.period),
            self.dynamics.is_stochastic,
        )

    def compute_model_digest(self) -> str:
        """Return the part of a checkpoint's stored key that identifies the model, not its data."""
        study = self.study
        assert isinstance(study, Study)
        file_names = list_method_files(study.config.model_copy(update={"observations": {}}))
        return compute_digest(
            study.solver.setup_digest,
            study.scenario.builds[0],
            study.scenario.processes,
            serialise_section(self.config),
            [study.file_digests.get(name) for name in file_names],
            self.model.error_std.tolist(),
            sorted(study.fixed_parameters.items()),
            serialise_space(study.space),
            *(
                [
                    item.columns.tolist(),
                    item.means.round(9).tolist(),
                    item.cholesky_factors.round(9).tolist(),
                ]
                for item in study.space.dependences
            ),
        )

    def build_covariance(self, key: str, config: NoiseConfig) -> Covariance:
        if config.matern:
            return self._build_matern(f"{key}.matern", config.matern)
        if config.covariance is None:
            return DiagonalCovariance(self._load_std(f"{key}.std", config.std or "0"))
        matrix = np.atleast_2d(
            load_array(f"{key}.covariance", config.covariance, self.layout.directory)
        )
        if matrix.shape != (self.layout.dimension,) * 2:
            raise InputError(
                f"{key}.covariance has the shape {matrix.shape}, and the state has "
                f"{self.layout.dimension} values. For independent values, set std."
            )
        try:
            return covariances.DenseCovariance(matrix)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None

    def _build_matern(self, key: str, config: MaternConfig) -> Covariance:
        from fabneso_plus.uq.filtering.matern import MaternCovariance

        layout, blocks = self.layout, list[Covariance]()
        stds = np.split(self._load_std(f"{key}.std", config.std), len(layout.fields))
        for field, std in zip(layout.fields, stds, strict=True):
            walls = layout.nektar.mesh.compute_wall_distances(field) if layout.nektar else None
            arguments = config.length, config.smoothness, layout.points, layout.period, walls
            blocks.append(
                MaternCovariance(std, *arguments) if std.any() else DiagonalCovariance(std)
            )
        return covariances.BlockDiagonalCovariance(tuple(blocks))

    def _load_std(self, key: str, source: ArraySource) -> FloatArray:
        if (std := self.layout.load_state(key, source)).min() < 0:
            raise InputError(f"{key} must be 0 or more, not {std.min():g}.")
        return std

    def _build_sensors(self) -> tuple[Operator, FloatArray]:
        """Return the operator, and the sensors' locations, shape (sensors, axes)."""
        config, layout, key = self.config.observe, self.layout, "state_space.observe"
        if config.matrix is not None:
            matrix = np.atleast_2d(load_array(f"{key}.matrix", config.matrix, layout.directory))
            if matrix.shape[1:] != (layout.dimension,):
                raise InputError(
                    f"{key}.matrix has the shape {matrix.shape}. It needs a row for each sensor, "
                    f"with a number for each of the state's {layout.dimension} values."
                )
            return matrix, layout.state_points[np.abs(matrix).argmax(axis=1)]
        if config.points is not None:
            return self._build_point_sensors(
                load_array(f"{key}.points", config.points, layout.directory)
            )
        indices = np.arange(layout.dimension)
        if config.indices is not None:
            values = load_array(f"{key}.indices", config.indices, layout.directory).ravel()
            for invalid in values[~np.isin(values, indices)]:
                raise InputError(f"{key}.indices: {invalid:g} is not among 0 to {indices[-1]}.")
            indices = values.astype(int)
        operator = _build_operator(indices[:, None], np.ones((len(indices), 1)), layout.dimension)
        return operator, layout.state_points[indices]

    def _build_point_sensors(self, points: FloatArray) -> tuple[Operator, FloatArray]:
        layout, field, key = self.layout, self.config.observe.field, "state_space.observe"
        axes = layout.points.shape[1]
        points = points.reshape(-1, 1) if axes == 1 and points.ndim < 2 else np.atleast_2d(points)
        if points.ndim != 2 or points.shape[1] < axes or points[:, axes:].any():
            raise InputError(f"{key}.points needs a row of {axes} coordinate(s) for each sensor.")
        if not field and len(layout.fields) > 1:
            raise InputError(f"{key}.field is required: one of {', '.join(layout.fields)}.")
        offset = layout.get_field_index(key, field or layout.fields[0]) * len(layout.points)
        stencils, weights = zip(*map(layout.compute_interpolation, points[:, :axes]), strict=True)
        columns = [offset + stencil for stencil in stencils]
        return _build_operator(columns, weights, layout.dimension), points[:, :axes]

    def _load_error_std(self, sensor_count: int) -> FloatArray:
        key, source = f"observations.{self.observation_name}.noise_std", self.data_config.noise_std
        if isinstance(source, str) and ":" in source:
            raise InputError(f"{key}={source}: filters cannot infer it. Set a number.")
        std = load_array(key, source, self.layout.directory).ravel()
        if len(std) not in (1, sensor_count) or std.min() <= 0:
            raise InputError(
                f"{key}={source} must be above 0: one number, or one for each of the "
                f"{sensor_count} sensors."
            )
        return np.broadcast_to(std, sensor_count)

    def _create_state_files(self) -> StateFiles | None:
        if not isinstance(solver := (study := self.study).solver, ExecutableSolver):
            return None
        if names := self.config.files:
            return PlainStateFiles(names.input, names.output, names.dataset)
        varied = dict(zip(study.space.names, study.median_point[0].tolist(), strict=True))
        values = {"seed": 1, "step": 1, **study.fixed_parameters, **varied}
        values = evaluate_derived_parameters(values, solver.known_parameters)
        sessions = solver.inputs.render_sessions(values)
        if not (files := NektarStateFiles.from_sessions(*sessions, self.config.fields)):
            raise InputError(
                "state_space.files must name the solver's restart and result files. Add: "
                "files: {input: state_in.txt, output: state_out.txt}"
            )
        for name in {"timestep", "numsteps"} & {name.lower() for name in varied}:
            raise InputError(f"{name} sets the observation interval, so it cannot be estimated.")
        return files


def run_checkpointed_filter(
    algorithm: Filter[Any],
    problem: FilterProblem,
    directory: Path,
    data_step_count: int,
    on_step: Callable[[Any], object] | None = None,
) -> tuple[FilterResult, dict[str, IntArray]]:
    """Return the result, and each step's `runs`, `failed`, `rounds` and `new_runs`."""
    dynamics = problem.model.dynamics
    assert isinstance(dynamics, SolverDynamics)
    study = dynamics.study
    assert isinstance(study, Study)
    checkpointer = FilterCheckpointer(
        directory,
        problem.observations,
        data_step_count,
        dynamics.counts,
        study.call_id,
        study.log_message,
    )
    checkpointer.saves_every_step = dynamics.files is not None
    dynamics.directory = checkpointer.runs_directory
    try:
        result = run_algorithm(algorithm, problem, checkpointer=checkpointer, on_step=on_step)
    finally:
        checkpointer.flush_state()
    checkpointer.compact_segments()
    usage = checkpointer.collect_usage(range(1 + len(problem.observations)))
    usage["new_runs"] = usage["runs"] * (usage.pop("call") == int(study.call_id, 16))
    return result, usage


def _build_operator(columns: Any, weights: Any, dimension: int) -> Operator:
    """Build an operator from each sensor's columns and weights."""
    shape = (len(columns), dimension)
    rows = np.repeat(np.arange(len(columns)), list(map(len, columns)))
    indices, values = (rows, np.concatenate(columns)), np.concatenate(weights)
    if shape[0] * shape[1] > _MAX_DENSE_OPERATOR_SIZE:
        from scipy import sparse

        return sparse.csr_array((values, indices), shape=shape)
    dense = np.zeros(shape)
    np.add.at(dense, indices, values)
    return dense
