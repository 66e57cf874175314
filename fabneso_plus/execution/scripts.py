"""Renders the shell script templates, quoting every substituted value."""

import re
import shlex
from functools import cache
from typing import Any

import jinja2

from fabneso_plus.io.durations import format_duration
from fabneso_plus.io.files import SHIPPED_DIRECTORY


class ShellCode(str):
    """Text that is substituted without quoting."""


def render_script(template: str, **variables: Any) -> str:
    """Render templates/<template>.sh.j2. ``{{ value }}`` is one shell word unless filtered."""
    return _create_jinja_environment().get_template(f"{template}.sh.j2").render(variables)


def quote_path(path: str) -> ShellCode:
    """Quote a remote path, so that the shell expands only ``~`` and variables such as $SCRATCH."""
    parts = re.split(r"\$\{?([A-Z_][A-Z0-9_]*)\}?", re.sub(r"^~(?=/|$)", "$HOME", path))
    words = (
        f'"${{{part}:?}}"' if i % 2 else part and shlex.quote(part) for i, part in enumerate(parts)
    )
    return ShellCode("".join(words))


@cache
def _create_jinja_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(SHIPPED_DIRECTORY / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: value if isinstance(value, ShellCode) else shlex.quote(str(value)),
    )
    environment.filters |= {"shell": ShellCode, "path": quote_path, "duration": format_duration}
    return environment
