"""Parse and format durations, in Slurm's notation or with a unit."""

import math
import re
from typing import Annotated

from pydantic import AfterValidator

from fabneso_plus.errors import InputError

_UNIT_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def parse_duration(text: str) -> float:
    """Return seconds from MM, MM:SS, HH:MM:SS, D-HH[:MM[:SS]], or a number and s, m, h or d."""
    text = text.strip().lower()
    seconds = 0.0
    if match := re.fullmatch(r"(\d{1,9}(?:\.\d*)?) ?(s|min|m|h|d)", text):
        seconds = float(match[1]) * _UNIT_SECONDS[match[2]]
    elif match := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,9}(?::\d{1,2}){0,2})", text):
        fields = [int(field) for field in match[2].split(":")]
        units = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
        seconds = int(match[1] or 0) * 86400 + math.sumprod(fields, units[: len(fields)])
    if seconds <= 0:
        raise InputError(f"'{text}' is not a duration. Write 00:15:00, 1-12:00:00 or 90s.")
    return seconds


def format_duration(seconds: float) -> str:
    """Return HH:MM:SS, which Slurm accepts for any number of hours."""
    minutes, remainder = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{remainder:02}"


def _validate_duration(text: str) -> str:
    parse_duration(text)
    return text


Duration = Annotated[str, AfterValidator(_validate_duration)]
