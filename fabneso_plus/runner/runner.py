"""The runner: it looks each run up in the store, and executes only those that are missing."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, chain
from typing import Any

from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.campaign.imported_runs import IMPORTED, compute_input_digest
from fabneso_plus.campaign.run_cache import SharedRunCache
from fabneso_plus.campaign.run_store import RunRecord, RunStore
from fabneso_plus.errors import FabNESOError, InputError
from fabneso_plus.runner.dispatcher import Dispatcher, WorkItem
from fabneso_plus.runner.outages import (
    Control,
    Deferral,
    MapItem,
    OutageMonitor,
    may_be_transient,
    repeat_item,
    repeat_run,
)
from fabneso_plus.runner.output_validation import OutputSchema, RunResult, validate_record
from fabneso_plus.runner.progress import Progress
from fabneso_plus.runner.run_executor import (
    Executor,
    MapExecutor,
    MapFunction,
    MapResult,
    RunExecutor,
)
from fabneso_plus.runner.scenario import RunSpec, Scenario
from fabneso_plus.solver.processes import PROCESS_REGISTRY
from fabneso_plus.solver.protocol import INTERRUPTED, OK, TIMED_OUT, RunOutcome

# Fixed, since a vectorised solver's random numbers may depend on how its runs are batched.
_VECTORISED_BATCH_SIZE = 1024
_MAX_INTERRUPTIONS = 5
_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class RunPolicy:
    """How one call of a task records, reuses and retries runs.

    Attributes:
        writer_id: The prefix of the call's journal files.
        request_time: When the request was first made, which orders its runs among others'.
        read_only_reason: The error to raise if a run is missing, where none can be executed.
        verifies_failures: Whether a failure counts only if it recurs after a healthy control run.
        has_own_timeout: Whether `timeout_seconds` is the run's wall_time, and not the job's.
    """

    call_id: str
    writer_id: str
    request_time: float
    retries: int
    timeout_seconds: float | None
    shared_cache: SharedRunCache | None = None
    read_only_reason: str | None = None
    verifies_failures: bool = False
    has_own_timeout: bool = False
    outage_timeout_seconds: float | None = None


class Runner:
    """Resolves run specs to results, by key. It is not thread-safe.

    Each further scenario of a request has a child runner, with its own solver and output schema.
    It shares the store, the results and the pool of its `parent`.

    Attributes:
        children: The runner of each further scenario, by name.
        results: The outputs or the failure reason of each requested run that has finished.
        mapped_count: The items completed by `map_items`, which are in no journal.
    """

    def __init__(
        self,
        scenario: Scenario,
        campaign: Campaign,
        policy: RunPolicy,
        progress: Progress,
        start_dispatcher: Callable[[], Dispatcher],
        parent: Runner | None = None,
    ) -> None:
        self.scenario, self.campaign = scenario, campaign
        self.policy, self.progress = policy, progress
        self.children: dict[str, Runner] = {}
        self._root: Runner = parent or self
        self.store: RunStore = parent.store if parent else RunStore(campaign.journal_directory)
        if parent is None:
            self._index_imported_runs()
        self.executor = RunExecutor(scenario.solver, campaign, policy.writer_id)
        self.output_schema = OutputSchema(scenario.output_rules)
        self.results: dict[str, RunResult] = parent.results if parent else {}
        self.mapped_count = self._batch_index = self._requested_count = 0
        self._start_dispatcher = start_dispatcher
        self._dispatcher: Dispatcher | None = None
        self._source_digests = frozenset(scenario.solver.source_digests)
        self._subscribers: dict[str, list[list[str]]] = parent._subscribers if parent else {}
        self._owners: dict[str, Runner] = parent._owners if parent else {}
        self._pending_points: dict[str, Sequence[float]] = {}
        self._interruption_counts: Counter[Any] = Counter()
        self._outages: OutageMonitor = (
            parent._outages
            if parent
            else OutageMonitor(policy.outage_timeout_seconds, progress.log_message)
        )
        self._control: Control | None = None
        self._map_control: Control | None = None
        # Failed runs, each with whether it is new, that wait for a control before their retry.
        self._held_failures: list[tuple[RunRecord, bool]] = []
        # The failed attempt of each run in a gated retry, and the runs that started without a gate.
        self._gated_failures: dict[str, RunRecord] = {}
        self._ungated_keys: set[str] = set()
        self._mapped_results: list[tuple[Any, Any]] = []
        # If no run has ever succeeded, the installation was at fault and may have been fixed.
        self._has_no_success = all(r.status != OK for r in self.store.records.values())

    @property
    def is_idle(self) -> bool:
        return not self._subscribers

    def add_scenario(self, scenario: Scenario) -> Runner:
        """Return the child runner of `scenario`, creating it on the first call."""
        if scenario.name not in self.children:
            policy = self.policy
            if scenario.launch:
                policy = replace(policy, timeout_seconds=scenario.launch.timeout_seconds)
            shared = self.campaign, policy, self.progress, self._start_dispatcher
            self.children[scenario.name] = Runner(scenario, *shared, parent=self)
        return self.children[scenario.name]

    def find_owner(self, record: RunRecord) -> Runner:
        """Return the runner of the scenario that a run belongs to; by default this one."""
        if owner := self._owners.get(record.key):
            return owner
        spec = RunSpec(record.parameters, record.replica, record.seed)
        for child in self.children.values():
            scenario = child.scenario
            if (
                record.setup_digest == scenario.solver.setup_digest
                and scenario.parameters.items() <= record.parameters.items()
                and record.key in scenario.compute_keys(spec)
            ):
                return child
        return self

    def import_records(self, records: Sequence[RunRecord]) -> None:
        """Journal imported runs, each as a later attempt than any that it replaces."""
        for record in records:
            if existing := self.store.get_record(record.key):
                record.attempt, record.order = existing.attempt + 1, existing.order
        self.store.append_records(f"{IMPORTED}-{self.policy.writer_id}", records)
        self._index_imported_runs()

    def _index_imported_runs(self) -> None:
        defaults = self.scenario.solver.known_parameters
        for record in self.store.records.values():
            if record.setup_digest == IMPORTED:
                digest = compute_input_digest(record.parameters, record.replica, defaults)
                self.scenario.imported_keys[digest] = record.key

    def close(self) -> None:
        """Terminate the running solvers, and wait for the slots to record the finished ones."""
        if self._dispatcher:
            is_busy, was_stopping = self._dispatcher.is_busy, PROCESS_REGISTRY.stop_event.is_set()
            if is_busy:
                PROCESS_REGISTRY.terminate_all()
            self._dispatcher.pool.close()
            if is_busy and not was_stopping:
                PROCESS_REGISTRY.stop_event.clear()

    def request_runs(
        self, specs: Iterable[RunSpec], finished_keys: list[str], shard: tuple[int, int] = (0, 1)
    ) -> list[str]:
        """Start the missing runs, and return the keys of all those in `shard` (index, count).

        Each key is appended to `finished_keys` when its result is available.
        """
        keys, pending, new_count = [], [], 0
        for spec in specs:
            key = self._resolve_key(spec)
            self._root._requested_count += 1
            # Sharding by key assigns duplicate points to the same job.
            if shard[1] > 1 and int(key, 16) % shard[1] != shard[0]:
                continue
            keys.append(key)
            if key in self.results:
                finished_keys.append(key)
            elif key in self._subscribers:
                self._subscribers[key].append(finished_keys)
            else:
                self._subscribers[key], self._pending_points[key] = [finished_keys], spec.point
                self._owners[key] = self
                new_count += 1
                pending += self._process_record(self._find_or_create_record(key, spec))
        self.progress.add_requested_runs(new_count, new_count - len(pending))
        self._root._batch_index += 1
        self._dispatch_records(pending)
        return keys

    def poll_runs(self) -> None:
        """Wait briefly for runs to end, and finish or retry those that have."""
        for runner in (self._root, *self._root.children.values()):
            runner._retry_held_failures()
        ended = self._get_dispatcher().wait_for_results(_POLL_SECONDS)
        if PROCESS_REGISTRY.stop_event.is_set():
            raise KeyboardInterrupt
        if any(result is None for _, result in ended):
            self.store.refresh()
        pending: dict[Runner, list[RunRecord]] = {}
        for payload, result in ended:
            if not isinstance(payload, RunRecord):
                self._root._mapped_results.append((payload, result))
                continue
            owner = self._owners[payload.key]
            if isinstance(result, Deferral):
                owner._defer_retry(payload.key, result, owner._control)
                owner._held_failures.append((owner._gated_failures.pop(payload.key), False))
                continue
            if result is None:
                owner._count_interruption(payload.key)
            if owner._gated_failures.pop(payload.key, None) and result:
                self._outages.record_health(payload.key)
            record = self.store.merge_record(payload if result is None else result)
            pending.setdefault(owner, []).extend(
                owner._process_record(record, is_new=result is not None)
            )
        for owner, records in pending.items():
            owner._dispatch_records(records, is_urgent=True)
        self.progress.refresh()

    def map_items(self, function: MapFunction, items: Sequence[MapItem]) -> list[MapResult]:
        if self.policy.read_only_reason:
            raise InputError(self.policy.read_only_reason)
        executor, dispatcher = MapExecutor(function), self._get_dispatcher()
        results: dict[int, MapResult] = {}
        failures: defaultdict[int, list[MapResult]] = defaultdict(list)
        held: list[int] = []
        self._batch_index += 1
        self.progress.add_requested_runs(len(items), 0)
        work_items = [WorkItem(executor, pair, (), self._batch_index) for pair in enumerate(items)]
        dispatcher.add_items(work_items)

        def publish_result(index: int, result: MapResult) -> None:
            results[index] = result
            self.progress.record_run(str(index), result[0].seconds, result[0].reason)

        def retry_item(index: int) -> None:
            gate: Executor = executor
            if self._map_control and failures[index]:
                seconds = failures[index][-1][0].seconds
                gate = self._outages.gate_executor(executor, index, self._map_control, seconds)
            elif len(failures[index]) > self.policy.retries:
                publish_result(index, failures[index][-1])
                return
            dispatcher.add_items([WorkItem(gate, (index, items[index]))], is_urgent=True)

        while len(results) < len(items):
            self.poll_runs()
            while self._mapped_results:
                (index, item), result = self._mapped_results.pop()
                if isinstance(result, Deferral):
                    self._defer_retry(index, result, self._map_control)
                elif result is None:
                    self._count_interruption((self._batch_index, index))
                elif (outcome := result[0]).status == OK:
                    self._outages.record_health(index)
                    execute = partial(repeat_item, function, item)
                    self._map_control = Control(execute, outcome.seconds)
                    publish_result(index, result)
                    continue
                else:
                    if failures[index]:
                        self._outages.record_health(index)
                    failures[index].append(result)
                    if len(failures[index]) > self._count_item_retries(outcome):
                        publish_result(index, result)
                        continue
                held.append(index)
            # A retry waits for a control, for as long as a running item may yet become one.
            if held and (self._map_control or len(held) + len(results) == len(items)):
                for index in held:
                    retry_item(index)
                held.clear()
        self.mapped_count += len(items)
        return [results[index] for index in range(len(items))]

    def _count_item_retries(self, failure: RunOutcome) -> int:
        policy = self.policy
        is_suspect = may_be_transient(
            failure.status, failure.reason, has_own_timeout=policy.has_own_timeout
        )
        return max(policy.retries, int(policy.verifies_failures and is_suspect))

    def is_current(self, record: RunRecord) -> bool:
        """Return whether a run was made with the current input files and solver build."""
        return (
            record.key in self.results
            or record.setup_digest == IMPORTED
            or any(
                record.setup_digest == runner.scenario.solver.setup_digest
                and int(record.build_digest, 16) in runner.scenario.builds
                for runner in (self, *self.children.values())
            )
        )

    def has_all_sources(self, record: RunRecord) -> bool:
        return (
            record.setup_digest == IMPORTED or self._source_digests <= (record.sources or {}).keys()
        )

    def _get_dispatcher(self) -> Dispatcher:
        """Start the pool on first use, since a fully cached request needs none."""
        root = self._root
        root._dispatcher = root._dispatcher or self._start_dispatcher()
        return root._dispatcher

    def _resolve_key(self, spec: RunSpec) -> str:
        keys = self.scenario.compute_keys(spec)
        return next((key for key in keys if key in self.store.records), keys[0])

    def _find_or_create_record(self, key: str, spec: RunSpec) -> RunRecord:
        if record := self.store.get_record(key):
            return record
        policy, order = self.policy, [self.policy.request_time, self._root._requested_count]
        cache = policy.shared_cache
        if cache and (record := cache.fetch_record(key, self.has_all_sources)):
            self.store.append_records(policy.writer_id, [replace(record, order=order)])
            return self.store.records[key]
        setup, build = self.scenario.solver.setup_digest, f"{self.scenario.builds[0]:x}"
        parameters, replica, seed, _ = spec
        return RunRecord(key, setup, build, parameters, replica, seed, order, policy.call_id, 1)

    def _process_record(
        self, record: RunRecord, *, is_new: bool = False, can_hold: bool = True
    ) -> list[RunRecord]:
        """Publish a run's result, or return the record that a slot must execute or reread first."""
        if record.status == INTERRUPTED:
            return [replace(record, call_id=self.policy.call_id, sources=None)]
        if record.status == OK and not self.has_all_sources(record):
            directory = self.executor.get_run_directory(record)
            if is_new or not directory.exists():
                raise InputError(
                    f"An output has been added or changed, and the run directory {directory} is "
                    "missing. Run the task on the machine that made the runs, or download their "
                    "directories with fetch_results:raw=true."
                )
            return [replace(record, sources=None)]
        result = validate_record(self.scenario.solver, record)
        is_repeatable = record.setup_digest != IMPORTED
        if is_repeatable and isinstance(result, str):
            directory = self.executor.get_run_directory(record)
            if can_hold and self._needs_gated_retry(record, result):
                self._held_failures.append((record, is_new))
                return []
            if self._should_retry_run(record):
                return [self._prepare_retry(record)]
            has_read_error = any(isinstance(s, str) for s in (record.sources or {}).values())
            if has_read_error and not is_new and directory.exists():
                # The reader may have been interrupted.
                return [replace(record, sources=None)]
        elif is_repeatable and self.policy.verifies_failures:
            self._record_success(record, is_new=is_new)
        self._ungated_keys.discard(record.key)
        self.results[record.key] = result
        del self._pending_points[record.key]
        for finished_keys in self._subscribers.pop(record.key):
            finished_keys.append(record.key)
        reason = result if isinstance(result, str) else None
        self.progress.record_run(record.key, record.seconds if is_new else 0.0, reason)
        return []

    def _record_success(self, record: RunRecord, *, is_new: bool) -> None:
        """Keep the shortest successful run as the control."""
        if is_new:
            self._outages.record_health(record.key)
        if self._control is None or record.seconds < self._control.seconds:
            run = self.scenario.solver, replace(record, sources=None), self.campaign.runs_directory
            self._control = Control(partial(repeat_run, *run), record.seconds)

    def _needs_gated_retry(self, record: RunRecord, reason: str) -> bool:
        policy = self.policy
        if not policy.verifies_failures or policy.read_only_reason or self.executor.is_vectorised:
            return False
        is_unverified = record.attempt == 1 or record.key in self._ungated_keys
        return self._should_retry_run(record) or (
            is_unverified
            and may_be_transient(record.status, reason, has_own_timeout=policy.has_own_timeout)
        )

    def _retry_held_failures(self) -> None:
        """Start gated retries. If no run has succeeded, and none can, accept the failures."""
        held, control = self._held_failures, self._control
        if not held or (control is None and len(held) < len(self._pending_points)):
            return
        self._held_failures = []
        if control is None:
            records = [self._process_record(r, is_new=is_new, can_hold=False) for r, is_new in held]
            self._dispatch_records(list(chain(*records)), is_urgent=True)
            return
        name, launch, items = self.scenario.name, self.scenario.launch, []
        for record, _ in held:
            self._gated_failures[record.key] = record
            self._ungated_keys.discard(record.key)
            gate = self._outages.gate_executor(self.executor, record.key, control, record.seconds)
            retry, point = self._prepare_retry(record), self._pending_points[record.key]
            items.append(WorkItem(gate, retry, point, scenario=name, launch=launch))
        self._get_dispatcher().add_items(items, is_urgent=True)

    def _defer_retry(self, key: Any, deferral: Deferral, control: Control | None) -> None:
        assert control
        oldest_time = self._get_dispatcher().oldest_submission_time
        self._outages.record_deferral(key, deferral, control, oldest_time)

    def _prepare_retry(self, record: RunRecord) -> RunRecord:
        """Delete a failed run's directory, and return its next attempt."""
        directory = self.executor.get_run_directory(record)
        if directory.is_symlink():
            directory.unlink()
        shutil.rmtree(directory, ignore_errors=True)
        attempt, call_id = record.attempt + 1, self.policy.call_id
        return replace(record, attempt=attempt, status=INTERRUPTED, call_id=call_id, sources=None)

    def _should_retry_run(self, record: RunRecord) -> bool:
        policy = self.policy
        has_more_time = (record.timeout_seconds or 0) < (policy.timeout_seconds or float("inf"))
        may_be_fixed = self._has_no_success or (record.status == TIMED_OUT and has_more_time)
        is_outdated = record.call_id != policy.call_id and may_be_fixed
        return not policy.read_only_reason and (record.attempt <= policy.retries or is_outdated)

    def _count_interruption(self, key: Any) -> None:
        self._interruption_counts[key] += 1
        if self._interruption_counts[key] > _MAX_INTERRUPTIONS:
            raise FabNESOError(
                f"Run {key} was interrupted more than {_MAX_INTERRUPTIONS} times, by the scheduler "
                "or a lost worker. Check the nodes and their memory; repeating the command resumes."
            )

    def _dispatch_records(self, records: list[RunRecord], *, is_urgent: bool = False) -> None:
        if self.policy.read_only_reason and any(record.status != OK for record in records):
            raise InputError(self.policy.read_only_reason)
        self._ungated_keys.update(record.key for record in records if record.status != OK)
        name, launch = self.scenario.name, self.scenario.launch
        create_item = partial(WorkItem, self.executor, scenario=name, launch=launch)
        if self.executor.is_vectorised:
            batches = batched(records, _VECTORISED_BATCH_SIZE, strict=False)
            items = [create_item(batch, is_batch=True) for batch in batches]
        else:
            points, batch_index = self._pending_points, self._root._batch_index
            items = [create_item(record, points[record.key], batch_index) for record in records]
        if items:
            self._get_dispatcher().add_items(items, is_urgent=is_urgent)
