"""A request: a task, its options and its config, pinned to the content of their files."""

import json
import re
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from fabneso_plus.campaign.directory import Campaign
from fabneso_plus.campaign.run_cache import INPUT_DIGEST_LENGTH, REQUEST_DIGEST_LENGTH
from fabneso_plus.config.machines import Machine
from fabneso_plus.config.model import Config
from fabneso_plus.config.options import OPERATIONAL_OPTIONS, StudyOptions
from fabneso_plus.execution.allocation import Allocation
from fabneso_plus.io.files import (
    compute_digest,
    compute_file_digest,
    read_json,
    write_json,
    write_private_text,
)
from fabneso_plus.solver.binding import InputDigests
from fabneso_plus.solver.inputs import list_method_files
from fabneso_plus.solver.prepared import PREPARED_DIRECTORY
from fabneso_plus.solver.tracing.store import READS_DIRECTORY, list_read_config_files

REQUEST_FILE = "request.json"
# Beside it, the machine's settings, which may hold secrets. It has mode 600, and is never fetched.
_MACHINE_FILE = ".machine.json"
# The snapshot's directory for the files that options name.
OPTION_FILES_DIRECTORY = "_given"
FUNCTION_SUFFIX = re.compile(r"(?<=\.py):\w+$")
# The key in request.json of each field of StoredRequest. The keys are part of the campaign format.
_STORED_KEYS = {
    "identity": "identity",
    "task": "task",
    "command": "command",
    "call_id": "call",
    "call_time": "time",
    "first_call_time": "first_time",
    "origin": "origin",
    "is_named": "is_named",
    "exports_parameters": "exports_parameters",
    "options": "options",
    "path_options": "paths",
    "config": "config",
    "snapshot": "snapshot",
    "prepared_directory": "prepared_folder",
    "files": "files",
    "digests": "digests",
    "machine": "machine",
    "allocation": "allocation",
    "signature": "signature",
}
# The settings of a stage that do not change the results of its runs.
_UNNAMED_SETTINGS = {"outputs", "keep", "ignore", "restart"}
_DEPENDENCE_SECTIONS = {"correlation", "constraints"}
_FILE_KEYS = {
    "inputs": "inputs",
    "extractor": "extractor",
    "prepared": "prepared",
    "stale": "stale",
    "unkeyed": "unkeyed",
    "directories": "directories",
}


