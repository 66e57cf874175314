"""summary.json, whose large arrays are references to datasets of summary.h5 beside it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fabneso_plus.io.files import read_json, write_json
from fabneso_plus.reporting.tables import to_json_value

SUMMARY_FILE = "summary.json"
SUMMARY_ARRAYS_FILE = "summary.h5"


def write_summary(directory: Path, summary: Mapping[str, Any]) -> None:
    """Write a summary into a task's directory, which holds none yet."""
    import numpy as np

    from fabneso_plus.uq.core.lazy_rows import MAX_ORDINARY_VALUES

    arrays: dict[str, Any] = {}

    def replace_arrays(value: Any, path: str) -> Any:
        if isinstance(value, Mapping):
            return {key: replace_arrays(item, f"{path}/{key}") for key, item in value.items()}
        if (
            isinstance(value, list | tuple)
            and value
            and getattr(value[0], "size", 0) > MAX_ORDINARY_VALUES
        ):
            value = np.array(value)
        if getattr(value, "size", 0) <= MAX_ORDINARY_VALUES:
            return value
        arrays[path] = value
        return {"file": SUMMARY_ARRAYS_FILE, "dataset": path, "shape": value.shape}

    content = to_json_value(replace_arrays(summary, ""))
    if arrays:
        import h5py

        with h5py.File(directory / SUMMARY_ARRAYS_FILE, "w", locking=False) as file:
            file.update(arrays)
    write_json(directory / SUMMARY_FILE, content)


def read_summary(directory: Path) -> dict[str, Any]:
    """Return a task's summary, with each reference replaced by its NumPy array."""

    def load_arrays(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if value.get("file") != SUMMARY_ARRAYS_FILE:
            return {key: load_arrays(item) for key, item in value.items()}
        import h5py

        with h5py.File(directory / SUMMARY_ARRAYS_FILE, "r", locking=False) as file:
            return file[value["dataset"]][()]

    return load_arrays(read_json(directory / SUMMARY_FILE))
