"""The typed model of config.yml, and the lookup of config directories."""

import math
import os
import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    field_serializer,
    field_validator,
    model_validator,
)

from fabneso_plus.config.observations import ObservationSpec, RowLabels
from fabneso_plus.config.observations import OneOrMore as _OneOrMore
from fabneso_plus.config.priors import format_parameter
from fabneso_plus.config.state_space import StateSpaceConfig
from fabneso_plus.config.steps import STEP_SEPARATOR, RestartSpec, Step
from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.io.durations import Duration
from fabneso_plus.io.files import SHIPPED_DIRECTORY, is_inside_directory
from fabneso_plus.io.yaml_config import Section, read_yaml, validate_model

CONFIG_FILE_NAME = "config.yml"
DEFAULT_EXTRACTOR = "extract_outputs.py"
CONFIG_PATH_VARIABLE = "FABNESO_CONFIG_PATH"
DEFAULT_ARGUMENTS = ("conditions.xml", "mesh.xml")
_DERIVED_KEYS = {"expression", "resample", "label", "unit", "coordinate_label", "probe_names"}
_FUNCTION_REFERENCE = re.compile(r".+\.py:\w+")


def _is_none(value: Any) -> bool:
    return value is None


class OutputSpec(Section):
    """The source of one output. Its fields, in this order, are part of stored source digests.

    Attributes:
        file: Relative to the run directory. It may hold {last}, {step} or {all}.
        dataset, column, variable, key: The HDF5 dataset, table column, named variable or JSON key.
        line: For a Nektar++ field: the point count, and the start and end of a line.
        pattern: A regular expression whose group is read at each match in a log.
        coordinate: The dataset, column or key that holds the coordinate of the first axis.
        index: The one row to keep, such as -1.
        length: The row count of a complete output.
        stops_early: Whether runs may end at different coordinates.
        resample: The common coordinate, as ``LO:HI:COUNT``.
        expression: Derives the output from other outputs and parameters, in place of a file.
        label, unit, coordinate_label, probe_names: Text for figures and reports.
        missing: Sentinel values that the solver writes where it has no value.
        sheet: The worksheet of a workbook; by default the first.
        drop_missing: Whether missing values are left out; otherwise they fail the run.
        where: Selects the rows of a table by the values in other columns.
        block: Selects one block of rows, in a file that has a block for each time.
    """

    file: str | None = None
    dataset: str | None = None
    column: str | None = None
    variable: str | None = None
    line: tuple[float, ...] | None = None
    pattern: str | None = None
    key: str | None = None
    coordinate: str | None = None
    index: int | None = None
    length: PositiveInt | None = None
    stops_early: bool = False
    # Added after release 0.2.0: left out of dumps while unset, so that its digests are unchanged.
    resample: str | None = Field(default=None, exclude_if=_is_none)
    expression: str | None = Field(default=None, exclude_if=_is_none)
    label: str | None = Field(default=None, exclude_if=_is_none)
    unit: str | None = Field(default=None, exclude_if=_is_none)
    coordinate_label: str | None = Field(default=None, exclude_if=_is_none)
    probe_names: Annotated[tuple[str, ...], _OneOrMore] | None = Field(
        default=None, exclude_if=_is_none
    )
    missing: Annotated[tuple[float, ...], _OneOrMore] | None = Field(
        default=None, exclude_if=_is_none
    )
    sheet: str | None = Field(default=None, exclude_if=_is_none)
    drop_missing: bool | None = Field(default=None, exclude_if=_is_none)
    where: dict[str, RowLabels] | None = Field(default=None, exclude_if=_is_none)
    block: int | None = Field(default=None, exclude_if=_is_none)

    @property
    def line_limits(self) -> tuple[float, float]:
        """The coordinates of the ends of `line`: positions on its axis, or else arc lengths."""
        assert self.line is not None
        dimension = len(self.line) // 2
        ends = zip(self.line[1 : 1 + dimension], self.line[1 + dimension :], strict=True)
        ranges = [(start, end) for start, end in ends if start != end]
        return ranges[0] if len(ranges) == 1 else (0.0, math.hypot(*(b - a for a, b in ranges)))

    def __repr_args__(self) -> list[tuple[str | None, Any]]:
        # A chain's setup digest hashes this representation.
        return [(name, getattr(self, name)) for name in self.dump_source()]

    def dump_source(self) -> dict[str, Any]:
        """Return the settings that determine what is read from a run directory."""
        return self.model_dump(
            exclude={"resample", "label", "unit", "coordinate_label", "probe_names"}
        )

    @model_validator(mode="after")
    def _validate_reader(self) -> Self:
        keys = [k for k in ("dataset", "column", "variable", "pattern", "key") if getattr(self, k)]
        if self.expression and (
            others := self.model_dump(exclude_defaults=True).keys() - _DERIVED_KEYS
        ):
            raise ValueError(f"an output with an expression is not read, so remove {min(others)}")
        if self.resample and self.index is not None:
            raise ValueError("set resample or index, not both")
        if len(keys) > 1:
            raise ValueError(f"set one of {' and '.join(keys)}, not both")
        if self.line and (len(self.line) not in (3, 5, 7) or self.line[0] < 2 or self.line[0] % 1):
            raise ValueError("write line as [points, x0, y0, x1, y1], with 2 points or more")
        if self.line and not self.variable:
            raise ValueError("line needs a variable, such as 'variable: u'")
        if self.file and not is_inside_directory(self.file):
            raise ValueError(f"the file {self.file} must be inside the run directory")
        suffix = Path(self.file or "").suffix.lower()
        if suffix in (".h5", ".hdf5", ".h5part", ".nc") and not keys:
            raise ValueError(f"specify which dataset of {self.file} to read")
        if suffix in (".fld", ".chk") and not (self.line or self.dataset):
            raise ValueError(f"{self.file} holds no point values: set variable and line")
        try:
            if re.compile(self.pattern or "").groups > 1:
                raise ValueError("the pattern must have only one (group), around the number")
        except re.PatternError as error:
            raise ValueError(f"the pattern is not a regular expression: {error}") from None
        return self


