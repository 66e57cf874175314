"""Turn a run's file accesses into the names of its dependencies."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from fabneso_plus.io.files import PACKAGE_DIRECTORY
from fabneso_plus.solver.credentials import has_credential_name
from fabneso_plus.solver.tracing.events import FileAccesses
from fabneso_plus.solver.tracing.states import (
    find_distribution,
    find_module_origin,
    list_module_directories,
)

# An update of the operating system must not make stored runs stale.
_SYSTEM_PATH = re.compile(
    r"""/(proc|sys|dev|etc|run|lib(64)?|usr/(lib\w*|share|include)|var/(lib|cache|run|spool))/
      | (/usr)?/s?bin/( (ba|da|k|z|t?c)?sh | [gm]?awk | [ef]?grep | sed | cat | cp | mv | rm | ln
          | ls | mkdir | rmdir | touch | chmod | env | sleep | head | tail | cut | tr | sort | uniq
          | wc | tee | seq | expr | bc | date | echo | printf | test | true | false | find | xargs
          | dirname | basename | readlink | realpath | mktemp | timeout | time | nice | nohup
          | setsid | stdbuf | flock | paste | uname | hostname | id | nproc | tar | gzip | ssh
          | ldconfig | taskset | numactl | (python|perl)[\d.]* )$""",
    re.VERBOSE,
)
_UNWATCHED_PATH = re.compile(
    r"""/\.cache/ | /\.git/ | /pyvenv\.cfg$ | \.pth$ | \.(dist|egg)-info(/|$) | /trace_\w{16}\.so$
      | -packages/(_distutils_hack|_virtualenv|__editable__) | /lib/(gconv|locale)/ | \.lic$
      | /lib(64)?/python3\.\d+t?/(?!(site|dist)-packages)""",
    re.VERBOSE,
)
_BYTECODE = re.compile(r"(^|/)__pycache__/([^/.]+)\.[^/]*\.pyc$")
_PACKAGE_FILE = re.compile(r"(.*/(?:site|dist)-packages)/([^/]+)")
# A solver tests for an old output only in order to back it up or to replace it.
_OUTPUT_NAME = re.compile(r"\.(fld|chk|his|vtu|log|out|err|opt)(/|$)|_xml(/|$)|(^|/)log\.")
_CODE_SUFFIXES = (".py", ".pyc", ".so")


def list_config_dependencies(
    accesses: FileAccesses, keyed: Collection[str], paths: Collection[str]
) -> Iterator[str]:
    """Yield the dependencies on a config, whose files and directories are `paths`.

    Run keys already cover the `keyed` files.
    """
    names = (_BYTECODE.sub(r"\1\2.py", path) for path in accesses.read if path[:1] not in "/")
    read = {name for name in names if name not in keyed and not name.endswith(".opt")}
    yield from (f"config:{name}" for name in read if name in paths)
    for name in (*accesses.probed, *read):
        if name[:1] in "/" or name in keyed or _OUTPUT_NAME.search(name):
            continue
        # One missing directory stands for all the paths under it.
        while (parent := name.rpartition("/")[0]) and parent not in paths:
            name = parent
        yield f"exists:{name}"
    inputs = {name for name in read - accesses.written if name in paths}
    yield from _list_patterns(accesses, inputs, is_external=False)


def list_external_patterns(accesses: FileAccesses) -> Iterator[str]:
    """Yield the dependencies on the listings of directories outside the config."""
    written = {str(PurePosixPath(path).parent) for path in accesses.written}
    for dependency in _list_patterns(accesses, accesses.read, is_external=True):
        pattern = dependency.removeprefix("glob:")
        is_output = str(PurePosixPath(pattern).parent) in written
        if not (is_output or _is_unwatched(pattern) or _PACKAGE_FILE.match(pattern)):
            yield dependency


def _list_patterns(accesses: FileAccesses, read: set[str], *, is_external: bool) -> Iterator[str]:
    """A run that listed a directory and read a file there depends on all files of that type."""
    patterns = {text for text in accesses.patterns if text.startswith("/") == is_external}
    yield from (f"glob:{pattern}" for pattern in patterns if pattern)
    listed = {path for path in accesses.listed if path.startswith("/") == is_external}
    if not listed:
        return
    if is_external:
        # Python lists each directory from which it imports.
        listed -= {path.rpartition("/")[0].removesuffix("/__pycache__") for path in read
                   if path.endswith(_CODE_SUFFIXES)}  # fmt: skip
    for name in read:
        if (directory := name.rpartition("/")[0]) not in listed or name.endswith(_CODE_SUFFIXES):
            continue
        path = PurePosixPath(name)
        if (path.suffix or directory) and not any(map(path.full_match, patterns)):
            yield f"glob:{PurePosixPath(glob.escape(directory), f'*{glob.escape(path.suffix)}')}"


def classify_external_file(path: str, search_path: str) -> list[str]:
    """Return the dependencies that reading the absolute `path` creates."""
    path = _BYTECODE.sub(r"\1\2.py", path)
    if _is_unwatched(path) or not Path(path).is_file():
        return []
    if match := _PACKAGE_FILE.match(path):
        directory, entry = match.groups()
        if find_distribution(Path(directory), entry):
            is_on_path = os.path.realpath(directory) in list_module_directories()
            return [f"package:{entry if is_on_path else match[0]}"]
    dependencies, file = [f"file:{path}"], Path(path)
    if (program := shutil.which(file.name, path=search_path)) and file.samefile(program):
        dependencies.append(f"program:{file.name}")
    module = file.parent.name if file.stem == "__init__" else file.stem
    if file.suffix == ".py" and "." not in module and find_module_origin(module) == path:
        dependencies.append(f"import:{module}")
    return dependencies


def _is_unwatched(path: str) -> bool:
    if _SYSTEM_PATH.match(path) or _UNWATCHED_PATH.search(path) or has_credential_name(path):
        return True
    own_prefixes = [f"{PACKAGE_DIRECTORY}/", f"{PACKAGE_DIRECTORY.resolve()}/"]
    if sys.base_prefix not in ("/usr", "/usr/local") and not _PACKAGE_FILE.match(path):
        own_prefixes.append(f"{os.path.realpath(sys.base_prefix)}/lib/")
    interpreters = (sys.executable, os.path.realpath(sys.executable))
    return path.startswith(tuple(own_prefixes)) or path in interpreters
