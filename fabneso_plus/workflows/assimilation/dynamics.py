"""Advance states with a study's solver: in this process, in child processes, or through files."""

import contextlib
import hashlib
import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fabneso_plus.errors import InputError, MethodError, OutputError
from fabneso_plus.io.files import compute_digest, replace_atomically
from fabneso_plus.solver.executable import ExecutableSolver
from fabneso_plus.solver.function.solver import FunctionSolver
from fabneso_plus.solver.protocol import FAILED, INTERRUPTED, OK, LaunchSpec, RunOutcome
from fabneso_plus.solver.state_files import StateFiles
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.derived import evaluate_derived_parameters, sort_derived_parameters
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.filtering.model import flag_valid_states
from fabneso_plus.workflows.study import Study, StudySpec

MAX_FAILURE_LOGS = 20
_INVALID_STATE = "the new state exceeds 1e100, or is not finite"
# A vectorised function that raises this often, and never returns, fails for every state.
_MAX_FAILED_CALLS = 200
_MIN_CACHED_SECONDS = 0.1  # a quicker call is cheaper to repeat than to store


class _StepRun(NamedTuple):
    state: FloatArray
    inputs: Mapping[str, Any]
    seed: int
    step: int
    member: int

    @property
    def name(self) -> str:
        """A stored name, by which a later call finds the run."""
        state_digest = hashlib.sha256(self.state.tobytes()).hexdigest()
        digest = compute_digest(state_digest, [self.inputs, self.seed, self.step, self.member])
        return f"step{self.step}_{digest}"

    def create_duplicate(self) -> _StepRun:
        return self._replace(member=-uuid.uuid4().int)


def list_implicit_arguments(spec: StudySpec) -> list[str]:
    """Return the solver's arguments that are not parameters: the state, and the step if needed."""
    solver, names = spec.solver, []
    if isinstance(solver, FunctionSolver):
        if not solver.signature.defaults and not solver.signature.has_var_keyword:
            raise InputError(f"{solver.stage.python} must take the state as its first argument.")
        names = [*list(solver.signature.defaults)[:1], *({"step"} & {*solver.signature.required})]
    elif isinstance(solver, ExecutableSolver) and "step" in solver.inputs.variables:
        names = ["step"]
    return [name for name in names if name not in (*spec.fixed_parameters, *spec.space.names)]


@dataclass
class SolverDynamics:
    """The dynamics of a `StateSpaceModel`. It can be called only if `study` is a `Study`.

    Attributes:
        stream_name: Separates the solver's seeds for a truth from those for a filter.
        overrides: Values that replace the study's fixed parameters.
        directory: Holds the runs until their step has been saved.
        counts: Runs, failures and rounds, which the checkpointer takes after each step.
    """

    study: StudySpec
    files: StateFiles | None
    space: ParameterSpace
    seed: int
    stream_name: str = "filter"
    overrides: Mapping[str, Any] = field(default_factory=dict)
    directory: Path = Path()
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def is_stochastic(self) -> bool:
        name = self.study.config.stages[0].seed_parameter or "seed"
        return self.study.solver.takes_seed and name not in self.study.fixed_parameters

    @property
    def is_vectorised(self) -> bool:
        return isinstance(self.study.solver, FunctionSolver) and self.study.solver.stage.vectorised

    def __call__(self, states: FloatArray, points: FloatArray, step: int) -> FloatArray:
        study = self.study
        assert isinstance(study, Study)
        solver, count = study.solver, len(states)
        constants = {**study.fixed_parameters, **self.overrides}
        constants |= {"step": step} if "step" in list_implicit_arguments(study) else {}
        seeds = np.zeros(count, dtype=int)
        if self.is_stochastic:
            generator = create_generator(self.seed, self.stream_name, "runs", step)
            seeds = generator.integers(1, 2_000_000_000, count)
        if isinstance(solver, FunctionSolver) and self.is_vectorised:
            columns = {name: np.full(count, value) for name, value in constants.items()}
            columns |= dict(zip(self.space.names, points.T, strict=True))
            if sort_derived_parameters(constants):
                rows = self._build_inputs(constants, points)
                columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
            columns |= {"seed": seeds} if self.is_stochastic else {}
            with contextlib.chdir(study.config.directory), np.errstate(all="ignore"):
                calls = _VectorisedCalls(solver.load_function())
                advanced, reasons = calls.advance_states(states, columns), calls.reasons
            reasons[_INVALID_STATE] = int(np.sum(~flag_valid_states(advanced))) - reasons.total()
            study.record_inline_runs(count)
        else:
            inputs = self._build_inputs(constants, points)
            runs = [_StepRun(states[i], inputs[i], int(seeds[i]), step, i) for i in range(count)]
            results = study.map_items(self._create_run_function(), runs)
            failed = np.full(states.shape[1], np.nan)
            advanced = np.array([state if run.status == OK else failed for run, state in results])
            reasons = Counter(run.reason for run, _ in results if run.status != OK)
        self.counts.update(runs=count, failed=reasons.total(), rounds=1)
        if reasons.total() == count:
            reason = reasons.most_common(1)[0][0]
            raise MethodError(
                f"All {count} run(s) of step {step} failed. Most common reason: {reason}"
            )
        return advanced

    def _build_inputs(self, constants: dict[str, Any], points: FloatArray) -> list[dict[str, Any]]:
        """Return each run's values, without those that serve only to derive others."""
        solver, rows = self.study.solver, self.space.build_solver_inputs(points)
        defaults = solver.known_parameters
        unused = {k for k in (*constants, *self.space.names) if not solver.match_parameter(k)}
        inputs = (evaluate_derived_parameters(constants | row, defaults) for row in rows)
        return [{k: v for k, v in values.items() if k not in unused} for values in inputs]

    def _create_run_function(self) -> Callable[[_StepRun, LaunchSpec], tuple[RunOutcome, Any]]:
        if isinstance(solver := self.study.solver, FunctionSolver):
            return partial(_run_function, solver, self.directory)
        assert isinstance(solver, ExecutableSolver) and self.files  # noqa: PT018
        return _ExecutableStep(
            solver, self.files, self.directory, self.study.campaign.runs_directory
        )


