"""One run of an executable in its directory: staging, steps, restarts and recorded reads."""

import gzip
import os
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fabneso_plus.config.model import Stage
from fabneso_plus.config.steps import CHECKPOINT_PLACEHOLDER, RestartSpec
from fabneso_plus.errors import FabNESOError, InputError
from fabneso_plus.solver import restart, steps
from fabneso_plus.solver.nektar import restart as nektar
from fabneso_plus.solver.nektar.session import SESSION_SUFFIXES, Session
from fabneso_plus.solver.processes import (
    PRELOAD_VARIABLE,
    adopt_run,
    build_python_environment,
    build_timeout_outcome,
    read_start_time,
    run_process,
)
from fabneso_plus.solver.protocol import (
    FAILED,
    INTERRUPTED,
    OK,
    TIMED_OUT,
    LaunchSpec,
    ParameterValues,
    RunOutcome,
)
from fabneso_plus.solver.rendering import RunInputs, get_session_stem, render_arguments
from fabneso_plus.solver.staging import StagedFiles, remove_path
from fabneso_plus.solver.steps import BoundStep
from fabneso_plus.solver.tracing.events import FileAccesses, parse_accesses
from fabneso_plus.solver.tracing.library import LOG_FILE
from fabneso_plus.solver.tracing.recorder import DependencyRecorder


