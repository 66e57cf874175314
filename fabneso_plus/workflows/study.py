"""What a task sees of its request: a `StudySpec` to plan with, and a `Study` to make runs with."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.campaign.imported_runs import (
    create_imported_record,
    has_imported_runs,
    has_same_result,
)
from fabneso_plus.campaign.request import Request
from fabneso_plus.campaign.run_store import RunRecord
from fabneso_plus.campaign.task_directory import get_staging_directory
from fabneso_plus.config.output_rules import OutputRules, sort_expressions
from fabneso_plus.errors import InputError, MethodError
from fabneso_plus.execution.allocation import Allocation, RunPlan, RunResources
from fabneso_plus.io.files import compute_code_digest, compute_digest
from fabneso_plus.io.output_expressions import validate_output_expression
from fabneso_plus.reporting.task_report import Check
from fabneso_plus.runner.coordinates import CommonCoordinate
from fabneso_plus.runner.output_assembly import OutputSelection
from fabneso_plus.runner.output_validation import validate_record
from fabneso_plus.runner.run_executor import MapFunction, MapResult
from fabneso_plus.runner.runner import Runner
from fabneso_plus.runner.runtime import Runtime
from fabneso_plus.runner.scenario import RunSpec
from fabneso_plus.runner.simulator import CampaignSimulator, RunUsage
from fabneso_plus.solver.absent import NO_SOLVER_MESSAGE
from fabneso_plus.solver.protocol import TIMED_OUT, LaunchSpec, Outputs
from fabneso_plus.uq.core.arrays import FloatArray, IntArray
from fabneso_plus.uq.core.derived import evaluate_derived_parameters
from fabneso_plus.uq.core.diagnostics import Diagnostic
from fabneso_plus.uq.core.lazy_rows import MAX_ORDINARY_VALUES
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.workflows import joint_prior, output_selection
from fabneso_plus.workflows.parameters import resolve_parameter_name, resolve_parameters
from fabneso_plus.workflows.scenarios import build_scenario_request, create_scenario_runtime


def create_runtime(request: Request, campaign: Campaign) -> Runtime:
    threads = request.options.cpus_per_process or request.config.resources.cpus_per_process
    return Runtime(
        request.machine,
        request.config,
        request.files,
        threads,
        campaign,
        imports_runs=request.options.imports_runs,
    )


class StudySpec:
    """A request resolved against its solver. It makes no run and writes no file.

    Attributes:
        space: The varied parameters, under the solver's own names.
        fixed_parameters: The other parameters that the command or the config sets.
        prior_checks: Warnings that the existing runs contradict the prior.
        fidelity_diagnostics: Warnings that a coarse fidelity was of no use.
        command_parameters: The command's parameters, as text and in its own spelling.
        within_samples: The rows of `within=`, shape (samples, parameters). `space` then
            follows their distribution. In an inverse problem it is instead the prior restricted
            to their region, which holds `prior_fraction` of it.
    """

    def __init__(self, request: Request, campaign: Campaign, runtime: Runtime | None = None):
        self.campaign, self.config, self._options = campaign, request.config, request.options
        self.request = request
        self.selected_outputs: Sequence[str] | None = getattr(self._options, "outputs", None)
        self.config = output_selection.select_observations(self.config, self.selected_outputs)
        self.task_name, self.seed, self.call_id = request.task, self._options.seed, request.call_id
        self.retries = self._options.retries
        self.input_files, self.file_digests = request.files, request.digests
        self.is_campaign_named, self.command_parameters = request.is_named, self._options.parameters
        self._runtime = runtime or create_runtime(request, campaign)
        self.solver, self._is_solver_validated = self._runtime.solver, False
        layers = (self.config.parameters, self.config.fidelity_parameters, self.command_parameters)
        option_names = type(self._options).model_fields
        self.space, self.fixed_parameters = resolve_parameters(
            self.solver, layers, option_names, self.config.directory
        )
        self._add_dependence()
        self._add_local_parameters()
        self.within_samples: FloatArray | None = None
        self.prior_fraction = 1.0
        self.prior_checks: list[Check] = []
        self.fidelity_diagnostics: list[Diagnostic] = []
        if isinstance(path := self._options.within, Path):
            self.require_ranges()
            self.space, self.within_samples, self.prior_fraction = joint_prior.apply_within(
                self.space, path, self.fixed_parameters, is_restriction=self._options.is_inverse
            )

    @property
    def median_point(self) -> FloatArray:
        """The point with each varied parameter at its median, shape (1, parameters)."""
        return self.space.map_from_unit_cube(np.full((1, self.space.dimension), 0.5))

    @property
    def output_names(self) -> list[str] | None:
        """The names of the outputs, or None if they are unknown until a run has finished."""
        stages = self.config.stages
        is_unknown = self.input_files.extractor or (stages[-1].python and not stages[-1].outputs)
        if self._options.imports_runs or has_imported_runs(self.campaign):
            return None
        return None if is_unknown else list(self.config.primary_output_specs)

    def validate_expression(self, text: str) -> None:
        """Raise `InputError` unless `text` is a valid expression of outputs and parameters."""
        validate_output_expression(text, self._list_variable_names())

    def _list_variable_names(self) -> list[str] | None:
        parameters = [*self.solver.known_parameters, *self.fixed_parameters, *self.space.names]
        return None if (names := self.output_names) is None else [*names, *parameters]

    def resolve_name(self, name: str) -> str:
        """Return the spelling of a parameter in `space` and `fixed_parameters`."""
        own_names = {
            *self.space.names,
            *self.fixed_parameters,
            *(f.name for f in self.space.fields),
        }
        return resolve_parameter_name(self.solver, name, own_names=own_names)

    def _add_dependence(self) -> None:
        solver, config, fixed = self.solver, self.config, self.fixed_parameters
        self.space = joint_prior.apply_correlation(self.space, config.correlation, solver, fixed)
        if path := self._options.prior:
            overrides = map(self.resolve_name, self.command_parameters)
            ignored = fixed.keys() & {*overrides}
            self.space = joint_prior.apply_sample_prior(self.space, path, solver, fixed, ignored)
            self.fixed_parameters = fixed = {
                k: v for k, v in fixed.items() if k not in self.space.names
            }
        self.space = joint_prior.apply_constraints(self.space, config.constraints, solver, fixed)

    def _add_local_parameters(self) -> None:
        """Extend `space` before any `within=` restricts it. Only experiments add parameters."""

    def select_scenario(self, name: str, parameters: Mapping[str, str] | None = None) -> StudySpec:
        """Return the spec of the config's scenario `name`, or of a new one with `parameters`."""
        request = build_scenario_request(self.request, name, parameters)
        runtime = create_scenario_runtime(request, name, self._runtime)
        return StudySpec(request, self.campaign, runtime)

    def select_constants(self, names: Iterable[str]) -> dict[str, Any]:
        """Return the values of those of `names` that are neither varied nor derived."""
        keys = filter(None, map(self.solver.match_parameter, names))
        values = {key: self.fixed_parameters.get(key) for key in keys}
        return {key: value for key, value in values.items() if type(value) in (int, float, str)}

    def has_existing_runs(self) -> bool:
        return self.is_campaign_named and any(self.campaign.journal_directory.glob("*.jsonl"))

    def create_plan(self, plan_function: Callable[[StudySpec, Any], RunPlan]) -> RunPlan:
        """Call a task's `plan`, then validate the solver's inputs unless it has done so."""
        if not self.config.experiments:
            OutputRules.from_config(self.config).validate_expressions(self._list_variable_names())
        if self.output_names is not None:
            output_selection.check_output_names(self.selected_outputs, self.output_names)
        plan = plan_function(self, self._options)
        if not self._is_solver_validated:
            self.validate_solver_inputs()
        return plan

    def validate_solver_inputs(self, extra_names: Sequence[str] = ()) -> None:
        """Raise `InputError` if the solver lacks a value. The task itself sets `extra_names`."""
        self._is_solver_validated = True
        values = dict.fromkeys({*extra_names} - {*self.space.names}, 1.0) | self.fixed_parameters
        values |= self.space.build_solver_inputs(self.median_point)[0]
        self.solver.validate_values(
            evaluate_derived_parameters(values, self.solver.known_parameters)
        )

    def require_ranges(self) -> None:
        """Raise `InputError` unless the request has a varied parameter and an output."""
        if not self.space.dimension:
            example = next(iter(self.solver.known_parameters), "NAME")
            raise InputError(
                f"{self.task_name} needs a parameter with a range, such as {example}=0:1, "
                "on the command line or under parameters in config.yml."
            )
        if not self.solver.source_digests:
            raise InputError(
                f"{self.task_name} needs an output to analyse. Add one under outputs in "
                "config.yml, or put an extract_outputs.py in the config directory."
            )