# An output may have alternative specifications, for solvers whose files differ between versions.
OutputSpecs = dict[str, Annotated[tuple[OutputSpec, ...], _OneOrMore, Field(min_length=1)]]


class Stage(Section):
    """One program: the solver, or one stage of a chain.

    Attributes:
        executable, python: A program, or a function as model.py:simulate.
        arguments: Jinja templates; by default conditions.xml and mesh.xml.
        vectorised: Whether the function takes an array of runs for each parameter.
        inputs, ignore: Patterns of files that are always, or never, inputs.
        seed_parameter: The session's parameter that receives each run's seed.
        new_parameters: Names to add to the session's parameters.
        container: An image in which to run the executable.
        outputs: In a chain, the outputs of this stage.
        steps: Several commands in one run directory, instead of `executable`.
        stdin: A file of the run directory, as standard input.
        mpi: Whether to start it through the MPI launcher; by default inferred.
        restart: How to continue from a checkpoint; true for Nektar++.
        keep: Patterns of the files to keep once the outputs are read; by default all.
    """

    executable: str | None = None
    arguments: tuple[str, ...] | None = None
    python: str | None = None
    vectorised: bool = False
    inputs: Annotated[tuple[str, ...], _OneOrMore] = ()
    seed_parameter: str | None = None
    new_parameters: tuple[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], ...] = ()
    container: str | None = None
    outputs: OutputSpecs = Field(default_factory=dict)
    steps: tuple[Step, ...] = Field(default=(), exclude_if=lambda steps: not steps)
    stdin: str | None = Field(default=None, exclude_if=_is_none)
    mpi: bool | None = Field(default=None, exclude_if=_is_none)
    restart: RestartSpec | bool = Field(default=False, exclude_if=lambda restart: not restart)
    ignore: Annotated[tuple[str, ...], _OneOrMore] = Field(default=(), exclude_if=lambda v: not v)
    keep: Annotated[tuple[str, ...], _OneOrMore] | None = Field(default=None, exclude_if=_is_none)

    @field_validator("restart", mode="before")
    @classmethod
    def _parse_restart(cls, value: Any) -> Any:
        """Report a mapping's own error, and not one for each alternative of the union."""
        if isinstance(value, dict):
            return RestartSpec.model_validate(value)
        if str(value).lower() not in ("true", "false") and not isinstance(value, RestartSpec):
            raise ValueError("write true for Nektar++, or {checkpoint: ..., arguments: [...]}")
        return value

    @model_validator(mode="after")
    def _validate_program(self) -> Self:
        if self.executable and self.python:
            raise ValueError("set executable or python, not both")
        if self.python and not _FUNCTION_REFERENCE.fullmatch(self.python):
            raise ValueError(f"write python as model.py:simulate, not {self.python}")
        if self.vectorised and not self.python:
            raise ValueError("only a Python solver can be vectorised")
        own_settings = (self.executable, self.python, self.arguments, self.stdin, self.mpi)
        if self.steps and any(value is not None for value in own_settings):
            raise ValueError("with steps, set executable, arguments, stdin and mpi in each step")
        if self.python and (self.stdin or self.mpi or self.restart or self.keep is not None):
            raise ValueError("stdin, mpi, restart and keep need an executable, not python")
        return self

    @property
    def resolved_steps(self) -> tuple[Step, ...]:
        """The commands of a run: `steps`, or else the one `executable`."""
        if self.steps or not self.executable:
            return self.steps
        arguments, mpi, stdin = self.resolved_arguments, self.mpi, self.stdin
        return (Step(executable=self.executable, arguments=arguments, mpi=mpi, stdin=stdin),)

    @property
    def label(self) -> str:
        return self.python or ", ".join(step.executable for step in self.resolved_steps)

    @property
    def resolved_arguments(self) -> tuple[str, ...]:
        """The arguments of all steps, with `STEP_SEPARATOR` between steps."""
        if self.steps:
            return tuple(a for step in self.steps for a in (STEP_SEPARATOR, *step.arguments))[1:]
        if self.stdin and self.arguments is None:
            return ()
        return DEFAULT_ARGUMENTS if self.arguments is None else self.arguments

    @property
    def output_specs(self) -> list[OutputSpec]:
        return [spec for specs in self.outputs.values() for spec in specs]


