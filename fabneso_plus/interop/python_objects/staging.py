"""Files that stand for Python objects, until a campaign takes its snapshot of them."""

import atexit
import shutil
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from fabneso_plus.io.files import compute_digest


def stage_files(name: str, contents: Mapping[str, bytes]) -> Path:
    """Write files into a directory called `name`, which lasts until this process exits."""
    digest = compute_digest({key: content.hex() for key, content in contents.items()})
    directory = _create_staging_root() / digest / name
    directory.mkdir(parents=True, exist_ok=True)
    for key, content in contents.items():
        (directory / key).write_bytes(content)
    return directory


@cache
def _create_staging_root() -> Path:
    root = Path(tempfile.mkdtemp(prefix="fabneso-objects-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root
