"""setup, for a user with only an old Python, no compiler and no package index."""

import importlib.metadata
import shlex
import subprocess
import sys
import zipfile

OLD_PYTHON = "/usr/bin/python3"
PRINT_VERSIONS = """
import importlib.metadata, sys
print(*sys.version_info[:2], *map(importlib.metadata.version, sys.argv[1:]))
"""
LIBRARIES = ("chaospy", "cma", "distributed", "h5py", "numpoly", "numpy", "pyvbmc", "scipy")


def run_on_cluster(cluster, script):
    command = ["ssh", "-F", cluster.ssh_config, "testcluster", "bash -l -s"]
    return subprocess.run(command, input=script, capture_output=True, text=True).stdout


def assert_local_versions(cluster, environment):
    command = shlex.join([f"{environment}/bin/python", "-c", PRINT_VERSIONS, *LIBRARIES])
    expected = [*map(str, sys.version_info[:2]), *map(importlib.metadata.version, LIBRARIES)]
    assert run_on_cluster(cluster, command).split() == expected


def create_old_environment(cluster, **settings):
    environment = cluster.home / "environment"
    run_on_cluster(cluster, f"{OLD_PYTHON} -m venv --without-pip {environment}")
    cluster.configure(virtual_env_path=str(environment), **settings)
    return environment


def test_user_has_no_compiler_index_or_current_python(cluster):
    assert run_on_cluster(cluster, "type -P gcc cc g++ clang uv micromamba python3.14") == ""
    script = "python3 -c 'import sys; print(sys.version_info < (3, 14))'; echo $PIP_NO_INDEX"
    assert run_on_cluster(cluster, f"{script}; [[ -w ~ ]] || echo read-only").split() == [
        *("True", "1", "read-only")
    ]


def test_environment_has_local_versions_and_is_reused(workspace, cluster, job_environment):
    assert_local_versions(cluster, job_environment)
    assert "Setting up" not in workspace.run_fabsim("testcluster", "setup")


def write_site_wheel(cluster):
    """Return a requirement that only the cluster can resolve: a path relative to its $HOME."""
    name = "site_model-1.0-py3-none-any.whl"
    with zipfile.ZipFile(cluster.directory / "home" / name, "w") as wheel:
        wheel.writestr("site_model.py", "")
        metadata = "Metadata-Version: 2.1\nName: site-model\nVersion: 1.0\n"
        wheel.writestr("site_model-1.0.dist-info/METADATA", metadata)
        tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        wheel.writestr("site_model-1.0.dist-info/WHEEL", tags)
        wheel.writestr("site_model-1.0.dist-info/RECORD", "")
    return f"./{name}"


def test_first_task_rebuilds_old_python_and_installs_python_packages(workspace, cluster):
    environment = create_old_environment(cluster, python_packages=[write_site_wheel(cluster)])
    (environment / "fabneso-requirements").write_text("digest of release 0.2.0\n")
    output = workspace.run_fabsim("testcluster", "run:ishigami,wait=true", timeout=900)
    assert "Setting up" in output
    assert_local_versions(cluster, environment)
    assert any(environment.glob("lib/*/site-packages/site_model.py"))
    (backup,) = environment.glob(".backup-*")
    assert backup.name in output
    assert (backup / "pyvenv.cfg").exists()
    assert "Setting up" not in workspace.run_fabsim("testcluster", "run:ishigami,x1=1,wait=true")


def test_complete_read_only_environment_is_used_unchanged(workspace, cluster, job_environment):
    # A group's environment, owned by another user, whose cma differs from the laptop's.
    environment = cluster.directory / f"group-{cluster.home.name}"
    python = job_environment / "bin/python"
    command = [python, "-m", "venv", "--without-pip", "--system-site-packages", environment]
    subprocess.run(command, check=True)
    metadata = next(environment.glob("lib/*/site-packages")) / "cma-4.0.dist-info/METADATA"
    metadata.parent.mkdir()
    metadata.write_text("Name: cma\nVersion: 4.0\n")
    (environment / "fabneso-requirements").write_text("another laptop's digest\n")
    cluster.configure(virtual_env_path=str(environment))
    output = workspace.run_fabsim("testcluster", "run:ishigami,name=x,wait=true")
    assert "cma 4.0 (here " in output
    assert "Setting up" not in output
    assert workspace.read_runs("x")[0]["status"] == "ok"


def test_read_only_environment_with_old_python_is_rejected(workspace, cluster):
    environment = create_old_environment(cluster)
    environment.chmod(0o555)
    assert "is read-only and lacks Python" in workspace.run_fabsim("testcluster", "setup", status=1)


def test_unrelated_directory_is_not_replaced(workspace, cluster):
    run_on_cluster(cluster, f"mkdir -p {cluster.home}/bin")
    cluster.configure(virtual_env_path=str(cluster.home))
    assert "will not replace" in workspace.run_fabsim("testcluster", "setup", status=2)
    assert [path.name for path in cluster.home.iterdir()] == ["bin"]
