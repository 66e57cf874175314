"""Listings and help, generated from the task definitions."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from fabneso_plus import tasks
from fabneso_plus.errors import InputError, suggest_name

if TYPE_CHECKING:
    from fabneso_plus.driver.task_spec import TaskSpec

USAGE = """\
Uncertainty quantification of expensive simulations.

  fabsim <machine> <task>[:<config>][,key=value]...
  fabsim -l tasks|machines|configs
  fabsim <task> --help
  fabsim --completion bash|zsh
  fabsim --version

Try: fabsim localhost pce_analysis:anisotropic_heat

A key is the task's option if it has one of that name, else a solver parameter: 0.5 or 2*PI is
fixed, 0:2 is uniform, and normal:1:0.1, loguniform:1e-3:1 or integer:1:9 are as named."""
HIDDEN_OPTIONS = ("machine", "parameters")


def format_listing(kind: str) -> str:
    listers = {"tasks": _list_tasks, "machines": _list_machines, "configs": _list_configs}
    if kind not in listers:
        raise InputError(f"-l cannot list '{kind}'. {suggest_name(kind, listers)}")
    summaries = listers[kind]()
    width = max(map(len, summaries))
    return "\n".join(f"{name:<{width}}  {text}".rstrip() for name, text in summaries.items())


def _list_tasks() -> dict[str, str]:
    paths = {name: Path(tasks.__path__[0], f"{name}.py") for name in tasks.list_task_names()}
    return {name: _read_first_line(path).strip('"') for name, path in paths.items()}


def _list_machines() -> dict[str, str]:
    from fabneso_plus.config.machines import list_machine_names

    return dict.fromkeys(list_machine_names(), "")


def _list_configs() -> dict[str, str]:
    from fabneso_plus.config.model import CONFIG_FILE_NAME, find_named_configs

    configs = find_named_configs().items()
    lines = {name: _read_first_line(directory / CONFIG_FILE_NAME) for name, directory in configs}
    return {name: line[1:].strip() if line.startswith("#") else "" for name, line in lines.items()}


def _read_first_line(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline().strip()


def describe_options(task: TaskSpec, *, common: bool) -> dict[str, str]:
    """Map `key=default` to its description, for the common options or else for the task's own."""
    from fabneso_plus.config.options import StudyOptions, list_choices

    common_keys = StudyOptions.model_fields if issubclass(task.options, StudyOptions) else {}
    descriptions = {}
    for key, field in task.options.model_fields.items():
        if key not in HIDDEN_OPTIONS and (key in common_keys) == common:
            default = (
                "..." if field.is_required() else "" if field.default is None else field.default
            )
            text, choices = (field.description or "").rstrip("."), list_choices(field.annotation)
            label = f"{key}={str(default).lower() if isinstance(default, bool) else default}"
            descriptions[label] = f"{text} ({', '.join(choices)})" if choices else text
    return descriptions


def format_task_help(task: TaskSpec) -> str:
    first_argument = "".join(f"<{name}>" for name in task.options.positional[:1])
    lines = [f"fabsim <machine> {task.name}:{first_argument}[,key=value]...", "", task.description]
    for title, common in (("Options", False), ("Common options", True)):
        descriptions = describe_options(task, common=common)
        lines += ["", f"{title}:"] if descriptions else []
        for label, description in descriptions.items():
            text = f"  {label:<24} {description}"
            lines += textwrap.wrap(text, 100, subsequent_indent=" " * 27, break_on_hyphens=False)
    return "\n".join(lines)
