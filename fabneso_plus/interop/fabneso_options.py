"""FabNESO's task arguments, and their translation into calls of this package's tasks."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import Field

from fabneso_plus.config.model import Config, load_config
from fabneso_plus.config.options import Delegation, StudyOptions, resolve_machine
from fabneso_plus.errors import InputError
from fabneso_plus.execution.schedulers import get_scheduler
from fabneso_plus.io.durations import Duration
from fabneso_plus.io.yaml_config import validate_model
from fabneso_plus.reporting.tables import write_csv
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.workflows.parameters import TEXT_PREFIX

FILE_OPTIONS = ("config", "solver", "conditions_file_name", "mesh_file_name")
RESOURCE_OPTIONS = ("processes", "nodes", "cpus_per_process", "wall_time")
COLLOCATION_VARIANT = "point-collocation"
FIELD_OUTPUT = "field"
_FIELD_OUTPUT_SPEC = {
    "file": "Electrostatic2D3V_line_field_deriv_evaluations.h5part",
    "dataset": "Step#{last}/FIELD_EVALUATION_0",
    "coordinate": "Step#{last}/x",
}
_FIELD_PARAMETERS = {
    "line_field_deriv_evaluations_step": "20",
    "line_field_deriv_evaluations_numx": "100",
    "line_field_deriv_evaluations_numy": "1",
}


class NesoOptions(StudyOptions):
    """The defaults are FabNESO's. A config.yml that names its solver overrides them."""

    config: str | Path = Field(description="A config's name or directory")
    solver: str = Field(default="Electrostatic2D3V", description="The executable, in neso_bin_dir")
    conditions_file_name: str = Field(
        default="conditions.xml", description="The solver's first argument"
    )
    mesh_file_name: str = Field(default="mesh.xml", description="The solver's second argument")
    processes: int = Field(default=4, ge=1, description="MPI ranks per run")
    nodes: int = Field(default=1, ge=1, description="Nodes per run")
    cpus_per_process: int = Field(default=1, ge=1, description="Threads per rank")
    wall_time: Duration = Field(default="00:15:00", description="Time limit per run under Slurm")
    create_missing_parameters: bool = Field(
        default=False, description="Add the parameters that the conditions file lacks"
    )

    @property
    def task_name(self) -> str:
        """Each task subclasses these options in its own module."""
        return type(self).__module__.rpartition(".")[2]

    def require_range(self, syntax: str) -> None:
        if not any(map(_is_range, self.parameters.values())):
            raise InputError(f"{self.task_name} needs a parameter with a range, as NAME={syntax}.")

    def translate_config(self) -> Config:
        """Load the config with FabNESO's semantics: only the command can vary a parameter."""
        config = load_config(str(self.config))
        settings = config.model_dump(exclude={"observations"})
        stage = settings["solver"][0]
        if {"conditions_file_name", "mesh_file_name"} & self.model_fields_set:
            stage["arguments"] = self.conditions_file_name, self.mesh_file_name
        if self.create_missing_parameters:
            stage["new_parameters"] += tuple(self.parameters)
        settings["parameters"] = {
            name: text for name, text in config.parameters.items() if not _is_range(text)
        }
        if isinstance(self, FieldOptions):
            settings["extractor"] = ""
            if FIELD_OUTPUT not in config.stages[-1].outputs:
                settings["outputs"] = {FIELD_OUTPUT: _FIELD_OUTPUT_SPEC}
                settings["parameters"] |= _FIELD_PARAMETERS
                stage["new_parameters"] += tuple(_FIELD_PARAMETERS)
        return validate_model(Config, settings, self.config)

    def delegate_to(self, task: str, config: Config | None = None, **arguments: Any) -> Delegation:
        """Return the equivalent call of `task`, with `arguments` as its own options."""
        config, machine = config or self.translate_config(), resolve_machine(self)
        keys = {*self.model_fields_set, "seed", "wait"}
        if not (config.solver[0].executable or config.solver[0].python):
            keys |= {"solver", "processes"}
            # FabNESO passes its time limit only to a scheduler.
            keys |= {"wall_time"} if get_scheduler(machine).has_queue else set()
        common = {key: getattr(self, key) for key in keys & StudyOptions.model_fields.keys()}
        # FabNESO derives a job's time limit from its runs, never from the machine.
        common["machine"] = machine.model_copy(update={"job_wall_time": None})
        return Delegation(task, common | arguments, config, self.format_command(self.task_name))

    @contextmanager
    def write_design(
        self, space: ParameterSpace, rule: str, point_count: int, file_stem: str
    ) -> Iterator[Path]:
        """Yield a temporary table of exactly the points that FabNESO draws with chaospy."""
        from fabneso_plus.uq.sampling.chaospy_rules import sample_chaospy_rule

        unit_points = sample_chaospy_rule(rule, point_count, space.dimension, self.seed)
        with tempfile.TemporaryDirectory() as directory:
            table = Path(directory, f"{file_stem}.csv")
            write_csv(table, space.names, space.map_from_unit_cube(unit_points).tolist())
            yield table


class FieldOptions(NesoOptions):
    """Options of the tasks whose only output is the field."""

    wait: bool = Field(
        default=True, description="On a remote machine, wait for the job and fetch results"
    )


def _is_range(text: str) -> bool:
    return ":" in text and not text.startswith(TEXT_PREFIX)
