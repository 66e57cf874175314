"""FabSim3's grammar: ``<task>[:<value>,...,key=value,...]``."""

from collections.abc import Sequence
from dataclasses import dataclass

from fabneso_plus.errors import InputError


@dataclass(frozen=True)
class TaskCall:
    task: str
    positional: list[str]
    keywords: dict[str, str]


def parse_call(words: Sequence[str]) -> TaskCall:
    """Parse a task and its arguments, which the shell may have split into several words."""
    text = ""
    for word in filter(None, map(str.strip, words)):
        continues = not text or text.endswith((",", ":", "=")) or word.startswith((",", "=", ":"))
        text += word if continues else f",{word}" if ":" in text else f":{word}"
    task, _, arguments = text.partition(":")
    positional, keywords = [], dict[str, str]()
    for argument in filter(None, map(str.strip, _split_arguments(arguments))):
        key, equals, value = (part.strip() for part in argument.partition("="))
        if not equals and keywords:
            raise InputError(
                f"'{argument}' follows {list(keywords)[-1]}=, but has no name. Write key=value, "
                "with a point in decimals, and \\, for a comma within a value."
            )
        if not equals:
            positional.append(argument)
        elif not key or not value:
            raise InputError(f"'{argument}' needs both a key and a value.")
        elif key in keywords:
            raise InputError(f"{key} is given twice, as {keywords[key]} and {value}. Remove one.")
        else:
            keywords[key] = value
    return TaskCall(task.strip(), positional, keywords)


def _split_arguments(text: str) -> list[str]:
    """Split at commas, except within brackets or after a backslash."""
    parts, depth = [""], 0
    for character in text:
        depth = max(depth + (character in "([") - (character in ")]"), 0)
        if character != "," or depth:
            parts[-1] += character
        elif parts[-1].endswith("\\"):
            parts[-1] = parts[-1][:-1] + ","
        else:
            parts.append("")
    if depth and "," in parts[-1]:
        raise InputError(f"Unclosed bracket in '{parts[-1]}'.")
    return parts
