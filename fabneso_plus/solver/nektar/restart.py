"""Restart a Nektar++ run from a .chk file, and join its filters' time series."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fabneso_plus.errors import InputError
from fabneso_plus.io.expressions import evaluate_expression
from fabneso_plus.solver.nektar.session import CONDITIONS, Session, find_block

# Filters that write one row at a time, starting with the time, and keep no state between rows.
_SERIES_FILTERS = {
    "HistoryPoints", "Error", "Integral", "ModalEnergy", "AeroForces", "Energy", "Energy1D", "Mean",
}  # fmt: skip
_SERIES_SUFFIXES = (".his", ".err", ".int", ".mdl", ".fce", ".eny", ".avg")
_COMMENT = re.compile(rb"(?s)<!--.*?-->")
_FILTER = re.compile(rb"""(?s)<FILTER\s+TYPE\s*=\s*["']?(\w+)(.*?)(?:</FILTER>|(?=<FILTER\s)|\Z)""")
_INITIAL_CONDITIONS = re.compile(
    rb"""(?si)<!--.*?-->|(<FUNCTION\s+NAME\s*=\s*["']InitialConditions["'].*?</FUNCTION\s*>)"""
)
_TIME_TOLERANCE = 1e-9


def validate_restartable(name: str, contents: Sequence[bytes], session: Session) -> None:
    """Raise `InputError` unless a restarted run of the session `name` would equal a whole one."""
    values = _evaluate_parameters(session)
    interval = round(values.get("io_checksteps", 0))
    if interval <= 0 and values.get("io_checktime", 0) <= 0:
        raise InputError(
            f"restart: true needs checkpoints, but {name} writes none. Add a parameter such as "
            "<P> IO_CheckSteps = 1000 </P>."
        )
    for kind, body in _FILTER.findall(_COMMENT.sub(b"", b"".join(contents))):
        if (filter_type := kind.decode()) not in _SERIES_FILTERS:
            raise InputError(
                f"restart: true cannot continue the filter {filter_type}, whose state is in no "
                f"checkpoint. Remove it; these are joined: {', '.join(sorted(_SERIES_FILTERS))}."
            )
        match = re.search(rb"""["']OutputFrequency["']\s*>([^<]+)""", body)
        text = match[1].decode().strip() if match else "1"
        frequency = round(float(evaluate_expression(text, session.evaluate_parameters())))
        if frequency > 0 and interval % frequency:
            raise InputError(
                f"restart: true needs IO_CheckSteps={interval} to be a multiple of the filter "
                f"{filter_type}'s OutputFrequency={frequency}, or a restart would shift its times."
            )


def read_checkpoint_time(path: Path) -> float | None:
    """Return the time of a checkpoint in any of the three formats, or None if it is incomplete."""
    try:
        if path.is_dir():
            metadata = (path / "Info.xml").read_bytes()
            names = re.findall(rb'FileName="([^"]+)"', metadata)
            files = [path / "Info.xml", *(path / name.decode() for name in names)]
        else:
            with path.open("rb") as file:
                metadata, files = file.read(65536), [path]
        if metadata.startswith(b"\x89HDF"):
            return _read_hdf5_time(path)
        match = re.search(rb"<Time>([^<]+)</Time>", metadata)
        return float(match[1]) if match and all(map(_has_closing_tag, files)) else None
    except OSError, KeyError, ValueError, RuntimeError:
        return None


def build_restart_session(session: Session, checkpoint: str, elapsed_time: float) -> bytes:
    """Return the session that continues from `checkpoint`, `elapsed_time` after the run's start."""
    content, values = session.content, _evaluate_parameters(session)
    if values.get("numsteps", 0) > 0:
        remaining = round(values["numsteps"]) - round(elapsed_time / values["timestep"])
        # The last definition counts, and the parameters above it keep the total number of steps.
        last_entry = max(entry.end for entry in session.entries if entry.block == CONDITIONS)
        offset = content.find(b"</PARAMETERS", last_entry)
        content = b"%b<P> NumSteps = %d </P>\n%b" % (content[:offset], remaining, content[offset:])
    start, end = find_block(content, CONDITIONS) or (0, 0)
    conditions = _INITIAL_CONDITIONS.sub(lambda m: b"" if m[1] else m[0], content[start:end])
    variables = _COMMENT.sub(b"", conditions[slice(*find_block(conditions, b"VARIABLES") or (0,))])
    names = b",".join(re.findall(rb"<V\s[^>]*>\s*([^<\s]+)", variables))
    function = b'<FUNCTION NAME="InitialConditions"><F VAR="%b" FILE="%b" /></FUNCTION>\n'
    body, closing, rest = conditions.rpartition(b"</CONDITIONS")
    conditions = body + function % (names, checkpoint.encode()) + closing + rest
    return content[:start] + conditions + content[end:]


def list_series_files(directory: Path) -> list[str]:
    paths = (path for path in directory.rglob("*") if path.suffix in _SERIES_SUFFIXES)
    names = (path.relative_to(directory).as_posix() for path in paths if path.is_file())
    return [name for name in names if not name.startswith(".")]


def join_series(paths: Sequence[Path]) -> Iterator[bytes]:
    """Yield the lines of consecutive segments' files. A later one replaces the rows it repeats."""
    start_times = [next((t for t, _ in _read_rows(p) if t is not None), None) for p in paths]
    segments = [(p, time) for p, time in zip(paths, start_times, strict=True) if time is not None]
    for index, (path, _) in enumerate(segments):
        end_time = segments[index + 1][1] if segments[index + 1 :] else math.inf
        for time, line in _read_rows(path):
            if time is None:
                yield from [line] * (index == 0)
            elif time < end_time and not math.isclose(time, end_time, rel_tol=_TIME_TOLERANCE):
                yield line


def _read_rows(path: Path) -> Iterator[tuple[float | None, bytes]]:
    """Yield each complete line with its time, which is None for a header."""
    with path.open("rb") as file:
        for line in (line for line in file if line.endswith(b"\n")):
            try:
                yield float(re.split(rb"[\s,]", line.lstrip(), maxsplit=1)[0]), line
            except ValueError:
                yield None, line


def _evaluate_parameters(session: Session) -> dict[str, float]:
    return {name.lower(): value for name, value in session.evaluate_parameters().items()}


def _has_closing_tag(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 64, 0))
        return b"</NEKTAR>" in file.read()


def _read_hdf5_time(path: Path) -> float | None:
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        time = float(file["NEKTAR/Metadata"].attrs["Time"])
        # The data are written last, into a dataset whose unwritten part reads as zeros.
        data = file["NEKTAR/DATA"]
        return time if data.id.get_storage_size() == data.nbytes and data[-4096:].any() else None
