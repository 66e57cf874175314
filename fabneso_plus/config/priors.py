"""The settings of a random-field parameter."""

import json
from typing import Any

from fabneso_plus.config.state_space import ArraySource, MaternConfig
from fabneso_plus.errors import InputError
from fabneso_plus.io.yaml_config import Section, validate_model


class RandomFieldConfig(Section):
    """A Gaussian field. Its keys mean what they do under `state_space`."""

    coordinates: ArraySource
    matern: MaternConfig
    mean: ArraySource = "0"


class _FieldParameter(Section):
    random_field: RandomFieldConfig


def format_parameter(value: Any) -> Any:
    """Return a parameter of config.yml as text. That of a random field is JSON."""
    if isinstance(value, dict) and "random_field" in value:
        return json.dumps(value)
    if isinstance(value, list | dict):
        raise ValueError("write one value, such as 0.5, the range 0:2, or normal:1:0.1")
    return value


def is_random_field(text: str) -> bool:
    return text.startswith("{") and "random_field" in text


def parse_random_field(name: str, text: str) -> RandomFieldConfig:
    """Parse JSON, or a mapping in YAML's flow style."""
    import yaml

    try:
        settings = yaml.load(text, Loader=yaml.BaseLoader)
    except yaml.YAMLError:
        raise InputError(f"Parameter {name}={text} is not a valid YAML mapping.") from None
    return validate_model(_FieldParameter, settings, f"Parameter {name}").random_field
