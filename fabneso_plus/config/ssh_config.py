"""Resolves a host's settings from the user's ssh config, using OpenSSH."""

import shutil
import subprocess
from pathlib import Path

from fabneso_plus.errors import InputError


def build_ssh_arguments(
    host: str, config: str | None, user: str | None, port: int | None
) -> list[str]:
    """Return the arguments that name a host to ``ssh``. They end with the host."""
    path = Path(config).expanduser() if config else None
    if path == Path.home() / ".ssh" / "config":
        path = None
    if path and not path.is_file():
        raise InputError(f"ssh_config is {config}, and that file does not exist.")
    options = {"-F": path, "-l": user, "-p": port}
    return [*(str(word) for pair in options.items() if pair[1] for word in pair), "--", host]


def resolve_ssh_config(
    host: str, config: str | None, user: str | None, port: int | None
) -> dict[str, list[str]]:
    """Return each setting's values after aliases, Include and Match, without connecting."""
    if not shutil.which("ssh"):
        raise InputError("A remote machine needs OpenSSH's client, ssh, on the PATH.")
    command = ["ssh", "-G", *build_ssh_arguments(host, config, user, port)]
    process = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if process.returncode:
        raise InputError(f"ssh cannot read the settings of '{host}': {process.stderr.strip()}")
    settings: dict[str, list[str]] = {}
    for line in process.stdout.splitlines():
        key, _, value = line.partition(" ")
        settings.setdefault(key, []).append(value)
    return settings
