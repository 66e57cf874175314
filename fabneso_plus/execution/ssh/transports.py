"""Transports that start a shell on a machine: paramiko, the system ssh, or a local process."""

import logging
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol

from fabneso_plus.config.machines import Machine
from fabneso_plus.config.ssh_config import build_ssh_arguments, resolve_ssh_config
from fabneso_plus.errors import RemoteError
from fabneso_plus.execution.ssh.transfer_progress import count_transferred_bytes
from fabneso_plus.io.files import compute_digest

if TYPE_CHECKING:
    import paramiko

# A login shell, since that is where most clusters put sbatch and module on the PATH.
_LOGIN_SHELL = "bash -l -s"
_CHUNK_BYTES = 1 << 18
_KEEPALIVE_SECONDS = 15
_CONTROL_PERSIST = "10h"
_SSH_ERROR_STATUS = 255

type SshConfig = Mapping[str, list[str]]


class ConnectionLostError(RemoteError):
    """The connection failed, so it is unknown how far a command got."""


class Transport(Protocol):
    def run(self, source: IO[bytes], sink: IO[bytes], idle_timeout: float) -> tuple[int, str]:
        """Run a shell from `source` to `sink`, and return its exit status and stderr.

        Raises ConnectionLostError after `idle_timeout` seconds without a transfer.
        """

    def close(self) -> None: ...


def open_transport(machine: Machine) -> Transport:
    """Log in with paramiko where that needs no prompt and no proxy, else with the system ssh."""
    if machine.is_local:
        return SubprocessTransport(_LOGIN_SHELL.split())
    target = (machine.remote, machine.ssh_config, machine.username, machine.port)
    config = resolve_ssh_config(*target)
    control_path = Path(config.get("controlpath", [str(_create_control_path(config))])[0])
    openssh_only_keys = {
        "proxyjump",
        "proxycommand",
        "controlpath",
        "identityagent",
        "revokedhostkeys",
    }
    can_use_paramiko = not (
        machine.manual_ssh or openssh_only_keys & config.keys() or control_path.exists()
    )
    if can_use_paramiko and (transport := _connect_with_paramiko(config)):
        return ParamikoTransport(transport)
    return _connect_with_openssh(build_ssh_arguments(*target), control_path, machine)


class SubprocessTransport:
    """A shell reached through a local program."""

    def __init__(self, command: list[str]) -> None:
        self._command = command

    def run(self, source: IO[bytes], sink: IO[bytes], idle_timeout: float) -> tuple[int, str]:
        with subprocess.Popen(
            self._command, stdin=source, stdout=sink, stderr=subprocess.PIPE
        ) as process:
            transferred, stderr = None, None
            while stderr is None:
                try:
                    stderr = process.communicate(timeout=idle_timeout)[1].decode(errors="replace")
                except subprocess.TimeoutExpired:
                    if transferred == (transferred := count_transferred_bytes(source, sink)):
                        process.kill()
                        raise ConnectionLostError(
                            f"no data was transferred for {idle_timeout:g} s"
                        ) from None
        if process.returncode == _SSH_ERROR_STATUS or process.returncode < 0:
            raise ConnectionLostError(stderr.strip() or "the connection closed")
        return process.returncode, stderr

    def close(self) -> None:
        """Leave the ssh control master running, for the next command."""


