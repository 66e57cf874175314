"""The command line of a run's steps, and the checks that its ranks form one MPI job."""

import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fabneso_plus.config.steps import CHECKPOINT_PLACEHOLDER, STEP_SEPARATOR
from fabneso_plus.io.files import STEP_START_FILE
from fabneso_plus.solver.tracing.events import FileAccesses

# In a run directory: the number of the latest step to start, then the checkpoints that existed.
# Its mtime is that step's first start.
STEP_FILE = ".step"
_MAX_SCRIPT_BYTES = 1_000_000
_LAUNCHER = re.compile(
    r"""(?m)(^|[;&|({`/]|\b(exec|time|then|do|else|=\S*)\s|[\[(]f?["'])\s*"""
    r"(mpirun|mpiexec[.\w]*|srun|aprun|runParallel|\$\{?FABNESO_LAUNCHER)\b"
)
_RANK_VARIABLE = re.compile(r"PMIX?_RANK|COMM_WORLD_RANK|SLURM_PROCID")


@dataclass(frozen=True)
class BoundStep:
    """A step, resolved against the machine and the config.

    Attributes:
        command: The program's command. A relative path is in the run directory if `is_config_file`.
        uses_launcher: Whether the launcher starts it on every rank.
        is_unverified: Whether it is a script that is only assumed to suit every rank.
    """

    name: str
    command: tuple[str, ...]
    is_config_file: bool
    uses_launcher: bool
    is_unverified: bool
    stdin: str | None

    def resolve_command(self, directory: Path) -> tuple[str, ...]:
        return (str(directory / self.command[0]),) if self.is_config_file else self.command


def inspect_scripts(scripts: Iterable[Path]) -> tuple[bool, bool]:
    """Return whether to start `scripts` on every rank, and whether that is only an assumption."""
    texts = []
    for path in scripts:
        with suppress(OSError), path.open("rb") as file:
            if b"\0" not in (content := file.read(1024)):
                texts.append((content + file.read(_MAX_SCRIPT_BYTES)).decode(errors="replace"))
    code = re.sub(r"(?m)(^|\s)#.*$", "", "\n".join(texts))
    if _RANK_VARIABLE.search(code) or not texts:
        return True, False
    is_per_rank = not _LAUNCHER.search(code)
    return is_per_rank, is_per_rank


def split_arguments(arguments: Sequence[str]) -> list[list[str]]:
    """Return each step's arguments."""
    groups: list[list[str]] = [[]]
    for argument in arguments:
        if argument == STEP_SEPARATOR:
            groups.append([])
        else:
            groups[-1].append(argument)
    return groups


def build_run_command(
    commands: Sequence[Sequence[str]],
    steps: Sequence[BoundStep],
    resumed_index: int | None,
    checkpoint: str | None,
) -> list[str]:
    """Return one command that executes the steps until one fails, starting at `resumed_index`."""
    if len(steps) == 1 and not steps[0].stdin:
        return list(commands[0])
    parts = re.split(rf"\*|{re.escape(CHECKPOINT_PLACEHOLDER)}", (checkpoint or "").rstrip("/"))
    lines, wildcard = [], "*".join(map(shlex.quote, parts))
    if not steps[resumed_index or 0].uses_launcher and STEP_START_FILE in str(commands):
        # The run's clock starts when this file exists, which is otherwise once srun has started.
        lines.append(f"true >>{STEP_START_FILE}")
    for index in range(resumed_index or 0, len(steps)):
        if index != resumed_index:
            lines.append(f"printf '%s\\n' {index + 1} {wildcard} >{STEP_FILE}")
        redirection = f" <{shlex.quote(stdin)}" if (stdin := steps[index].stdin) else ""
        lines.append(f"{shlex.join(commands[index])}{redirection} || exit")
    return ["/bin/sh", "-c", "\n".join(lines)]


def format_launcher(prefix: Sequence[str]) -> str:
    """Return the launcher for a script to expand, without the ``sh -c`` that marks its start."""
    end = next((i - 2 for i, word in enumerate(prefix) if STEP_START_FILE in word), None)
    return " ".join(prefix[:end])


def read_step_index(directory: Path) -> int:
    """Return the index of the latest step that started in a run directory."""
    with suppress(OSError, ValueError):
        return int((directory / STEP_FILE).read_text().partition("\n")[0]) - 1
    return 0


def find_rank_conflict(accesses: FileAccesses) -> str | None:
    """Return the evidence that the ranks executed a script as independent copies, if any."""
    if names := [name for name, ranks in accesses.writer_ranks.items() if len(ranks) > 1]:
        return f"each overwrote {min(names)}"
    return "none loaded an MPI library" if accesses.is_complete and not accesses.has_mpi else None


def detect_serial_copies(directory: Path, process_count: int, *, has_one_step: bool) -> bool:
    """Return whether stdout shows that the launcher's ranks did not form one MPI job."""
    with (directory / "stdout").open("rb") as file:
        log = file.read(1_000_000).decode(errors="replace")
    if counts := re.findall(r"Num\. Processes: *(\d+)", log):
        # A serial step may print a count of 1 too.
        is_wrong = [int(count) != process_count for count in counts]
        return any(is_wrong) if has_one_step else all(is_wrong) and len(counts) >= process_count
    root_phrases = ("EquationType:", "LAMMPS (", *set(re.findall(r"(?m)^L 2 error.*?:", log)))
    return has_one_step and any(log.count(phrase) == process_count for phrase in root_phrases)
