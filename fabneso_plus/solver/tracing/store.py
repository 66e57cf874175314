"""The recorded dependencies of a campaign's runs.

The runs of one build share one record, which is the union of immutable JSON files. Any node can
add a file without a lock, and two copies of a campaign merge by exchanging files.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from fabneso_plus.io.files import compute_digest, read_json, write_json
from fabneso_plus.solver.tracing.states import StateReader, is_config_dependency

# Relative to a campaign.
READS_DIRECTORY = "builds/reads"
# The state of a file that runs write, such as a shared log or cache. It is no dependency.
WRITTEN = "written"


def list_read_config_files(directory: Path) -> set[str]:
    """Return the unkeyed files of the config that any run has read."""
    names = (name for path in directory.glob("[!.]*.json") for name in read_json(path))
    return {name.removeprefix("config:") for name in names if name.startswith("config:")}


@dataclass(frozen=True)
class DependencyStore:
    """The records in `directory` of the runs whose static inputs have the digest `scope`.

    Attributes:
        sibling_directories: The records of the campaigns that share runs with this one.
        site: Identifies the file system, since absolute paths mean nothing on another.
    """

    directory: Path
    scope: str
    site: str
    sibling_directories: tuple[Path, ...] = ()

    def list_builds(self) -> set[int]:
        return {int(p.name.split("-")[1], 16) for p in self._list_files("*")}

    def add_states(self, build: int, states: Mapping[str, str]) -> None:
        digest = compute_digest(sorted(states.items()))
        path = self.directory / f"{self.scope}-{build:016x}-{self.site}-{digest}.json"
        if states and not path.exists():
            write_json(path, states)

    def read_states(self, build: int) -> list[tuple[str, str]]:
        """Return the (dependency, state) pairs that can be verified at this site."""
        pairs: dict[tuple[str, str], None] = {}
        for path in self._list_files(f"{build:016x}"):
            is_local = path.name.split("-")[2] == self.site
            items = read_json(path).items()
            pairs |= {(k, state): None for k, state in items if is_local or is_config_dependency(k)}
        written = {dependency for dependency, state in pairs if state == WRITTEN}
        return [pair for pair in pairs if pair[0] not in written or pair[1] == WRITTEN]

    def has_local_runs(self, build: int) -> bool:
        return any(self._list_files(f"{build:016x}-{self.site}"))

    def find_changes(self, build: int, reader: StateReader) -> list[str]:
        """Return the dependencies of `build` whose current state is not the recorded one."""
        pairs = (pair for pair in self.read_states(build) if pair[1] != WRITTEN)
        return sorted({k for k, state in pairs if reader.read_state(k) not in (state, None)})

    def import_sibling_states(self, build: int) -> None:
        """Copy the siblings' records, which must outlive them if their runs are reused."""
        for path in list(self._list_files(f"{build:016x}")):
            if not (target := self.directory / path.name).exists():
                write_json(target, read_json(path))

    def _list_files(self, pattern: str) -> Iterator[Path]:
        for directory in (self.directory, *self.sibling_directories):
            yield from directory.glob(f"{self.scope}-{pattern}-*.json")
