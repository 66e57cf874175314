"""The model of the `observations:` section of config.yml."""

import re
from typing import Annotated, Any, Protocol, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from fabneso_plus.config.written_section import WrittenSection
from fabneso_plus.errors import InputError

Numbers = float | str | list[Any]
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
# A percentage of each observed value, with an optional absolute term: "5%" or "5% + 0.1".
RELATIVE_STD = re.compile(r"\s*([-+]?[\d.][\d.eE+-]*)\s*%\s*(?:\+\s*(\S+)\s*)?")
_FILE_KEYS = ("column", "where", "sheet")
_FILTER_KEYS = ("truth", "start_time", "time_step")
_CALIBRATION_KEYS = (
    "value",
    "interval",
    "coordinate",
    "noise_correlation_length",
    "noise_covariance",
    "discrepancy_std",
)
RowLabels = Annotated[
    tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...], OneOrMore, Field(min_length=1)
]


class ObservationSpec(WrittenSection):
    """One output's entry. With `file`, `coordinate` and each std may name one of its columns.

    Attributes:
        file, column: A table, and the column or columns that hold the values.
        value: The values themselves, instead of a file.
        interval: Lower and upper bounds, instead of values.
        coordinate: Where the values were measured.
        noise_std, discrepancy_std: The standard deviations of the measurement and of the model's
            error.
        noise_correlation_length, noise_covariance: Correlated noise: a length, or a file with the
            matrix.
        where: Selects the rows that have, in each named column, one of the listed values.
        sheet: The worksheet of a workbook; by default the first.
        missing: Sentinel values that mark a missing observation.
        truth: For a filter, the file of true states.
        start_time, time_step: For a filter, the time or date of the initial state and the length
            of one step, which map a `time` column to steps.
    """

    file: str | None = None
    column: str | list[str] | None = None
    value: Numbers | None = None
    interval: tuple[Numbers, Numbers] | None = None
    coordinate: Numbers | None = None
    noise_std: Numbers | None = None
    noise_correlation_length: PositiveFloat | None = None
    noise_covariance: str | None = None
    discrepancy_std: Numbers = 0.0
    where: dict[str, RowLabels] = Field(default_factory=dict)
    sheet: str | None = None
    missing: Annotated[tuple[float, ...], OneOrMore] = ()
    truth: str | None = None
    start_time: str | None = Field(default=None, coerce_numbers_to_str=True)
    time_step: str | None = Field(default=None, coerce_numbers_to_str=True)

    @model_validator(mode="after")
    def _validate_exclusive_keys(self) -> Self:
        if sum(field is not None for field in (self.file, self.value, self.interval)) > 1:
            raise ValueError("give just one of file, value and interval")
        if self.noise_covariance and (self.noise_std is not None or self.noise_correlation_length):
            raise ValueError("noise_covariance replaces noise_std and noise_correlation_length")
        return self

    @property
    def column_names(self) -> tuple[str, ...]:
        return (self.column,) if isinstance(self.column, str) else tuple(self.column or ())

    def validate_keys(self, name: str, *, has_state_space: bool) -> None:
        """Raise `ValueError` if the entry `name` has a key that its kind of config does not use."""
        prefix, keys = f"observations.{name}", self.model_dump(exclude_defaults=True)
        for key in _CALIBRATION_KEYS if has_state_space else _FILTER_KEYS:
            if key in keys:
                kind = "without" if has_state_space else "with"
                raise ValueError(f"{prefix}.{key} applies only to a config {kind} a state_space")
        # A filter's file may be given on the command line instead.
        for key in _FILE_KEYS:
            if key in keys and not (self.file or has_state_space):
                raise ValueError(f"{prefix}: {key} needs a file")
        if has_state_space and RELATIVE_STD.fullmatch(str(self.noise_std)):
            raise ValueError(
                f"{prefix}.noise_std={self.noise_std}: a filter's noise is constant in time. "
                "Set an absolute value, or one for each sensor"
            )


class HasObservations(Protocol):
    @property
    def observations(self) -> dict[str, ObservationSpec]: ...


def read_observation_specs(config: HasObservations) -> dict[str, ObservationSpec]:
    """Return each output's entry, whether or not its data file exists yet."""
    if not config.observations:
        raise InputError(
            "config.yml has no observations. Add a section such as "
            "'observations: {y: {file: data.csv, noise_std: 0.1}}'."
        )
    return config.observations
