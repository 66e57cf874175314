"""Adding noise to one run's output, at the positions that the config's observations specify."""

from pathlib import Path

import numpy as np

from fabneso_plus.config.observations import ObservationSpec
from fabneso_plus.errors import InputError
from fabneso_plus.reporting.runs.synthetic_observations import SyntheticObservations
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.distributions import Distribution
from fabneso_plus.uq.core.observations import Observations, ObservedOutput
from fabneso_plus.uq.core.random_streams import create_generator
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.workflows.interpolating_simulator import interpolate_output
from fabneso_plus.workflows.observations import compute_relative_std, read_observed_output
from fabneso_plus.workflows.study import Study


def synthesize_observations(
    study: Study, name: str, spec: ObservationSpec, runs: Runs
) -> SyntheticObservations:
    """Return noisy observations of the output `name` of the first run in `runs`."""
    output = np.atleast_1d(runs.outputs[name][0])
    grid = study.coordinates.get(name, runs.outputs.get(str(spec.coordinate), [None])[0])
    layout = _read_layout(name, spec, study.config.directory, output, grid)
    if layout.coordinates is None:
        Observations((layout,)).select_values(runs.outputs)  # Raises if the sizes differ.
        truth, coordinates = output.ravel(), None
    elif grid is None:
        raise layout.build_error(f"add coordinate: to outputs.{name} in config.yml.")
    else:
        truth = interpolate_output(layout, grid, output)
        coordinates = layout.coordinates[:: layout.column_count]
    generator, std = create_generator(study.seed, "noise", name), layout.noise_std
    if (relative_std := compute_relative_std(spec.noise_std, truth)) is not None:
        std = relative_std
    if isinstance(std, Distribution):
        std = std.compute_quantiles(generator.random(1))
    noise = generator.standard_normal(layout.size)
    if layout.correlation is not None:
        noise = layout.correlation_factor @ noise
    values = np.full(len(truth), np.nan)
    values[layout.is_present] = truth[layout.is_present] + noise * layout.select_present(std)
    arrays = np.broadcast_arrays(truth, values, np.ravel(std))
    matrices = (array.reshape(-1, layout.column_count) for array in arrays)
    return SyntheticObservations(name, spec, coordinates, *matrices)


def _read_layout(
    name: str, spec: ObservationSpec, directory: Path, output: FloatArray, grid: FloatArray | None
) -> ObservedOutput:
    """Return the config's own data if it has any, or else ones, for positions, gaps and noise."""
    if spec.value is not None or (spec.file and (directory / spec.file).exists()):
        return read_observed_output(name, spec, directory)
    positions = spec.coordinate
    if isinstance(positions, str):
        if grid is None:
            raise InputError(f"Add coordinate: to outputs.{name} in config.yml, to observe along.")
        positions = grid.tolist()
    row_count = len(output) if positions is None else np.size(positions)
    update = {"file": None, "column": None, "interval": None, "coordinate": positions}
    update["value"] = np.ones((row_count, output[0].size)).tolist()
    return read_observed_output(name, spec.model_copy(update=update), directory)
