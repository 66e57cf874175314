"""Machines: the shipped profiles, the user's own, and FabSim3's ``$variable`` templates."""

import difflib
import getpass
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from string import Template
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from fabneso_plus.config.fabsim3_settings import (
    FABSIM3_SETTINGS_VARIABLE,
    drop_stock_settings,
    stringify_values,
    translate_settings,
)
from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.io.durations import Duration
from fabneso_plus.io.files import SHIPPED_DIRECTORY, read_json
from fabneso_plus.io.yaml_config import Section, read_yaml, validate_model

USER_FILES = ("machines_user.yml", "machines_FabNESO_user.yml", "machines_FabNESOPlus_user.yml")
# Substituted for each run, and not when the machine is loaded.
RUN_VARIABLES = ("cores", "nodes", "nodelist", "taskspernode", "cpuspertask")
_SHELL_KEYS = ("run_prefix_commands", "python_prefix_commands", "run_command", "modules")
_REMOTE_ONLY_SUFFIXES = ("_path", "username")
_MAX_TEMPLATE_DEPTH = 10


def _wrap_string(value: Any) -> Any:
    return ([value] if value else []) if isinstance(value, str) else value


def _to_lower_case(value: Any) -> str:
    return str(value).lower()


StringList = Annotated[tuple[str, ...], BeforeValidator(_wrap_string)]


class Machine(Section):
    """Where and how solvers run. docs/machines.md explains each key."""

    name: str
    remote: str = "localhost"
    username: str | None = None
    port: PositiveInt | None = None
    ssh_config: str | None = None
    manual_ssh: bool = False

    local_results: str = "results"
    work_path: str = "~/FabSim"
    results_path: str = "~/FabSim/results"
    virtual_env_path: str = "~/FabSim/fabneso-env"
    # Unused since setup supplies the interpreter, but stored requests have the key.
    python: str = "python3"
    python_modules: StringList = ()
    python_prefix_commands: StringList = ()
    python_packages: StringList = ()

    neso_bin_dir: str | None = None
    modules: StringList = ()
    run_prefix_commands: StringList = ()
    run_command: str | None = None
    always_launch: bool = False
    container: str | None = None
    container_runtime: str = "apptainer"

    scheduler: Annotated[Literal["slurm", "none"], BeforeValidator(_to_lower_case)] = "none"
    budget: str | None = None
    partition_name: str | None = None
    qos_name: str | None = None
    sbatch_options: StringList = ()
    corespernode: PositiveInt | None = None
    gpus_per_node: PositiveInt | None = None
    exclusive: bool | Literal["several_nodes"] = False
    memory: str | None = None
    memory_per_core: str | None = Field(default=None, pattern=r"^\d+[KMGT]?$")
    interface: str | None = None
    job_wall_time: Duration | None = None
    min_wall_time: Duration | None = None
    max_wall_time: Duration | None = None
    max_nodes: PositiveInt | None = None
    max_queued: PositiveInt = 16
    max_running: PositiveInt = 8
    max_steps: PositiveInt = 40_000
    max_chain: PositiveInt = 20
    outage_timeout: Duration | None = None
    poll_seconds: PositiveFloat = 10

    @property
    def is_local(self) -> bool:
        """Whether commands reach it without SSH."""
        return self.remote == "localhost" and (self.name == "localhost" or not self.port)

    @property
    def runs_in_process(self) -> bool:
        """Whether a task runs in the user's own process, and not as a job."""
        return self.is_local and self.scheduler == "none"

    @property
    def results_root(self) -> Path:
        return Path(os.path.expandvars(self.local_results)).expanduser().absolute()


def find_user_files() -> list[Path]:
    """Return the user's machine files: those in the current directory, else in $XDG_CONFIG_HOME."""
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "fabneso_plus"
    candidates = ((Path(name), home / name) for name in USER_FILES)
    return [path for pair in candidates if (path := next(filter(Path.is_file, pair), None))]


def list_machine_names() -> list[str]:
    documents = map(read_yaml, [SHIPPED_DIRECTORY / "machines.yml", *find_user_files()])
    return [
        name
        for name in dict.fromkeys(name for document in documents for name in document)
        if name != "default"
    ]


