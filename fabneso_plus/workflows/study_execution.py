"""Performing a task on this machine, from building its runner to writing its result files."""

import math
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.campaign.input_history import join_changes
from fabneso_plus.campaign.journal_migration import migrate_format_1_journal
from fabneso_plus.campaign.request import Request
from fabneso_plus.campaign.run_cache import SharedRunCache
from fabneso_plus.campaign.task_directory import reset_staging_directory
from fabneso_plus.errors import MethodError
from fabneso_plus.execution.allocation import Allocation, RunResources
from fabneso_plus.io.durations import parse_duration
from fabneso_plus.io.files import compute_digest, read_json, write_json
from fabneso_plus.reporting.result import Result
from fabneso_plus.reporting.runs.run_table import RunTable
from fabneso_plus.reporting.task_report import Check, TaskReport
from fabneso_plus.runner.output_validation import OutputSchemaChangedError
from fabneso_plus.runner.progress import Progress
from fabneso_plus.runner.runner import Runner, RunPolicy
from fabneso_plus.runner.runtime import Runtime
from fabneso_plus.runner.scenario import Scenario
from fabneso_plus.runner.simulator import RunUsage
from fabneso_plus.solver.protocol import INTERRUPTED
from fabneso_plus.uq.core.diagnostics import Diagnostic
from fabneso_plus.workflows.experiments import ExperimentStudy
from fabneso_plus.workflows.fidelities import add_cost_summary, get_max_cost
from fabneso_plus.workflows.scenarios import (
    build_scenario_request,
    create_scenario_runtime,
    resolve_fidelity_resources,
)
from fabneso_plus.workflows.study import Study, StudySpec, create_runtime

# In a request's directory: the run keys before its first call, and their digest after its last.
_EXISTING_KEYS_FILE, _FINAL_DIGEST_FILE = "earlier.json", "ended_with.json"


def execute_study(
    request: Request,
    campaign: Campaign,
    perform: Callable[[Study, Any], TaskReport],
    *,
    allocation: Allocation,
    progress: Progress,
    request_time: float,
    shard: tuple[int, int] = (0, 1),
    end_time: float = math.inf,
    uses_observations: bool = False,
    verifies_failures: bool = False,
) -> Result:
    """Call a task's `perform`, and write its results. The caller holds the campaign's lock."""
    from fabneso_plus.reporting.outcome import write_results

    is_unsharded, task_directory = shard[1] == 1, campaign.directory / request.task
    campaign.create()
    if is_unsharded:
        migrate_format_1_journal(campaign.journal_directory)
    runtime = create_runtime(request, campaign)
    changes = runtime.list_changes()
    runtime.record_build()
    outage_timeout = request.machine.outage_timeout
    policy = RunPolicy(
        call_id=request.call_id,
        writer_id=f"{compute_digest(request.machine.name)[:6]}-{request.call_id}",
        request_time=request_time,
        retries=request.options.retries,
        timeout_seconds=allocation.run_timeout_seconds,
        shared_cache=None if request.is_named else SharedRunCache(campaign),
        read_only_reason=allocation.read_only_reason,
        verifies_failures=verifies_failures,
        has_own_timeout=allocation.resources.seconds is not None,
        outage_timeout_seconds=parse_duration(outage_timeout) if outage_timeout else None,
    )
    scenario = runtime.create_scenario(allocation.resources.processes)
    if name := next(reversed(request.config.fidelities), ""):
        spec = StudySpec(request, campaign, runtime)
        is_set = request.config.fidelity_parameters.keys() & request.options.parameters.keys()
        constants = spec.select_constants(request.config.fidelity_parameters)
        scenario = replace(
            scenario, name=name, parameters=constants, kind="" if is_set else "fidelity"
        )
    sizes = {} if allocation.read_only_reason else resolve_fidelity_resources(request)
    other_sizes = [] if allocation.resources.gpus else list(sizes.values())
    start_dispatcher = partial(runtime.start_dispatcher, allocation, end_time, other_sizes)
    runner = Runner(scenario, campaign, policy, progress, start_dispatcher)
    for name in (name for name in request.config.scenarios if name != scenario.name):
        runner.add_scenario(_create_scenario(request, name, runtime, allocation, sizes.get(name)))
    if changes:
        progress.log_message(
            "Earlier runs remain stored, and are not used, because their dependencies have "
            f"changed: {join_changes(changes)}."
        )
    elif (records := runner.store.records) and not any(map(runner.is_current, records.values())):
        progress.log_message(
            f"The solver or its input files have changed since the campaign's {len(records)} "
            "earlier run(s). Those remain stored, and are not used."
        )
    study_type = ExperimentStudy if uses_observations and request.config.experiments else Study
    report = None
    keys = _pin_existing_keys(request, campaign, runner) if is_unsharded else []
    try:
        try:
            while report is None:
                study = study_type(request, runtime, runner, usage := RunUsage(), keys, shard)
                if is_unsharded:
                    reset_staging_directory(task_directory)
                report = _attempt_task(perform, study, request.options)
        finally:
            runner.close()
            progress.close_display()
    except MethodError as error:
        check = Check(Diagnostic("method_error", "error"), str(error))
        report = TaskReport(f"{request.task} could not deliver a result.", checks=[check])
        write_results(
            report, request, study.space, study.fixed_parameters, runner, usage, has_summary=False
        )
        raise
    except KeyboardInterrupt:
        with suppress(OSError):
            runner.store.refresh()
            RunTable.from_runner(runner).write_files(campaign.directory)
        raise
    write_results(
        report, request, study.space, study.fixed_parameters, runner, usage, has_summary=True
    )
    final_path = campaign.get_request_directory(request.identity) / _FINAL_DIGEST_FILE
    write_json(final_path, compute_digest(_list_finished_keys(runner)))
    return Result(campaign.directory, request.task)