@dataclass
class ProgramRun:
    """A run with `values` in the resolved `directory`. `prepare` may write further inputs."""

    stage: Stage
    inputs: RunInputs
    steps: Sequence[BoundStep]
    recorder: DependencyRecorder | None
    directory: Path
    values: ParameterValues
    launch: LaunchSpec
    prepare: Callable[[Path], None] | None
    staged: StagedFiles | None = None
    state: restart.RestartState | None = None

    def execute(self) -> RunOutcome:
        """Adopt the run if an earlier driver started it; otherwise continue it, or start it."""
        directory = self.directory
        self.state = restart.RestartState.read(directory) if self.stage.restart else None
        outcome = adopt_run(directory, self._get_remaining_seconds()) or self._execute_segment()
        if self.state and outcome.status == INTERRUPTED:
            self.state.write(directory)
        elif self.state and self.state.checkpoint:
            restart.finish_run(directory, self.state)
        try:
            self._verify_run(outcome)
        except FabNESOError:
            # Or a later task would adopt the run.
            shutil.rmtree(directory)
            raise
        if self.staged and outcome.status != INTERRUPTED and not self.inputs.overlay_files:
            snapshot = self.inputs.directory
            self.staged.share_copies(snapshot.with_name(f".{snapshot.name}-shared"))
        return self._complete_outcome(outcome)

    def _get_remaining_seconds(self) -> float | None:
        limit = self.launch.timeout_seconds
        return max(limit - self.state.seconds, 1e-3) if limit and self.state else limit

    def _execute_segment(self) -> RunOutcome:
        directory, launch = self.directory, self.launch
        arguments = steps.split_arguments(self.inputs.render(self.values)[1])
        resumed_index = self._prepare_restart(self.state, arguments) if self.state else None
        if resumed_index is None:
            self._write_inputs()
        container = build_container_prefix(self.stage, directory, launch)
        commands = [
            [*launch.prefix * step.uses_launcher, *container, *step.resolve_command(directory), *a]
            for step, a in zip(self.steps, arguments, strict=True)
        ]
        if any(step.name.startswith("proxy:") for step in self.steps):
            environment = build_python_environment(launch)
        else:
            environment = dict(launch.environment or os.environ)
        if not all(step.uses_launcher for step in self.steps):
            environment["FABNESO_LAUNCHER"] = steps.format_launcher(launch.prefix)
            environment["FABNESO_PROCESSES"] = str(launch.process_count)
        # A container has its own C library, which the preloaded library may not suit.
        if self.recorder and not container:
            environment = self.recorder.start_log(environment, directory)
            environment[PRELOAD_VARIABLE] = environment.pop("LD_PRELOAD", "")
        spec = self.stage.restart
        checkpoint = spec.checkpoint if isinstance(spec, RestartSpec) else "*.chk" if spec else None
        command = steps.build_run_command(commands, self.steps, resumed_index, checkpoint)
        return run_process(command, directory, environment, self._get_remaining_seconds())

    def _write_inputs(self) -> None:
        if self.directory.exists():
            shutil.rmtree(self.directory)
        self.directory.mkdir(parents=True)
        self.staged = self.inputs.write(self.directory, self.values)
        if self.prepare:
            self.prepare(self.directory)
        if self.stage.restart:
            self.state = restart.RestartState.create(self.directory)

    def _prepare_restart(
        self, state: restart.RestartState, arguments: list[list[str]]
    ) -> int | None:
        """Return the index of the step to continue, or None if the run must start again."""
        directory, index = self.directory, steps.read_step_index(self.directory)
        is_nektar = not isinstance(spec := self.stage.restart, RestartSpec)
        if not isinstance(spec, RestartSpec):
            names = (n for a in arguments[index::-1] for n in a if n.endswith(SESSION_SUFFIXES))
            stem = get_session_stem(next(names, ""))
            spec = RestartSpec(checkpoint=f"{stem}_{CHECKPOINT_PLACEHOLDER}.chk")
        seconds = restart.measure_segment(directory, state)
        paths = restart.select_checkpoint(directory, spec, state, is_nektar=is_nektar)
        is_current = bool(paths) and restart.is_from_current_step(directory, paths)
        # Without a checkpoint of its own, only a step after the solver's is repeated in place.
        if not is_current and not (paths and index and self._is_after_solver(index, spec, state)):
            return None
        state.seconds += seconds
        state.checkpoint = paths[0].relative_to(directory).as_posix()
        if is_current and is_nektar:
            self._write_restart_session(spec, state, paths[0])
        elif is_current:
            values = {**self.values, "checkpoint": state.checkpoint}
            arguments[index] += render_arguments(spec.arguments, values)
        restart.start_segment(directory, state, is_nektar=is_nektar and is_current)
        return index

    def _is_after_solver(self, index: int, spec: RestartSpec, state: restart.RestartState) -> bool:
        # A single checkpoint may be the initial state, which a preparatory step has written.
        is_numbered = CHECKPOINT_PLACEHOLDER in spec.checkpoint
        count = len(restart.list_run_checkpoints(self.directory, spec, state))
        return count > is_numbered and not self.steps[index].uses_launcher

    def _write_restart_session(
        self, spec: RestartSpec, state: restart.RestartState, checkpoint: Path
    ) -> None:
        first = restart.list_run_checkpoints(self.directory, spec, state)[0][0]
        start_time, end_time = (nektar.read_checkpoint_time(p) or 0.0 for p in (first, checkpoint))
        name = self.inputs.conditions_name
        session = Session.parse(self.inputs.render(self.values)[0][name])
        relative_path = checkpoint.relative_to(self.directory).as_posix()
        content = nektar.build_restart_session(session, relative_path, end_time - start_time)
        (self.directory / name).write_bytes(
            gzip.compress(content) if name[-3:] == ".gz" else content
        )
        # Nektar++ would keep a final field from the interrupted segment as a backup.
        remove_path(self.directory / f"{spec.checkpoint.rpartition('_')[0]}.fld")

    def _verify_run(self, outcome: RunOutcome) -> None:
        """Record the run's dependencies. Raise if they changed, or if its ranks were unrelated."""
        accesses, count = self._read_accesses(), self.launch.process_count
        if self.staged:
            self.staged.verify_links()
        if self.recorder:
            start_time = self.state.start_time if self.state else read_start_time(self.directory)
            self.recorder.record_accesses(accesses, start_time or time.time())
        if count == 1 or not any(step.uses_launcher for step in self.steps):
            return
        is_single = len(self.steps) == 1 and not (self.state and self.state.checkpoint)
        if steps.detect_serial_copies(self.directory, count, has_one_step=is_single):
            raise InputError(
                f"'{steps.format_launcher(self.launch.prefix)}' started {count} serial copies of "
                "the solver, not one MPI job. Set the machine's run_command to a launcher for "
                "the solver's MPI library, such as 'srun --mpi=pmi2'."
            )
        step = self.steps[0]
        conflict = step.is_unverified and steps.find_rank_conflict(accesses)
        if conflict and outcome.status == OK:
            raise InputError(
                f"processes={count} started the script of {step.name} {count} times in one "
                f"directory, and {conflict}. List its commands under solver.steps, with "
                "'mpi: true' on the parallel one. Or set solver.mpi: false to run it once, or "
                "true if it is meant for every rank."
            )

    def _read_accesses(self) -> FileAccesses:
        if not (log := self.directory / LOG_FILE).exists():
            return FileAccesses(is_complete=False)
        link_names = self.staged.link_names if self.staged else self._find_link_names()
        content = log.read_bytes()
        accesses = parse_accesses(content, str(self.directory), link_names)
        # A traced program appears in the log, as does a script that its interpreter has read.
        last_index = steps.read_step_index(self.directory) if len(self.steps) > 1 else 0
        started = self.steps[: last_index + 1]
        programs = (self._resolve_program(step) for step in started)
        accesses.is_complete &= all(b"r%b\0" % os.fsencode(path) in content for path in programs)
        return accesses

    def _resolve_program(self, step: BoundStep) -> str:
        path = step.resolve_command(self.directory)[0]
        is_copy = self.staged and step.command[0] in self.staged.copies
        return path if is_copy and step.is_config_file else os.path.realpath(path)

    def _find_link_names(self) -> dict[str, str]:
        names = (name for name in self.inputs.static if (self.directory / name).is_symlink())
        return {str((self.directory / name).resolve()): name for name in names}

    def _complete_outcome(self, outcome: RunOutcome) -> RunOutcome:
        seconds = outcome.seconds + (self.state.seconds if self.state else 0.0)
        if outcome.status == TIMED_OUT:
            outcome = build_timeout_outcome(seconds, self.launch.timeout_seconds)
        if outcome.status in (FAILED, TIMED_OUT) and len(self.steps) > 1:
            index = steps.read_step_index(self.directory)
            label = f"step {index + 1} ({Path(self.steps[index].name).name})"
            outcome = replace(outcome, reason=f"{label}: {outcome.reason}")
        return replace(outcome, seconds=seconds)


def build_container_prefix(stage: Stage, directory: Path, launch: LaunchSpec) -> tuple[str, ...]:
    runtime = (arg.replace("{run_folder}", str(directory)) for arg in launch.container_command)
    return (*runtime, stage.container) if stage.container else ()