def load_machine(name: str) -> Machine:
    """Merge a machine's settings in FabSim3's order, and fill in their templates."""
    if merged := os.environ.get(FABSIM3_SETTINGS_VARIABLE):
        return _load_fabsim3_machine(name, stringify_values(read_json(Path(merged))))
    files = find_user_files()
    shipped, user, plugin = read_yaml(SHIPPED_DIRECTORY / "machines.yml"), {}, dict[str, Any]()
    for path in files:
        document = {key: _parse_block(block, key, path) for key, block in read_yaml(path).items()}
        if path.name == USER_FILES[0]:
            user = document
        else:
            plugin |= {
                key: _merge_layers(plugin.get(key, {}), block) for key, block in document.items()
            }
    known_names = [key for key in {**shipped, **user, **plugin} if key != "default"]
    name = _match_name(name, known_names)
    if name not in known_names:
        hint = suggest_name(name, known_names)
        raise InputError(f"There is no machine '{name}'. {hint} Add yours to machines_user.yml.")
    settings = _merge_layers(
        shipped["default"],
        user.get("default", {}),
        _resolve_imports(name, (shipped, user), ()),
        plugin.get("default", {}),
        _resolve_imports(name, (plugin,), ()),
    )
    return build_machine(name, settings, ", ".join(map(str, files)) or "machines.yml")


def _match_name(name: str, known_names: list[str]) -> str:
    """Return the known name that equals `name` ignoring case, or else `name`."""
    matches = (known_name for known_name in known_names if known_name.lower() == name.lower())
    return name if name in known_names else next(matches, name)


def _load_fabsim3_machine(name: str, merged: dict[str, Any]) -> Machine:
    """Apply FabSim3's settings over the shipped profile, which adds the queue limits."""
    shipped = read_yaml(SHIPPED_DIRECTORY / "machines.yml")
    profile = _resolve_imports(name, (shipped,), ())
    return build_machine(
        name, profile | drop_stock_settings(name, merged, profile), "FabSim3's machine files"
    )


