"""ParticleDA.jl's HDF5 layout: a group for each quantity, with a dataset for each time index."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5s, h5t
from numpy.typing import NDArray

from fabneso_plus.errors import InputError
from fabneso_plus.io.files import replace_atomically

FORMAT_VERSION = 1
_DESCRIPTIONS = {
    "observations": "Observations",
    "state": "Model state",
    "state_avg": "Model state",
    "state_var": "Model state",
    "weights": "Particle weights",
}


def write_particleda_file(
    path: Path, series: Mapping[str, NDArray[Any]], extras: Mapping[str, Any]
) -> None:
    """Write `series` of shape (steps, values), from step 0 (observations: 1), and `extras`."""
    with replace_atomically(path) as temporary, h5py.File(temporary, "w", locking=False) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        for name, rows in series.items():
            _write_series(file.create_group(name), name, np.ascontiguousarray(rows, dtype=float))
        for name, values in extras.items():
            file[name] = values


def _write_series(group: h5py.Group, name: str, rows: NDArray[Any]) -> None:
    """Use h5py's low-level API, which is four times as fast for many small datasets."""
    space, scalar = h5s.create_simple(rows.shape[1:]), h5s.create(h5s.SCALAR)
    description = np.array(_DESCRIPTIONS[name], dtype=h5py.string_dtype())
    text = h5t.py_create(description.dtype, logical=True)
    for step, row in enumerate(rows, 1 if name == "observations" else 0):
        dataset = h5d.create(group.id, b"t%04d" % step, h5t.IEEE_F64LE, space)
        dataset.write(h5s.ALL, h5s.ALL, row, h5t.NATIVE_DOUBLE)
        h5a.create(dataset, b"Description", text, scalar).write(description)
        h5a.create(dataset, b"Time index", h5t.STD_I64LE, scalar).write(np.array(step))


def read_particleda_series(path: Path, name: str) -> NDArray[Any] | None:
    """Return the group `name` as (steps, values), or None if it is absent or holds subgroups."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            group = file.get(name)
            if not isinstance(group, h5py.Group):
                return None
            by_time = {int(key[1:]): group[key] for key in group if re.fullmatch(r"t\d+", key)}
            if not by_time or any(isinstance(node, h5py.Group) for node in by_time.values()):
                return None
            times = range(min(by_time), min(by_time) + len(by_time))
            for missing in sorted(set(times) - set(by_time))[:1]:
                raise InputError(
                    f"{path} has no /{name}/t{missing:04d}. Write NaN for a time without data."
                )
            return np.array([np.ravel(by_time[time][()]) for time in times], dtype=float)
    except InputError:
        raise
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path}: /{name} must hold vectors of equal length: {error}.") from None
