"""Select the files of a config directory that runs see, and those that are part of their keys.

A file is keyed if an argument, a program or another keyed file names it. Any other file becomes a
dependency only when a run reads it; see `tracing`. Format 1 also keyed files by their type.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from fabneso_plus.config.model import (
    CONFIG_FILE_NAME,
    DEFAULT_ARGUMENTS,
    DEFAULT_EXTRACTOR,
    Config,
    Stage,
)
from fabneso_plus.config.priors import is_random_field, parse_random_field
from fabneso_plus.errors import InputError
from fabneso_plus.solver.credentials import is_credential
from fabneso_plus.solver.nektar.session import SESSION_SUFFIXES, Session, find_block

MAX_FILE_COUNT = 20_000
_MAX_SEARCHED_BYTES = 5_000_000
# The total size of the tables, plots and similar files that runs see although nothing names them.
_MAX_UNREFERENCED_BYTES = 200_000_000
# Names that a run directory or a snapshot uses itself, and editors' temporary files.
_RESERVED = re.compile(
    r"""^( stdout | stderr | \.(status|reads|step|restart|log|lease|launched|link|pruned) )$
      | ^_(given|outside|prepared)/ | (^|/)\.( DS_Store | nfs.* | .*\.sw. | .*_geometry\.xml )$""",
    re.VERBOSE,
)
_DOCUMENT = re.compile(
    r"\.(md|rst|tex|png|jpe?g|svg|pdf|html|ipynb|docx?|pptx?|log|out|err|bak|opt)$|~$|^readme",
    re.IGNORECASE,
)
_NEEDS_REFERENCE = re.compile(
    r"""\.( csv | tsv | txt | log | out | err | md | rst | tex | png | jpe?g | svg | pdf | html
          | ipynb | xlsx? | h5 | h5part | nc | json | ya?ml | py | sh | slurm | bak | zip | tar
          | tgz | fld | chk | his | vtu )(/|$) | ~$ | ^(observations|truth|readme|license)[^/]*$""",
    re.VERBOSE | re.IGNORECASE,
)
_DATA = re.compile(r"^(?!config\.|machines|observations|truth).*\.(csv|tsv|txt|h5|nc|json|ya?ml)$")
_IGNORED_DIRECTORIES = ("results", "__pycache__", "config_files", "SWEEP")
_IGNORED_DIRECTORY_MARKERS = ("pyvenv.cfg", "campaign.json", "campaign.db")


def select_keyed_inputs(config: Config) -> tuple[str, ...]:
    """Return the relative paths of the templates, the sessions and the files that are named."""
    files, stages = _list_config_files(config, has_hidden=True), _list_stages(config)
    candidates = {*files} - _find_excluded_files(config, files)
    selected = _find_listed_inputs(config, files)
    for stage in (stage for stage in stages if not stage.python):
        # Without a session among the arguments, parameters are set in every session.
        has_session = any(name.endswith(SESSION_SUFFIXES) for name in stage.resolved_arguments)
        suffixes = (".j2",) if has_session else (".j2", *SESSION_SUFFIXES)
        selected |= {name for name in candidates if name.endswith(suffixes)}
    commands = _format_commands(stages, has_defaults=False)
    selected = _compute_closure(config.directory, selected, candidates, [commands], is_exact=True)
    return tuple(sorted(selected))


def select_inputs(config: Config, programs: Iterable[Path] = ()) -> tuple[str, ...]:
    """Return the files that are inputs by their type or by reference, as in format 1.

    `programs` are external files that may reference some.
    """
    files = _list_config_files(config)
    excluded = _find_excluded_files(config, files)
    selected = {name for name in files if not _NEEDS_REFERENCE.search(name)}
    selected -= {*excluded, *list_method_files(config)}
    selected |= _find_listed_inputs(config, _list_config_files(config, has_hidden=True))
    commands = _format_commands(_list_stages(config), has_defaults=True)
    texts = [commands, *map(_read_searchable_bytes, programs)]
    return tuple(sorted(_compute_closure(config.directory, selected, {*files} - excluded, texts)))


def select_visible_files(
    config: Config, probable_inputs: Collection[str]
) -> tuple[list[str], list[str], tuple[str, ...]]:
    """Return the files that runs may see, those omitted for their size, and empty directories."""
    root, directories = config.directory, list[str]()
    files = _list_config_files(config, has_hidden=True, directories=directories)
    names = {*files} - _find_excluded_files(config, files)
    names = {n for n in names if os.access(root / n, os.R_OK) and not is_credential(root, n)}
    visible, oversized, total_bytes = sorted(names & {*probable_inputs}), [], 0
    for size, name in sorted(((root / n).stat().st_size, n) for n in names - {*visible}):
        total_bytes += size
        if total_bytes <= _MAX_UNREFERENCED_BYTES:
            visible.append(name)
        elif not _DOCUMENT.search(name):
            oversized.append(name)
    parents = {name.rpartition("/")[0] for name in visible}
    excluded = find_output_files(config, directories) | parents
    empty = (name for name in directories if name not in excluded)
    return visible, oversized, tuple(sorted(empty))


def list_presumed_inputs(config: Config, unkeyed: Iterable[str]) -> tuple[str, ...]:
    """Return the `unkeyed` files that a solver whose reads cannot be recorded may have read."""
    observations = {Path(name).as_posix() for name in list_method_files(config)}
    return tuple(n for n in unkeyed if n not in observations and not _DOCUMENT.search(n))


def _list_stages(config: Config) -> list[Stage]:
    scenarios = config.scenarios.values()
    return [*config.stages, *(stage for scenario in scenarios for stage in scenario.solver or ())]


def _format_commands(stages: Iterable[Stage], *, has_defaults: bool) -> bytes:
    words = []
    for stage in stages:
        words += [str(stage.executable), str(stage.python), *(stage.arguments or ())]
        words += DEFAULT_ARGUMENTS * (has_defaults and not stage.arguments)
        for step in stage.resolved_steps:
            words += [step.executable, *step.arguments, step.stdin or ""]
    return " ".join(words).encode()


def _find_listed_inputs(config: Config, files: Collection[str]) -> set[str]:
    selected: set[str] = set()
    for pattern in (pattern for stage in _list_stages(config) for pattern in stage.inputs):
        if not (matches := {name for name in files if _match_pattern(name, pattern)}):
            raise InputError(
                f"solver.inputs names '{pattern}', which is not in {config.directory}."
            )
        # A wildcard matches no hidden file, as in a shell.
        selected |= {name for name in matches if name == pattern or "/." not in f"/{name}"}
    return selected


def _find_excluded_files(config: Config, files: Collection[str]) -> set[str]:
    excluded = {CONFIG_FILE_NAME, DEFAULT_EXTRACTOR, config.extractor}
    excluded |= find_output_files(config, files)
    # A file that the extractor reads may be left from a manual run, and would be a stale output.
    extracted = find_extractor_files(config, ())
    return excluded | {n for n in extracted if _NEEDS_REFERENCE.search(n) and n[-3:] != ".py"}


def _list_config_files(
    config: Config, *, has_hidden: bool = False, directories: list[str] | None = None
) -> list[str]:
    """Return the relative paths of the files, and append those of the `directories` to that."""
    names: list[str] = []
    for root, subdirectories, files in config.directory.walk(follow_symlinks=True):
        prefix = f"{root.relative_to(config.directory).as_posix()}/".removeprefix("./")
        subdirectories[:] = [
            name
            for name in subdirectories
            if not (_is_ignored(root / name) or _is_omitted(f"{prefix}{name}/", config))
        ]
        if directories is not None:
            directories += [prefix + name for name in subdirectories]
        listed = (n for n in files if (has_hidden or n[0] != ".") and (root / n).is_file())
        names += [prefix + name for name in listed if not _is_omitted(prefix + name, config)]
        if len(names) > MAX_FILE_COUNT:
            raise InputError(
                f"{config.directory} has over {MAX_FILE_COUNT:,} files. Give the config its own "
                "directory, or list subdirectories under solver.ignore."
            )
    return names


def _is_omitted(name: str, config: Config) -> bool:
    patterns = (pattern for stage in config.solver for pattern in stage.ignore)
    return bool(_RESERVED.search(name)) or any(_match_pattern(name, p) for p in patterns)


def add_referenced_inputs(config: Config, programs: Iterable[Path]) -> Config:
    """Return `config` with the files that `programs` reference listed in solver.inputs."""
    files = _list_config_files(config)
    added = sorted(set(select_inputs(config, programs)) - set(select_inputs(config)))
    first, *others = config.solver
    is_external = first.executable and Path(first.executable).as_posix() not in files
    has_file_argument = {*first.resolved_arguments} & {name.removesuffix(".j2") for name in files}
    if is_external and not has_file_argument and not first.inputs:
        # Nothing references this program's input files, so their names must be hard-coded in it.
        excluded = {*find_output_files(config, files), *list_method_files(config)}
        excluded |= find_extractor_files(config, ())
        added += [name for name in files if _DATA.search(name) and name not in excluded]
    first = first.model_copy(update={"inputs": (*first.inputs, *dict.fromkeys(added))})
    return config.model_copy(update={"solver": (first, *others)})


def list_method_files(config: Config) -> list[str]:
    """Return the existing files that `observations`, `state_space` and random fields name."""
    sections = config.model_dump(include={"observations", "state_space"})
    observed = [e.model_dump(include={"observations"}) for e in config.experiments.values()]

    fields = [
        parse_random_field(*item) for item in config.parameters.items() if is_random_field(item[1])
    ]
    texts = _iterate_strings([sections, *observed, *(field.model_dump() for field in fields)])
    names = (re.sub(r"(?<=\.py):\w+$", "", text) for text in texts if len(text) < 250)
    return [name for name in names if (config.directory / Path(name).expanduser()).is_file()]


def find_extractor_files(config: Config, inputs: Iterable[str]) -> set[str]:
    """Return the extractor script, if it exists, and the non-input files that it references."""
    if not (config.directory / config.extractor).is_file():
        return set()
    candidates = set(_list_config_files(config)) - set(inputs)
    return _compute_closure(config.directory, {config.extractor}, candidates, [])


def find_output_files(config: Config, files: Collection[str]) -> set[str]:
    """Return the `files` that match a configured output, and so are left from an earlier run."""
    specs = (spec for stage in _list_stages(config) for spec in stage.output_specs)
    outputs: set[str] = set()
    for template in (spec.file for spec in specs if spec.file):
        if not (match := re.match(r"([^{]*)\{\w+\}([^/]*)", template)):
            outputs |= {name for name in files if _match_pattern(name, template)}
            continue
        # A numbered directory is an output as a whole. OpenFOAM's 0 holds the initial conditions.
        suffix = re.sub(r"\\\{\w+\\\}", r"\\d+", re.escape(match[2]))
        pattern = re.compile(rf"(?!0(/|$)){re.escape(match[1])}\d[\d.e+-]*{suffix}(/|$)")
        outputs |= set(filter(pattern.match, files))
    return outputs


def _compute_closure(
    directory: Path,
    roots: set[str],
    candidates: set[str],
    texts: list[bytes],
    *,
    is_exact: bool = False,
) -> set[str]:
    """Return `roots`, and the `candidates` that they or `texts` reference, transitively.

    Unless `is_exact`, a reference to a directory selects all its files.
    """
    selected = frontier = roots
    while (frontier or texts) and (remaining := candidates - selected):
        text = b"\n".join([*texts, *(_read_searchable_bytes(directory / n) for n in frontier)])
        tokens = set(re.findall(rb"[\w.+-]+", text))
        modules = set(re.findall(rb"\w+", b" ".join(re.findall(rb"(?m)^.*\bimport\b.*$", text))))
        frontier = {name for name in remaining if _is_referenced(name, text, tokens, modules)}
        if is_exact:
            frontier = {n for n in frontier if _is_referenced(Path(n).name, text, tokens, modules)}
        selected, texts = selected | frontier, []
    return selected


def _is_referenced(name: str, text: bytes, tokens: set[bytes], modules: set[bytes]) -> bool:
    root = os.fsencode(Path(name).parts[0])
    is_imported = name.endswith(".py") and root.removesuffix(b".py") in modules
    return is_imported or (root in tokens if re.fullmatch(rb"[\w.+-]+", root) else root in text)


def _read_searchable_bytes(path: Path) -> bytes:
    if path.name.endswith(SESSION_SUFFIXES):
        content = Session.read(path).content
        start, end = find_block(content, b"GEOMETRY") or (0, 0)
        is_large = end - start > _MAX_SEARCHED_BYTES // 100
        return content[:start] + content[end:] if is_large else content
    return path.read_bytes() if path.stat().st_size <= _MAX_SEARCHED_BYTES else b""


def _match_pattern(name: str, pattern: str) -> bool:
    return name == pattern or fnmatch(name, pattern) or name.startswith(pattern.rstrip("/") + "/")


def _is_ignored(directory: Path) -> bool:
    has_marker = (directory.joinpath(name).exists() for name in _IGNORED_DIRECTORY_MARKERS)
    return directory.name[0] == "." or directory.name in _IGNORED_DIRECTORIES or any(has_marker)


def _iterate_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_strings(item)
