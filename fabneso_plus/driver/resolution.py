"""Resolution of a task's options into one frozen record. Nothing here writes a file."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.campaign.imported_runs import has_imported_runs
from fabneso_plus.campaign.input_history import describe_input_changes
from fabneso_plus.campaign.request import (
    FUNCTION_SUFFIX,
    OPTION_FILES_DIRECTORY,
    Request,
    StoredRequest,
    list_path_options,
    map_method_files,
    read_requests,
)
from fabneso_plus.config.machines import Machine
from fabneso_plus.config.model import Config, find_named_configs, load_config
from fabneso_plus.config.options import Delegation, StudyOptions, list_choices, resolve_machine
from fabneso_plus.driver.input_files import InputSelection, create_request_with_inputs
from fabneso_plus.driver.study_method import StudyMethod
from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.execution.allocation import RunPlan, count_local_cores
from fabneso_plus.execution.gpus import count_local_gpus
from fabneso_plus.execution.launcher import build_solver_environment
from fabneso_plus.interop.prepared_directories import read_prepared_inputs
from fabneso_plus.runner.runtime import Runtime
from fabneso_plus.solver.absent import NO_SOLVER_MESSAGE, lacks_solver
from fabneso_plus.solver.binding import InputDigests, find_program, list_installed_programs
from fabneso_plus.solver.credentials import is_credential
from fabneso_plus.solver.inputs import add_referenced_inputs, find_extractor_files, select_inputs
from fabneso_plus.solver.prepared import PREPARED_DIRECTORY
from fabneso_plus.solver.tracing.states import compute_cached_digest
from fabneso_plus.workflows.experiments import ExperimentSpec
from fabneso_plus.workflows.study import StudySpec, create_runtime

_INHERITED_OPTIONS = ("solver", "processes", "nodes", "cpus_per_process", "gpus", "wall_time")


@dataclass(frozen=True)
class ResolvedTask:
    """A request, bound to its method and campaign. With `read_only_reason`, it makes no run."""

    method: StudyMethod
    request: Request
    campaign: Campaign
    runtime: Runtime
    spec: StudySpec
    read_only_reason: str | None

    @cached_property
    def plan(self) -> RunPlan:
        return self.spec.create_plan(self.method.plan)


def resolve_task(
    method: StudyMethod, options: StudyOptions, delegation: Delegation | None = None
) -> ResolvedTask:
    """Resolve the machine, campaign, inherited options, config and input files of a call."""
    machine = resolve_machine(options)
    if machine.runs_in_process and not machine.corespernode:
        machine = machine.model_copy(update={"corespernode": count_local_cores()})
    command = delegation.command if delegation else options.format_command(method.name)
    campaign = _find_named_campaign(options, machine)
    history = read_requests(campaign) if campaign and campaign.exists() else []
    if method.inherits_parameters:
        options = _inherit_options(options, history, method.name, campaign)
    if options.within == "nroy":
        options = options.model_copy(update={"within": _find_nroy_samples(campaign)})
    if delegation:
        config = delegation.config
    elif options.config:
        config = _load_named_config(str(options.config), machine)
    elif campaign and history:
        _check_snapshot_is_current(method, history, campaign)
        config = history[0].load_config(campaign)
    elif options.imports_runs:
        config = Config(directory=Path.cwd())
    else:
        raise _build_missing_config_error(method.name, campaign)
    config, format_1_config = _adapt_config(config, options, machine)
    if machine.runs_in_process and (options.gpus or config.resources.gpus):
        gpu_count = machine.gpus_per_node or count_local_gpus(build_solver_environment(machine, 1))
        machine = machine.model_copy(update={"gpus_per_node": gpu_count or None})
    paths = {key: _locate_option_path(key, options, config) for key in list_path_options(options)}
    options = options.model_copy(update=paths)
    is_named = campaign is not None

    def create_request(source: Config, selection: InputSelection) -> Request:
        files = _collect_files(source, paths, selection)
        return Request(
            method.name,
            options,
            source,
            machine,
            *files,
            is_named,
            command,
            method.exports_parameters,
        )

    earlier = history if is_named else None
    has_imports = options.imports_runs or bool(campaign and has_imported_runs(campaign))
    is_solver_absent = has_imports and lacks_solver(config)
    if is_solver_absent:
        request = create_request(config, InputSelection((), (), ()))
    else:
        request = create_request_with_inputs(config, format_1_config, earlier, create_request)
    campaign = campaign or Campaign(machine.results_root / request.default_campaign_name)
    if changes := describe_input_changes(request, campaign):
        print(changes, file=sys.stderr)
    read_only_reason = delegation.read_only_reason if delegation else None
    runtime = create_runtime(request, campaign)
    if has_imports and (is_solver_absent or (machine.runs_in_process and runtime.build is None)):
        read_only_reason = NO_SOLVER_MESSAGE
    spec_type = ExperimentSpec if method.uses_observations and config.experiments else StudySpec
    spec = spec_type(request, campaign, runtime)
    _reject_captured_gpus(options, spec)
    return ResolvedTask(method, request, campaign, runtime, spec, read_only_reason)


def _reject_captured_gpus(options: StudyOptions, spec: StudySpec) -> None:
    """Release 0.2.0 passed gpus= to a solver that has such a parameter."""
    is_parameter = "gpus" in map(str.lower, spec.solver.known_parameters)
    if (
        options.gpus is not None
        and is_parameter
        and "gpus" not in map(str.lower, options.parameters)
    ):
        raise InputError(
            f"gpus={options.gpus} is both an option and a parameter of the solver. For the "
            "parameter, write set.gpus=. For the option, set resources.gpus in config.yml."
        )


def _find_named_campaign(options: StudyOptions, machine: Machine) -> Campaign | None:
    name = options.name
    if options.results_dir is None:
        return None if name is None else Campaign.from_name(machine.results_root, name)
    directory = options.results_dir.expanduser().resolve()
    if name not in (None, directory.name):
        raise InputError(f"name={name} and results_dir={directory} differ. Pass only one.")
    campaign = Campaign.from_name(directory.parent, directory.name)
    if not campaign.exists():
        raise InputError(f"results_dir={directory} contains no campaign. To create one, use name=.")
    return campaign


def _inherit_options(
    options: StudyOptions, history: list[StoredRequest], task_name: str, campaign: Campaign | None
) -> StudyOptions:
    """Fill omitted options from the task's last request, else from the last with ranges."""
    history = [request for request in history if request.exports_parameters]
    if not history:
        return options
    same_task = [request.options for request in history if request.task == task_name]
    candidates = [request.options for request in history]
    with_ranges = [
        stored
        for stored in candidates
        if ":" in "".join(stored["parameters"].values()) or "prior" in stored
    ]
    source = (same_task or with_ranges or candidates)[0]
    update = {key: source.get(key) for key in _INHERITED_OPTIONS if getattr(options, key) is None}
    update["parameters"] = options.parameters or source["parameters"]
    if campaign and "prior" in source and not (options.parameters or options.prior):
        snapshot = next(request.snapshot for request in history if request.options is source)
        update["prior"] = campaign.directory / snapshot / source["prior"]
    return options.model_copy(update=update)


