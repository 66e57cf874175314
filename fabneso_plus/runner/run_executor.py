"""What a slot does with a batch of runs. This is the only code that executes on workers."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.campaign.run_store import RunRecord, append_records
from fabneso_plus.execution.gpus import DEVICE_VARIABLES, reserve_gpus
from fabneso_plus.solver.function.solver import FunctionSolver
from fabneso_plus.solver.processes import PROCESS_REGISTRY
from fabneso_plus.solver.protocol import INTERRUPTED, OK, LaunchSpec, RunOutcome, Solver

# An executor returns a result for each payload, or None if it was interrupted or never started.
type Executor = Callable[[Sequence[Any], LaunchSpec], list[Any]]
type MapResult = tuple[RunOutcome, Any]
type MapFunction = Callable[[Any, LaunchSpec], MapResult]

# The solver's environment is that of the job's first node, except for these variables.
_NODE_VARIABLES = ("SLURMD_NODENAME", "SLURM_NODEID", "HOSTNAME", *DEVICE_VARIABLES)


@dataclass(frozen=True)
class RunExecutor:
    """Executes runs, or rereads finished ones, and journals each before starting the next."""

    solver: Solver
    campaign: Campaign
    writer_id: str

    @property
    def is_vectorised(self) -> bool:
        return isinstance(self.solver, FunctionSolver) and self.solver.stage.vectorised

    def get_run_directory(self, record: RunRecord) -> Path:
        return self.campaign.runs_directory / record.key

    def __call__(self, records: Sequence[RunRecord], launch: LaunchSpec) -> list[RunRecord | None]:
        if isinstance(self.solver, FunctionSolver) and self.is_vectorised:
            directories = list(map(self.get_run_directory, records))
            rows, seeds = [r.parameters for r in records], [r.seed for r in records]
            outcomes = self.solver.run_batch(directories, rows, seeds, launch)
            return self._record_outcomes(records, outcomes, launch)
        return [self._execute_run(record, launch) for record in records]

    def _execute_run(self, record: RunRecord, launch: LaunchSpec) -> RunRecord | None:
        if PROCESS_REGISTRY.stop_event.is_set():
            return None
        directory = self.get_run_directory(record)
        if record.status == OK:
            sources = self.solver.read_outputs(directory, launch)
            outcome = RunOutcome(OK, "", record.seconds, sources)
        else:
            outcome = self.solver.run(directory, record.parameters, record.seed, launch)
        return self._record_outcomes([record], [outcome], launch)[0]

    def _record_outcomes(
        self, records: Sequence[RunRecord], outcomes: Sequence[RunOutcome], launch: LaunchSpec
    ) -> list[RunRecord | None]:
        for record, outcome in zip(records, outcomes, strict=True):
            record.status, record.reason = outcome.status, outcome.reason
            record.seconds, record.sources = outcome.seconds, outcome.sources
            record.timeout_seconds = launch.timeout_seconds
        append_records(self.campaign.journal_directory, self.writer_id, records)
        return [None if record.status == INTERRUPTED else record for record in records]


@dataclass(frozen=True)
class MapExecutor:
    """Applies a task's own function to (index, item) payloads, without journalling them."""

    function: MapFunction

    def __call__(self, payloads: Sequence[Any], launch: LaunchSpec) -> list[Any]:
        is_stopping = PROCESS_REGISTRY.stop_event.is_set
        results = (None if is_stopping() else self.function(item, launch) for _, item in payloads)
        return [r if r and r[0].status != INTERRUPTED else None for r in results]


def execute_in_slot(
    executor: Executor, payloads: Sequence[Any], launch: LaunchSpec, prefix: tuple[str, ...]
) -> list[Any]:
    """Call `executor` with the slot's launcher `prefix`, its node's variables and its GPUs."""
    environment = launch.environment
    if environment and environment.get(_NODE_VARIABLES[0]) != os.environ.get(_NODE_VARIABLES[0]):
        node_values = {name: os.environ[name] for name in _NODE_VARIABLES if name in os.environ}
        environment = {**environment, **node_values}
    launch = replace(launch, prefix=prefix, environment=environment)
    # srun assigns the GPUs of a job step itself.
    if not launch.gpu_count or (prefix and prefix[0].endswith("srun")):
        return executor(payloads, launch)
    environment = environment or os.environ
    with reserve_gpus(launch.gpu_count, launch.node_gpu_count, environment) as variables:
        environment = {**environment, **variables}
        return executor(
            payloads, replace(launch, environment=environment, device_variables=variables)
        )
