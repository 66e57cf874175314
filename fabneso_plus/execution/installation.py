"""Installs the Python environment in which a machine's jobs run."""

import importlib.metadata
import sys
import tempfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import NormalizedName, canonicalize_name

from fabneso_plus.config.machines import Machine
from fabneso_plus.errors import InputError, RemoteError
from fabneso_plus.execution import environment_builder as builder
from fabneso_plus.execution.ssh.connection import Connection, ScriptReply
from fabneso_plus.io.files import compute_digest

# Dependencies that only the submitting computer uses.
_CLIENT_ONLY_LIBRARIES = ("paramiko", "py-rattler", "uv")
_INSTALL_TIMEOUT_SECONDS = 3600


def compute_environment_digest(machine: Machine) -> str:
    """Return the digest that an up-to-date environment has in its file fabneso-requirements."""
    versions = builder.find_installed_versions(_list_requirements(machine))
    return compute_digest(builder.PYTHON_VERSION, versions, machine.python_packages)


def ensure_environment(connection: Connection, probe_reply: ScriptReply) -> None:
    """Install the environment, unless the probe script found it up to date."""
    if probe_reply.get("environment") != [compute_environment_digest(connection.machine)]:
        install_environment(connection)


def install_environment(connection: Connection) -> str:
    """Reuse or rebuild the machine's environment, and return its absolute path."""
    machine = connection.machine
    digest, requirements = compute_environment_digest(machine), _list_requirements(machine)
    reply = connection.run_script("inspect_environment")
    prefix = reply["prefix"][0]
    if reply.get("digest") == [digest]:
        return prefix
    versions = builder.find_installed_versions(requirements)
    packages = (line.split() for line in reply.get("package", []))
    remote_versions = {canonicalize_name(name): version for name, version in packages}
    missing: list[str] = [
        name for name in _parse_names(requirements) if name not in remote_versions
    ]
    if "python" not in reply:
        missing = [f"Python {builder.PYTHON_VERSION}"]
    differences = [
        f"{name} {remote_versions[name]} (here {versions[name]})"
        for name in _parse_names(requirements)
        if name in remote_versions and versions.get(name) not in (None, remote_versions[name])
    ]
    # An environment without a digest was made by hand, so only its versions can be compared.
    is_outdated = differences or any(reply.get("digest", []))
    if not missing and not (is_outdated and "writable" in reply):
        if differences:
            _log_message(f"Using the read-only {prefix}, which has {', '.join(differences)}.")
        return prefix
    if "writable" not in reply:
        raise RemoteError(
            f"The environment {prefix} on {machine.name} is read-only and lacks "
            f"{', '.join(missing)}. Ask its owner to run setup, or change virtual_env_path."
        )
    if "foreign" in reply:
        raise InputError(
            f"{prefix} on {machine.name} is neither empty nor a virtual environment, so setup "
            "will not replace it. Set virtual_env_path to a new directory."
        )
    _log_message(f"Setting up Python on {machine.name}. This takes a few minutes, once.")
    target = builder.TargetPlatform.parse(reply["platform"][0])
    with tempfile.TemporaryDirectory() as staging:
        directory = Path(staging, "environment")
        builder.install_interpreter(directory, prefix, target, versions)
        source_packages: tuple[str, ...] = ()
        try:
            builder.install_libraries(directory, target, requirements, versions)
        except builder.MissingWheelError as error:
            if not (source_packages := machine.python_packages):
                raise
            _log_message(f"{error}\nInstalling python_packages with pip on {machine.name} instead.")
            builder.install_libraries(directory, target, _list_own_requirements(), versions)
        reply = connection.run_script(
            "setup",
            {"environment": directory},
            _INSTALL_TIMEOUT_SECONDS,
            digest=digest,
            source_packages=source_packages,
        )
    for path in reply.get("backup", []):
        _log_message(f"The previous environment was moved to {path}.")
    return prefix


def _list_own_requirements() -> list[str]:
    requirements = map(Requirement, importlib.metadata.requires("fabneso_plus") or [])
    return [
        requirement.name
        for requirement in requirements
        if not requirement.marker and requirement.name not in _CLIENT_ONLY_LIBRARIES
    ]


def _list_requirements(machine: Machine) -> list[str]:
    return [*_list_own_requirements(), *machine.python_packages]


def _parse_names(requirements: list[str]) -> list[NormalizedName]:
    return [canonicalize_name(item.name) for item in builder.parse_requirements(requirements)]


def _log_message(message: str) -> None:
    print(message, file=sys.stderr)
