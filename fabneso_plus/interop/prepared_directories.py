"""Directories of prepared runs, such as FabSim3's SWEEP or an EasyVVUQ campaign.

Outputs are copied back beside the inputs. Each run's directory therefore lists the copied files,
so that the run has the same inputs, and the same key, in the next request.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from fabneso_plus.config.model import Config
from fabneso_plus.errors import InputError
from fabneso_plus.io.files import compute_file_digest, read_json, replace_atomically, write_json
from fabneso_plus.solver.inputs import find_output_files
from fabneso_plus.solver.prepared import compute_content_digest

# In the task's directory: each run's outputs, and the digests of the inputs that produced them.
OUTPUTS_DIRECTORY = "RUNS"
MANIFEST_FILE = "prepared.json"
MAX_PREPARED_RUNS = 100_000
# In each prepared run: the inputs that outputs replaced, and the digests of the copied outputs.
_BACKUP_DIRECTORY = ".fabneso/originals"
_COPIED_FILES_LIST = ".fabneso/returned.json"
# EasyVVUQ nests its runs in directories with these names.
_GROUP_NAME = re.compile(r"runs|SWEEP|runs_\d+-\d+")


def read_prepared_inputs(
    root: Path, config: Config
) -> tuple[dict[str, dict[str, Path]], list[str]]:
    """Return each run's inputs, with run_2 before run_10, and the names of stale outputs."""
    names = [path.relative_to(root).as_posix() for path in _find_run_directories(root)]
    if not names:
        raise InputError(f"design={root} contains no prepared runs. Each needs a subdirectory.")
    if len(names) > MAX_PREPARED_RUNS:
        raise InputError(f"design={root} contains over {MAX_PREPARED_RUNS:,} runs. Split it.")
    members = {name: _list_inputs(root / name) for name in sorted(names, key=_split_numbers)}
    stale = find_output_files(config, {name for files in members.values() for name in files})
    inputs = {
        member: {name: files[name] for name in sorted(files.keys() - stale)}
        for member, files in members.items()
    }
    return inputs, sorted(stale)


def _find_run_directories(root: Path) -> Iterator[Path]:
    directories = [path for path in root.glob("[!.]*") if path.is_dir()]
    groups = [path for path in directories if _GROUP_NAME.fullmatch(path.name)]
    for path in directories:
        if path in groups:
            yield from _find_run_directories(path)
        # One EasyVVUQ campaign can have both nested and top-level runs.
        elif not groups or re.fullmatch(r"run_\d+", path.name, re.IGNORECASE):
            yield path


def _split_numbers(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _list_inputs(member: Path) -> dict[str, Path]:
    """Return a run's files as they were prepared, before any output was copied back."""
    inputs = list_files(member)
    for name in _find_copied_outputs(member):
        backup = member / _BACKUP_DIRECTORY / name
        inputs.pop(name, None)
        inputs |= {name: backup} if backup.exists() else {}
    return inputs


def list_files(root: Path) -> dict[str, Path]:
    """Return the files under `root` that are not hidden, by their relative paths."""
    paths: list[Path] = []
    for parent, directories, files in os.walk(root, followlinks=True):
        directories[:] = [name for name in directories if name[0] != "." and name != "__pycache__"]
        paths += (Path(parent, name) for name in files if name[0] != ".")
    return {path.relative_to(root).as_posix(): path for path in paths if path.is_file()}


def _find_copied_outputs(member: Path) -> dict[str, str]:
    """Return the digests of the files that were copied back and are still unmodified."""
    path = member / _COPIED_FILES_LIST
    listed = read_json(path) if path.exists() else {}
    files = {name: member / name for name in listed if (member / name).is_file()}
    digests = {name: compute_file_digest(file) for name, file in files.items()}
    return {name: digest for name, digest in digests.items() if digest in listed[name]}


def copy_outputs_back(task_directory: Path, root: Path) -> None:
    """Copy each run's outputs into its prepared directory, unless its inputs have changed."""
    if not (task_directory / MANIFEST_FILE).exists():
        return
    manifest, changed = read_json(task_directory / MANIFEST_FILE), []
    source, stale = task_directory / OUTPUTS_DIRECTORY, manifest["stale"]
    for member, entry in manifest["members"].items():
        inputs = _list_inputs(root / member)
        digests = {name: compute_file_digest(inputs[name]) for name in inputs if name not in stale}
        if (root / member).is_dir() and compute_content_digest(digests) == entry["content"]:
            # An earlier fetch may have left other files beside the listed ones.
            outputs = {name: source / member / name for name in entry["files"]}
            _replace_outputs(root / member, outputs, stale)
        else:
            changed.append(member)
    if changed:
        print(
            f"{len(changed)} of the runs in {root}, such as {changed[0]}, have changed or been "
            f"deleted. Their outputs remain in {source}.",
            file=sys.stderr,
        )


def _replace_outputs(member: Path, outputs: Mapping[str, Path], stale: list[str]) -> None:
    old, backups = _find_copied_outputs(member), member / _BACKUP_DIRECTORY
    new = {name: compute_file_digest(path) for name, path in outputs.items()}
    for name in {*new, *stale} - old.keys():
        if (member / name).is_file():
            with replace_atomically(backups / name) as temporary:
                shutil.copy2(member / name, temporary)
        else:
            (backups / name).unlink(missing_ok=True)
    if old != new:
        # Both versions are listed first, so that an interruption cannot make an output an input.
        listed = {name: [side[name] for side in (old, new) if name in side] for name in old | new}
        write_json(member / _COPIED_FILES_LIST, listed)
    for name in {*old, *stale} - new.keys():
        if name not in stale and (backups / name).exists():
            (backups / name).replace(member / name)
        else:
            (member / name).unlink(missing_ok=True)
    for name, path in outputs.items():
        if old.get(name) != new[name]:
            with replace_atomically(member / name) as temporary:
                shutil.copy(path, temporary)
