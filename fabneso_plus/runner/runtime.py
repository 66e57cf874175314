"""This machine's side of a request: the installed solver, its environment and its pool."""

import math
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from fabneso_plus.campaign.build_migration import migrate_format_1_builds
from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.campaign.imported_runs import has_imported_runs
from fabneso_plus.config.machines import Machine
from fabneso_plus.config.model import Config
from fabneso_plus.config.output_rules import OutputRules
from fabneso_plus.errors import InputError
from fabneso_plus.execution import launcher
from fabneso_plus.execution.allocation import (
    Allocation,
    RunResources,
    compute_step_limit,
    uses_launcher,
)
from fabneso_plus.execution.pools.base import Pool, ThreadPool
from fabneso_plus.execution.pools.factory import create_pool
from fabneso_plus.execution.pools.packing_pool import PackingPool
from fabneso_plus.execution.schedulers import get_scheduler
from fabneso_plus.io.files import compute_digest
from fabneso_plus.runner.build_selection import BuildSelector
from fabneso_plus.runner.dispatcher import Dispatcher, JobLimits, SlotTask
from fabneso_plus.runner.scenario import Scenario
from fabneso_plus.solver import binding
from fabneso_plus.solver.absent import AbsentSolver, lacks_solver
from fabneso_plus.solver.dependencies import list_bundled_libraries, list_external_files
from fabneso_plus.solver.protocol import LaunchSpec
from fabneso_plus.solver.tracing.states import compute_cached_digest, describe_dependency

# Stands for a solver that is not installed here. No run can have been made under it.
_MISSING_BUILD = 1
_WORKER_COMMAND = [sys.executable, "-m", "fabneso_plus.runner.worker"]


