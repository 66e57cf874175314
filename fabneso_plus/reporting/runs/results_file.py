"""results.h5: a campaign's parameters and outputs as netCDF, appended to if it is large."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.campaign.array_store import StoredArray
from fabneso_plus.campaign.directory import FORMAT_VERSION
from fabneso_plus.io.files import compute_digest, replace_atomically
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.lazy_rows import LazyRows

# The root attribute that identifies the datasets and coordinates. It is absent during an update.
_LAYOUT_ATTRIBUTE = "layout_digest"
# A large dataset's attribute that identifies its rows.
_ROWS_ATTRIBUTE = "rows_digest"
_MAX_CHUNK_VALUES = 1 << 24


def write_results_file(
    path: Path, arrays: Mapping[str, Any], coordinates: Mapping[str, FloatArray]
) -> None:
    """Write arrays of shape (runs, ...) with h5py, since importing xarray would slow every task.

    With `LazyRows` among them, a file of the same layout gains only the rows that it lacks. If
    that is interrupted, the next call writes the file again from the journal.
    """
    import h5py

    is_large = any(isinstance(array, LazyRows) for array in arrays.values())
    if is_large:
        shapes = [(key, array.shape[1:], _get_dtype(array)) for key, array in arrays.items()]
        layout = compute_digest(shapes, {k: _digest_row(v) for k, v in coordinates.items()})
        # A hard link would let an update change another copy of the campaign.
        with suppress(OSError, KeyError, RuntimeError):
            if path.stat().st_nlink == 1:
                with h5py.File(path, "r+", locking=False) as file:
                    if file.attrs[_LAYOUT_ATTRIBUTE] == layout:
                        del file.attrs[_LAYOUT_ATTRIBUTE]
                        file.flush()
                        _write_rows(file, arrays, layout)
                        return
    with replace_atomically(path) as temporary, h5py.File(temporary, "w", locking=False) as file:
        _create_datasets(file, arrays, coordinates, is_large)
        _write_rows(file, arrays, layout if is_large else None)


def _get_dtype(array: Any) -> Any:
    return np.dtype(float) if isinstance(array, LazyRows) else array.dtype


def _create_datasets(
    file: Any, arrays: Mapping[str, Any], coordinates: Mapping[str, FloatArray], is_resizable: bool
) -> None:
    import h5py

    file.attrs["format_version"] = FORMAT_VERSION
    file.create_group("parameters")
    file.create_group("outputs")
    for key, array in arrays.items():
        name, dtype, options = key.split("/", 1)[-1], _get_dtype(array), {}
        if is_resizable:
            is_one_chunk = isinstance(array, LazyRows) and array.size <= _MAX_CHUNK_VALUES * len(
                array
            )
            chunks = (1, *array.shape[1:]) if is_one_chunk else True
            options = {"maxshape": (None, *array.shape[1:]), "chunks": chunks}
        dtype = h5py.string_dtype() if dtype.kind == "O" else dtype
        dataset = file.create_dataset(key, array.shape, dtype, **options)
        if key == "run":
            dataset.make_scale("run")
            continue
        dataset.dims[0].attach_scale(file["run"])
        for axis, length in enumerate(array.shape[1:], start=1):
            ticks = coordinates.get(name) if axis == 1 else None
            label = f"{name}_{'index' if ticks is None else 'coordinate'}_{axis}"
            label = label.removesuffix("_1")
            file[label] = np.arange(length) if ticks is None else ticks
            file[label].make_scale(label)
            dataset.dims[axis].attach_scale(file[label])


def _write_rows(file: Any, arrays: Mapping[str, Any], layout: str | None) -> None:
    for key, array in arrays.items():
        dataset, existing_count = file[key], len(file[key])
        if layout:
            dataset.resize(len(array), axis=0)
        if not isinstance(array, LazyRows):
            dataset[...] = array
            continue
        digests = list(map(_digest_row, array.rows))
        is_prefix = dataset.attrs.get(_ROWS_ATTRIBUTE) == compute_digest(digests[:existing_count])
        for index in range(existing_count if is_prefix else 0, len(array)):
            dataset[index] = array[index]
        dataset.attrs[_ROWS_ATTRIBUTE] = compute_digest(digests)
    if layout:
        file.flush()
        file.attrs[_LAYOUT_ATTRIBUTE] = layout


def _digest_row(row: Any) -> str | None:
    if row is None or isinstance(row, StoredArray):
        return None if row is None else row.digest
    return hashlib.sha256(np.ascontiguousarray(row).data).hexdigest()