@dataclass(frozen=True)
class Request:
    """A resolved request.

    Attributes:
        sources: Every file that the task reads, by its name in the config snapshot.
        digests: The digests of those files, by the same names.
        is_named: Whether the user named the campaign, so that its other runs are to be used.
        call_id: Distinguishes this call's runs from those of earlier calls.
        exports_parameters: Whether later tasks of the campaign may inherit its parameters.
        stored_identity: The identity of a request that was restored from a campaign.
    """

    task: str
    options: StudyOptions
    config: Config
    machine: Machine
    files: InputDigests
    sources: Mapping[str, Path]
    digests: Mapping[str, str]
    is_named: bool
    command: str
    exports_parameters: bool = True
    call_id: str = field(default_factory=lambda: uuid.uuid4().hex[:8])
    stored_identity: str | None = None

    @cached_property
    def identity(self) -> str:
        """A digest that is equal for the same command on the same files."""
        contents = (
            sorted(self._defining_digests.items()),
            self.files.stale,
            list(self.files.prepared),
        )
        return self.stored_identity or compute_digest(
            self.task, self._defining_options, self._portable_config, contents
        )

    @property
    def prepared_directory(self) -> str | None:
        """The directory of prepared runs, to which their outputs are copied back."""
        return str(dict(self.options)["design"]) if self.files.prepared else None

    @property
    def default_campaign_name(self) -> str:
        """A name that is unchanged when outputs, prepared runs or a filter's data are added.

        Campaigns whose names share the input digest can reuse one another's runs.
        """
        inputs = sorted(self.files.inputs.items())
        stages = [stage.model_dump(exclude=_UNNAMED_SETTINGS) for stage in self.config.solver]
        input_digest = compute_digest(stages, inputs, self.machine.name)[:INPUT_DIGEST_LENGTH]
        sections = {"parameters", "state_space" if self.config.state_space else "observations"}
        sections |= self._portable_config.keys() & _DEPENDENCE_SECTIONS
        sections |= self._portable_config.keys() & {"experiments", "fidelities"}
        settings = {key: self._portable_config.get(key) for key in sorted(sections)}
        ignored = {*self.files.extractor, *(self.digests if self.config.state_space else ())}
        ignored |= {name for name in self.digests if name.startswith(f"{PREPARED_DIRECTORY}/")}
        files = sorted(
            (name, digest)
            for name, digest in self._defining_digests.items()
            if name not in ignored or f"{OPTION_FILES_DIRECTORY}/" in name
        )
        request_digest = compute_digest(self.task, self._defining_options, settings, files, inputs)
        label = self.config_label
        return f"{label}_{self.task}_{input_digest}{request_digest[:REQUEST_DIGEST_LENGTH]}"

    @property
    def config_label(self) -> str:
        return re.sub(r"[^\w.-]+", "_", self.config.directory.name).lstrip(".")[:60]

    @cached_property
    def _defining_digests(self) -> dict[str, str]:
        """The digests of all files but those that are only visible to runs."""
        used = {*map_method_files(self.config).values(), *self.files.extractor}
        omitted = self.files.unkeyed.keys() - used
        return {name: digest for name, digest in self.digests.items() if name not in omitted}

    @cached_property
    def _defining_options(self) -> dict[str, Any]:
        options = self._dump_options(exclude=OPERATIONAL_OPTIONS)
        options |= {"design": self.prepared_directory} if self.prepared_directory else {}
        return options | {"processes": self.options.processes or self.config.resources.processes}

    @cached_property
    def _portable_config(self) -> dict[str, Any]:
        settings = self.config.model_dump(mode="json", exclude={"directory", "resources"})
        return _replace_file_names(settings, map_method_files(self.config))

    def _dump_options(self, exclude: set[str]) -> dict[str, Any]:
        """Return the options as JSON values, with paths relative to the snapshot."""
        values = self.options.model_dump(mode="json", exclude=exclude)
        for key in list_path_options(self.options):
            values[key] = f"{OPTION_FILES_DIRECTORY}/{key}/{Path(values[key]).name}"
        return values

    def save(self, campaign: Campaign, allocation: Allocation, signature: str) -> StoredRequest:
        """Write the request, and a snapshot of its files, into the campaign."""
        snapshot = campaign.snapshot_config(self.sources, self.digests)
        for name in self.files.directories:
            (snapshot / name).mkdir(parents=True, exist_ok=True)
        path = campaign.get_request_directory(self.identity) / REQUEST_FILE
        previous = StoredRequest.read(path) if path.exists() else None
        stored = StoredRequest(
            identity=self.identity,
            task=self.task,
            command=self.command,
            call_id=self.call_id,
            call_time=time.time(),
            first_call_time=previous.first_call_time if previous else time.time(),
            origin=str(self.options.config or "") or (previous.origin if previous else None),
            is_named=self.is_named,
            exports_parameters=self.exports_parameters,
            options=self._dump_options(exclude={"config", "results_dir"}),
            path_options=list_path_options(self.options),
            config=self._portable_config | {"resources": self.config.resources.model_dump()},
            snapshot=snapshot.relative_to(campaign.directory).as_posix(),
            prepared_directory=self.prepared_directory,
            files={key: getattr(self.files, name) for name, key in _FILE_KEYS.items()},
            digests=dict(self.digests),
            machine=self.machine.model_dump(),
            allocation=allocation,
            signature=signature,
        )
        stored.write(path)
        return stored


