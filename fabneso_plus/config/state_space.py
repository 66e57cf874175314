"""The `state_space:` section of a config.yml.

An `ArraySource` is a number, a list, a list of lists or a file name. Field names are config keys.
"""

from pathlib import Path
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from fabneso_plus.config.written_section import WrittenSection
from fabneso_plus.io.yaml_config import Section

ArraySource = Any


def _list_exclusive_keys(section: Section, *keys: str) -> list[str]:
    present = [key for key in keys if getattr(section, key) is not None]
    if len(present) > 1:
        raise ValueError(f"set one of {' and '.join(present)}, not both")
    return present


class MaternConfig(Section):
    """A part of `state_space`.

    Attributes:
        std, length, smoothness: The standard deviation, correlation length and Matern order.
    """

    std: ArraySource
    length: float = Field(gt=0)
    smoothness: float = Field(ge=0.25, le=30)


class NoiseConfig(Section):
    """A zero-mean Gaussian, whose covariance is zero by default.

    Attributes:
        std, covariance, matern: One of: standard deviations, a matrix, or a Matern field.
    """

    std: ArraySource = None
    covariance: ArraySource = None
    matern: MaternConfig | None = None

    @model_validator(mode="after")
    def _validate_exclusive_keys(self) -> NoiseConfig:
        _list_exclusive_keys(self, "std", "covariance", "matern")
        return self


class InitialStateConfig(NoiseConfig):
    """The distribution of the first state.

    Attributes:
        mean: Its mean, as values or a file.
    """

    mean: ArraySource = "0"


class SensorConfig(Section):
    """A part of `state_space`.

    Attributes:
        indices, matrix, points: One of: the observed values, a linear map, or locations.
        field: The field that is observed at `points`.
    """

    indices: ArraySource = None
    matrix: ArraySource = None
    points: ArraySource = None
    field: str | None = None

    @model_validator(mode="after")
    def _validate_exclusive_keys(self) -> SensorConfig:
        if _list_exclusive_keys(self, "indices", "matrix", "points") != ["points"] and self.field:
            raise ValueError("field requires points")
        return self


class StateFilesConfig(Section):
    """A part of `state_space`.

    Attributes:
        input, output: The files of the state before and after a step.
        dataset: Its path in an HDF5 file.
    """

    input: str
    output: str
    dataset: str = "state"

    @model_validator(mode="after")
    def _validate_paths(self) -> StateFilesConfig:
        for path in (Path(self.input), Path(self.output)):
            if path.is_absolute() or ".." in path.parts:
                raise ValueError(f"the file {path} must be inside the run directory")
        return self


class TwinConfig(Section):
    """The truth of a simulated experiment. By default its initial state is drawn.

    Attributes:
        steps, seed: The length and the seed of the simulated truth.
        initial, parameters: Its first state and its parameters, where they differ from the model's.
    """

    steps: PositiveInt = 100
    seed: NonNegativeInt = 0
    initial: ArraySource = None
    parameters: dict[str, str] = Field(default_factory=dict)


class StateSpaceConfig(WrittenSection):
    """A part of `state_space`.

    Attributes:
        initial, state_noise: The distribution of the first state, and of the noise added at each
            step.
        observe: The sensors.
        dimension, fields: The number of state values, and the names of the fields that they form.
        coordinates, period: Where the values lie, and the period of each axis.
        files: How an executable reads and writes a state.
        background: The covariance that 3D-Var assumes.
        twin: A simulated truth, to observe instead of data.
    """

    initial: InitialStateConfig
    state_noise: NoiseConfig = NoiseConfig()
    observe: SensorConfig = SensorConfig()
    dimension: PositiveInt | None = None
    fields: tuple[str, ...] = ()
    coordinates: ArraySource = None
    period: ArraySource = None
    files: StateFilesConfig | None = None
    background: NoiseConfig | None = None
    twin: TwinConfig | None = None
