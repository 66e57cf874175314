"""The settings of a Nektar++ session that are not ``<P>`` parameters.

These are each SOLVERINFO property, the time-integration scheme, and the expansions' NUMMODES.
"""

import html
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fabneso_plus.errors import InputError
from fabneso_plus.solver.nektar.session import find_block

MODES = "NUMMODES"
SCHEME_NAMES = {
    b"METHOD": "TimeIntegrationMethod",
    b"VARIANT": "TimeIntegrationVariant",
    b"ORDER": "TimeIntegrationOrder",
    b"FREEPARAMETERS": "TimeIntegrationFreeParameters",
}
_COMMENT = rb"<!--.*?(?:-->|\Z)"
_ELEMENT = re.compile(_COMMENT + rb"|<(?P<tag>[IE])\s(?P<attributes>[^>]*)>", re.DOTALL)
_SCHEME_ENTRY = re.compile(
    _COMMENT + rb"|<(?P<tag>METHOD|VARIANT|ORDER|FREEPARAMETERS)>\s*(?P<value>[^<]*?)\s*</",
    re.DOTALL,
)
# Nektar++ crashes on these, so an empty value removes its element.
_EMPTY_ENTRY = re.compile(rb"<(VARIANT|FREEPARAMETERS)>\s*</\1>")
_ATTRIBUTE = re.compile(rb"""(?P<name>\w+)\s*=\s*(["'])(?P<value>.*?)\2""", re.DOTALL)


class Setting(NamedTuple):
    """`start` and `end` are the offsets of the value in the session."""

    name: str
    value: str
    start: int
    end: int


def find_settings(content: bytes) -> list[Setting]:
    """Return the uncommented settings of a session, in the order of the file."""
    settings = []
    for attributes in _iterate_attributes(content, b"SOLVERINFO"):
        if {b"PROPERTY", b"VALUE"} <= attributes.keys():
            name = attributes[b"PROPERTY"]["value"].decode(errors="replace")
            settings.append(_build_setting(name, attributes[b"VALUE"]))
    for attributes in _iterate_attributes(content, b"EXPANSIONS"):
        # A list, with a count for each direction, goes with lists of quadrature points.
        if (match := attributes.get(MODES.encode())) and b"," not in match["value"]:
            settings.append(_build_setting(MODES, match))
    span = find_block(content, b"TIMEINTEGRATIONSCHEME") or (0, 0)
    entries = (match for match in _SCHEME_ENTRY.finditer(content, *span) if match["tag"])
    settings += [_build_setting(SCHEME_NAMES[match["tag"]], match) for match in entries]
    return sorted(settings, key=lambda setting: setting.start)


def replace_settings(content: bytes, values: Mapping[str, Any]) -> bytes:
    """Return `content` with the `values` of its settings.

    The first expansion takes the value of NUMMODES, and the others keep their difference from it.
    """
    settings = find_settings(content)
    modes = [item.value for item in settings if item.name == MODES]
    chunks, offset = [], 0
    for setting in (item for item in settings if item.name in values):
        value = values[setting.name]
        if setting.name in (MODES, SCHEME_NAMES[b"ORDER"]) and not isinstance(value, int):
            raise InputError(f"{setting.name}={value} must be an integer. Vary it as choice:A:B.")
        if setting.name == MODES and all(map(str.isdecimal, modes)):
            value += int(setting.value) - int(modes[0])
        chunks += [content[offset : setting.start], html.escape(str(value)).encode()]
        offset = setting.end
    return _EMPTY_ENTRY.sub(b"", b"".join([*chunks, content[offset:]]))


def _iterate_attributes(content: bytes, block: bytes) -> Iterator[dict[bytes, re.Match[bytes]]]:
    for element in _ELEMENT.finditer(content, *find_block(content, block) or (0, 0)):
        if element["tag"]:
            matches = _ATTRIBUTE.finditer(content, *element.span("attributes"))
            yield {match["name"]: match for match in matches}


def _build_setting(name: str, match: re.Match[bytes]) -> Setting:
    return Setting(name, match["value"].decode(errors="replace"), *match.span("value"))