class Resources(Section):
    """The resources of one run.

    Attributes:
        processes, cpus_per_process: MPI ranks, and threads for each rank.
        nodes: By default the minimum for those ranks.
        gpus: Devices for each run.
        wall_time: The time limit of a run, as HH:MM:SS or 90s.
    """

    processes: PositiveInt = 1
    nodes: PositiveInt | None = None
    cpus_per_process: PositiveInt = 1
    gpus: int = Field(default=0, ge=0, exclude_if=lambda count: not count)
    wall_time: Duration | None = None


class ScenarioSpec(Section):
    """What an experiment or a fidelity overrides in its config.

    Attributes:
        parameters: Values or ranges that override the config's.
        solver: Replaces the config's solver.
    """

    parameters: dict[str, Annotated[str, BeforeValidator(format_parameter)]] = Field(default={})
    solver: Annotated[tuple[Stage, ...], _OneOrMore, Field(min_length=1)] | None = None


class Experiment(ScenarioSpec):
    """Conditions, and the data measured under them. A range is a parameter of its own.

    Attributes:
        observations: This experiment's measurements.
    """

    observations: dict[str, ObservationSpec] = Field(min_length=1)

    @field_serializer("observations")
    def _dump_observations(self, specs: dict[str, ObservationSpec]) -> dict[str, Any]:
        return {name: spec.written_settings for name, spec in specs.items()}


class Fidelity(ScenarioSpec):
    """One approximation of the model. `cost` is that of a run, relative to the other fidelities.

    Attributes:
        cost: Of a run, in any unit; by default it is measured.
        resources: Override the config's.
    """

    cost: PositiveFloat | None = None
    resources: Resources | None = None


_ScenarioName = Annotated[str, Field(pattern=r"^\w[\w-]*$", coerce_numbers_to_str=True)]