def _create_scenario(
    parent: Request, name: str, runtime: Runtime, allocation: Allocation, size: RunResources | None
) -> Scenario:
    """Return the config's scenario `name`, whose runs have `size` if that is not the parent's."""
    request = build_scenario_request(parent, name)
    parent_runtime, runtime = runtime, create_scenario_runtime(request, name, runtime)
    size = size or (None if runtime is parent_runtime else allocation.resources)
    runtime.record_build()
    spec = StudySpec(request, runtime.campaign, runtime)
    constants = spec.select_constants(parent.config.scenarios[name].parameters)
    launch = (
        runtime.create_launch(size, size.seconds or allocation.run_timeout_seconds)
        if size
        else None
    )
    processes = request.options.processes or request.config.resources.processes
    scenario = runtime.create_scenario(processes)
    kind = "experiment" if name in parent.config.experiments else "fidelity"
    return replace(scenario, name=name, parameters=constants, launch=launch, kind=kind)


def _attempt_task(
    perform: Callable[..., TaskReport], study: Study, options: Any
) -> TaskReport | None:
    """Return the report, or None if outputs that the task has used changed, so that it restarts."""
    try:
        with _limit_blas_threads():
            report = perform(study, options)
        if get_max_cost(study):
            report = add_cost_summary(study, report)
        return replace(report, checks=[*report.checks, *study.prior_checks])
    except OutputSchemaChangedError as error:
        study.delete_checkpoint()
        study.log_message(f"{error}. Restarting the analysis; no run is repeated.")
        return None


def _limit_blas_threads() -> AbstractContextManager[object]:
    """Use one BLAS thread, as the command line does, so that the Python API gives its numbers."""
    if os.environ.get("OPENBLAS_NUM_THREADS") == "1":
        return nullcontext()
    import scipy.linalg  # noqa: F401 - only a loaded library can be limited
    import threadpoolctl

    return threadpoolctl.threadpool_limits(1, "blas")


def _pin_existing_keys(request: Request, campaign: Campaign, runner: Runner) -> list[str]:
    """Return the keys of the runs that preceded a request, so that it resumes to the same answer.

    They are pinned again if other requests have added runs since this one finished.
    """
    if not request.is_named:
        return []
    directory, keys = campaign.get_request_directory(request.identity), _list_finished_keys(runner)
    path, final_path = directory / _EXISTING_KEYS_FILE, directory / _FINAL_DIGEST_FILE
    if not path.exists() or (final_path.exists() and read_json(final_path) != compute_digest(keys)):
        write_json(path, keys)
        final_path.unlink(missing_ok=True)
    return [key for key in read_json(path) if key in runner.store.records]


def _list_finished_keys(runner: Runner) -> list[str]:
    return sorted(key for key, r in runner.store.records.items() if r.status != INTERRUPTED)
