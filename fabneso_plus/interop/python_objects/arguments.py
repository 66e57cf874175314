"""Translate the Python objects in a call of a study task into text and files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from fabneso_plus.config.model import load_config
from fabneso_plus.config.options import PARAMETER_PREFIX, StudyOptions, format_option_value

_QUANTILE_METHODS = ("ppf", "icdf", "inv")


def convert_arguments(
    options: type[StudyOptions], config: Any, keywords: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the keywords of an equivalent call that holds only text, numbers and paths."""
    fields, converted = options.model_fields, dict(keywords)
    if callable(config):
        from fabneso_plus.interop.python_objects.callables import stage_callable

        config = stage_callable(config)
    if config is not None:
        converted["config"] = config
    parameters = converted.get("parameters")
    parameters = converted["parameters"] = (
        dict(parameters) if isinstance(parameters, Mapping) else parameters
    )
    groups = [{key: value for key, value in converted.items() if key not in fields}]
    if isinstance(parameters, dict):
        groups.insert(0, parameters)
    for group in groups:
        group.update({key: _convert_parameter(key, value) for key, value in group.items()})
    converted |= groups[-1]
    if parameters is None:
        del converted["parameters"]
    for key, value in keywords.items():
        is_path = key in fields and Path in (
            fields[key].annotation,
            *get_args(fields[key].annotation),
        )
        if is_path and key != "config" and not isinstance(value, str | Path | None):
            from fabneso_plus.interop.python_objects.tables import stage_table

            converted[key] = stage_table(key, value, _list_varied_names(config, groups))
    return converted


def _convert_parameter(name: str, value: Any) -> Any:
    for method in _QUANTILE_METHODS:
        if hasattr(value, method):
            from fabneso_plus.interop.python_objects.distributions import format_distribution

            return format_distribution(name, getattr(value, method))
    return value.tolist() if getattr(value, "ndim", 0) == 1 else value


def _list_varied_names(config: Any, groups: list[dict[str, Any]]) -> list[str]:
    """Return the parameters with a range: the config's in its order, and then the call's."""
    texts = dict(load_config(str(config)).parameters) if config else {}
    for group in groups:
        texts |= {
            key.removeprefix(PARAMETER_PREFIX): format_option_value(value)
            for key, value in group.items()
        }
    return [
        name
        for name, text in texts.items()
        if ":" in str(text) and not str(text).startswith("expression:")
    ]