def _create_control_path(config: SshConfig) -> Path:
    # A socket's path is limited to about 100 bytes, which rules out some home directories.
    directory = Path(os.environ.get("XDG_RUNTIME_DIR", "/tmp"), f"fabneso-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise RemoteError(f"{directory} must be owned by you, with mode 700. Remove it.")
    return directory / compute_digest(sorted(config.items()))


def _connect_with_openssh(
    target: list[str], control_path: Path, machine: Machine
) -> SubprocessTransport:
    path = ["-S", str(control_path).replace("%", "%%")]
    check = subprocess.run(["ssh", *path, "-O", "check", *target], capture_output=True)
    if check.returncode:
        options = [
            "ControlMaster=auto",
            f"ControlPersist={_CONTROL_PERSIST}",
            f"ServerAliveInterval={_KEEPALIVE_SECONDS}",
            f"ConnectTimeout={4 * _KEEPALIVE_SECONDS}",
        ]
        # ssh prompts on the terminal itself. Its master outlives this process, so it gets no pipe.
        with tempfile.TemporaryFile() as log:
            command = ["ssh", "-T", *path, *(f"-o{option}" for option in options), *target, "true"]
            login = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            log.seek(0)
            if login.returncode:
                raise _build_login_error(machine, log.read().decode(errors="replace"))
    return SubprocessTransport(
        ["ssh", "-T", *path, "-oControlMaster=no", "-oBatchMode=yes", *target, _LOGIN_SHELL]
    )


def _build_login_error(machine: Machine, log: str) -> RemoteError:
    last_lines = " ".join(log.strip().splitlines()[-2:])
    is_rejected = "Permission denied" in log or "Host key" in log or "authentication fail" in log
    return (RemoteError if is_rejected else ConnectionLostError)(
        f"Cannot log in to {machine.name}: {last_lines} "
        f"Check that 'ssh {machine.remote}' works from a terminal."
    )


class ParamikoTransport:
    """One connection, with a channel for each command."""

    def __init__(self, transport: paramiko.Transport) -> None:
        self._transport = transport

    def run(self, source: IO[bytes], sink: IO[bytes], idle_timeout: float) -> tuple[int, str]:
        import paramiko

        try:
            with self._transport.open_session(window_size=1 << 25, timeout=idle_timeout) as channel:
                channel.settimeout(idle_timeout)
                channel.exec_command(_LOGIN_SHELL)
                _send_input(source, channel)
                shutil.copyfileobj(channel.makefile("rb"), sink, _CHUNK_BYTES)
                stderr = channel.makefile_stderr("rb").read().decode(errors="replace")
                status = channel.recv_exit_status()
        except TimeoutError:
            raise ConnectionLostError(f"no data was transferred for {idle_timeout:g} s") from None
        except (paramiko.SSHException, EOFError, ConnectionError) as error:
            raise ConnectionLostError(f"the connection failed: {error!r}") from None
        if status < 0:
            raise ConnectionLostError("the connection closed")
        return status, stderr

    def close(self) -> None:
        self._transport.close()


def _send_input(source: IO[bytes], channel: paramiko.Channel) -> None:
    try:
        while chunk := source.read(_CHUNK_BYTES):
            channel.sendall(chunk)
        channel.shutdown_write()
    except OSError:
        # A script may exit with input unread. Its status distinguishes that from a lost connection.
        if not channel.closed:
            raise


def _connect_with_paramiko(config: SshConfig) -> paramiko.Transport | None:
    """Return a connection, or None if the login needs the system ssh."""
    import paramiko

    logging.getLogger("paramiko").addHandler(logging.NullHandler())
    host, port, user = (config[key][0] for key in ("hostname", "port", "user"))
    alias = config.get("hostkeyalias", [host if port == "22" else f"[{host}]:{port}"])[0]
    known_keys = _find_known_keys(alias, config)
    if not known_keys:
        return None
    try:
        tcp_socket = socket.create_connection((host, int(port)), timeout=2 * _KEEPALIVE_SECONDS)
    except OSError as error:
        raise ConnectionLostError(f"Cannot reach {host}, port {port}: {error}.") from None
    tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    transport = paramiko.Transport(tcp_socket)
    # The server may offer only algorithms that paramiko lacks, such as post-quantum key exchange.
    with suppress(OSError, EOFError, paramiko.SSHException):
        options = transport.get_security_options()
        types = {key_type for key_type, _ in known_keys}
        options.key_types = sorted(options.key_types, key=lambda key_type: key_type not in types)
        transport.start_client(timeout=2 * _KEEPALIVE_SECONDS)
        server_key = transport.get_remote_server_key()
        transport.set_keepalive(_KEEPALIVE_SECONDS)
        is_known = (server_key.get_name(), server_key.get_base64()) in known_keys
        for load_key in _list_key_loaders(config) if is_known else []:
            # A key of an unsupported type, such as FIDO, raises errors with no common base class.
            with suppress(Exception):
                remaining_methods = transport.auth_publickey(user, load_key())
                if not remaining_methods:
                    return transport
                break
    transport.close()
    return None


def _find_known_keys(alias: str, config: SshConfig) -> set[tuple[str, str]]:
    """Use ssh-keygen, because paramiko rejects a known_hosts file with @cert-authority lines."""
    files = " ".join(config["userknownhostsfile"] + config["globalknownhostsfile"]).split()
    lines = []
    for path in filter(Path.is_file, (Path(file).expanduser() for file in files)):
        process = subprocess.run(
            ["ssh-keygen", "-F", alias, "-f", path], capture_output=True, text=True
        )
        lines += [line.split() for line in process.stdout.splitlines() if not line.startswith("#")]
    if any(fields[0] == "@revoked" for fields in lines):
        return set()
    return {(fields[1], fields[2]) for fields in lines if not fields[0].startswith("@")}


def _list_key_loaders(config: SshConfig) -> list[Callable[[], paramiko.PKey]]:
    import paramiko

    paths = filter(Path.is_file, (Path(file).expanduser() for file in config["identityfile"]))
    loaders: list[Callable[[], paramiko.PKey]] = [
        partial(paramiko.PKey.from_path, path) for path in paths
    ]
    if config["identitiesonly"] == ["no"]:
        loaders += [partial(lambda key: key, key) for key in paramiko.Agent().get_keys()]
    return loaders
