"""Translates the FabSim3 settings that differ from this package's, or are implicit."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fabneso_plus.errors import InputError
from fabneso_plus.io.yaml_config import read_yaml

# The plugin sets this variable to a JSON file with FabSim3's merged settings.
FABSIM3_SETTINGS_VARIABLE = "FABNESO_FABSIM3_SETTINGS"
_UNSUPPORTED_SUBMIT_COMMANDS = re.compile(r"\b(qsub|bsub|llsubmit|qcg-sub|msub)\b")
_QUEUE_KEYS = ("partition_name", "qos_name", "budget")
# FabSim3's stock values of these keys may describe a site's previous hardware.
_HARDWARE_KEYS = ("corespernode", "run_command", "partition_name", "qos_name")


def drop_stock_settings(
    name: str, merged: Mapping[str, Any], profile: Mapping[str, Any]
) -> dict[str, Any]:
    """Remove the hardware settings that only FabSim3's own machines.yml sets, and `profile` has.

    A stock corespernode is always removed from a remote machine, which reports its own.
    """
    directory = Path(merged.get("fabsim_root", ""), "deploy")
    stock = _read_block(directory / "machines.yml", name)
    user = _read_block(directory / "machines_user.yml", name, with_default=False)
    replaceable = {*profile, *(["corespernode"] if name != "localhost" else [])}
    keys = replaceable.intersection(_HARDWARE_KEYS, stock) - user.keys()
    return {k: value for k, value in merged.items() if k not in keys or value != stock[k]}


def _read_block(path: Path, name: str, *, with_default: bool = True) -> dict[str, Any]:
    try:
        document = read_yaml(path)
    except OSError, InputError:
        return {}
    default = document.get("default") if with_default else None
    return {**(default or {}), **(document.get(name) or {})}


def translate_settings(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return merged settings in this package's terms."""
    translated = {"scheduler": _detect_scheduler(name, settings), **settings}
    if name == "localhost" and "cores" in settings:
        # Beside `cores` this is part of a request for one job, and not the size of the computer.
        translated.pop("corespernode", None)
    if name == "localhost" and settings.get("run_command") == "/usr/bin/mpirun":
        # That is FabSim3's default, which need not be the MPI that the solver was built with.
        del translated["run_command"]
    if str(settings.get("virtual_env_path")).rstrip("/").endswith("/VirtualEnv"):
        # FabSim3's own environment may hold EasyVVUQ, which needs an older NumPy.
        del translated["virtual_env_path"]
    if str(settings.get("manual_sshpass")).lower() == "true":
        translated["manual_ssh"] = True
    if options := _parse_sbatch_options(str(settings.get("job_dispatch"))):
        user_options = settings.get("sbatch_options") or []
        translated["sbatch_options"] = [
            *([user_options] if isinstance(user_options, str) else user_options),
            *options,
        ]
    return translated


def _detect_scheduler(name: str, settings: Mapping[str, Any]) -> str:
    commands = f"{settings.get('job_dispatch')} {settings.get('batch_header')}"
    if (match := _UNSUPPORTED_SUBMIT_COMMANDS.search(commands)) and "scheduler" not in settings:
        raise InputError(
            f"The machine '{name}' submits with {match[1]}, and only Slurm is supported. Within a "
            "job of your own there, use the machine localhost."
        )
    # A user's file often lacks job_dispatch, and runs must not then land on a login node.
    has_queue = name != "localhost" and any(map(settings.get, _QUEUE_KEYS))
    return "slurm" if has_queue or re.search("sbatch|slurm", commands) else "none"


def _parse_sbatch_options(dispatch: str) -> list[str]:
    words = shlex.split(dispatch.partition("sbatch ")[2])
    options = [word for word in words if word not in ("--wait", "-W", "--parsable")]
    return [shlex.join(options)] if options else []


def stringify_values(value: Any) -> Any:
    """Return values from JSON as they would have been read from a machine file."""
    if isinstance(value, dict):
        return {key: stringify_values(item) for key, item in value.items() if item is not None}
    return list(map(stringify_values, value)) if isinstance(value, list) else str(value)