@dataclass
class _VectorisedCalls:
    """One round of calls. If the function raises, bisection finds the states that cause it."""

    function: Callable[..., Any]
    reasons: Counter[str] = field(default_factory=Counter)
    remaining_failures: float = _MAX_FAILED_CALLS

    def advance_states(self, states: FloatArray, columns: Mapping[str, FloatArray]) -> FloatArray:
        try:
            # The function may modify its arguments in place.
            result = self.function(states.copy(), **{k: v.copy() for k, v in columns.items()})
        except Exception as error:  # noqa: BLE001 - any exception of a solver fails its run
            self.remaining_failures -= 1
            if len(states) == 1 or self.remaining_failures <= 0:
                self.reasons[f"{type(error).__name__}: {error}"[:300]] += len(states)
                return np.full(states.shape, np.nan)
            halves = (slice(len(states) // 2), slice(len(states) // 2, None))
            parts = ((states[half], {k: v[half] for k, v in columns.items()}) for half in halves)
            return np.vstack([self.advance_states(*part) for part in parts])
        self.remaining_failures = np.inf
        return _validate_shape(result, states.shape)


def _run_function(
    solver: FunctionSolver, directory: Path, run: _StepRun, launch: LaunchSpec
) -> tuple[RunOutcome, FloatArray | None]:
    """A slow run caches its state in `directory`, so that an interrupted step does not lose it."""
    if directory.exists() and (cached := directory / f"{run.name}.npy").exists():
        return RunOutcome(OK), np.load(cached)
    seed = {"seed": run.seed} if solver.takes_seed else {}
    outcome, result = solver.call_function(launch, np.array(run.state), **{**seed, **run.inputs})
    if outcome.status != OK:
        return outcome, None
    if not flag_valid_states(state := _validate_shape(result, run.state.shape)):
        return replace(outcome, status=FAILED, reason=_INVALID_STATE), None
    if outcome.seconds > _MIN_CACHED_SECONDS:
        with replace_atomically(directory / f"{run.name}.npy") as path, path.open("wb") as file:
            np.save(file, state)
    return outcome, state


@dataclass(frozen=True)
class _ExecutableStep:
    """A run directory is named by its inputs, so a run that outlives its driver is adopted."""

    solver: ExecutableSolver
    files: StateFiles
    directory: Path
    log_directory: Path

    def __call__(self, run: _StepRun, launch: LaunchSpec) -> tuple[RunOutcome, FloatArray | None]:
        directory, files = self.directory / run.name, self.files

        def write_state(_: Path) -> None:
            # The config may have put a copy of either file there, or a link to it.
            for name in (files.input, files.output):
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                (directory / name).unlink(missing_ok=True)
            files.write(directory / files.input, run.state, run.step)

        outcome = self.solver.execute_program(directory, run.inputs, run.seed, launch, write_state)
        if outcome.status == OK:
            try:
                if len(state := files.read(directory / files.output)) != len(run.state):
                    raise OutputError(
                        f"{files.output} has {len(state)} values, not {len(run.state)}"
                    )
                if not flag_valid_states(state):
                    raise OutputError(_INVALID_STATE)
                return outcome, state
            except OutputError as error:
                outcome = replace(outcome, status=FAILED, reason=str(error))
        if outcome.status != INTERRUPTED:
            # A retry needs the directory gone. The first few are moved, for their logs.
            self.log_directory.mkdir(exist_ok=True)
            shutil.rmtree(self.log_directory / run.name, ignore_errors=True)
            if len(list(self.log_directory.glob("step*"))) < MAX_FAILURE_LOGS:
                directory.rename(self.log_directory / run.name)
            shutil.rmtree(directory, ignore_errors=True)
        return outcome, None


def _validate_shape(result: Any, shape: tuple[int, ...]) -> FloatArray:
    try:
        states = np.asarray(result, dtype=float)
    except TypeError, ValueError:
        states = np.empty(0)
    if result is None or np.squeeze(states).shape != tuple(size for size in shape if size != 1):
        actual = f"the shape {states.shape}" if states.ndim and states.size else f"{result!r:.60}"
        raise InputError(f"The solver must return a state of shape {shape}. It returned {actual}.")
    return np.require(states.reshape(shape), requirements="W")
