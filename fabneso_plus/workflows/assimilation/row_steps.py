"""Map the rows of a filter's table to steps, by its column of steps, times or dates."""

import calendar
import datetime
import math
import re
from contextlib import suppress

import numpy as np

from fabneso_plus.config.observations import ObservationSpec
from fabneso_plus.errors import InputError
from fabneso_plus.io.durations import parse_duration
from fabneso_plus.io.expressions import parse_number
from fabneso_plus.io.numbers import is_number
from fabneso_plus.io.table import Table, strip_unit
from fabneso_plus.uq.core.arrays import FloatArray, IntArray

# In order of priority, where a table has several.
_STEP_NAMES = ("step", "steps")
_TIME_NAMES = ("time", "t", "datetime", "timestamp", "date", "index")
# Besides ISO 8601. 01/02/2024 is ambiguous, and so is not among them.
_DATE_FORMATS = ("%Y-%m", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y")
_TOLERANCE = 0.05  # of one step; allows for times that were rounded in the file
_MAX_STEP = 10_000_000


def find_step_columns(table: Table, sensor_count: int) -> list[int]:
    """Return the columns that hold steps or times. The first decides where the rows belong."""
    # T is a temperature, and without a surplus column t is more likely a quantity too.
    names = [strip_unit(name) for name in table.names]
    names = [
        n.lower() if len(n) > 1 else n if table.column_count > sensor_count else "" for n in names
    ]
    return [i for key in (*_STEP_NAMES, *_TIME_NAMES) for i, n in enumerate(names) if n == key]


def locate_rows(table: Table, column: int, spec: ObservationSpec, first_step: int) -> IntArray:
    """Return each row's step, shape (rows,), or -1 for a row whose `column` is empty.

    Args:
        first_step: The earliest step that a row may have: 1 for observations, 0 for true states.
    """
    name = table.names[column]
    is_date = not any(map(is_number, _list_cells(table, column)))
    times, start, length = (_read_dates if is_date else _read_times)(table, column, spec)
    rows = np.flatnonzero(~np.isnan(times))
    # A leading blank row, or one after every row, may be formatting rather than a missing step.
    if not len(rows) or rows[0] or (len(rows) > 1 and np.diff(rows).min() > 1):
        raise InputError(
            f"{table.path}, line {table.line_numbers[np.argmax(np.isnan(times))]}: there is no "
            f"{name}. If the row is a step, add its {name}; if not, remove the row."
        )
    times, lines = times[rows], np.array(table.line_numbers)[rows]
    for line in lines[1:][np.diff(times) <= 0]:
        raise InputError(f"{table.path}, line {line}: {name} must increase from row to row.")
    kind = strip_unit(name).lower()
    if kind in _STEP_NAMES:
        start, length = start or 0.0, length or 1.0
    elif start is None and length is not None and not is_date:
        start = 0.0
    length = length or _estimate_step_length(times, rows, start)
    if start is None:
        ratio = times[0] / length
        is_later_step = ratio > 1.5 and abs(ratio - np.round(ratio)) < _TOLERANCE
        if is_later_step and not is_date and kind != "index":
            raise InputError(
                f"{table.path}: {name} starts at {times[0]:g} and rises by {length:g}, so the "
                f"first row could be step 1 or step {ratio:.0f}. Under observations, set the time "
                f"of the initial state: start_time: {times[0] - length:g} or start_time: 0."
            )
        start = times[0] - length * (first_step if times[0] == 0 else 1)
    gaps = np.diff(times, prepend=start) / length
    is_whole = np.abs(gaps - np.round(gaps)) <= _TOLERANCE
    for line in lines[~is_whole | ((gaps < 0.5) & (times > times[0]))]:
        raise InputError(
            f"{table.path}, line {line}: {name} is not evenly spaced in whole steps of {length:g}"
            f"{' s' * is_date}. Under observations, set time_step and start_time."
        )
    steps = np.cumsum(np.round(gaps))
    if steps[0] < first_step or steps[-1] > _MAX_STEP:
        raise InputError(
            f"{table.path}: {name} puts the rows at steps {steps[0]:.0f} to {steps[-1]:.0f}, which "
            f"must be from {first_step} to {_MAX_STEP:,}. Step 0 is the initial state: remove "
            "rows, or under observations set start_time and time_step."
        )
    located = np.full(len(table), -1)
    located[rows] = steps
    return located


def _list_cells(table: Table, column: int) -> list[str]:
    return ["" if cell.lower() == "nan" else cell for cell in table.get_text_column(column)]


def _estimate_step_length(times: FloatArray, rows: IntArray, start: float | None) -> float:
    """Return the shortest interval between rows, averaged over rounding errors."""
    gaps = np.diff(times) / np.diff(rows)
    if not len(gaps):
        return float(abs(times[0] - (start or 0.0)) or 1.0)
    shortest = gaps[gaps < (1 + 2 * _TOLERANCE) * gaps.min()].mean()
    counts = np.round(gaps / shortest)
    is_whole = np.abs(gaps / shortest - counts) <= _TOLERANCE * counts
    return float(gaps[is_whole].sum() / counts[is_whole].sum() if is_whole.any() else shortest)


def _read_times(
    table: Table, column: int, spec: ObservationSpec
) -> tuple[FloatArray, float | None, float | None]:
    """Return the column, shape (rows,), and any configured start time and step length."""
    start, length = (parse_number(t) if t else None for t in (spec.start_time, spec.time_step))
    if length is not None and length <= 0:
        raise InputError(f"time_step={spec.time_step} must be above 0.")
    return table.get_column(column), start, length


def _read_dates(
    table: Table, column: int, spec: ObservationSpec
) -> tuple[FloatArray, float | None, float | None]:
    """Like `_read_times`, in seconds, or in months if each date is the same day of its month."""
    cells = zip(_list_cells(table, column), table.line_numbers, strict=True)
    dates = [
        _parse_date(cell, f"{table.path}, line {line}") if cell else None for cell, line in cells
    ]
    dates.append(_parse_date(spec.start_time, "start_time") if spec.start_time else None)
    present = [date for date in dates if date]
    is_month_end = all(d.day == calendar.monthrange(d.year, d.month)[1] for d in present)
    days = {(-1 if is_month_end else date.day, date.time()) for date in present}
    is_monthly = not spec.time_step and len(days) == 1
    times = [
        math.nan if not date else 12 * date.year + date.month if is_monthly else date.timestamp()
        for date in dates
    ]
    if spec.time_step and is_number(spec.time_step):
        raise InputError(f"time_step={spec.time_step} needs a unit for dates, as in 6h or 1d.")
    length = parse_duration(spec.time_step) if spec.time_step else None
    return np.array(times[:-1], dtype=float), times[-1] if spec.start_time else None, length


def _parse_date(text: str, location: str) -> datetime.datetime:
    for date_format in _DATE_FORMATS:
        with suppress(ValueError):
            return datetime.datetime.strptime(text, date_format).replace(tzinfo=datetime.UTC)
    try:
        date = datetime.datetime.fromisoformat(re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", text))
    except ValueError:
        raise InputError(
            f"{location}: '{text}' is not an ISO date. Write it as 2024-03-01 or 2024-03-01 06:00."
        ) from None
    return date if date.tzinfo else date.replace(tzinfo=datetime.UTC)
