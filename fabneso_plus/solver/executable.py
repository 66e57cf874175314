"""A solver that is a program with input files and output files."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from fabneso_plus.config.model import DEFAULT_ARGUMENTS, Stage
from fabneso_plus.config.steps import RestartSpec
from fabneso_plus.errors import InputError, OutputError, suggest_name
from fabneso_plus.io.files import compute_digest
from fabneso_plus.solver.nektar.restart import validate_restartable
from fabneso_plus.solver.nektar.session import CONDITIONS, PARTICLES, SESSION_SUFFIXES, Session
from fabneso_plus.solver.program_run import ProgramRun, build_container_prefix
from fabneso_plus.solver.protocol import (
    OK,
    LaunchSpec,
    Outputs,
    ParameterValues,
    RunOutcome,
    SourceResults,
)
from fabneso_plus.solver.readers.outputs import read_output
from fabneso_plus.solver.readers.tools import FieldConvertSpec, run_extractor
from fabneso_plus.solver.rendering import RunInputs, render_arguments
from fabneso_plus.solver.staging import delete_unkept_files
from fabneso_plus.solver.steps import BoundStep
from fabneso_plus.solver.tracing.recorder import DependencyRecorder

# Marks a run directory from which `keep` has deleted files.
_PRUNED_FILE = ".pruned"


@dataclass(frozen=True)
class ExecutableSolver:
    """An executable bound to its inputs.

    Attributes:
        field_command: The command that starts FieldConvert.
        recorder: Records what the runs read. It is set only while a task executes.
        static_digest: The digest of the inputs that no parameter changes.
        extractor_digest: The digest of the script `extractor`, or None if there is none.
    """

    stage: Stage
    inputs: RunInputs
    steps: tuple[BoundStep, ...]
    field_command: tuple[str, ...]
    static_digest: str
    extractor_digest: str | None
    extractor: str
    recorder: DependencyRecorder | None = field(default=None, kw_only=True)

    @cached_property
    def setup_digest(self) -> str:
        inputs, sessions = self.inputs, self.inputs.sessions.values()
        contents = [session.content for session in sessions]
        fields = [self.static_digest, inputs.templates, contents, inputs.arguments]
        # Release 0.2.0 set a name that both blocks define only in CONDITIONS: its runs are stale.
        definitions = {(e.name, e.block) for session in sessions for e in session.entries}
        names = [n for n, b in definitions if b == PARTICLES and (n, CONDITIONS) in definitions]
        return compute_digest(*fields, *sorted(names))

    @cached_property
    def _output_names(self) -> dict[str, str]:
        return {
            compute_digest(name, [spec.dump_source() for spec in specs]): name
            for name, specs in self.stage.outputs.items()
        }

    @cached_property
    def source_digests(self) -> tuple[str, ...]:
        return (*self._output_names, *filter(None, [self.extractor_digest]))

    @cached_property
    def takes_seed(self) -> bool:
        return bool(self.stage.seed_parameter) or "seed" in self.inputs.variables

    @cached_property
    def known_parameters(self) -> Mapping[str, float | None]:
        defaults: dict[str, float | None] = dict.fromkeys(self.inputs.session_names)
        for session in self.inputs.sessions.values():
            defaults |= session.evaluate_parameters()
        for name, text in self.inputs.setting_defaults.items():
            defaults[name] = int(text) if text.isdecimal() else None
        return defaults | dict.fromkeys(sorted(self.inputs.variables))

    @property
    def is_installed(self) -> bool:
        """Whether the program belongs to the machine, and is not a proxy or a config file."""
        return not any(s.is_config_file or s.command[0] == sys.executable for s in self.steps)

    def match_parameter(self, name: str) -> str | None:
        if name in self.known_parameters:
            return name
        names = [known for known in self.known_parameters if known.lower() == name.lower()]
        if len(names) > 1:
            raise InputError(f"Parameter {name} could be {' or '.join(names)}. Use the exact case.")
        return names[0] if names else None

    def validate_values(self, values: ParameterValues) -> None:
        if (name := self.stage.seed_parameter) and name not in self.known_parameters:
            hint = suggest_name(name, self.known_parameters)
            raise InputError(f"solver.seed_parameter={name} is not a solver parameter. {hint}")
        self.inputs.validate_values(values := self._add_seed(values, 0))
        if isinstance(self.stage.restart, RestartSpec):
            render_arguments(self.stage.restart.arguments, {**values, "checkpoint": "checkpoint"})
        elif self.stage.restart:
            if not (name := self.inputs.conditions_name):
                raise InputError(
                    "restart: true needs a Nektar++ session among the arguments. For another "
                    "solver, write restart: {checkpoint: ..., arguments: [...]}."
                )
            session = Session.parse(self.inputs.render(values)[0][name])
            validate_restartable(name, self.inputs.render_sessions(values)[1], session)

    def compute_fingerprint(self, values: ParameterValues, seed: int) -> bytes:
        files, arguments = self.inputs.render(self._add_seed(values, seed))
        return b"\0".join([*map(os.fsencode, (self.static_digest, *arguments)), *files.values()])

    def run(
        self, directory: Path, values: ParameterValues, seed: int, launch: LaunchSpec
    ) -> RunOutcome:
        outcome = self.execute_program(directory, values, seed, launch)
        return self.attach_outputs(outcome, directory, launch)

    def attach_outputs(
        self, outcome: RunOutcome, directory: Path, launch: LaunchSpec
    ) -> RunOutcome:
        sources = self.read_outputs(directory, launch) if outcome.status == OK else {}
        is_readable = outcome.status == OK and not any(isinstance(s, str) for s in sources.values())
        if is_readable and self.stage.keep is not None:
            delete_unkept_files(directory, self.stage.keep)
            (directory / _PRUNED_FILE).touch()
        return replace(outcome, sources=sources)

    def execute_program(
        self,
        directory: Path,
        values: ParameterValues,
        seed: int,
        launch: LaunchSpec,
        prepare: Callable[[Path], None] | None = None,
    ) -> RunOutcome:
        """Execute a run without reading its outputs. `prepare` may write further inputs."""
        run = ProgramRun(
            self.stage,
            self.inputs,
            self.steps,
            self.recorder,
            directory.resolve(),
            self._add_seed(values, seed),
            launch,
            prepare,
        )
        return run.execute()

    def read_outputs(self, directory: Path, launch: LaunchSpec) -> SourceResults:
        files = (file for n in self.inputs.arguments for file in (n, self.inputs.meshes.get(n)))
        sessions = [
            file for file in dict.fromkeys(files) if file and file.endswith(SESSION_SUFFIXES)
        ]
        command = (*build_container_prefix(self.stage, directory, launch), *self.field_command)
        tool = FieldConvertSpec(command, sessions or DEFAULT_ARGUMENTS, launch.environment)
        sources: SourceResults = {}
        for digest, name in self._output_names.items():
            try:
                sources[digest] = {name: read_output(directory, self.stage.outputs[name], tool)}
            except OutputError as error:
                sources[digest] = f"output {name}: {error}"
                if (directory / _PRUNED_FILE).exists():
                    sources[digest] = f"output {name}: {error} (solver.keep has deleted files)"
        if self.extractor_digest:
            script = self.inputs.directory / self.extractor
            try:
                sources[self.extractor_digest] = run_extractor(script, directory)
            except OutputError as error:
                sources[self.extractor_digest] = str(error)
        return sources

    def select_outputs(self, sources: SourceResults) -> Outputs:
        selected: Outputs = {}
        for digest in self.source_digests:
            if isinstance(outputs := sources[digest], str):
                raise OutputError(outputs)
            selected |= {name: value for name, value in outputs.items() if name not in selected}
        return selected

    def _add_seed(self, values: ParameterValues, seed: int) -> ParameterValues:
        return {self.stage.seed_parameter or "seed": seed, **values} if self.takes_seed else values
