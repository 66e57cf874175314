"""The log of file accesses that the preloaded library and a Python solver's audit hook write."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class FileAccesses:
    """The paths that a run used. Those in the run directory are relative, and others absolute.

    Attributes:
        read: Files whose earlier content was used, including those that were appended to.
        written: Files that were created, truncated or modified.
        probed: Paths in the run directory whose existence was tested.
        listed: Directories whose entries were listed; the run directory is "".
        patterns: The glob patterns that a Python solver expanded.
        writer_ranks: By file, the ranks that truncated it from a process without MPI.
        may_have_modified: Whether a Python solver deleted a file or started a process.
        is_complete: False if a process ran without the library, and may have read anything.
    """

    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    probed: set[str] = field(default_factory=set)
    listed: set[str] = field(default_factory=set)
    patterns: set[str] = field(default_factory=set)
    writer_ranks: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    may_have_modified: bool = False
    has_mpi: bool = False
    is_complete: bool = True


def parse_accesses(log: bytes, root: str, link_names: Mapping[str, str]) -> FileAccesses:
    """Parse the log of the run directory `root`. `link_names` maps symlinks' targets to names."""
    accesses, prefix = FileAccesses(), f"{root}/"
    for entry in dict.fromkeys(os.fsdecode(log).split("\0")):
        label, slash, path = entry.partition("/")
        path = os.path.normpath(slash + path)
        path = "" if path == root else link_names.get(path) or path.removeprefix(prefix)
        match label[:1]:
            case "r" | "a" as kind:
                if path not in accesses.written:
                    accesses.read.add(path)
                if kind == "a":
                    accesses.written.add(path)
            case "w":
                accesses.written.add(path)
            case "e" if path not in accesses.written:
                accesses.probed.add(path)
            case "l":
                accesses.listed.add(path)
            case "g":
                accesses.patterns.add(path)
            case "k":
                accesses.writer_ranks[path].add(label[1:])
            case "m":
                accesses.may_have_modified = True
            case "p":
                accesses.has_mpi = True
            case "u":
                accesses.is_complete = False
    return accesses
