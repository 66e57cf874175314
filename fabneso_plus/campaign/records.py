"""Fitted emulators and algorithm states as versioned HDF5, with nothing pickled.

A record is one of this package's dataclasses, whose fields are arrays, numbers, text, None,
lists, tuples, dictionaries with text as keys, or further records.
"""

import dataclasses
import importlib
import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fabneso_plus.campaign.migrations import migrate_format_1_layout
from fabneso_plus.campaign.record_types import list_record_types
from fabneso_plus.errors import InputError
from fabneso_plus.io.files import replace_atomically

RECORD_FORMAT_VERSION = 2
_PACKAGE_PREFIX = "fabneso_plus."


def save_record(path: Path, value: Any, *, is_transient: bool = False) -> None:
    """Write the arrays of `value` under /arrays, and its structure as JSON in /layout.

    Args:
        is_transient: Whether only this exact code will read the file, as with a checkpoint. Its
            dataclasses then need no entry in `record_types`, and are stored by their Python names.
    """
    encoder = _Encoder(is_transient)
    layout = encoder.encode_value(value)
    with replace_atomically(path) as temporary, h5py.File(temporary, "w", locking=False) as file:
        file.attrs["format_version"] = RECORD_FORMAT_VERSION
        file["layout"] = json.dumps(layout)
        for name, array in encoder.arrays.values():
            file[f"arrays/{name}"] = array


def load_record(path: Path | str) -> Any:
    """Return the value that `save_record` wrote to `path`, in this or an earlier release."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            if (version := file.attrs["format_version"]) > RECORD_FORMAT_VERSION:
                raise InputError(f"{path} has the newer format {version}. Upgrade fabneso_plus.")
            arrays = {name: dataset[...] for name, dataset in file.get("arrays", {}).items()}
            layout = json.loads(file["layout"][()])
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is missing, damaged, or not from fabneso_plus: {error}") from None
    return _decode_layout(migrate_format_1_layout(layout) if version == 1 else layout, arrays)


class _Encoder:
    def __init__(self, is_transient: bool) -> None:
        self.arrays: dict[int, tuple[str, Any]] = {}
        self._is_transient = is_transient
        self._record_types = {entry.class_path: entry for entry in list_record_types()}

    def encode_value(self, value: Any) -> Any:
        match value:
            case np.ndarray():
                name, _ = self.arrays.setdefault(id(value), (str(len(self.arrays)), value))
                return {"array": name}
            case np.generic():
                return value.item()
            case dict():
                return {"mapping": {key: self.encode_value(item) for key, item in value.items()}}
            case tuple():
                return {"tuple": list(map(self.encode_value, value))}
            case list():
                return list(map(self.encode_value, value))
        return self._encode_dataclass(value) if dataclasses.is_dataclass(value) else value

    def _encode_dataclass(self, value: Any) -> dict[str, Any]:
        path = f"{type(value).__module__}.{type(value).__name__}".removeprefix(_PACKAGE_PREFIX)
        names = [field.name for field in dataclasses.fields(value) if field.init]
        fields = {name: self.encode_value(getattr(value, name)) for name in names}
        if self._is_transient:
            return {"class": path, "fields": fields}
        entry = self._record_types.get(path)
        if entry is None or {*entry.field_names.values()} != fields.keys():
            raise TypeError(f"{path} needs an entry in campaign.record_types with fields {names}.")
        stored_fields = {key: fields[name] for key, name in entry.field_names.items()}
        return {"record": entry.tag, "fields": stored_fields}


def _decode_layout(layout: Any, arrays: dict[str, Any]) -> Any:
    match layout:
        case {"array": name}:
            return arrays[name]
        case {"record": tag, "fields": fields}:
            entry = next((entry for entry in list_record_types() if entry.tag == tag), None)
            if entry is None or not fields.keys() <= entry.field_names.keys():
                raise _build_unknown_type_error(tag)
            renamed = {entry.field_names[key]: item for key, item in fields.items()}
            return _decode_layout({"class": entry.class_path, "fields": renamed}, arrays)
        case {"class": path, "fields": fields}:
            return _import_dataclass(path)(**_decode_layout({"mapping": fields}, arrays))
        case {"mapping": mapping}:
            return {key: _decode_layout(item, arrays) for key, item in mapping.items()}
        case {"tuple": items}:
            return tuple(_decode_layout(items, arrays))
        case list():
            return [_decode_layout(item, arrays) for item in layout]
    return layout


def _import_dataclass(path: str) -> Any:
    module, _, name = path.rpartition(".")
    try:
        cls = getattr(importlib.import_module(_PACKAGE_PREFIX + module), name)
    except ImportError, AttributeError:
        raise _build_unknown_type_error(path) from None
    if not dataclasses.is_dataclass(cls) or not cls.__module__.startswith(_PACKAGE_PREFIX):
        raise _build_unknown_type_error(path)
    return cls


def _build_unknown_type_error(name: str) -> InputError:
    return InputError(f"The file holds a record of type '{name}', which this version cannot read.")
