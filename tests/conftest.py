import fcntl
import os
import shutil
import uuid
from pathlib import Path

import hypothesis
import pytest

from testbed import cluster as clusters
from testbed.workspace import Workspace, require_component

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty current directory, with none of the developer's own machines visible."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))
    return Workspace(tmp_path)


@pytest.fixture(scope="session")
def nektar_directory():
    solver = shutil.which("ADRSolver", path=os.environ.get("NEKTAR_BIN"))
    require_component(solver, "Nektar++: put ADRSolver on the PATH, or its directory in NEKTAR_BIN")
    return Path(solver).parent


@pytest.fixture
def nektar(nektar_directory, monkeypatch):
    """Puts the real Nektar++ on the PATH."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{nektar_directory}")
    return nektar_directory


@pytest.fixture(scope="session")
def job_environment():
    require_component(clusters.can_start(), "root, and Debian's openssh-server and slurm-wlm")
    return clusters.get_job_environment()


@pytest.fixture(scope="session")
def running_cluster(job_environment):
    with clusters.start_temporary_cluster() as cluster:
        machine = cluster.build_machine_entry("setup", job_environment)
        clusters.write_machines(cluster.directory, testcluster=machine)
        with (job_environment / ".tests").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            Workspace(cluster.directory).run_fabsim("testcluster", "setup", timeout=900)
        yield cluster


@pytest.fixture
def cluster(running_cluster, job_environment, workspace, nektar_directory):
    """The machine testcluster, with a home of this test's own. `configure` changes its keys."""
    home = uuid.uuid4().hex[:8]

    def configure(**overrides):
        overrides = {"neso_bin_dir": str(nektar_directory), **overrides}
        machine = running_cluster.build_machine_entry(home, job_environment, **overrides)
        clusters.write_machines(workspace.directory, testcluster=machine)

    configure()
    yield clusters.ClusterSession(
        running_cluster.directory, running_cluster.directory / "work" / home, configure
    )
    running_cluster.cancel_all()
