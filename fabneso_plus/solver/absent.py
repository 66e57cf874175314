"""The solver of a config that names none, whose campaign holds only imported runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from fabneso_plus.config.model import Config
from fabneso_plus.errors import InputError
from fabneso_plus.solver.function.solver import format_values
from fabneso_plus.solver.protocol import (
    LaunchSpec,
    Outputs,
    ParameterValues,
    RunOutcome,
    SourceResults,
)

NO_SOLVER_MESSAGE = (
    "More runs are needed, and the config names no solver that is installed. Add one, or analyse "
    "the imported runs with emulate, sensitivity, pce_analysis, history_match or gp_calibrate, "
    "without n= or tolerance=."
)


def lacks_solver(config: Config) -> bool:
    return not any(stage.python or stage.resolved_steps for stage in config.solver)


@dataclass(frozen=True)
class AbsentSolver:
    """Accepts any parameter, and makes no run. `declared_parameters` are those of config.yml."""

    declared_parameters: tuple[str, ...]
    setup_digest: str = "absent"
    source_digests: tuple[str, ...] = ("absent",)
    takes_seed: bool = False

    @property
    def known_parameters(self) -> Mapping[str, float | None]:
        return dict.fromkeys(self.declared_parameters)

    def match_parameter(self, name: str) -> str | None:
        matches = [known for known in self.declared_parameters if known.lower() == name.lower()]
        return matches[0] if len(matches) == 1 else name

    def validate_values(self, values: ParameterValues) -> None:
        """Any values are valid, since nothing reads them."""

    def compute_fingerprint(self, values: ParameterValues, seed: int) -> bytes:
        return format_values(values).encode()

    def run(
        self, directory: Path, values: ParameterValues, seed: int, launch: LaunchSpec
    ) -> RunOutcome:
        raise InputError(NO_SOLVER_MESSAGE)

    def read_outputs(self, directory: Path, launch: LaunchSpec) -> SourceResults:
        raise InputError(NO_SOLVER_MESSAGE)

    def select_outputs(self, sources: SourceResults) -> Outputs:
        raise InputError(NO_SOLVER_MESSAGE)
