"""A solver that is a Python function.

Each slot calls it in a child process, so that a crash or a timeout fails only one run.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.config.model import Stage
from fabneso_plus.errors import InputError, OutputError, suggest_name
from fabneso_plus.solver.function.loading import load_function
from fabneso_plus.solver.function.process import ConfigFiles, FunctionProcess
from fabneso_plus.solver.function.signature import FunctionSignature
from fabneso_plus.solver.protocol import (
    FAILED,
    INTERRUPTED,
    OK,
    LaunchSpec,
    Outputs,
    OutputValue,
    ParameterValues,
    RunOutcome,
    SourceResults,
)
from fabneso_plus.solver.readers.values import apply_output_spec, convert_named_values
from fabneso_plus.solver.tracing.recorder import DependencyRecorder

_slot_state = threading.local()


def format_values(values: ParameterValues) -> str:
    """Return the canonical text of parameter values, which is part of stored run keys."""
    items = ((k, v if isinstance(v, str | list) else float(v)) for k, v in values.items())
    return str(sorted(items))


@dataclass(frozen=True)
class FunctionSolver:
    """The function `name` of the file `path`, bound to the `files` of its config.

    Attributes:
        declared_parameters: Those of config.yml, which a ``**kwargs`` function is assumed to use.
        recorder: Records what the runs read. It is set only while a task executes.
    """

    stage: Stage
    files: ConfigFiles
    path: Path
    name: str
    signature: FunctionSignature
    setup_digest: str
    declared_parameters: tuple[str, ...]
    recorder: DependencyRecorder | None = None

    @property
    def source_digests(self) -> tuple[str, ...]:
        return (self.setup_digest,)

    @property
    def takes_seed(self) -> bool:
        return "seed" in self.signature.defaults

    @property
    def known_parameters(self) -> Mapping[str, float | None]:
        declared = dict.fromkeys(self.declared_parameters if self.signature.has_var_keyword else ())
        defaults = self.signature.defaults.items()
        return declared | {k: float(v) if isinstance(v, int | float) else None for k, v in defaults}

    def match_parameter(self, name: str) -> str | None:
        known, signature = self.known_parameters, self.signature
        # The parameters of a **kwargs function appear only as the keys that it looks up.
        candidates = [*known, *(signature.string_literals if signature.has_var_keyword else ())]
        matches = {candidate for candidate in candidates if candidate.lower() == name.lower()}
        if name in matches or len(matches) == 1:
            return name if name in matches else matches.pop()
        is_typo = known or signature.is_probable_typo(name)
        return name if signature.has_var_keyword and not is_typo else None

    def validate_values(self, values: ParameterValues) -> None:
        for name in self.signature.required:
            if name not in values and name != "seed":
                raise InputError(f"{self.stage.python} needs a value for {name}. Add {name}=...")

    def compute_fingerprint(self, values: ParameterValues, seed: int) -> bytes:
        defaults = self.signature.defaults
        overrides = {
            k: v for k, v in self._build_arguments(values, seed).items() if v != defaults.get(k)
        }
        return f"{self.setup_digest}{format_values(overrides)}".encode()

    def load_function(self) -> Callable[..., Any]:
        """Import the function into this process."""
        return load_function(self.path, self.name)

    def call_function(
        self, launch: LaunchSpec, *args: Any, **kwargs: Any
    ) -> tuple[RunOutcome, Any]:
        """Call the function in this slot's child process. Return the outcome and the value."""
        children = _slot_state.__dict__.setdefault("children", {})
        key = self.path, self.name, self.recorder and self.recorder.identifier
        if key not in children or children[key].process.poll() is not None:
            children[key] = FunctionProcess(self.files, self.path, self.name, launch, self.recorder)
        return children[key].send_request((args, kwargs), launch.timeout_seconds)

    def run(
        self, directory: Path, values: ParameterValues, seed: int, launch: LaunchSpec
    ) -> RunOutcome:
        if self.stage.vectorised:
            return self.run_batch([directory], [values], [seed], launch)[0]
        arguments = self._build_arguments(values, seed).items()
        keywords = {k: np.array(v) if isinstance(v, list) else v for k, v in arguments}
        outcome, result = self.call_function(launch, **keywords)
        return self._complete_run(directory, outcome, result)

    def run_batch(
        self,
        directories: Sequence[Path],
        rows: Sequence[ParameterValues],
        seeds: Sequence[int],
        launch: LaunchSpec,
    ) -> list[RunOutcome]:
        """Execute one run per row, in a single call of a vectorised function."""
        seeded, run_count = list(map(self._build_arguments, rows, seeds, strict=True)), len(rows)
        columns = {name: np.array([row[name] for row in seeded]) for name in seeded[0]}
        timeout = launch.timeout_seconds and launch.timeout_seconds * run_count
        outcome, result = self.call_function(replace(launch, timeout_seconds=timeout), **columns)
        if outcome.status not in (OK, INTERRUPTED) and run_count > 1:
            # Bisect to isolate the failing runs, so that the others still succeed.
            halves = (slice(run_count // 2), slice(run_count // 2, None))
            batches = (self.run_batch(directories[h], rows[h], seeds[h], launch) for h in halves)
            return [outcome for batch in batches for outcome in batch]
        if outcome.status != OK:
            return [self._complete_run(directory, outcome, result) for directory in directories]
        seconds, batch = outcome.seconds / run_count, self._split_batch(result, run_count)
        return [RunOutcome(OK, "", seconds, {self.setup_digest: outputs}) for outputs in batch]

    def read_outputs(self, directory: Path, launch: LaunchSpec) -> SourceResults:
        # Every value that the function returned is already recorded.
        return {}

    def select_outputs(self, sources: SourceResults) -> Outputs:
        if isinstance(returned := sources[self.setup_digest], str):
            raise OutputError(returned)
        selected = {} if self.stage.outputs else returned
        for name, (spec, *_) in self.stage.outputs.items():
            for key in filter(None, (spec.key or name, spec.coordinate)):
                if key not in returned:
                    hint = suggest_name(key, returned)
                    raise OutputError(f"{self.name} returned no '{key}'. {hint}")
            coordinate = returned[spec.coordinate].values if spec.coordinate else None
            output = OutputValue(returned[spec.key or name].values, coordinate)
            try:
                selected[name] = apply_output_spec(output, spec)
            except OutputError as error:
                raise OutputError(f"output {name}: {error}") from None
        return selected

    def _build_arguments(self, values: ParameterValues, seed: int) -> ParameterValues:
        if not self.signature.has_var_keyword:
            # A parameter may serve only to derive others.
            values = {k: v for k, v in values.items() if k in self.signature.defaults}
        return {"seed": seed, **values} if self.takes_seed else values

    def _complete_run(self, directory: Path, outcome: RunOutcome, result: Any) -> RunOutcome:
        if outcome.status == FAILED:
            directory.mkdir(parents=True, exist_ok=True)
            (directory / "stderr").write_text(result, encoding="utf-8")
        if outcome.status != OK:
            return outcome
        try:
            return replace(outcome, sources={self.setup_digest: self._convert_result(result)})
        except OutputError as error:
            return replace(outcome, sources={self.setup_digest: str(error)})

    def _split_batch(self, result: Any, run_count: int) -> list[Outputs]:
        try:
            arrays = {name: output.values for name, output in self._convert_result(result).items()}
        except OutputError as error:
            raise InputError(f"{self.stage.python}: {error}.") from None
        coordinates = {spec.coordinate for spec, *_ in self.stage.outputs.values()}
        for name, array in arrays.items():
            if array.ndim == 0 or (name in coordinates and array.ndim == 1):
                arrays[name] = np.broadcast_to(array, (run_count, *array.shape))
            elif len(array) != run_count:
                raise InputError(
                    f"{self.stage.python} is vectorised, and was given {run_count} runs, but its "
                    f"output {name} has the shape {array.shape}. Put the runs on the first axis."
                )
            elif array.size == run_count:
                arrays[name] = array.reshape(run_count)
        return [{k: OutputValue(v[i, ...]) for k, v in arrays.items()} for i in range(run_count)]

    def _convert_result(self, result: Any) -> Outputs:
        """Skip non-numeric values that are not configured outputs; with none configured, text."""
        values = dict(result) if isinstance(result, Mapping) else {"y": result}
        specs = self.stage.outputs.items()
        required = {key for n, (spec, *_) in specs for key in (spec.key or n, spec.coordinate)}
        outputs: Outputs = {}
        for name, value in values.items():
            try:
                outputs |= convert_named_values({name: value})
            except OutputError:
                if name in required or not (required or isinstance(value, str)):
                    raise
        return outputs or convert_named_values(values)