@dataclass
class Runtime:
    """A config's solver as installed on `machine`, with `thread_count` threads for each rank.

    `scenario_name` is set for an experiment or a fidelity that has a solver of its own. A
    config needs no solver if the task `imports_runs`, or if its campaign has imported runs.
    """

    machine: Machine
    config: Config
    input_files: binding.InputDigests
    thread_count: int
    campaign: Campaign
    scenario_name: str = ""
    imports_runs: bool = False

    def __post_init__(self) -> None:
        self._build_label = "/".join(filter(None, (self.machine.name, self.scenario_name)))
        self._environment = launcher.build_solver_environment(self.machine, self.thread_count)
        search_path = self._environment.get("PATH", os.defpath)
        self.solver: Any
        solver: Any
        solver = self.solver = (
            AbsentSolver(tuple(self.config.parameters))
            if lacks_solver(self.config) and (self.imports_runs or has_imported_runs(self.campaign))
            else binding.bind_solver(self.config, self.input_files, search_path)
        )
        self._selector = BuildSelector(
            self.machine, self.config, self.input_files, self.campaign, solver, search_path
        )
        names = dict.fromkeys(binding.list_installed_programs(self.config))
        self._programs = [path for n in names if (path := binding.find_program(n, search_path))]
        self._is_recording = False
        self._is_installed = len(self._programs) == len(names) and not lacks_solver(self.config)
        # Tools beside a solver, such as mpiexec, are the ones that it was built with.
        self._tool_path = os.pathsep.join([*(str(p.parent) for p in self._programs), search_path])

    @property
    def build(self) -> int | None:
        """The digest of the installed solver in run keys, or None if a program is missing."""
        return self._builds[0] if self._is_installed else None

    @cached_property
    def _builds(self) -> list[int]:
        images = filter(Path.is_file, map(Path, binding.list_container_images(self.config)))
        program_digests = list(map(compute_cached_digest, [*self._programs, *images]))
        libraries = (list_bundled_libraries(path, self._environment) for path in self._programs)
        external_files = filter(Path.is_file, map(Path, list_external_files(self.solver)))
        paths = chain(*libraries, external_files)
        current = _combine_digests([*program_digests, *map(compute_cached_digest, paths)])
        stored = self.campaign.read_builds(self._build_label)
        builds = migrate_format_1_builds(stored, current, _combine_digests(program_digests))
        foreign_builds = self.campaign.read_foreign_builds(self._build_label)
        return list(dict.fromkeys([self._selector.select_build(builds, foreign_builds), current]))

    def read_foreign_builds(self) -> list[int]:
        """Return the builds whose runs are valid although they cannot be made here."""
        builds = self.campaign.read_foreign_builds(self._build_label)
        if not self._is_installed:
            builds += self.campaign.read_builds(self._build_label)[:1]
        is_valid = self._selector.is_valid_foreign_build
        return [b for b in builds if is_valid(b, is_installed=self._is_installed)]

    def list_changes(self) -> list[str]:
        """Describe the dependencies whose change has made the latest stored runs stale."""
        if self.build is not None and self._selector.has_records(self.build):
            return []
        builds = self.campaign.read_builds(self._build_label)[:1]
        if not builds:
            builds = self.campaign.read_foreign_builds(self._build_label) or self._builds[-1:]
        changes = (change for build in builds for change in self._selector.find_changes(build))
        return [describe_dependency(change) for change in dict.fromkeys(changes)]

    def record_build(self) -> None:
        """Store the build, and make `solver` record what its runs read."""
        if self.build is not None and not self._is_recording:
            self.campaign.write_builds(self._build_label, self._builds)
            self.solver, self._is_recording = self._selector.attach_recorder(self.build), True

    def create_scenario(self, processes: int) -> Scenario:
        build = _MISSING_BUILD if self.build is None else self.build
        return Scenario(
            self.solver,
            processes,
            (build, *self.read_foreign_builds()),
            output_rules=OutputRules.from_config(self.config),
        )

    def require_programs(self, needs_launcher: bool) -> None:
        """Raise `InputError` if a program or container image that runs need is missing."""
        machine, scheduler = self.machine, get_scheduler(self.machine)
        for image in binding.list_container_images(self.config):
            if not Path(image).exists():
                raise binding.build_missing_image_error(image, machine.name)
        names = binding.list_required_programs(self.config, machine.container_runtime)
        if needs_launcher and not scheduler.has_queue:
            names.append((machine.run_command or scheduler.default_launcher).split()[0])
        for name in names:
            if not binding.find_program(name, self._tool_path):
                raise binding.build_missing_program_error(name, machine.name, machine.neso_bin_dir)

    def create_launch(self, resources: RunResources, timeout_seconds: float | None) -> LaunchSpec:
        container_command = launcher.build_container_command(self.machine, self.campaign.directory)
        return LaunchSpec(
            environment=self._environment,
            process_count=resources.processes,
            thread_count=resources.cpus_per_process,
            timeout_seconds=timeout_seconds,
            container_command=container_command,
            gpu_count=resources.gpus_per_node,
            node_gpu_count=self.machine.gpus_per_node or 0,
        )

    def build_slot_prefixes(self, allocation: Allocation) -> list[tuple[str, ...]]:
        """Return each slot's launcher command, with the launcher's absolute path."""
        prefixes = launcher.build_slot_prefixes(self.machine, allocation)
        if not prefixes[0]:
            return prefixes
        if (path := binding.find_program(prefixes[0][0], self._tool_path)) is None:
            raise InputError(f"The launcher {prefixes[0][0]} is not installed. Set run_command.")
        return [(str(path), *prefix[1:]) for prefix in prefixes]

    def start_dispatcher(
        self, allocation: Allocation, end_time: float, other_sizes: Sequence[RunResources] = ()
    ) -> Dispatcher:
        """Start the pool. `other_sizes` are those of smaller runs that share the allocation."""
        machine, resources = self.machine, allocation.resources
        if allocation.read_only_reason:
            readers = ThreadPool([()] * allocation.slots, None)
            return Dispatcher(readers, self.create_launch(resources, None), JobLimits(end_time))
        self.require_programs(uses_launcher(machine, resources))
        if other_sizes and uses_launcher(machine, resources):
            pool = self._create_packing_pool(allocation, [*other_sizes, resources])
        else:
            prefixes, directory = self.build_slot_prefixes(allocation), self.campaign.directory
            pool = create_pool(machine, allocation, prefixes, _WORKER_COMMAND, directory)
        launch = self.create_launch(resources, allocation.run_timeout_seconds)
        # A run that can restart may start at any time: the next job continues it.
        end_time = math.inf if resources.is_restartable else end_time
        return Dispatcher(pool, launch, JobLimits(end_time, compute_step_limit(machine, resources)))

    def _create_packing_pool(self, allocation: Allocation, sizes: Sequence[RunResources]) -> Pool:
        scheduler, largest = get_scheduler(self.machine), allocation.resources
        hosts = scheduler.get_job_hosts()
        # In a job, only the launcher can place a serial run on another node.
        update = {"always_launch": True} if scheduler.has_queue else {}
        machine = self.machine.model_copy(update=update)
        sizes_by_counts = {(size.processes, size.cpus_per_process): size for size in sizes}

        def get_resources(task: SlotTask) -> RunResources:
            return sizes_by_counts[task.launch.process_count, task.launch.thread_count]

        def build_prefix(size: RunResources, nodes: Sequence[int]) -> tuple[str, ...]:
            names = [hosts[node % len(hosts)] for node in nodes]
            (prefix,) = launcher.build_slot_prefixes(machine, Allocation(size, slots=1), names)
            path = binding.find_program(prefix[0], self._tool_path) if prefix else None
            return (str(path), *prefix[1:]) if path else prefix

        node_cores = [allocation.slots_per_node * largest.cores_per_node] * allocation.nodes
        min_cores = min(size.cores_per_node for size in sizes)
        return PackingPool(node_cores, min_cores, get_resources, build_prefix)


def _combine_digests(digests: list[str]) -> int:
    return int(compute_digest(digests), 16) if digests else 0