@dataclass(frozen=True)
class Checkpoint:
    """An algorithm's state, with the keys of the runs and the number of rounds that it used."""

    state: Any
    run_keys: Any
    round_count: int
    coordinates: dict[str, FloatArray]


class Study(StudySpec):
    """One attempt at performing a task: its simulators, existing runs, checkpoint and log.

    Attributes:
        output_directory: For the task's result files. It is empty when the task starts, and
            replaces the task's directory only when the task has delivered a result.
        checkpoint_directory: For files that persist between calls. It is not fetched.
    """

    def __init__(
        self,
        request: Request,
        runtime: Runtime,
        runner: Runner,
        usage: RunUsage,
        existing_keys: Sequence[str],
        shard: tuple[int, int],
    ) -> None:
        super().__init__(request, runtime.campaign, runtime)
        self._runner, self._usage, self._shard = runner, usage, shard
        self._existing_keys, self._request_id = existing_keys, request.identity
        self.scenario, self.simulator = runner.scenario, self.create_simulator(self.space)
        self.output_directory = get_staging_directory(self.campaign.directory / self.task_name)
        self.checkpoint_directory = self.campaign.directory / "checkpoints" / self.task_name

    @property
    def coordinates(self) -> Mapping[str, FloatArray]:
        """The first-axis coordinates to which each output's runs are interpolated."""
        return self._runner.output_schema.coordinates

    def select_scenario(self, name: str, parameters: Mapping[str, str] | None = None) -> Study:
        """Return a scenario's study, which shares this one's pool, runs and count of rounds."""
        request = build_scenario_request(self.request, name, parameters)
        runtime = create_scenario_runtime(request, name, self._runtime)
        if runtime.scenario_name and not self._runner.policy.read_only_reason:
            runtime.require_programs(needs_launcher=False)
        if parameters is None:
            runner = self._runner.children.get(name, self._runner)
        else:
            constants = super().select_scenario(name, parameters).select_constants(parameters)
            runner = self._runner.add_scenario(
                replace(self.scenario, name=name, parameters=constants, kind="")
            )
        return Study(request, runtime, runner, self._usage, self._existing_keys, self._shard)

    def start_runs(self, points: FloatArray, replicas: IntArray | None = None) -> None:
        """Start the runs at (points, parameters), so that a later request only waits for them."""
        specs = self.simulator.build_run_specs(self.space.round_integers(points), replicas)
        self._runner.request_runs(specs, [])

    def call_in_one_round[Value](self, calls: Iterable[Callable[[], Value]]) -> list[Value]:
        """Return the values of `calls`, whose runs are concurrent and so share their rounds."""
        usage, values = self._usage, []
        first_count = last_count = usage.round_count
        for call in calls:
            usage.round_count = first_count
            values.append(call())
            last_count = max(last_count, usage.round_count)
        usage.round_count = last_count
        return values

    def list_used_records(self) -> list[RunRecord]:
        """Return the records of the runs that the task has used in this study's scenario."""
        records = map(self._runner.store.records.__getitem__, self._usage.runs)
        return [record for record in records if self._runner.find_owner(record) is self._runner]

    def log_message(self, message: str) -> None:
        """Show a progress message on the terminal and in `stat`."""
        self._runner.progress.log_message(message)

    def create_simulator(
        self, space: ParameterSpace, *, with_coordinates: bool = False
    ) -> CampaignSimulator:
        """Return a simulator over `space`, whose parameters override the fixed ones.

        `with_coordinates` selects the observed outputs, on each run's own coordinates.
        """
        config, names = self.config, self.selected_outputs
        if with_coordinates:
            selection = output_selection.select_observed_outputs(config, names)
        else:
            needs_upstream = hasattr(self._options, "emulator")
            selection = output_selection.select_analysed_outputs(
                config, names, needs_upstream=needs_upstream
            )
        fixed = {k: v for k, v in self.fixed_parameters.items() if k not in space.names}
        return CampaignSimulator(
            self._runner, self._usage, space, fixed, self.seed, self._shard, selection
        )

    def create_expression_simulator(self, expressions: Mapping[str, str]) -> CampaignSimulator:
        """Return a simulator whose outputs are `expressions`, by names that no output has.

        Each is evaluated on a run's own coordinates. A run for which one is undefined has failed.
        """
        selection = OutputSelection(tuple(expressions), expressions=sort_expressions(expressions))
        return replace(self.simulator, selection=selection)

    def create_launch(self, resources: RunResources, timeout_seconds: float | None) -> LaunchSpec:
        """Return the settings with which to start a solver outside the pool."""
        prefix = self._runtime.build_slot_prefixes(Allocation(resources, slots=1))[0]
        return replace(self._runtime.create_launch(resources, timeout_seconds), prefix=prefix)

    def evaluate_specs(self, specs: Sequence[RunSpec]) -> tuple[Runs, list[str]]:
        """Make runs that are not points of a space, and return them with their keys."""
        runs = self.simulator.evaluate_specs(np.empty((len(specs), 0)), specs)
        candidates = map(self.scenario.compute_keys, specs)
        return runs, [next(k for k in keys if k in self._runner.results) for keys in candidates]

    @property
    def is_solver_absent(self) -> bool:
        """Whether the campaign has imported runs and no solver, so that no run can be added."""
        return self._runner.policy.read_only_reason == NO_SOLVER_MESSAGE

    def import_runs(self, specs: Sequence[RunSpec], results: Sequence[Outputs | str]) -> int:
        """Store each run's outputs or failure reason. Return how many are new or have changed.

        A run that the solver itself has made in this campaign is left as it is.
        """
        stored, records = self._runner.store.records, list[RunRecord]()
        for spec, result in zip(specs, results, strict=True):
            record = create_imported_record(spec.parameters, spec.replica, result)
            keys = [key for key in self.scenario.compute_keys(spec) if key in stored]
            if not keys or (keys[0] == record.key and not has_same_result(stored[keys[0]], record)):
                record.order[1] = len(records)
                records.append(record)
        self._runner.import_records(records)
        return len(records)

    def map_items(self, function: MapFunction, items: Sequence[Any]) -> list[MapResult]:
        """Call ``function(item, launch)`` on the pool as one round, without journalling it.

        Both must be picklable. Each item counts as a new run, and is retried like one.
        """
        self._usage.round_count += 1
        return self._runner.map_items(function, items)

    def record_inline_runs(self, count: int) -> None:
        """Show runs that the task made in its own process as progress."""
        self._runner.progress.record_inline_runs(count)

    def load_existing_runs(self, simulator: CampaignSimulator | None = None) -> Runs:
        """Return the runs in the space, failed ones included, that preceded this request.

        Only a named campaign has any, and only those with the current inputs and fixed values.
        """
        simulator = simulator or self.simulator
        space, defaults = simulator.space, self.solver.known_parameters
        records, rows = [], []
        for record in map(self._runner.store.records.__getitem__, self._existing_keys):
            row = space.encode_solver_inputs({**defaults, **record.parameters})
            if not any(map(math.isnan, row)):
                records.append(record)
                rows.append(row)
        points = np.array(rows, dtype=float).reshape(len(rows), space.dimension)
        in_space = np.flatnonzero(space.contains(points))
        points, records = points[in_space], [records[index] for index in in_space]
        specs = simulator.build_run_specs(points, np.array([r.replica for r in records]))
        specs = [spec._replace(seed=r.seed) for spec, r in zip(specs, records, strict=True)]
        indices = [
            i for i, r in enumerate(records) if r.key in self.scenario.compute_keys(specs[i])
        ]
        if not self._options.is_inverse:
            self.prior_checks = joint_prior.check_run_correlation(space, points[indices])
        return simulator.load_runs(points[indices], [specs[i] for i in indices])

    def reject_insufficient_runs(self, existing: Runs, min_count: int) -> None:
        """Raise `InputError` rather than extend a campaign's ensemble without being asked to."""
        if len(existing) > 1 and (count := existing.ok.sum()) < min_count:
            raise InputError(
                f"The campaign {self.campaign.name} has {count} successful run(s) in these ranges, "
                f"and {self.task_name} needs at least {min_count}. To add runs, give their total, "
                f"such as n={max(10 * self.space.dimension, 20)}."
            )

    def get_failed_points(self) -> FloatArray:
        """Return the points of the task's failed runs, shape (runs, parameters)."""
        records = [self._runner.store.records[k] for k, ok in self._usage.runs.items() if not ok]
        rows = [self.space.encode_solver_inputs(record.parameters) for record in records]
        return np.reshape(rows, (len(rows), self.space.dimension))

    def require_successes(self, runs: Runs, min_count: int = 1) -> None:
        """Raise `MethodError`, with the commonest reason, unless `min_count` runs succeeded."""
        if runs.ok.sum() < min_count:
            counts = Counter(self._runner.output_schema.failure_reasons.values())
            reasons = (counts + self._runner.progress.failure_counts).most_common(1)
            raise MethodError(
                f"Only {runs.ok.sum()} of {len(runs)} runs succeeded, and {self.task_name} "
                f"needs {min_count}." + (f" Commonest reason: {reasons[0][0]}" if reasons else "")
            )

    def save_checkpoint(self, state: Any) -> None:
        """Store an algorithm's state, so that a resumed call need not repeat its fitting."""
        from fabneso_plus.campaign.records import save_record

        if any(
            math.prod(s) > MAX_ORDINARY_VALUES for s in self._runner.output_schema.shapes.values()
        ):
            # The state would copy every run's values, so the task resumes by replay.
            return
        path, keys = self._build_checkpoint_path(), np.array(list(self._usage.runs), dtype="S16")
        save_record(
            path,
            Checkpoint(
                state, keys, self._usage.round_count, self._runner.output_schema.coordinates
            ),
            is_transient=True,
        )
        for stale_path in set(self.checkpoint_directory.glob(f"{self._request_id}*")) - {path}:
            stale_path.unlink()

    def load_checkpoint(self) -> Any | None:
        """Return the state that the same request last saved, or None."""
        from fabneso_plus.campaign.records import load_record

        if not (path := self._build_checkpoint_path()).exists():
            return None
        checkpoint: Checkpoint = load_record(path)
        records = [self._runner.store.get_record(key.decode()) for key in checkpoint.run_keys]
        if not all(record and self._is_run_final(record) for record in records):
            return None
        owners = [self._runner.find_owner(record) for record in records if record]
        for owner in dict.fromkeys(owners):
            own = [r for r, o in zip(records, owners, strict=True) if r and o is owner]
            specs = [RunSpec(r.parameters, r.replica, r.seed) for r in own]
            simulator = CampaignSimulator(owner, self._usage, self.space, {}, self.seed)
            simulator.selection = OutputSelection(names=())
            simulator.load_runs(np.empty((len(specs), 0)), specs)
        grids = {name: CommonCoordinate(points) for name, points in checkpoint.coordinates.items()}
        self._runner.output_schema.grids |= grids
        self._usage.round_count = checkpoint.round_count
        return checkpoint.state

    def delete_checkpoint(self) -> None:
        self._build_checkpoint_path().unlink(missing_ok=True)

    def _is_run_final(self, record: RunRecord) -> bool:
        """Return whether a run is current, and this call would not retry it."""
        owner = self._runner.find_owner(record)
        retries, timeout = owner.policy.retries, owner.policy.timeout_seconds or np.inf
        has_more_time = record.status == TIMED_OUT and (record.timeout_seconds or 0) < timeout
        is_retried = (record.attempt <= retries or has_more_time) and isinstance(
            validate_record(owner.scenario.solver, record), str
        )
        return self._runner.is_current(record) and not is_retried

    def _build_checkpoint_path(self) -> Path:
        """The name excludes another release's file, but not another machine's."""
        digest = compute_digest(self._existing_keys, compute_code_digest())
        return self.checkpoint_directory / f"{self._request_id}-{digest}.h5"
