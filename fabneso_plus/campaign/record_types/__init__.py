"""The stored name of every dataclass that a campaign keeps from one release to the next.

Tags and keys are part of the file format, and never change. When a class moves or a field is
renamed, change only `class_path` or the field's name in its entry.
"""

import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True)
class RecordType:
    """How one dataclass is stored.

    Attributes:
        tag: The type's name in a file.
        class_path: Its module and class, relative to this package. It is imported on first use.
        field_names: The Python field of each stored key.
        format_1_name: The type's name in files of record format 1, if it existed then.
    """

    tag: str
    class_path: str
    field_names: Mapping[str, str]
    format_1_name: str | None = None


@cache
def list_record_types() -> tuple[RecordType, ...]:
    """Return the `RECORD_TYPES` of every module of this package."""
    names = [f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__)]
    return tuple(entry for name in names for entry in importlib.import_module(name).RECORD_TYPES)