def _find_nroy_samples(campaign: Campaign | None) -> Path:
    paths = list(campaign.directory.glob("*/nroy.csv")) if campaign else []
    if not paths:
        raise InputError(
            "within=nroy needs name= of a campaign with a finished history_match, fetched if it "
            "ran on a cluster. Or pass the path of its nroy.csv."
        )
    return max(paths, key=os.path.getmtime)


def _is_config(name: str) -> bool:
    return Path(name).expanduser().exists() or name in find_named_configs()


def _load_named_config(name: str, machine: Machine) -> Config:
    if not _is_config(name) and Campaign(machine.results_root / name).exists():
        raise InputError(f"'{name}' is a campaign, not a config. Write name={name}.")
    if Campaign(Path(name).expanduser()).exists():
        raise InputError(f"'{name}' is a campaign, not a config. Write results_dir={name}.")
    return load_config(name)


def _build_missing_config_error(task: str, campaign: Campaign | None) -> InputError:
    usage = f"{task} needs a config, as in {task}:anisotropic_heat. 'fabsim -l configs' lists them."
    if campaign is None:
        return InputError(usage)
    names = [other.name for other in Campaign.find_all(campaign.directory.parent)]
    hint = f" {suggest_name(campaign.name, names)}" if names else ""
    return InputError(f"There is no campaign {campaign.directory}.{hint} To create it, {usage}")


def _check_snapshot_is_current(
    method: StudyMethod, history: list[StoredRequest], campaign: Campaign
) -> None:
    """Raise if the original config's observations have changed, and warn if its inputs have."""
    origin = next((request.origin for request in history if request.origin), None)
    if not (origin and _is_config(origin)):
        return
    remedy = f"To use them, name the config again: {method.name}:{origin},name={campaign.name}"
    if method.uses_observations:
        config = load_config(origin)
        if (config.observations or config.experiments) and not history[0].has_same_observations(
            config
        ):
            raise InputError(
                f"The observations of {origin} have changed since the campaign's snapshot. {remedy}"
            )
    # Existing runs can be analysed even while the original config is invalid.
    with suppress(InputError):
        if not history[0].has_same_inputs(load_config(origin), campaign):
            warning = f"Using the campaign's snapshot of {origin}, whose inputs have changed since."
            print(warning, remedy, file=sys.stderr)


