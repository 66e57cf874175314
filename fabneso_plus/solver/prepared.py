"""An executable whose runs were prepared by another tool, each in its own directory."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fabneso_plus.io.files import compute_digest
from fabneso_plus.solver.executable import ExecutableSolver
from fabneso_plus.solver.protocol import LaunchSpec, ParameterValues, RunOutcome

# The subdirectory of a campaign's copy of the config that holds the prepared runs.
PREPARED_DIRECTORY = "_prepared"
# Selects a prepared run by content digest, because its name may later refer to other files.
CONTENT_PARAMETER = "prepared_content"

# File digests, by prepared run and file name.
type MemberDigests = Mapping[str, Mapping[str, str]]


def compute_content_digest(digests: Mapping[str, str]) -> str:
    return compute_digest(sorted(digests.items()))


@dataclass(frozen=True)
class PreparedSolver(ExecutableSolver):
    """Overlays a prepared run's files on those of the config, as FabSim3 does."""

    members: MemberDigests

    @cached_property
    def _member_names(self) -> dict[str, str]:
        return {compute_content_digest(digests): name for name, digests in self.members.items()}

    def bind_member(self, content_digest: str) -> ExecutableSolver:
        name = self._member_names[content_digest]
        directory = self.inputs.directory / PREPARED_DIRECTORY / name
        return ExecutableSolver(
            self.stage,
            self.inputs.overlay({file: directory / file for file in self.members[name]}),
            self.steps,
            self.field_command,
            compute_digest(self.static_digest, content_digest),
            self.extractor_digest,
            self.extractor,
            recorder=self.recorder,
        )

    def validate_values(self, values: ParameterValues) -> None:
        # One member per distinct set of file names is enough.
        for digest in {tuple(self.members[n]): d for d, n in self._member_names.items()}.values():
            self.bind_member(digest).validate_values(values)

    def compute_fingerprint(self, values: ParameterValues, seed: int) -> bytes:
        return self.bind_member(values[CONTENT_PARAMETER]).compute_fingerprint(values, seed)

    def run(
        self, directory: Path, values: ParameterValues, seed: int, launch: LaunchSpec
    ) -> RunOutcome:
        return self.bind_member(values[CONTENT_PARAMETER]).run(directory, values, seed, launch)
