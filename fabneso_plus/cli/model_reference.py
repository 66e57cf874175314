"""Markdown reference pages for config.yml and the Python results, from their declarations."""

import inspect
import re
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from fabneso_plus.config.model import Config
from fabneso_plus.reporting.campaign_view import CampaignView, open_campaign
from fabneso_plus.reporting.result import Result

_INTERNAL_MEMBERS = ("matches_request", "mark_repeated")


def render_config_keys() -> str:
    """Return a table for each section. A section that appears twice is listed once."""
    sections, pending, seen = (
        [],
        list[tuple[str, type[BaseModel]]]([("", Config)]),
        set[type]([Config]),
    )
    for path, model in pending:
        summary = (inspect.getdoc(model) or "").partition("Attributes:")[0]
        docstrings = (inspect.cleandoc(base.__doc__ or "") for base in reversed(model.__mro__))
        descriptions = dict(pair for text in docstrings for pair in _parse_attributes(text))
        rows = ["| Key | Default | Meaning |", "|---|---|---|"]
        for name, field in model.model_fields.items():
            if (model, name) == (Config, "directory"):
                continue
            text = field.description or descriptions.get(name, "")
            rows.append(f"| `{name}` | {_format_default(field)} | {text.replace('|', '/')} |")
            for nested in _find_models(field.annotation):
                if nested not in seen:
                    seen.add(nested)
                    pending.append((f"{path}.{name}".lstrip("."), nested))
        introduction = summary.strip() if model.__doc__ else ""
        sections.append(
            "\n\n".join(filter(None, [f"## {path or 'Top level'}", introduction, "\n".join(rows)]))
        )
    return "\n\n".join(sections) + "\n"


def render_python_objects() -> str:
    lines = ["## open_campaign", "", inspect.getdoc(open_campaign) or ""]
    for cls in (Result, CampaignView):
        summary = (inspect.getdoc(cls) or "").partition("\n\n")[0]
        lines += ["", f"## {cls.__name__}", "", summary, "", "| Member | Meaning |", "|---|---|"]
        for name, member in vars(cls).items():
            if (
                member
                and not name.startswith(("_", *_INTERNAL_MEMBERS))
                and (text := member.__doc__)
            ):
                suffix = "()" * inspect.isfunction(member)
                lines.append(f"| `{name}{suffix}` | {text.strip().splitlines()[0]} |")
    return "\n".join(lines) + "\n"


def _parse_attributes(text: str) -> Iterator[tuple[str, str]]:
    for names, description in re.findall(r"(?m)^    ([\w, ]+): (.*(?:\n {8}.*)*)", text):
        for name in names.split(", "):
            yield name, " ".join(description.split())


def _find_models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _find_models(argument)


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.default
    return (
        f"`{str(default).lower() if isinstance(default, bool) else default}`"
        if isinstance(default, str | int | float)
        else ""
    )
