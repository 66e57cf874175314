"""Continue an interrupted run in its own directory. Each period of execution is a segment."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from fabneso_plus.config.steps import CHECKPOINT_PLACEHOLDER, RestartSpec
from fabneso_plus.io.files import read_json, replace_atomically, write_json
from fabneso_plus.solver import checkpoints
from fabneso_plus.solver.nektar import restart as nektar
from fabneso_plus.solver.processes import write_start_time
from fabneso_plus.solver.staging import remove_path
from fabneso_plus.solver.steps import STEP_FILE

_STATE_FILE = ".restart"
# Holds the logs and time series of the earlier segments, until the run ends.
_EARLIER_DIRECTORY = ".earlier"
_LOG_FILES = ("stdout", "stderr")


@dataclass
class RestartState:
    """The progress of a run. Times are Unix times, and `seconds` covers the earlier segments.

    Attributes:
        checkpoint: The checkpoint from which the latest segment started, which is complete.
    """

    first_start_time: float
    start_time: float
    seconds: float = 0.0
    checkpoint: str = ""

    @classmethod
    def create(cls, directory: Path) -> RestartState:
        """Store the state of a new run. Its times come from the clock that stamps its files."""
        state = cls(start_time := directory.stat().st_mtime, start_time)
        state.write(directory)
        return state

    @classmethod
    def read(cls, directory: Path) -> RestartState | None:
        path = directory / _STATE_FILE
        return cls(**read_json(path)) if path.is_file() else None

    def write(self, directory: Path) -> None:
        """Store the state. The file's mtime shows that the run was still alive then."""
        write_json(directory / _STATE_FILE, asdict(self))


def list_run_checkpoints(
    directory: Path, spec: RestartSpec, state: RestartState
) -> list[list[Path]]:
    """Return the checkpoints in ascending order, without those that were copied from the config."""
    groups = checkpoints.list_checkpoints(directory, spec.checkpoint)
    return [group for group in groups if _is_from_run(group, state)]


def select_checkpoint(
    directory: Path, spec: RestartSpec, state: RestartState, *, is_nektar: bool
) -> Sequence[Path]:
    """Return the paths of the last complete checkpoint, and delete an incomplete one after it."""
    groups = list_run_checkpoints(directory, spec, state)
    if is_nektar:
        while groups and nektar.read_checkpoint_time(groups[-1][0]) is None:
            remove_path(groups.pop()[0])
    elif groups and CHECKPOINT_PLACEHOLDER in spec.checkpoint:
        latest, previous = groups[-1], groups[-2] if groups[1:] else []
        is_known = latest[0].relative_to(directory).as_posix() == state.checkpoint
        is_trusted = is_known or not is_from_current_step(directory, latest)
        if not (is_trusted or checkpoints.is_complete(latest, previous, _read_end_time(directory))):
            for path in groups.pop():
                remove_path(path)
    return groups[-1] if groups else []


def is_from_current_step(directory: Path, checkpoint: Sequence[Path]) -> bool:
    """Return whether the interrupted step wrote `checkpoint`, and not an earlier step."""
    if not (marker := directory / STEP_FILE).exists():
        return True
    # The times alone cannot tell, since a file system may round them to seconds.
    is_new = checkpoint[0].relative_to(directory).as_posix() not in marker.read_text().split("\n")
    return is_new or _read_write_time(checkpoint) > marker.stat().st_mtime


def measure_segment(directory: Path, state: RestartState) -> float:
    """Return the seconds for which the interrupted segment is known to have run."""
    return max(_read_end_time(directory) - state.start_time, 0.0)


def start_segment(directory: Path, state: RestartState, *, is_nektar: bool) -> None:
    """Set aside the files that the next segment would overwrite."""
    earlier = directory / _EARLIER_DIRECTORY
    series = nektar.list_series_files(directory) if is_nektar else []
    for name in (*_LOG_FILES, *(n for n in series if _is_from_run([directory / n], state))):
        if (directory / name).exists():
            _join_files(earlier / name, directory / name, earlier / name)
            (directory / name).unlink()
    state.start_time = directory.stat().st_mtime
    state.write(directory)


def finish_run(directory: Path, state: RestartState) -> None:
    """Join the segments' logs and time series, as an unbroken run would have written them."""
    earlier = directory / _EARLIER_DIRECTORY
    for path in checkpoints.list_files([earlier]):
        target = directory / path.relative_to(earlier)
        _join_files(path, target, target)
        path.unlink()
    shutil.rmtree(earlier, ignore_errors=True)
    # Outputs that are older than the run's start count as stale.
    write_start_time(directory, state.first_start_time)


def _join_files(first: Path, second: Path, target: Path) -> None:
    paths = [path for path in (first, second) if path.exists()]
    with replace_atomically(target) as temporary, temporary.open("wb") as output:
        if target.name not in _LOG_FILES:
            output.writelines(nektar.join_series(paths))
            return
        for path in paths:
            with path.open("rb") as file:
                shutil.copyfileobj(file, output)


def _is_from_run(paths: Sequence[Path], state: RestartState) -> bool:
    return _read_write_time(paths) >= state.first_start_time


def _read_write_time(paths: Sequence[Path]) -> float:
    """A checkpoint that was interrupted early is a directory without files."""
    return checkpoints.read_modification_time(paths) or max(p.stat().st_mtime for p in paths)


def _read_end_time(directory: Path) -> float:
    return max(path.lstat().st_mtime for path in directory.iterdir())
