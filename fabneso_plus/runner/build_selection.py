"""Choose the build in a machine's run keys, so that only runs with unchanged dependencies match.

The first generation of a build is the digest of the installed programs. When a recorded
dependency changes, runs move to another generation; when it is restored, they move back.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.campaign.run_cache import list_sibling_campaigns
from fabneso_plus.config.machines import Machine
from fabneso_plus.config.model import Config
from fabneso_plus.io.files import compute_digest
from fabneso_plus.solver.binding import InputDigests, find_program, list_installed_programs
from fabneso_plus.solver.chain import SolverChain, StageSolver
from fabneso_plus.solver.dependencies import list_named_programs
from fabneso_plus.solver.executable import ExecutableSolver
from fabneso_plus.solver.inputs import list_presumed_inputs
from fabneso_plus.solver.tracing.events import FileAccesses
from fabneso_plus.solver.tracing.library import build_trace_library
from fabneso_plus.solver.tracing.recorder import DependencyRecorder
from fabneso_plus.solver.tracing.states import StateReader
from fabneso_plus.solver.tracing.store import READS_DIRECTORY, DependencyStore

# Generations beyond the recorded ones are searched too, as other inputs may have skipped some.
_EXTRA_GENERATIONS = 64


def compute_site_digest(machine: Machine) -> str:
    """Identify the file system of a machine. Entries for the same host have the same digest."""
    return compute_digest(machine.remote)[:8]


@dataclass(frozen=True)
class BuildSelector:
    """Compares the recorded dependencies of a `solver`'s runs with their state on `machine`."""

    machine: Machine
    config: Config
    input_files: InputDigests
    campaign: Campaign
    solver: StageSolver | SolverChain
    search_path: str

    @cached_property
    def _store(self) -> DependencyStore:
        solver, campaigns = self.solver, (self.campaign, *list_sibling_campaigns(self.campaign))
        own, *others = (campaign.directory / READS_DIRECTORY for campaign in campaigns)
        # Runs of different templates can have equal keys, so the scope omits the templates.
        scope = (
            solver.static_digest if isinstance(solver, ExecutableSolver) else solver.setup_digest
        )
        return DependencyStore(own, scope, compute_site_digest(self.machine), tuple(others))

    @cached_property
    def _reader(self) -> StateReader:
        names = ("modules", "run_prefix_commands")
        settings = {name: compute_digest(getattr(self.machine, name)) for name in names}
        files = {**self.input_files.inputs, **self.input_files.unkeyed}
        return StateReader(files, self.search_path, settings)

    def select_build(self, builds: Sequence[int], foreign_builds: Sequence[int]) -> int:
        """`builds` starts with the one that was last used, and ends with the first generation."""
        store, recorded = self._store, self._store.list_builds()
        generations = range(1, len(recorded) + _EXTRA_GENERATIONS)
        candidates = [*builds, *(int(compute_digest(builds[-1], g), 16) for g in generations)]
        for build in filter(recorded.__contains__, dict.fromkeys(candidates)):
            # Another site's runs are valid only while that site still uses their build.
            is_verifiable = store.has_local_runs(build) or build in foreign_builds
            if is_verifiable and not self.find_changes(build):
                return build
        return next(build for build in candidates if build not in recorded)

    def is_valid_foreign_build(self, build: int, *, is_installed: bool) -> bool:
        """Another entry for the same host is no other machine: its solver must be the same."""
        is_replaced = is_installed and self._store.has_local_runs(build)
        return not is_replaced and not self.find_changes(build)

    def has_records(self, build: int) -> bool:
        return build in self._store.list_builds()

    def find_changes(self, build: int) -> list[str]:
        return self._store.find_changes(build, self._reader)

    def attach_recorder(self, build: int) -> StageSolver | SolverChain:
        """Record the programs and settings, and return the solver that records what runs read."""
        names = [f"setting:{name}" for name in self._reader.settings]
        names += [f"program:{name}" for name in list_installed_programs(self.config)]
        states = {name: state for name in names if (state := self._reader.read_state(name))}
        self._store.import_sibling_states(build)
        self._store.add_states(build, states)
        patterns = (pattern for stage in self.config.stages for pattern in stage.ignore)
        recorder = DependencyRecorder(
            self._store,
            build,
            self._reader,
            frozenset(self.input_files.inputs),
            list_presumed_inputs(self.config, self.input_files.unkeyed),
            tuple(str(Path(pattern).expanduser()) for pattern in patterns),
            build_trace_library(),
            self.campaign.directory.resolve(),
        )
        if recorder.library is None:
            self._record_named_programs(recorder)
        if isinstance(self.solver, SolverChain):
            return SolverChain(tuple(replace(s, recorder=recorder) for s in self.solver.stages))
        return replace(self.solver, recorder=recorder)

    def _record_named_programs(self, recorder: DependencyRecorder) -> None:
        installed = (
            find_program(n, self.search_path) for n in list_installed_programs(self.config)
        )
        files = (self.config.directory / name for name in self.input_files.inputs)
        programs = list_named_programs([*files, *filter(None, installed)], self.search_path)
        recorder.record_accesses(FileAccesses(read=programs), time.time())
