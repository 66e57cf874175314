"""Read YAML files that users write, and validate them into typed models."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pydantic
import yaml

from fabneso_plus.errors import InputError, suggest_name

MAX_FILE_BYTES = 2_000_000
# Aliases can expand exponentially, so the limits apply to the expanded document.
MAX_VALUE_COUNT = 500_000
MAX_DEPTH = 40


class Section(pydantic.BaseModel):
    """A group of settings. Keys are case-insensitive, and an unknown key is an error."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        settings: dict[str, Any] = {}
        for key, value in data.items():
            if (name := str(key).lower()) not in cls.model_fields:
                hint = suggest_name(name, cls.model_fields)
                raise ValueError(f"'{key}' is not a setting. {hint}")
            if value is not None and settings.setdefault(name, value) is not value:
                raise ValueError(f"'{key}' is given twice, in two letter cases. Keep one")
        return settings


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a mapping whose scalars stay strings, since YAML 1.1 would read 5:20 as 320."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES // 10**6} MB, the limit for settings.")
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace("\xa0", " ")
    try:
        root = yaml.compose(text.expandtabs(4), yaml.BaseLoader)
        document = _convert_node(root, path, itertools.count(1), 0) if root else {}
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", "it is not UTF-8 text, or is nested too deeply")
        hint = " Indent with spaces, not tabs." if "\n\t" in text else ""
        raise InputError(f"{location} is not valid YAML: {problem}.{hint}") from None
    if not isinstance(document, dict | None):
        raise InputError(f"{path} must hold settings written as 'name: value'.")
    return document or {}


def _convert_node(node: yaml.Node, path: Path, counter: Iterator[int], depth: int) -> Any:
    if next(counter) > MAX_VALUE_COUNT or depth > MAX_DEPTH:
        raise InputError(
            f"{path} expands past the limit of {MAX_VALUE_COUNT:,} values or {MAX_DEPTH} levels. "
            "Check its aliases (*name)."
        )
    if isinstance(node, yaml.SequenceNode):
        return [_convert_node(item, path, counter, depth + 1) for item in node.value]
    if isinstance(node, yaml.ScalarNode):
        return None if not node.style and node.value.lower() in ("", "~", "null") else node.value
    inherited: dict[str, Any] = {}
    explicit: dict[str, Any] = {}
    for key, child in node.value:
        location = f"{path}, line {key.start_mark.line + 1}"
        if not isinstance(key.value, str):
            raise InputError(f"{location}: put quotes around a value that starts with {{{{.")
        value = _convert_node(child, path, counter, depth + 1)
        if key.value == "<<" and isinstance(value, dict):
            inherited |= value
        elif explicit.setdefault(key.value, value) != value:
            raise InputError(f"{location}: '{key.value}' is given twice. Keep one.")
    return inherited | explicit


def validate_model[Model: pydantic.BaseModel](
    model: type[Model], data: Any, source: object
) -> Model:
    """Build a model, or raise an `InputError` that names the source, the key and its value."""
    try:
        return model.model_validate(data)
    except pydantic.ValidationError as error:
        # Among the branches of a union, the deepest error is that of the intended branch.
        detail = max(error.errors(), key=lambda item: (len(item["loc"]), "value" in item["type"]))
        raise InputError(f"{source}: {_format_error(detail)}") from None


def _format_error(error: Mapping[str, Any]) -> str:
    union_tags = ("str", "int", "float", "bool")
    key = ".".join(str(p) for p in error["loc"] if "[" not in str(p) and p not in union_tags)
    if error["type"] == "missing":
        return f"'{key}' is needed."
    if error["input"] is None:
        return f"'{key}' has no value. Give it one, or remove it."
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if "instance of" in message:
        message = "it should hold settings written as 'name: value'"
    value = "" if isinstance(error["input"], Mapping) else f"={error['input']}"
    return f"{key}{value}: {message.rstrip('.')}.".removeprefix(": ").replace("?.", "?")