class Config(Section):
    """A config.yml, and the directory to which its paths are relative.

    Attributes:
        solver: What to run. A list is a chain of solvers.
        parameters: Each parameter's fixed value, range or distribution.
        outputs: How to read or derive each output, by its name.
        resources: What one run needs.
        extractor: A script that reads further outputs from a run directory.
        observations: The measurements of each output, for calibrations, history matches and
            filters.
        state_space: The state, its noise and its sensors, for filters.
        correlation: Entries [A, B, coefficient] of a Gaussian copula.
        constraints: Inequalities on which the prior is conditioned.
        experiments: Conditions with their own observations, by name.
        fidelities: Versions of the model by name, coarsest first.
    """

    directory: Path
    solver: Annotated[tuple[Stage, ...], _OneOrMore, Field(min_length=1)] = (Stage(),)
    resources: Resources = Resources()
    parameters: dict[str, Annotated[str, BeforeValidator(format_parameter)]] = Field(default={})
    outputs: OutputSpecs = Field(default_factory=dict)
    extractor: str = DEFAULT_EXTRACTOR
    observations: dict[str, ObservationSpec] = Field(default_factory=dict)
    state_space: StateSpaceConfig | None = None
    correlation: tuple[tuple[str, str, float], ...] = Field(default=(), exclude_if=lambda v: not v)
    constraints: Annotated[tuple[str, ...], _OneOrMore] = Field(
        default=(), exclude_if=lambda v: not v
    )
    experiments: dict[_ScenarioName, Experiment] = Field(default={}, exclude_if=lambda v: not v)
    fidelities: dict[_ScenarioName, Fidelity] = Field(default={}, exclude_if=lambda v: not v)

    @field_serializer("observations")
    def _dump_observations(self, specs: dict[str, ObservationSpec]) -> dict[str, Any]:
        return {name: spec.written_settings for name, spec in specs.items()}

    @field_serializer("state_space")
    def _dump_state_space(self, section: StateSpaceConfig | None) -> dict[str, Any] | None:
        return None if section is None else section.written_settings

    @model_validator(mode="after")
    def _validate_observation_keys(self) -> Self:
        for name, spec in self.observations.items():
            spec.validate_keys(name, has_state_space=self.state_space is not None)
        return self

    @model_validator(mode="after")
    def _validate_scenarios(self) -> Self:
        if self.state_space and (self.experiments or self.fidelities):
            raise ValueError("a state_space takes neither experiments nor fidelities")
        if self.experiments and self.observations:
            raise ValueError("with experiments, move each observation under its experiment")
        if names := self.experiments.keys() & self.fidelities.keys():
            raise ValueError(f"{min(names)} is both an experiment and a fidelity; rename one")
        for experiment in self.experiments.values():
            for name, spec in experiment.observations.items():
                spec.validate_keys(name, has_state_space=False)
        return self

    @model_validator(mode="after")
    def _validate_output_names(self) -> Self:
        for name in self.primary_output_specs:
            validate_name("output", name)
        for stage in self.solver[:-1]:
            if names := [name for name, (spec, *_) in stage.outputs.items() if spec.expression]:
                raise ValueError(f"move the expression {names[0]} to the top-level outputs")
        return self

    @property
    def stages(self) -> tuple[Stage, ...]:
        """The programs in order. The top-level `outputs` belong to the last.

        Derived outputs are left out, since no program writes them.
        """
        *upstream, last = self.solver
        outputs = {k: v for k, v in (last.outputs | self.outputs).items() if not v[0].expression}
        return (*upstream, last.model_copy(update={"outputs": outputs}))

    @property
    def primary_output_specs(self) -> dict[str, OutputSpec]:
        """The first specification of every declared output, whether it is read or derived."""
        sections = (*(stage.outputs for stage in self.solver), self.outputs)
        return {name: specs[0] for outputs in sections for name, specs in outputs.items()}

    @property
    def scenarios(self) -> dict[str, ScenarioSpec]:
        return {**self.experiments, **self.fidelities}

    @property
    def fidelity_parameters(self) -> dict[str, str]:
        """The parameters of the last fidelity, which is the model that every task refers to."""
        return next((fidelity.parameters for fidelity in reversed(self.fidelities.values())), {})

    def select_scenario(self, name: str) -> Config:
        """Return the config of one fidelity, or of one experiment without its parameters."""
        scenario = self.scenarios[name]
        update: dict[str, Any] = {"solver": scenario.solver or self.solver, "experiments": {}}
        if isinstance(scenario, Fidelity):
            update["fidelities"] = {name: scenario}
            update["resources"] = scenario.resources or self.resources
        else:
            update["observations"] = self.experiments[name].observations
        return self.model_copy(update=update)

    def require_state_space(self) -> tuple[StateSpaceConfig, str, ObservationSpec]:
        """Return the state space, and the name and settings of its observations."""
        if self.state_space is None:
            raise InputError(
                f"The config {self.directory} has no state_space section, which defines the "
                "initial state and the sensors. The shipped config lorenz63 is an example."
            )
        if len(self.observations) != 1:
            raise InputError(
                f"A state_space needs one entry under observations, not {len(self.observations)}, "
                "such as: y: {file: observations.csv, noise_std: 0.5}, with a column for each "
                "sensor."
            )
        ((name, spec),) = self.observations.items()
        if spec.noise_std is None:
            raise InputError(f"config.yml, observations.{name}: 'noise_std' is needed.")
        return self.state_space, name, spec


