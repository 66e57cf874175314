"""A study's fidelities as one simulator, their costs, and the option `max_cost`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Annotated

import numpy as np
from pydantic import Field

from fabneso_plus.errors import InputError, MethodError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.io.files import compute_digest, read_json, write_json
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.observations import Observations
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.multi_fidelity.profiles import resample_profiles
from fabneso_plus.uq.multi_fidelity.simulator import LevelRequest
from fabneso_plus.workflows.interpolating_simulator import InterpolatingSimulator
from fabneso_plus.workflows.scenarios import (
    reject_overridden_parameters,
    resolve_fidelity_resources,
)
from fabneso_plus.workflows.study import Study, StudySpec

# In the campaign's directory: the measured core-seconds of one run, by a digest of its fidelity.
COSTS_FILE = "costs.json"
_MIN_SECONDS = 1e-7

MaxCost = Annotated[
    float | None,
    Field(
        gt=0,
        le=10**6,
        exclude_if=lambda value: value is None,
        description="Use all the config's fidelities, with this budget in runs of the last",
    ),
]


def get_max_cost(spec: StudySpec) -> float | None:
    return getattr(spec.request.options, "max_cost", None)


def plan_fidelities(spec: StudySpec, min_runs: int, max_runs: int, round_count: int) -> RunPlan:
    """Validate a request with `max_cost`, which must pay for `min_runs` of every fidelity."""
    max_cost, fidelities = get_max_cost(spec) or 0.0, spec.config.fidelities
    spec.require_ranges()
    reject_overridden_parameters(spec.request, "fidelities")
    resolve_fidelity_resources(spec.request)
    for name, fidelity in fidelities.items():
        member = spec.select_scenario(name)
        own = set(map(member.solver.match_parameter, fidelity.parameters))
        if varied := own & set(member.space.names):
            raise InputError(
                f"fidelities.{name} gives {min(varied, key=str)} a range. Give it one value."
            )
        if member.space.names != spec.space.names:
            raise InputError(
                f"fidelities.{name} varies {', '.join(member.space.names) or 'nothing'}, but the "
                f"last fidelity varies {', '.join(spec.space.names)}. They must vary the same."
            )
        member.validate_solver_inputs()
    costs = _get_declared_costs(spec)
    if max_cost < (min_cost := min_runs * np.nansum(costs)) - 1e-9:
        raise InputError(
            f"max_cost={max_cost:g} is below the cost of {min_runs} runs of each fidelity. Give at "
            f"least {math.ceil(min_cost)}."
        )
    run_count = max_runs if np.isnan(costs).any() else min(max_cost / costs.min(), max_runs)
    run_count = math.ceil(max(run_count, max_cost))
    return RunPlan(run_count, min(run_count, math.ceil(len(costs) * max_cost)), round_count)


def require_fidelities(spec: StudySpec, *conflicting_options: str) -> None:
    """Raise `InputError` unless `max_cost` applies, and none of `conflicting_options` is set."""
    options = spec.request.options
    if "max_cost" in spec.solver.known_parameters:
        raise InputError(
            "max_cost= is ambiguous: it is an option, and a parameter of the solver. For the "
            "parameter, write set.max_cost=. To use the option, rename the parameter."
        )
    if len(spec.config.fidelities) < 2:
        raise InputError(
            "max_cost= needs at least two fidelities in config.yml, such as 'fidelities: "
            "{coarse: {parameters: {modes: 3}}, fine: {parameters: {modes: 7}}}'."
        )
    if spec.config.experiments and spec.config.observations:
        raise InputError(
            "max_cost= cannot be combined with experiments. Omit it to use the last fidelity."
        )
    for name in conflicting_options:
        if (field := type(options).model_fields.get(name)) and getattr(
            options, name
        ) != field.default:
            raise InputError(f"{name}= cannot be combined with max_cost=. Remove one of the two.")


def _get_declared_costs(spec: StudySpec) -> FloatArray:
    """Return the config's costs relative to the last, shape (levels,), with NaN where missing."""
    costs = [fidelity.cost for fidelity in spec.config.fidelities.values()] or [None]
    return np.array([cost or math.nan for cost in costs[:-1]] + [costs[-1] or 1]) / (costs[-1] or 1)


