"""A posterior as a table, and as the netCDF groups that ArviZ reads."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xarray as xr

from fabneso_plus import __version__
from fabneso_plus.io.files import replace_atomically
from fabneso_plus.reporting.tables import write_csv
from fabneso_plus.uq.calibration.posterior import Posterior
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.observations import Observations
from fabneso_plus.uq.core.parameter_space import ParameterSpace


def write_posterior(
    output_directory: Path,
    method: str,
    posterior: Posterior,
    observations: Observations,
    space: ParameterSpace,
) -> None:
    """Write posterior.csv and posterior.nc."""
    points = posterior.stack_samples(space.names)
    columns = posterior.samples | space.decode_columns(points)
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    write_csv(output_directory / "posterior.csv", list(columns), rows)
    for field in space.fields:
        columns[field.name] = np.column_stack([columns.pop(n) for n in space.names[field.columns]])
    samples = _build_draw_dataset(columns).assign_attrs(
        inference_library="fabneso_plus",
        inference_library_version=__version__,
        method=method,
        log_evidence=posterior.log_evidence,
        converged=int(posterior.converged),
    )
    observed_data = xr.Dataset(
        {k: (f"{k}_dim_0", observations.values[rows]) for k, rows in observations.slices.items()}
    )
    groups = {
        "posterior": samples,
        "predictions": _build_draw_dataset(posterior.predictions),
        "posterior_predictive": _build_draw_dataset(posterior.measurements),
        "observed_data": observed_data,
    }
    # Serialising in memory avoids HDF5's file locks, which some cluster file systems lack.
    with replace_atomically(output_directory / "posterior.nc") as path:
        path.write_bytes(xr.DataTree.from_dict(groups).to_netcdf(engine="h5netcdf"))


def _build_draw_dataset(arrays: Mapping[str, FloatArray]) -> xr.Dataset:
    """The draws are shuffled, so they form one chain: several would pass any test of mixing."""
    coordinates = {"chain": np.arange(1), "draw": np.arange(len(next(iter(arrays.values()))))}
    variables = {}
    for name, values in arrays.items():
        dimensions = ("chain", "draw", f"{name}_dim_0")[: values.ndim + 1]
        variables[f"{name}_" if name in coordinates else name] = dimensions, values[None]
    return xr.Dataset(variables, coordinates)
