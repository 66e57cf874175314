"""A scratch copy of a FabSim3 clone, whose SSH connections all go to the test cluster."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml

from testbed.cluster import ACCOUNT, Cluster
from testbed.peers import create_peer_environment

# What FabSim3 imports, and the last versions with which FabNESO's tasks load.
FABSIM3_REQUIREMENTS = [
    *("rich", "fabric2", "pyyaml", "ruamel.yaml", "beartype", "invoke"),
    *("easyvvuq==1.3", "six", "setuptools<80", "pyvbmc==1.0.3", "h5py"),
]
SSH_CONFIG = """\
Host *
  HostName 127.0.0.1
  Port {port}
  IdentityFile {directory}/id
  UserKnownHostsFile {directory}/known_hosts
  LogLevel ERROR
"""


@dataclass
class FabSim3:
    directory: Path
    cluster: Cluster

    @classmethod
    def from_clone(cls, source, directory, cluster):
        copy = cls(directory, cluster)
        ignored = shutil.ignore_patterns("machines_user.yml", "machines_private.yml", "__pycache__")
        shutil.copytree(Path(source, "fabsim"), copy.home / "fabsim", ignore=ignored)
        (copy.home / "plugins").mkdir()
        (directory / "bin").mkdir()
        (directory / "ssh_config").write_text(
            SSH_CONFIG.format(directory=cluster.directory, port=cluster.port)
        )
        # ssh finds its settings through the password file, whatever HOME says.
        scripts = {
            "ssh": f"{shutil.which('ssh')} -oControlPersist=20 -F '{directory}/ssh_config'",
            "python3": f"'{create_peer_environment('fabsim3', FABSIM3_REQUIREMENTS)}'",
        }
        for name, command in scripts.items():
            (directory / "bin" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (directory / "bin" / name).chmod(0o755)
        return copy

    @property
    def home(self):
        return self.directory / "FabSim3"

    @property
    def results_directory(self):
        return self.directory / "results"

    @property
    def environment(self):
        path = f"{self.directory / 'bin'}{os.pathsep}{os.environ['PATH']}"
        overrides = {"HOME": str(self.directory), "FABSIM3_HOME": str(self.home), "PATH": path}
        return os.environ | overrides

    def configure(self, remote_home, **overrides):
        """Point localhost, and archer2 with its stock job header, at the test cluster."""
        default = {"username": ACCOUNT, "port": self.cluster.port, "manual_ssh": True}
        default |= {
            "local_results": str(self.results_directory),
            "local_configs": str(self.directory),
        }
        home = {"home_path_template": str(remote_home)}
        archer2 = {
            "remote": "testcluster",
            "job_dispatch": "sbatch",
            "cancel_job_command": "scancel $jobID",
            "corespernode": 16,
            "taskspernode": 1,
            "cpuspertask": 1,
            "modules": {"all": []},
        }
        machines = {"default": default, "localhost": home, "archer2": home | archer2 | overrides}
        (self.home / "fabsim/deploy/machines_user.yml").write_text(yaml.safe_dump(machines))

    def run_command(self, *arguments, status=0, program=None):
        """Run FabSim3's command, or another in its environment, and return what it printed."""
        process = subprocess.run(
            [program or self.home / "fabsim/bin/fabsim", *arguments],
            cwd=self.directory,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1800,
        )
        assert process.returncode == status, process.stdout[-3000:]
        return process.stdout
