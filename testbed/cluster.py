"""A temporary cluster on loopback: real OpenSSH in front of a real two-node Slurm.

It needs root and Debian's openssh-server and slurm-wlm. Each node claims more cores than the
machine has, so that solvers that sleep show scheduling at width. Like a real cluster's, its user
has only the system's Python, no compiler, no package index, and a $HOME that jobs cannot write to.
To run it manually:

    python -m testbed.cluster up|down DIRECTORY
"""

import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

ACCOUNT = "hpcuser"
PROGRAMS = ("sshd", "slurmctld", "slurmd", "munged", "sbatch")
COMPILER_NAME = re.compile(r"(.*-)?(cc|c89|c99|[cg]\+\+|gcc|gfortran|clang(\+\+)?)(-.*)?")
SEARCH_PATH = f"{os.defpath}:/usr/sbin"

SLURM_CONFIG = """\
ClusterName=testcluster
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={directory}/run/munge.sock
SlurmUser=root
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool/%n
SlurmctldPidFile={directory}/run/slurmctld.pid
SlurmdPidFile={directory}/run/slurmd-%n.pid
SlurmctldLogFile={directory}/log/slurmctld.log
SlurmdLogFile={directory}/log/slurmd-%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
MpiDefault=none
ReturnToService=2
KillWait=10
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[2]} {node}
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[3]} {node}
PartitionName=standard Nodes=n1,n2 Default=YES MaxTime=24:00:00 State=UP
{settings}
"""
# Nodes with 4 cores of 2 threads, memory limits and 2 dummy GPUs, and a hidden partition.
GPU_NODE = "Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=8000 Gres=gpu:2"
GPU_SETTINGS = """\
SelectTypeParameters=CR_Core_Memory
GresTypes=gpu
DefMemPerCPU=100
PartitionName=private Nodes=n1,n2 Hidden=YES MaxTime=24:00:00 State=UP"""
GRES_CONFIG = "Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n"
SSHD_CONFIG = """\
ListenAddress 127.0.0.1:{port}
HostKey {directory}/host_key
PidFile {directory}/run/{name}.pid
AuthorizedKeysFile {directory}/id.pub
StrictModes no
PasswordAuthentication no
AllowUsers {account}
LogLevel VERBOSE
SetEnv SLURM_CONF={directory}/slurm.conf HOME={directory}/home PIP_NO_INDEX=1
Subsystem sftp internal-sftp
"""
SSH_CONFIG = """\
Host testcluster
  HostName 127.0.0.1
  Port {port}
  User {account}
  IdentityFile {directory}/id
  UserKnownHostsFile {directory}/known_hosts
"""


def can_start():
    return os.geteuid() == 0 and all(
        shutil.which(program, path=SEARCH_PATH) for program in PROGRAMS
    )


def add_account():
    if not any(user.pw_name == ACCOUNT for user in pwd.getpwall()):
        options = ["--create-home", "--shell=/bin/bash", "--password=*"]
        subprocess.run(["/usr/sbin/useradd", *options, ACCOUNT], check=False)


def get_job_environment():
    """Return the directory of jobs' Python environment, which is cached between test sessions."""
    default = Path(tempfile.gettempdir(), "fabneso-jobs")
    directory = Path(os.environ.get("FABNESO_TEST_ENVIRONMENT", default))
    add_account()
    directory.mkdir(exist_ok=True)
    shutil.chown(directory, ACCOUNT)
    return directory


def find_free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


