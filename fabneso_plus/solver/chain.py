"""Solvers that execute in sequence as one run, each receiving the outputs of those upstream."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.errors import InputError, OutputError
from fabneso_plus.io.files import compute_digest
from fabneso_plus.solver.executable import ExecutableSolver
from fabneso_plus.solver.function.solver import FunctionSolver, format_values
from fabneso_plus.solver.protocol import (
    FAILED,
    OK,
    LaunchSpec,
    Outputs,
    ParameterValues,
    RunOutcome,
    SourceResults,
)

type StageSolver = ExecutableSolver | FunctionSolver


@dataclass(frozen=True)
class SolverChain:
    """Stages in order, each in the subdirectory ``stage_<number>`` of the run directory.

    An upstream output is passed as the parameter of the same name, and to an executable also as
    the file ``<name>.txt``. Source digests include the stage number, as a program may recur.
    """

    stages: tuple[StageSolver, ...]

    @property
    def setup_digest(self) -> str:
        # The upstream output specifications determine the inputs of later stages.
        upstream_specs = [solver.stage.outputs for solver in self.stages[:-1]]
        return compute_digest([solver.setup_digest for solver in self.stages], upstream_specs)

    @property
    def source_digests(self) -> tuple[str, ...]:
        numbered = enumerate(self.stages, 1)
        return tuple(compute_digest(n, d) for n, solver in numbered for d in solver.source_digests)

    @property
    def takes_seed(self) -> bool:
        return any(solver.takes_seed for solver in self.stages)

    @property
    def known_parameters(self) -> Mapping[str, float | None]:
        outputs = {name for solver in self.stages[:-1] for name in solver.stage.outputs}
        defaults = (item for solver in self.stages for item in solver.known_parameters.items())
        return {name: default for name, default in defaults if name not in outputs}

    def match_parameter(self, name: str) -> str | None:
        matches = (solver.match_parameter(name) for solver in self.stages)
        return next((match for match in matches if match in self.known_parameters), None)

    def describe_stage_links(self, parameters: tuple[str, ...]) -> list[dict[str, list[str]]]:
        """Return each stage's `parameters`, upstream `inputs` and `outputs`, by those keys."""
        links, upstream = [], list[str]()
        for solver in self.stages:
            takes_files = isinstance(solver, ExecutableSolver)
            inputs = [name for name in upstream if takes_files or _takes_output(solver, name)]
            names = [name for name in parameters if solver.match_parameter(name)]
            outputs = list(solver.stage.outputs)
            links.append({"parameters": names, "inputs": inputs, "outputs": outputs})
            upstream += outputs
        return links

    def validate_values(self, values: ParameterValues) -> None:
        upstream: dict[str, float] = {}
        for number, solver in enumerate(self.stages, 1):
            # A template may loop over an upstream array, so a scalar placeholder would fail.
            if isinstance(solver, FunctionSolver) or not upstream:
                solver.validate_values(_select_values(solver, values, upstream))
            if duplicates := upstream.keys() & solver.stage.outputs.keys():
                raise InputError(
                    f"Solver {number} of the chain and an earlier one both have an output "
                    f"{min(duplicates)}. Rename one of them."
                )
            upstream |= dict.fromkeys(solver.stage.outputs, 0.0)

    def compute_fingerprint(self, values: ParameterValues, seed: int) -> bytes:
        seed_text = seed if self.takes_seed else ""
        return f"{self.setup_digest}{format_values(values)}{seed_text}".encode()

    def run(
        self, directory: Path, values: ParameterValues, seed: int, launch: LaunchSpec
    ) -> RunOutcome:
        upstream: dict[str, Any] = {}
        sources: SourceResults = {}
        seconds, timeout_seconds = 0.0, launch.timeout_seconds
        for number, solver in enumerate(self.stages, 1):
            path, inputs = directory / f"stage_{number}", _select_values(solver, values, upstream)
            remaining_seconds = timeout_seconds and max(timeout_seconds - seconds, 1e-3)
            launch = replace(launch, timeout_seconds=remaining_seconds)
            if isinstance(solver, FunctionSolver):
                outcome = solver.run(path, inputs, seed + number, launch)
            else:
                prepare = partial(_write_arrays, upstream)
                outcome = solver.execute_program(path, inputs, seed + number, launch, prepare)
                outcome = solver.attach_outputs(outcome, path, launch)
            seconds += outcome.seconds
            if outcome.status != OK:
                return RunOutcome(outcome.status, f"stage {number}: {outcome.reason}", seconds)
            sources |= _qualify_sources(number, outcome.sources)
            try:
                if number < len(self.stages):
                    upstream |= _unwrap_finite_values(solver.select_outputs(outcome.sources))
            except OutputError as error:
                return RunOutcome(FAILED, f"stage {number}: {error}", seconds)
        return RunOutcome(OK, "", seconds, sources)

    def read_outputs(self, directory: Path, launch: LaunchSpec) -> SourceResults:
        sources = self.stages[-1].read_outputs(directory / f"stage_{len(self.stages)}", launch)
        return _qualify_sources(len(self.stages), sources)

    def select_outputs(self, sources: SourceResults) -> Outputs:
        selected: Outputs = {}
        for number, solver in enumerate(self.stages, 1):
            stage_sources = {d: sources[compute_digest(number, d)] for d in solver.source_digests}
            outputs = solver.select_outputs(stage_sources)
            if duplicates := selected.keys() & outputs.keys():
                raise OutputError(f"stage {number} repeats the output name {min(duplicates)}")
            selected |= outputs
        return selected


def _qualify_sources(number: int, sources: SourceResults) -> SourceResults:
    return {compute_digest(number, digest): outputs for digest, outputs in sources.items()}


def _takes_output(solver: StageSolver, name: str) -> bool:
    # The match is case-sensitive, or a temperature T would replace a thickness t.
    return solver.match_parameter(name) == name


def _select_values(
    solver: StageSolver, values: ParameterValues, upstream: ParameterValues
) -> ParameterValues:
    matched = {key: values[name] for name in values if (key := solver.match_parameter(name))}
    return matched | {name: upstream[name] for name in upstream if _takes_output(solver, name)}


def _unwrap_finite_values(outputs: Outputs) -> dict[str, Any]:
    for name, output in outputs.items():
        if not np.isfinite(output.values).all():
            raise OutputError(f"output {name} is not finite")
    return {k: v.values if v.values.ndim else float(v.values) for k, v in outputs.items()}


def _write_arrays(arrays: ParameterValues, directory: Path) -> None:
    for name, values in arrays.items():
        path = directory / f"{name}.txt"
        path.unlink(missing_ok=True)
        np.savetxt(path, np.reshape(values, (len(np.atleast_1d(values)), -1)), fmt="%.17g")
