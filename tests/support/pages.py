"""The code that the README and the docs show."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$|(?<=\n\n)((?:    [^\n]*\n)+)", re.M | re.S)


@dataclass(frozen=True)
class Block:
    language: str
    text: str


def extract_blocks(page):
    """Return a page's fenced and indented blocks, in order."""
    matches = _BLOCK.findall(page.read_text(encoding="utf-8"))
    return [Block(kind, fenced or textwrap.dedent(indented)) for kind, fenced, indented in matches]


def extract_prose(page):
    return _BLOCK.sub("", page.read_text(encoding="utf-8"))