def _adapt_config(config: Config, options: StudyOptions, machine: Machine) -> list[Config]:
    """Apply `solver=` and the machine's image. Also return the config with format 1's inputs."""
    if options.solver is not None:
        config = _replace_solver(config, options.solver)
    programs, format_1_config = list_installed_programs(config), config
    if options.config:
        solver_directory = machine.neso_bin_dir and str(Path(machine.neso_bin_dir).expanduser())
        search_path = os.pathsep.join(filter(None, [solver_directory, os.getenv("PATH")]))
        paths = [path for name in programs if (path := find_program(name, search_path))]
        format_1_config = add_referenced_inputs(config, paths)
    return [_apply_image(source, programs, machine) for source in (config, format_1_config)]


def _apply_image(config: Config, programs: list[str], machine: Machine) -> Config:
    if not machine.container:
        return config
    for section in ("experiments", "fidelities"):
        scenarios = dict(getattr(config, section))
        for name in (name for name, scenario in scenarios.items() if scenario.solver):
            own = _apply_container(config.select_scenario(name), machine).solver
            scenarios[name] = scenarios[name].model_copy(update={"solver": own})
        config = config.model_copy(update={section: scenarios})
    return _apply_container(config, machine)


def _apply_container(config: Config, machine: Machine) -> Config:
    programs = list_installed_programs(config)
    update = {"container": machine.container}
    stages = tuple(
        stage.model_copy(update=update)
        if any(step.executable in programs for step in stage.resolved_steps)
        else stage
        for stage in config.solver
    )
    return config.model_copy(update={"solver": stages})


def _replace_solver(config: Config, name: str) -> Config:
    if len(config.solver) > 1:
        raise InputError(f"solver={name} cannot replace a chain. Edit config.yml.")
    if config.solver[0].steps:
        raise InputError(f"solver={name} cannot replace a solver with steps. Edit config.yml.")
    update: dict[str, Any] = {"python": name, "executable": None}
    if ".py:" not in name:
        is_path = "/" in name and not (config.directory / name).exists() and Path(name).is_file()
        executable = str(Path(name).absolute()) if is_path else name
        update = {"python": None, "executable": executable, "vectorised": False}
    return config.model_copy(update={"solver": (config.solver[0].model_copy(update=update),)})


def _locate_option_path(key: str, options: StudyOptions, config: Config) -> Path:
    value: Path = getattr(options, key)
    for path in (value.expanduser().absolute(), config.directory / value):
        if Path(FUNCTION_SUFFIX.sub("", str(path))).exists():
            return Path(os.path.normpath(path))
    choices = list_choices(type(options).model_fields[key].annotation)
    hint = f" Nor is it a choice. {suggest_name(str(value), choices)}" if choices else ""
    if key == "prior":
        hint = f" For a solver parameter of that name, write set.{key}={value}."
    raise InputError(f"{key}={value}: there is no such file, here or in {config.directory}.{hint}")


def _collect_files(
    config: Config, option_paths: dict[str, Path], selection: InputSelection
) -> tuple[InputDigests, dict[str, Path], dict[str, str]]:
    """Return a request's `files`, `sources` and `digests`."""
    root, design = config.directory, option_paths.get("design")
    prepared = design if design and design.is_dir() else None
    members, stale_outputs = read_prepared_inputs(prepared, config) if prepared else ({}, [])
    inputs, unkeyed, directories = selection.keyed, selection.unkeyed, selection.directories
    if prepared:
        by_type = select_inputs(config, next(iter(members.values()), {}).values())
        inputs = tuple(n for n in by_type if n in inputs or not is_credential(root, n))
        unkeyed = directories = ()
    for name in (name for name, scenario in config.scenarios.items() if scenario.solver):
        own = config.model_copy(update={"solver": config.select_scenario(name).solver})
        inputs = tuple(sorted({*inputs, *select_inputs(own)}))
    if prepared and prepared != root:
        inputs = tuple(name for name in inputs if not (root / name).is_relative_to(prepared))
    extractor = find_extractor_files(config, inputs)
    sources = {name: root / name for name in (*inputs, *extractor, *unkeyed)}
    for name, snapshot_name in map_method_files(config).items():
        sources[snapshot_name] = root / Path(name).expanduser()
    for key, value in option_paths.items():
        path = Path(FUNCTION_SUFFIX.sub("", str(value)))
        if value != prepared:
            for file in filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]:
                sources[f"{OPTION_FILES_DIRECTORY}/{key}/{file.relative_to(path.parent)}"] = file
    for member, files in members.items():
        sources |= {f"{PREPARED_DIRECTORY}/{member}/{name}": file for name, file in files.items()}
    digests = {name: compute_cached_digest(path) for name, path in sources.items()}
    member_digests = {
        member: {name: digests[f"{PREPARED_DIRECTORY}/{member}/{name}"] for name in files}
        for member, files in members.items()
    }
    input_digests = {name: digests[name] for name in inputs}
    extractor_digests = {name: digests[name] for name in sorted(extractor)}
    unkeyed_digests = {name: digests[name] for name in unkeyed}
    grouped = InputDigests(
        input_digests,
        extractor_digests,
        member_digests,
        stale_outputs,
        unkeyed_digests,
        directories,
    )
    return grouped, sources, digests
