"""Machine files as FabSim3's users write them, read without FabSim3."""

import pytest

import fabneso_plus
from fabneso_plus.config.machines import load_machine
from fabneso_plus.errors import InputError
from testbed import neso

USER = """
default:
  local_results: $home_path/custom
  local_configs: ~/FabSim3/config_files
  username: ada
  manual_gsissh: false
  port: 22
  modules: {all: [purge]}
localhost:
  username: <your-username>
  home_path_template: HERE
  cores: 1
  corespernode: 1
  virtual_env_path: path/to/FabSim3/VirtualEnv
  modules: {all: []}
  run_prefix_commands:
    - export GREETING=$machine_name
archer2:
  remote: archer2
  project: e123
  budget: e123-$username
  job_wall_time: '0-00:10:00'
  job_dispatch: 'cd /work/$project ; sbatch --wait --reservation=shortqos'
  PJ_wall_time: '20:00'
  cores: 128
  taskspernode: 64
  run_prefix_commands: ""
  modules: {unloaded: [cce], loaded: [gcc/11]}
  virtual_env_path: /work/<project>/<project>/<username>/VirtualEnv
untouched: {remote: somewhere, username: <your-username>}
queued: {remote: somewhere, partition_name: long}
gridded: {remote: somewhere, job_dispatch: qsub}
"""
PLUGIN = """
default:

localhost:
  neso_bin_dir: $home_path/bin
  run_command: "$home_path/bin/launch -n $cores -map-by core"
archer2:
  neso_bin_dir: $home_path/NESO/bin
  modules: {neso: [load hdf5]}
"""


@pytest.fixture(autouse=True)
def machine_files(workspace):
    user = USER.replace("HERE", str(workspace.directory))
    workspace.write_files({"machines_user.yml": user, "machines_FabNESO_user.yml": PLUGIN})


def test_machine_files_are_merged_and_expanded():
    machine = load_machine("archer2")
    assert machine.neso_bin_dir == "/work/e123/e123/ada/NESO/bin"
    assert machine.modules == ("purge", "unload cce", "load gcc/11", "load hdf5")
    assert machine.virtual_env_path == "/work/e123/e123/ada/FabSim/fabneso-env"
    assert (machine.budget, machine.sbatch_options[-1]) == ("e123-ada", "--reservation=shortqos")


def test_local_run_uses_launcher_and_prefix_commands(workspace):
    neso.install_solvers(workspace.directory / "bin", "python3")
    launcher = '#!/bin/sh\necho "$GREETING $1 $2 $3 $4"\nshift 4\nexec "$@"'
    workspace.write_files({"bin/launch": launcher, **neso.build_legacy_config("hw")})
    result = fabneso_plus.neso("hw", "H3LAPD")
    assert result.campaign.parent == workspace.directory / "custom"
    (log,) = result.campaign.glob("RUNS/*/stdout")
    assert log.read_text() == "localhost -n 4 -map-by core\n"
    assert load_machine("localhost").corespernode is None


def test_scheduler_is_inferred_or_rejected():
    assert load_machine("queued").scheduler == "slurm"
    with pytest.raises(InputError, match="submits with qsub"):
        load_machine("gridded")


def test_unfilled_placeholder_is_rejected():
    with pytest.raises(InputError, match="<your-username>"):
        load_machine("untouched")