def validate_name(kind: str, name: str) -> None:
    """Reject a name that HDF5 would interpret as a path."""
    if not name.strip(".") or "/" in name or not name.isprintable():
        raise InputError(f"the {kind} name '{name}' is empty or contains a slash. Choose another.")


def find_named_configs() -> dict[str, Path]:
    """Return the config directories by name. A user's config shadows a shipped one."""
    search_path = map(Path, filter(None, os.getenv(CONFIG_PATH_VARIABLE, "").split(os.pathsep)))
    roots = (SHIPPED_DIRECTORY / "config_files", *search_path, Path("config_files"))
    return {p.name: p for root in roots for p in sorted(root.glob("[!._]*")) if p.is_dir()}


def load_config(text: str) -> Config:
    """Load a config from its name, its directory, its YAML file, or ``model.py:function``."""
    path = Path(text).expanduser()
    is_function = _FUNCTION_REFERENCE.fullmatch(path.name)
    if is_function and path.with_name(path.name.split(":")[0]).exists():
        return Config(directory=path.parent.resolve(), solver=(Stage(python=path.name),))
    if path.suffix.lower() in (".yml", ".yaml") and path.is_file():
        return _read_config(path)
    if path.suffix == ".py" and path.is_file():
        raise InputError(f"Name the function in {text} too, as in {text}:simulate.")
    named = find_named_configs()
    if text in named and not (any(path.glob("config.y*ml")) or any(path.glob("*.xml"))):
        path = named[text]
    if not path.is_dir():
        raise InputError(f"There is no config or directory '{text}'. {suggest_name(text, named)}")
    files = [p for p in path.iterdir() if p.name.lower() in (CONFIG_FILE_NAME, "config.yaml")]
    return _read_config(min(files)) if files else Config(directory=path.resolve())


def _read_config(path: Path) -> Config:
    config = validate_model(Config, read_yaml(path) | {"directory": path.parent.resolve()}, path)
    return _promote_last_fidelity(config) if config.fidelities else config


def _promote_last_fidelity(config: Config) -> Config:
    """Make the last fidelity's solver and resources the config's own, and keep the others'."""
    *coarse_names, last_name = config.fidelities
    last, fidelities = config.fidelities[last_name], {}

    def merge_resources(own: Resources | None) -> Resources:
        return config.resources.model_copy(update=own.model_dump(exclude_unset=True) if own else {})

    for name in coarse_names:
        fidelity, update = config.fidelities[name], dict[str, Any]()
        if last.solver and not fidelity.solver:
            update["solver"] = config.solver
        if last.resources or fidelity.resources:
            update["resources"] = merge_resources(fidelity.resources)
        fidelities[name] = fidelity.model_copy(update=update)
    fidelities[last_name] = last.model_copy(update={"solver": None, "resources": None})
    settings = {
        "solver": last.solver or config.solver,
        "resources": merge_resources(last.resources),
    }
    return config.model_copy(update=settings | {"fidelities": fidelities})
