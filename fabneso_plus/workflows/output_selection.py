"""Which outputs a task analyses: those of `outputs=`, or those that are observed."""

from collections.abc import Sequence

from fabneso_plus.config.model import Config
from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.runner.output_assembly import OutputSelection


def check_output_names(names: Sequence[str] | None, available: Sequence[str]) -> None:
    for name in names or ():
        if name not in available:
            raise InputError(f"The solver has no output '{name}'. {suggest_name(name, available)}")


def select_observations(config: Config, names: Sequence[str] | None) -> Config:
    """Return `config` with only the observations of the outputs `names`, if there are any."""
    selected = {name: spec for name, spec in config.observations.items() if name in (names or ())}
    return config.model_copy(update={"observations": selected}) if selected else config


def select_analysed_outputs(
    config: Config, names: Sequence[str] | None, *, needs_upstream: bool
) -> OutputSelection:
    """With `needs_upstream`, a chain's intermediate outputs are kept for a linked emulator."""
    upstream = _list_upstream_outputs(config) if needs_upstream else ()
    return OutputSelection(names, upstream, is_lazy=True)


def select_observed_outputs(config: Config, requested: Sequence[str] | None) -> OutputSelection:
    """Select the outputs to compare with the observations; `requested` is `outputs=`."""
    specs = config.observations
    for name in requested or ():
        if name not in specs:
            raise InputError(f"outputs={name} has no observations. {suggest_name(name, specs)}")
    # An output that is named like the observations' coordinate column can serve as a coordinate.
    columns = [spec.coordinate for spec in specs.values() if isinstance(spec.coordinate, str)]
    return OutputSelection(
        names=tuple(specs),
        optional_names=(*columns, *_list_upstream_outputs(config)),
        native_names=[name for name, spec in specs.items() if spec.coordinate is not None],
        indexed_names=[name for name, spec in specs.items() if spec.coordinate is None],
    )


def _list_upstream_outputs(config: Config) -> list[str]:
    return [name for stage in config.stages[:-1] for name in stage.outputs]
