"""SSH as people have it, and as it fails, against real OpenSSH."""

import base64
import math
import os
import pty
import select
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from fabneso_plus.config.machines import load_machine
from fabneso_plus.errors import RemoteError
from fabneso_plus.execution.ssh.transports import (
    ConnectionLostError,
    ParamikoTransport,
    SubprocessTransport,
    open_transport,
)
from testbed.cluster import find_free_ports
from testbed.relay import Relay
from testbed.workspace import FABNESO, wait_until
from tests.support.solvers import CountingSolver, assert_rows_correct


@pytest.fixture
def ssh(workspace, cluster, monkeypatch):
    """Writes the user's ssh config. Settings given here come first, and so win."""
    sockets = Path(tempfile.mkdtemp())
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(sockets))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)

    def configure(text, **machine):
        workspace.write_files({"ssh_config": text})
        cluster.configure(ssh_config=str(workspace.directory / "ssh_config"), **machine)

    yield configure
    for control_path in sockets.glob("*/*"):
        subprocess.run(
            ["ssh", "-F", os.devnull, "-S", control_path, "-O", "exit", "127.0.0.1"], check=False
        )
    shutil.rmtree(sockets)


def format_host_block(cluster, name="testcluster", **settings):
    defaults = {
        "HostName": "127.0.0.1",
        "Port": cluster.port,
        "User": "hpcuser",
        "IdentityFile": cluster.directory / "id",
        "UserKnownHostsFile": cluster.directory / "known_hosts",
    }
    return f"Host {name}\n" + "".join(
        f"  {key} {value}\n" for key, value in (defaults | settings).items()
    )


def log_in(script=b"id -un\n", idle_timeout=60):
    transport = open_transport(load_machine("testcluster"))
    with tempfile.TemporaryFile(buffering=0) as source, tempfile.TemporaryFile(buffering=0) as sink:
        source.write(script)
        source.seek(0)
        assert transport.run(source, sink, idle_timeout)[0] == 0
        sink.seek(0)
        assert sink.read().split()[-1] == b"hpcuser"
    transport.close()
    return type(transport)


def create_encrypted_key(workspace, cluster):
    key = shutil.copy(cluster.directory / "id", workspace.directory / "locked")
    subprocess.run(
        ["ssh-keygen", "-q", "-p", "-a", "1", "-N", "open sesame", "-f", key], check=True
    )
    return key


def run_in_terminal(workspace, arguments, prompt, answer):
    """Run the command with a terminal, answer its prompt, and return the terminal's output."""
    controller_fd, terminal_fd = pty.openpty()
    process = subprocess.Popen(
        ["setsid", "--ctty", "--wait", FABNESO, *arguments],
        stdin=terminal_fd,
        stdout=terminal_fd,
        stderr=terminal_fd,
    )
    output, answer_count, deadline = b"", 0, time.monotonic() + 120
    while process.poll() is None or select.select([controller_fd], [], [], 0)[0]:
        assert time.monotonic() < deadline, output
        if select.select([controller_fd], [], [], 0.1)[0]:
            output += os.read(controller_fd, 4096)
            if output.count(prompt) > answer_count:
                answer_count += 1
                os.write(controller_fd, answer + b"\n")
    os.close(controller_fd)
    os.close(terminal_fd)
    assert process.returncode == 0, output
    return output


def test_included_alias_and_hashed_known_hosts(workspace, cluster, ssh):
    known_hosts = Path(shutil.copy(cluster.directory / "known_hosts", workspace.directory))
    subprocess.run(["ssh-keygen", "-q", "-H", "-f", known_hosts], check=True, capture_output=True)
    authority = f"@cert-authority *.invalid {(cluster.directory / 'id.pub').read_text()}"
    known_hosts.write_text(authority + known_hosts.read_text())
    workspace.write_files({"included": format_host_block(cluster, UserKnownHostsFile=known_hosts)})
    ssh(f"Include {workspace.directory}/included\n")
    assert log_in() is ParamikoTransport


def test_jump_host(cluster, ssh):
    ssh(format_host_block(cluster, ProxyJump="gateway") + format_host_block(cluster, "gateway"))
    logins = cluster.count_logins()
    assert [log_in(), log_in()] == [SubprocessTransport, SubprocessTransport]
    assert cluster.count_logins() - logins == 2


def test_ssh_agent(workspace, cluster, ssh, monkeypatch):
    address = f"{os.environ['XDG_RUNTIME_DIR']}/agent"
    with subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until(Path(address).exists)
            monkeypatch.setenv("SSH_AUTH_SOCK", address)
            subprocess.run(["ssh-add", "-q", cluster.directory / "id"], check=True)
            ssh(format_host_block(cluster, IdentityFile=create_encrypted_key(workspace, cluster)))
            assert log_in() is ParamikoTransport
        finally:
            agent.terminate()


@pytest.mark.parametrize("is_known", [False, True])
def test_unknown_or_changed_host_key_is_rejected(workspace, cluster, ssh, is_known):
    wrong_entry = f"[127.0.0.1]:{cluster.port} {(cluster.directory / 'id.pub').read_text()}"
    workspace.write_files({"known": wrong_entry if is_known else ""})
    ssh(
        format_host_block(
            cluster, UserKnownHostsFile=workspace.directory / "known", BatchMode="yes"
        )
    )
    logins = cluster.count_logins()
    with pytest.raises(RemoteError, match="Host key"):
        log_in()
    assert cluster.count_logins() == logins


