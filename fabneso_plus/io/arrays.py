"""Single arrays in files. For writing, the suffix selects NumPy, HDF5 or else text."""

from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from fabneso_plus.errors import InputError
from fabneso_plus.io.formats.array_files import is_array_file, open_array_file
from fabneso_plus.io.formats.text import read_head
from fabneso_plus.io.tables import read_table

HDF5_SUFFIXES = (".h5", ".hdf5")


def read_array(path: Path, dataset: str = "state") -> NDArray:
    """Return a float array of the stored shape; a text file gives shape (rows, columns)."""
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    head = read_head(path)
    if not (is_array_file(head) or path.suffix in (".npy", *HDF5_SUFFIXES)):
        return read_table(path).values
    try:
        with open_array_file(path, head) as file:
            is_only_array = path.suffix not in HDF5_SUFFIXES and len(file.list_names()) == 1
            return file.read_array(None if is_only_array else dataset).astype(float)
    except InputError:
        raise
    except (OSError, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} holds no numeric array: {error}.") from None


def write_array(path: Path, values: NDArray, dataset: str) -> None:
    """Write `values` of shape (size,); a text file has one value per line."""
    if path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix in HDF5_SUFFIXES:
        with h5py.File(path, "w", locking=False) as file:
            file[dataset] = values
    else:
        path.write_text("".join(f"{value!r}\n" for value in values.tolist()))