class StudyFidelities:
    """The `FidelitySimulator` of a study. Without `fidelities`, its solver is the only one.

    Profiles are interpolated to the coordinates of `observations`, or else of the last fidelity.
    """

    def __init__(self, study: Study, observations: Observations | None = None) -> None:
        self.space, self.names = study.space, list(study.config.fidelities) or ["solver"]
        self.studies = [*map(study.select_scenario, self.names[:-1]), study]
        self._simulators = [
            InterpolatingSimulator(member, observations) if observations else member.simulator
            for member in self.studies
        ]
        self._interpolated = {o.output for o in observations or () if o.coordinates is not None}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._output_names = observations.names if observations else None

    @cached_property
    def costs(self) -> FloatArray:
        """The declared costs, or else those that `measure_costs` has stored, shape (levels,)."""
        if not np.isnan(declared := _get_declared_costs(self.studies[-1])).any():
            return declared
        stored = self._read_core_seconds()
        seconds = np.array([stored[_digest_fidelity(member)] for member in self.studies])
        return np.where(np.isnan(declared), seconds / seconds[-1], declared)

    def measure_costs(self, requests: Sequence[LevelRequest]) -> list[Runs] | None:
        """Unless all costs are declared, make these runs, one request a level, and return them.

        Only a fidelity's first timing is stored, so that a resumed task asks for the same runs.
        """
        if not np.isnan(_get_declared_costs(self.studies[-1])).any():
            return None
        runs, stored = self.evaluate_levels(requests), self._read_core_seconds()
        for name, member, level_runs in zip(self.names, self.studies, runs, strict=True):
            if not level_runs.ok.any():
                raise MethodError(
                    f"The cost of the fidelity {name} cannot be measured, since its first "
                    f"{len(level_runs)} run(s) failed. runs.csv gives the reasons."
                )
            seconds = [r.seconds for r in member.list_used_records() if r.status == "ok"]
            threads = member.request.options.cpus_per_process
            cores = member.scenario.processes * (
                threads or member.config.resources.cpus_per_process
            )
            stored.setdefault(
                _digest_fidelity(member), max(float(np.median(seconds)), _MIN_SECONDS) * cores
            )
        write_json(self.studies[-1].campaign.directory / COSTS_FILE, stored)
        return runs

    def evaluate_levels(self, requests: Sequence[LevelRequest]) -> list[Runs]:
        # The largest runs start first, and the small ones then fill the gaps between them.
        order = sorted(range(len(requests)), key=lambda index: -requests[index].level)
        calls = []
        for level, points, replicas in map(requests.__getitem__, order):
            self.studies[level].start_runs(points, replicas)
            calls.append(partial(self._simulators[level].evaluate_points, points, replicas))
        results = zip(order, self.studies[-1].call_in_one_round(calls), strict=True)
        aligned = {index: self._align_runs(requests[index].level, runs) for index, runs in results}
        return [aligned[index] for index in range(len(requests))]

    def load_existing_runs(self) -> list[Runs]:
        """Return the runs of each fidelity that preceded this request."""
        existing = []
        for level, simulator in reversed(list(enumerate(self._simulators))):
            source = (
                simulator if isinstance(simulator, InterpolatingSimulator) else self.studies[level]
            )
            existing.append(self._align_runs(level, source.load_existing_runs()))
        return existing[::-1]

    def _read_core_seconds(self) -> dict[str, float]:
        path = self.studies[-1].campaign.directory / COSTS_FILE
        return read_json(path) if path.exists() else {}

    def _align_runs(self, level: int, runs: Runs) -> Runs:
        if level == len(self.names) - 1:
            self._shapes |= {name: values.shape[1:] for name, values in runs.outputs.items()}
            return runs
        outputs, fidelity = dict(runs.outputs), self.names[level]
        grids, targets = self.studies[level].coordinates, self.studies[-1].coordinates
        selected = self._output_names or getattr(self.studies[-1].request.options, "outputs", None)
        for name, shape in self._shapes.items() if outputs else ():
            if selected and name not in selected:
                continue
            if name not in outputs:
                raise InputError(f"The fidelity {fidelity} has no output {name}, and the last has.")
            has_grids = name in grids and name in targets and name not in self._interpolated
            if has_grids and not np.array_equal(grids[name], targets[name]):
                outputs[name] = resample_profiles(
                    grids[name], np.asarray(outputs[name]), targets[name]
                )
            if outputs[name].shape[1:] != shape:
                raise InputError(
                    f"Output {name} has the shape {outputs[name].shape[1:]} at the fidelity "
                    f"{fidelity}, and {shape} at the last. Add coordinate: to outputs.{name} in "
                    "config.yml, or select other outputs with outputs=."
                )
        return replace(runs, outputs=outputs)


def _digest_fidelity(member: Study) -> str:
    scenario, parameters = member.scenario, sorted(member.fixed_parameters.items())
    return compute_digest(
        scenario.name, scenario.solver.setup_digest, scenario.processes, parameters
    )


def add_cost_summary(study: Study, report: TaskReport) -> TaskReport:
    """Add the cost of the runs that the task used, and its checks on the fidelities."""
    from fabneso_plus.reporting.fidelities.costs import add_fidelity_usage

    fidelities = StudyFidelities(study)
    counts = [len(member.list_used_records()) for member in fidelities.studies]
    usage = fidelities.names, fidelities.costs, counts, study.fidelity_diagnostics
    return add_fidelity_usage(report, *usage)