def test_fido_key_is_skipped(workspace, cluster, ssh):
    def encode(*fields):
        return b"".join(len(field).to_bytes(4) + field for field in fields)

    key_type = b"sk-ssh-ed25519@openssh.com"
    public = encode(key_type, bytes(32), b"ssh:")
    private = bytes(8) + public + b"\x01" + encode(b"handle", b"", b"")
    private += bytes(range(1, 1 + -len(private) % 8))
    header = b"openssh-key-v1\0" + encode(b"none", b"none", b"") + (1).to_bytes(4)
    body = base64.encodebytes(header + encode(public, private)).decode()
    label = "OPENSSH PRIVATE KEY-----\n"
    workspace.write_files({"id_sk": f"-----BEGIN {label}{body}-----END {label}"})
    ssh(f"IdentityFile {workspace.directory}/id_sk\n" + format_host_block(cluster))
    assert log_in() is ParamikoTransport


def test_post_quantum_server_is_reached_with_system_ssh(cluster, ssh):
    (port,) = find_free_ports(1)
    settings = "KexAlgorithms sntrup761x25519-sha512@openssh.com\n"
    cluster.start_sshd(f"sshd-{cluster.home.name}", port, settings)
    ssh(format_host_block(cluster, Port=port))
    assert log_in() is SubprocessTransport


def test_passphrase_is_prompted_once_without_echo(workspace, cluster, ssh):
    ssh(format_host_block(cluster, IdentityFile=create_encrypted_key(workspace, cluster)))
    arguments = ["testcluster", "run:ishigami,name=x"]
    output = run_in_terminal(workspace, arguments, b"Enter passphrase", b"open sesame")
    assert (output.count(b"Enter passphrase"), b"sesame" in output) == (1, False)
    workspace.run_fabsim("testcluster", "wait_complete")


def test_one_time_code_is_prompted_once(workspace, cluster, ssh):
    # OpenSSH takes its PAM service from its own name. This one accepts a code once.
    (port,), name = find_free_ports(1), f"fabneso-code-{cluster.home.name}"
    check, service = cluster.directory / f"{name}.sh", Path("/etc/pam.d", name)
    check.write_text(
        f'#!/bin/bash\nread -rd "" code; [[ $code == 314159 ]] && /bin/mkdir {check}.used\n'
    )
    check.chmod(0o755)
    rules = [f"auth required pam_exec.so expose_authtok quiet {check}"]
    rules += [f"{kind} required pam_permit.so" for kind in ("auth", "account", "session")]
    service.write_text("\n".join(rules) + "\n")
    try:
        cluster.start_sshd(
            name, port, "UsePAM yes\nAuthenticationMethods publickey,keyboard-interactive\n"
        )
        ssh(format_host_block(cluster, Port=port))
        output = run_in_terminal(
            workspace, ["testcluster", "run:ishigami,name=x"], b"Password", b"314159"
        )
        assert (output.count(b"Password"), b"314159" in output) == (1, False)
        workspace.run_fabsim("testcluster", "stat")
        workspace.run_fabsim("testcluster", "wait_complete")
    finally:
        service.unlink()
    assert workspace.read_runs("x")[0]["status"] == "ok"


@pytest.mark.parametrize("manual_ssh", [False, True])
def test_connection_loss_in_upload_poll_and_fetch_is_retried(workspace, cluster, ssh, manual_ssh):
    gate = cluster.directory / f"gate-{cluster.home.name}"
    solver = CountingSolver(
        workspace, cluster.directory, before=f"until [[ -e {gate} ]]; do sleep 0.1; done"
    )
    (workspace.directory / "case/mesh.xml").write_bytes(os.urandom(1_000_000))
    relay, submissions = Relay(cluster.port), cluster.count_submissions()
    ssh(
        format_host_block(cluster, Port=relay.port, HostKeyAlias=f"[127.0.0.1]:{cluster.port}"),
        manual_ssh=manual_ssh,
    )
    relay.cut_after = (500_000, math.inf)
    with workspace.start_fabsim("testcluster", "ensemble:case,a=0:3:4,name=x,wait=true") as command:
        wait_until(lambda: solver.start_count == 4)
        relay.cut_after = (0, 0)
        wait_until(lambda: relay.cut_count == 2)
        relay.cut_after = (math.inf, 14_000)
        gate.touch()
        output, _ = command.communicate()
    relay.close()
    assert (command.returncode, relay.cut_count, cluster.count_submissions() - submissions) == (
        0,
        3,
        1,
    ), output
    solver.assert_finished_once(4)
    assert_rows_correct(workspace.read_runs("x"), 4)


@pytest.mark.parametrize("manual_ssh", [False, True])
def test_stalled_transfer_times_out(cluster, ssh, manual_ssh):
    ssh(format_host_block(cluster), manual_ssh=manual_ssh)
    with pytest.raises(ConnectionLostError, match="no data"):
        log_in(b"echo begun; sleep 30\n", idle_timeout=1)


def test_unreadable_queue_neither_ends_nor_resubmits_job(workspace, cluster, ssh):
    gate, broken = (
        cluster.directory / f"{name}-{cluster.home.name}" for name in ("gate", "broken")
    )
    solver = CountingSolver(
        workspace, cluster.directory, before=f"until [[ -e {gate} ]]; do sleep 0.1; done"
    )
    workspace.run_fabsim("testcluster", "run:case,name=x")
    submissions, (port,) = cluster.count_submissions(), find_free_ports(1)
    broken.write_text("ClusterName=\n")
    cluster.start_sshd(f"sshd-{broken.name}", port, f"SetEnv SLURM_CONF={broken}\n")
    ssh(format_host_block(cluster, Port=port))
    assert "the queue could not be read" in workspace.run_fabsim("testcluster", "stat")
    workspace.run_fabsim("testcluster", "run:case,name=x", status=1)
    gate.touch()
    workspace.run_fabsim("testcluster", "wait_complete")
    assert (cluster.count_submissions(), solver.start_count) == (submissions, 1)