def _merge_layers(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Groups of modules are merged one by one, as in FabSim3."""
    settings = {key: value for layer in layers for key, value in layer.items()}
    if isinstance(settings.get("modules"), dict):
        groups = [layer["modules"] for layer in layers if isinstance(layer.get("modules"), dict)]
        settings["modules"] = {key: value for group in groups for key, value in group.items()}
    return settings


def _parse_block(block: Any, name: str, path: Path) -> dict[str, Any]:
    if not isinstance(block, dict | None):
        raise InputError(f"{path}: indent the settings of '{name}' under its name.")
    settings = {key.lower(): value for key, value in (block or {}).items() if value is not None}
    _reject_misspelt_keys(settings, name, path)
    return settings


def _reject_misspelt_keys(settings: Mapping[str, Any], name: str, path: Path) -> None:
    """Reject only near matches, because FabSim3's files have many keys that are unused here."""
    own_keys = {*Machine.model_fields, "home_path_template", "runtime_path_template", "qos_limits"}
    fabsim3_keys = {
        "work_path_template",
        "results_path_template",
        "manual_gsissh",
        "manual_sshpass",
    }
    fabsim3_keys |= {"pj_wall_time", "remote_path_template", "temp_path_template"}
    for key in settings.keys() - own_keys - fabsim3_keys - {"import", "project"}:
        if matches := difflib.get_close_matches(
            key, {*own_keys, "import", "project"}, n=1, cutoff=0.86
        ):
            raise InputError(
                f"{path}: '{key}' of {name} is not a setting. Did you mean '{matches[0]}'?"
            )


def _resolve_imports(
    name: str, documents: tuple[Any, ...], import_chain: tuple[str, ...]
) -> dict[str, Any]:
    if name in import_chain:
        raise InputError(
            f"The machine '{name}' imports itself, through {' and '.join(import_chain)}."
        )
    settings = _merge_layers(*(document.get(name, {}) for document in documents))
    parent = settings.pop("import", None)
    if parent is None:
        return settings
    known_names = [key for document in documents for key in document]
    parent = _match_name(str(parent), known_names)
    if parent not in known_names:
        raise InputError(
            f"The machine '{name}' imports '{parent}'. {suggest_name(parent, known_names)}"
        )
    return _merge_layers(_resolve_imports(parent, documents, (*import_chain, name)), settings)


def build_machine(name: str, merged: Mapping[str, Any], source: str) -> Machine:
    """Build a machine from merged settings, which may use FabSim3's keys."""
    settings = {**_derive_paths(name, merged), **translate_settings(name, merged), "name": name}
    settings["modules"] = _build_module_commands(merged.get("modules"))
    limits = merged.get("qos_limits") or {}
    settings = {**limits.get(settings.get("qos_name"), {}), **settings}
    if "remote" not in settings:
        raise InputError(f"{source}: the machine '{name}' needs remote, its host or ssh alias.")
    variables = {
        key: str(value) for key, value in settings.items() if isinstance(value, str | int | float)
    }
    if "username" not in variables and "username" in str(list(settings.values())):
        variables["username"] = _resolve_username(settings)
    for key in RUN_VARIABLES:
        variables.pop(key, None)
    expanded = {
        key: _expand_templates(key, settings[key], variables, name)
        for key in Machine.model_fields.keys() & settings.keys()
        if settings[key] != "" and not (name == "localhost" and key.endswith(_REMOTE_ONLY_SUFFIXES))
    }
    return validate_model(Machine, expanded, f"{source}, machine {name}")


def _derive_paths(name: str, merged: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "machine_name": name,
        "home_path": "$home_path_template",
        "runtime_path": merged.get("runtime_path_template", "$home_path"),
        "work_path": merged.get("work_path_template", "$runtime_path/$fabric_dir"),
        "results_path": "$work_path/results",
        "config_path": "$work_path/config_files",
        "scripts_path": "$work_path/scripts",
        "remote_path": merged.get("remote_path_template", "$home_path/$fabric_dir"),
        "virtual_env_path": "$work_path/fabneso-env",
    }


def _resolve_username(settings: Mapping[str, Any]) -> str:
    if settings["remote"] == "localhost":
        return getpass.getuser()
    from fabneso_plus.config.ssh_config import resolve_ssh_config

    return resolve_ssh_config(settings["remote"], settings.get("ssh_config"), None, None)["user"][0]


def _build_module_commands(modules: Any) -> list[str]:
    """Return the words after ``module``, from a list of names or FabSim3's groups of them."""
    groups = modules if isinstance(modules, dict) else {"loaded": modules}

    def get_entries(*keys: str) -> Iterable[str]:
        values = (groups.get(key) or [] for key in keys)
        return [entry for value in values for entry in _wrap_string(value)]

    return [
        *get_entries("all"),
        *(f"unload {name}" for name in get_entries("unloaded")),
        *(f"load {name}" for name in get_entries("loaded")),
        *get_entries("neso"),
    ]


def _expand_templates(key: str, value: Any, variables: Mapping[str, str], machine: str) -> Any:
    if isinstance(value, list | tuple):
        return [_expand_templates(key, item, variables, machine) for item in value]
    if not isinstance(value, str):
        return value
    # Template collapses $$ to $, but the shell needs it unchanged.
    for _ in range(_MAX_TEMPLATE_DEPTH):
        value = Template(value.replace("$$", "$$$$")).safe_substitute(variables)[:100_000]
    if (placeholder := re.search(r"<[\w-]+>", value)) and key not in _SHELL_KEYS:
        raise InputError(
            f"{key} of the machine '{machine}' still holds the example's {placeholder[0]}. "
            "Put your own in machines_user.yml."
        )
    unresolved = re.search(r"\$\{?([a-z]\w*)", value)
    if unresolved and key not in _SHELL_KEYS:
        raise InputError(
            f"{key} of the machine '{machine}' needs ${unresolved[1]}. "
            f"Set {unresolved[1]} for that machine in machines_user.yml."
        )
    return value
