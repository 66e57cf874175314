"""Read and edit the parameters of a Nektar++ or NESO session.

Sessions are handled as bytes and never parsed as XML: some real ones are not well-formed, and
everything but the edited values must reach the solver unchanged.
"""

import gzip
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from fabneso_plus.errors import InputError
from fabneso_plus.io.expressions import evaluate_expression, find_names

SESSION_SUFFIXES = (".xml", ".xml.gz")
# The blocks that hold parameters. NESO evaluates PARTICLES after CONDITIONS, in the same scope.
CONDITIONS, PARTICLES = b"CONDITIONS", b"PARTICLES"

_MARKUP = re.compile(
    rb"""<!--.*?(?:-->|\Z)
       | <!\[CDATA\[(?P<data>.*?)\]\]>
       | <[!?][^>]*>
       | <(?P<closing>/?)(?P<tag>[A-Za-z_][\w:.-]*)(?P<attributes>(?:"[^"]*"|'[^']*'|[^<>"'])*)>
    """,
    re.DOTALL | re.VERBOSE,
)
_ASSIGNMENT = re.compile(rb"\s*(?P<name>[^=\s]+)\s*=\s*(?P<value>\S(?:.*\S)?)\s*", re.DOTALL)


class ParameterEntry(NamedTuple):
    """One ``name = expression`` of a `block`; `start` and `end` are the expression's offsets."""

    name: str
    expression: str
    block: bytes
    start: int
    end: int


@dataclass(frozen=True)
class Session:
    """A session file's content and its parameter entries, in the solver's evaluation order."""

    content: bytes
    entries: tuple[ParameterEntry, ...]

    @classmethod
    def parse(cls, content: bytes) -> Self:
        return cls(content, tuple(_parse_entries(content)))

    @classmethod
    def read(cls, path: Path) -> Self:
        content = path.read_bytes()
        return cls.parse(gzip.decompress(content) if path.suffix == ".gz" else content)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(entry.name for entry in self.entries))

    def replace_values(self, texts: Mapping[str, str]) -> bytes:
        """Return the content with every definition of the names in `texts` replaced."""
        chunks, offset = [], 0
        for entry in sorted(self.entries, key=lambda entry: entry.start):
            if entry.name in texts:
                chunks += [self.content[offset : entry.start], texts[entry.name].encode()]
                offset = entry.end
        return b"".join([*chunks, self.content[offset:]])

    def add_parameters(self, names: Iterable[str]) -> Self:
        """Append the undefined `names` to both blocks, as the solver may read either."""
        defined = {name.lower() for name in self.names}
        lines = "".join(f"<P> {name} = 0 </P>\n" for name in names if name.lower() not in defined)
        content, block_ends = self.content, {entry.block: entry.end for entry in self.entries}
        for block_end in sorted(block_ends.values(), reverse=True):
            offset = content.find(b"</PARAMETERS", block_end)
            content = content[:offset] + lines.encode() + content[offset:]
        return self.parse(content) if lines else self

    def evaluate_parameters(self) -> dict[str, float]:
        """Evaluate the entries in order, omitting any that are invalid."""
        values: dict[str, float] = {}
        for entry in self.entries:
            try:
                values[entry.name] = float(evaluate_expression(entry.expression, values))
            except InputError, TypeError:
                values.pop(entry.name, None)
        return values

    def find_referenced_names(self) -> set[str]:
        texts = [entry.expression for entry in self.entries]
        for markup in _MARKUP.finditer(self.content):
            if markup["tag"] in (b"E", b"D", b"N", b"R"):
                values = re.findall(rb'VALUE\s*=\s*"([^"]*)"', markup["attributes"])
                texts += [value.decode(errors="replace") for value in values]
        return {name for text in texts for name in find_names(text)}

    def list_linked_files(self) -> list[str]:
        """Return the paths in the session's ``FILE="..."`` attributes."""
        return [
            name.decode(errors="replace").split(":")[0].strip()
            for markup in _MARKUP.finditer(self.content)
            for name in re.findall(rb'\bFILE\s*=\s*"([^"]+)"', markup["attributes"] or b"")
        ]


def read_parameters(path: Path | str) -> dict[str, float]:
    """Return the value of each parameter of a session file."""
    return Session.read(Path(path)).evaluate_parameters()


def find_block(content: bytes, tag: bytes, start: int = 0) -> tuple[int, int] | None:
    """Return the span of the first uncommented element `tag`, or None if it is absent or empty."""
    if b"<" + tag not in content:
        return None
    opening, pattern = None, re.compile(rb"(?s)<!--.*?(?:-->|\Z)|<(/?)%b\b[^>]*>" % tag)
    for markup in pattern.finditer(content, start):
        if markup[1] == b"" and opening is None and not markup[0].endswith(b"/>"):
            opening = markup
        elif markup[1] == b"/" and opening:
            body = content[opening.end() : markup.start()].strip()
            return (opening.start(), markup.end()) if body else None
    return (opening.start(), len(content)) if opening else None


def _parse_entries(content: bytes) -> Iterator[ParameterEntry]:
    particles = range(*find_block(content, PARTICLES) or (0, 0))
    conditions = range(*find_block(content, CONDITIONS) or (0, 0))
    for block, offset in ((CONDITIONS, conditions.start), (PARTICLES, particles.start)):
        span = find_block(content, b"PARAMETERS", offset)
        if span is None or (span[0] in particles) != (block == PARTICLES):
            continue
        for start, end in _find_text_nodes(content, *span):
            if match := _ASSIGNMENT.fullmatch(content, start, end):
                name, value = (group.decode(errors="replace") for group in match.groups())
                expression = value.replace("&lt;", "<").replace("&gt;", ">")
                yield ParameterEntry(name, expression, block, *match.span("value"))


def _find_text_nodes(content: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield the span of each element's first text node, which is all that Nektar++ reads."""
    has_seen_entry = expects_text = False
    offset = start
    for markup in _MARKUP.finditer(content, start, end):
        if expects_text and content[offset : markup.start()].strip():
            yield offset, markup.start()
            expects_text = False
        if expects_text and markup["data"]:
            yield markup.span("data")
            expects_text = False
        if markup["tag"]:
            has_seen_entry = has_seen_entry or markup["tag"] == b"P"
            is_opening = not markup["closing"] and not markup["attributes"].endswith(b"/")
            expects_text = has_seen_entry and is_opening
        offset = markup.end()
