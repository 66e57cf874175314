"""Deriving the request, runtime and runner of each experiment and fidelity from a task's own."""

from collections.abc import Mapping
from dataclasses import replace

from fabneso_plus.campaign.request import Request
from fabneso_plus.config.model import Resources
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import RunResources, resolve_run_resources
from fabneso_plus.io.durations import parse_duration
from fabneso_plus.runner.runtime import Runtime

_RESOURCE_OPTIONS = ("processes", "nodes", "cpus_per_process", "gpus", "wall_time")


def build_scenario_request(
    request: Request, name: str, parameters: Mapping[str, str] | None = None
) -> Request:
    """Return the request of the config's scenario `name`, or of a new one with `parameters`."""
    config, options = request.config, request.options
    if parameters is not None:
        update = {"parameters": options.parameters | dict(parameters), "within": None}
        config = config.model_copy(update={"experiments": {}})
        return replace(request, config=config, options=options.model_copy(update=update))
    own = config.scenarios[name].parameters
    if name in config.experiments:
        update = {"parameters": options.parameters | own, "within": None, "outputs": None}
    else:
        update = dict.fromkeys(_RESOURCE_OPTIONS if config.fidelities[name].resources else ())
    options = options.model_copy(update={k: v for k, v in update.items() if hasattr(options, k)})
    return replace(request, config=config.select_scenario(name), options=options)


def reject_overridden_parameters(request: Request, section: str) -> None:
    """Raise `InputError` if the command sets a parameter that a scenario of `section` sets."""
    for name, scenario in getattr(request.config, section).items():
        if common := scenario.parameters.keys() & request.options.parameters.keys():
            raise InputError(
                f"The command sets {min(common)}, which {section}.{name} in config.yml also sets. "
                "Remove one of the two."
            )


def create_scenario_runtime(request: Request, name: str, parent: Runtime) -> Runtime:
    """Return the runtime of a scenario's `request`: `parent`, unless solver or threads differ."""
    threads = request.options.cpus_per_process or request.config.resources.cpus_per_process
    has_own_solver = request.config.solver != parent.config.solver
    if not has_own_solver and threads == parent.thread_count:
        return parent
    label = name if has_own_solver else ""
    return Runtime(request.machine, request.config, request.files, threads, parent.campaign, label)


def resolve_fidelity_resources(request: Request) -> dict[str, RunResources]:
    """Return the size of the runs of each coarse fidelity that has `resources` of its own."""
    sizes, options, last = {}, request.options, request.config.resources
    cores = (options.processes or last.processes) * (
        options.cpus_per_process or last.cpus_per_process
    )
    for name, fidelity in request.config.fidelities.items():
        if own := fidelity.resources:
            if own.processes * own.cpus_per_process > cores:
                raise InputError(
                    f"fidelities.{name} needs {own.processes * own.cpus_per_process} cores per "
                    f"run, more than the last fidelity's {cores}. List the coarsest first."
                )
            if own.processes > 1 and all(
                s.python for s in fidelity.solver or request.config.solver
            ):
                raise InputError(
                    f"fidelities.{name} has processes={own.processes}, but a Python solver is one "
                    "process. Give it resources: {processes: 1}."
                )
            if (options.gpus or last.gpus or own.gpus) and _get_counts(own) != _get_counts(last):
                raise InputError(
                    f"With GPUs, fidelities.{name} must have the processes, cpus_per_process and "
                    "gpus of the last fidelity."
                )
            seconds = parse_duration(own.wall_time) if own.wall_time else None
            counts = own.processes, own.nodes, own.cpus_per_process
            sizes[name] = resolve_run_resources(request.machine, *counts, seconds, own.gpus or 0)
    return sizes


def _get_counts(resources: Resources) -> tuple[int, int, int]:
    return resources.processes, resources.cpus_per_process, resources.gpus or 0