@dataclass(frozen=True)
class StoredRequest:
    """The content of a request.json.

    Attributes:
        origin: The config name or path that the user passed.
        snapshot: The config snapshot's directory, relative to the campaign.
        signature: A digest of the identity and of all else that could make a repeat do more work.
    """

    identity: str
    task: str
    command: str
    call_id: str
    call_time: float
    first_call_time: float
    origin: str | None
    is_named: bool
    exports_parameters: bool
    options: dict[str, Any]
    path_options: list[str]
    config: dict[str, Any]
    snapshot: str
    prepared_directory: str | None
    files: dict[str, Any]
    digests: dict[str, str]
    machine: dict[str, Any]
    allocation: Allocation
    signature: str

    @classmethod
    def read(cls, path: Path) -> StoredRequest:
        values = read_json(path)
        # Requests written by 0.2.0 or earlier may lack these keys.
        defaults = {"origin": None, "prepared_folder": None}
        values = defaults | {"exports_parameters": values["task"] != "observe"} | values
        with suppress(FileNotFoundError, PermissionError):
            values["machine"] = read_json(path.with_name(_MACHINE_FILE))
        values["files"] = {"unkeyed": {}, "directories": []} | values["files"]
        values["allocation"] = Allocation.from_dict(values["allocation"])
        return cls(**{name: values[key] for name, key in _STORED_KEYS.items()})

    def write(self, path: Path) -> None:
        values = {key: getattr(self, name) for name, key in _STORED_KEYS.items()}
        write_private_text(path.with_name(_MACHINE_FILE), json.dumps(self.machine))
        values["machine"] = {"name": self.machine["name"]}
        write_json(path, values | {"allocation": self.allocation.to_dict()})

    def load_config(self, campaign: Campaign) -> Config:
        return Config.model_validate(
            self.config | {"directory": campaign.directory / self.snapshot}
        )

    def restore(self, campaign: Campaign, options_type: type[StudyOptions]) -> Request:
        """Return the request, which reads only the campaign's snapshot of its files."""
        config = self.load_config(campaign)
        paths = {key: config.directory / self.options[key] for key in self.path_options}
        return Request(
            self.task,
            options_type.model_validate(self.options | paths),
            config,
            Machine.model_validate(self.machine),
            InputDigests(**{name: self.files[key] for name, key in _FILE_KEYS.items()}),
            {name: config.directory / name for name in self.digests},
            self.digests,
            self.is_named,
            self.command,
            self.exports_parameters,
            self.call_id,
            self.identity,
        )

    def has_same_observations(self, config: Config) -> bool:
        names = map_method_files(config)
        settings = _replace_file_names(config.model_dump(mode="json"), names)
        stored_data, data = (
            (s["observations"], {k: e["observations"] for k, e in s.get("experiments", {}).items()})
            for s in (self.config, settings)
        )
        return data == stored_data and all(
            compute_file_digest(config.directory / Path(name).expanduser())
            == self.digests.get(copy)
            for name, copy in names.items()
        )

    def _has_same_prior(self, config: Config) -> bool:
        keys = {"parameters", *_DEPENDENCE_SECTIONS}
        settings = config.model_dump(mode="json", include=keys)
        return all(settings.get(key) == self.config.get(key) for key in keys)

    def has_same_inputs(self, config: Config, campaign: Campaign) -> bool:
        read_files = list_read_config_files(campaign.directory / READS_DIRECTORY)
        unkeyed = {k: digest for k, digest in self.files["unkeyed"].items() if k in read_files}
        return self._has_same_prior(config) and all(
            (path := config.directory / name).is_file() and compute_file_digest(path) == digest
            for name, digest in (self.files["inputs"] | unkeyed).items()
        )


def read_requests(campaign: Campaign) -> list[StoredRequest]:
    """Return the campaign's requests, latest first."""
    paths = campaign.directory.glob(f"requests/*/{REQUEST_FILE}")
    return sorted(map(StoredRequest.read, paths), key=lambda request: -request.call_time)


def list_path_options(options: StudyOptions) -> list[str]:
    """Return the names of the options whose values are input files or directories."""
    return [
        key for key, value in options if isinstance(value, Path) and key not in OPERATIONAL_OPTIONS
    ]


def map_method_files(config: Config) -> dict[str, str]:
    """Map each file that the method reads, such as observations, to its name in the snapshot."""
    names = {}
    for name in list_method_files(config):
        path = Path(name).expanduser()
        is_outside = path.is_absolute() or ".." in path.parts
        names[name] = f"_outside/{compute_digest(name)[:8]}/{path.name}" if is_outside else name
    return names


def _replace_file_names(value: Any, names: Mapping[str, str]) -> Any:
    match value:
        case dict():
            return {key: _replace_file_names(item, names) for key, item in value.items()}
        case list():
            return [_replace_file_names(item, names) for item in value]
        case str() if (file := FUNCTION_SUFFIX.sub("", value)) in names:
            return names[file] + value.removeprefix(file)
    return value