@dataclass
class Cluster:
    directory: Path

    @property
    def ssh_config(self):
        return self.directory / "ssh_config"

    @property
    def port(self):
        return int(self.ssh_config.read_text().split("Port ")[1].split()[0])

    def run_command(self, *command, check=True):
        """Run one of the cluster's programs as root, and return what it prints."""
        environment = {"PATH": SEARCH_PATH, "SLURM_CONF": str(self.directory / "slurm.conf")}
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        return subprocess.run(command, env=environment, check=check, **options).stdout

    def start(self, cores=16, has_gpus=False):
        directory, ports = self.directory, find_free_ports(4)
        add_account()
        for name in (
            "run",
            "state",
            "log",
            "spool/n1",
            "spool/n2",
            "work",
            "home",
            "bin",
            "/run/sshd",
        ):
            (directory / name).mkdir(parents=True, exist_ok=True)
        directory.chmod(0o755)
        for program in Path("/usr/bin").iterdir():
            if not COMPILER_NAME.fullmatch(program.name):
                (directory / "bin" / program.name).symlink_to(program)
        (directory / "home/.bash_profile").write_text(f"PATH={directory}/bin\n")
        shutil.chown(directory / "work", ACCOUNT)
        self.run_command("mungekey", "--create", f"--keyfile={directory}/munge.key")
        for key in ("host_key", "id"):
            self.run_command(
                "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", f"{directory}/{key}"
            )
        host = socket.gethostname().split(".")[0]
        hardware = {"node": f"CPUs={cores}", "settings": "SelectTypeParameters=CR_Core"}
        if has_gpus:
            hardware = {"node": GPU_NODE, "settings": GPU_SETTINGS}
            (directory / "gres.conf").write_text(GRES_CONFIG)
        (directory / "slurm.conf").write_text(
            SLURM_CONFIG.format(directory=directory, host=host, ports=ports, **hardware)
        )
        self.ssh_config.write_text(
            SSH_CONFIG.format(directory=directory, port=ports[0], account=ACCOUNT)
        )
        files = {
            "key": "munge.key",
            "pid": "run/munged.pid",
            "log": "log/munged.log",
            "seed": "state/seed",
        }
        options = [f"--{kind}-file={directory}/{name}" for kind, name in files.items()]
        self.run_command("munged", "--force", f"--socket={directory}/run/munge.sock", *options)
        self.run_command("slurmctld", "-c")
        self.start_node("n1")
        self.start_node("n2")
        self.start_sshd("sshd", ports[0])
        self.wait_for_nodes()

    def start_node(self, name):
        self.run_command("slurmd", "-N", name)

    def start_sshd(self, name, port, extra=""):
        settings = self.directory / f"{name}_config"
        settings.write_text(
            extra
            + SSHD_CONFIG.format(directory=self.directory, port=port, name=name, account=ACCOUNT)
        )
        key = " ".join((self.directory / "host_key.pub").read_text().split()[:2])
        with (self.directory / "known_hosts").open("a") as known_hosts:
            known_hosts.write(f"[127.0.0.1]:{port} {key}\n")
        program = self.directory / name
        program.symlink_to("/usr/sbin/sshd")
        self.run_command(
            str(program), "-f", str(settings), "-E", f"{self.directory}/log/{name}.log"
        )

    def wait_for_nodes(self):
        deadline = time.monotonic() + 60
        while (
            len(
                self.run_command(
                    "sinfo", "-hNp", "standard", "-t", "idle,mix,alloc", check=False
                ).splitlines()
            )
            < 2
        ):
            assert time.monotonic() < deadline, (
                f"the nodes did not come up: see {self.directory}/log"
            )
            time.sleep(0.2)

    def get_daemon_pid(self, daemon):
        return int((self.directory / "run" / f"{daemon}.pid").read_text())

    def cancel_all(self):
        self.run_command("scancel", f"--user={ACCOUNT}", check=False)
        deadline = time.monotonic() + 15
        while self.run_command("squeue", "-h", check=False) and time.monotonic() < deadline:
            time.sleep(0.2)

    def stop(self):
        self.cancel_all()
        for file in (self.directory / "run").glob("*.pid"):
            with suppress(ProcessLookupError, FileNotFoundError):
                os.kill(self.get_daemon_pid(file.stem), signal.SIGTERM)

    def count_logins(self, server="sshd"):
        return (self.directory / "log" / f"{server}.log").read_text().count("Accepted publickey")

    def count_submissions(self):
        return (
            (self.directory / "log" / "slurmctld.log")
            .read_text()
            .count("_slurm_rpc_submit_batch_job")
        )

    def build_machine_entry(self, home, environment, **overrides):
        """Return a machine's entry for machines_user.yml."""
        return {
            "import": "slurm",
            "remote": "testcluster",
            "ssh_config": str(self.ssh_config),
            "home_path_template": str(self.directory / "work" / home),
            "virtual_env_path": str(environment),
            "partition_name": "standard",
            "run_command": "srun --mpi=pmi2",
            "poll_seconds": 1,
            **overrides,
        }


@dataclass
class ClusterSession(Cluster):
    """A running cluster as one test sees it."""

    home: Path
    configure: Callable[..., None]

    def get_campaign_directory(self, name):
        return self.home / "FabSim" / "results" / name


@contextmanager
def start_temporary_cluster(cores=16, has_gpus=False):
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="cluster-")))
    try:
        cluster.start(cores, has_gpus)
        yield cluster
    finally:
        cluster.stop()
        shutil.rmtree(cluster.directory, ignore_errors=True)


def write_machines(directory, **machines):
    (directory / "machines_user.yml").write_text(yaml.safe_dump(machines))


if __name__ == "__main__":
    cluster = Cluster(Path(sys.argv[2]).absolute())
    if sys.argv[1] == "up":
        cluster.start()
        print(
            yaml.safe_dump(
                {"testcluster": cluster.build_machine_entry("home", cluster.directory / "work/env")}
            )
        )
    else:
        cluster.stop()
