import pytest

from fabneso_plus.config.machines import load_machine
from fabneso_plus.errors import InputError


def test_machine_file_ignores_letter_case(workspace):
    entry = "hpc: {import: SLURM, Remote: hpc, scheduler: Slurm}"
    workspace.write_files({"machines_user.yml": entry})
    assert load_machine("Hpc").run_command == "srun"


def test_misspelt_key_is_rejected(workspace):
    workspace.write_files({"machines_user.yml": "archer2: {project: e01, partiton_name: x}"})
    with pytest.raises(InputError, match="Did you mean 'partition_name'"):
        load_machine("archer2")
