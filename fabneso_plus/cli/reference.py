"""docs/tasks.md, made from the tasks' declarations: ``python -m fabneso_plus.cli.reference``."""

from fabneso_plus.cli.help import option_rows
from fabneso_plus.driver.task_spec import load_task
from fabneso_plus.tasks import list_task_names

_INTRODUCTION = """\
# Tasks

<!-- Made by: python -m fabneso_plus.cli.reference > docs/tasks.md -->

    fabsim <machine> <task>[:<config>][,key=value]...

A key is the task's option if it has one of that name, else a
[solver parameter](config.md#parameters); `set.NAME=` is always a parameter. A comma within
brackets, or written `\\,`, belongs to its value. `fabsim <task> --help` prints a task's entry. For
completion, add `eval "$(fabsim --completion bash)"` to your shell's start-up file (or `zsh`).

The exit status is 0 only for a sound result, 1 when runs failed or the method could not deliver,
and 2 for bad input, which is found before anything is run or submitted.

Each task is also a Python function. It returns a `Result`, and raises `InputError` or `MethodError`
from `fabneso_plus.errors`:

```python
import fabneso_plus

result = fabneso_plus.pce_analysis("ishigami", n=60, machine="localhost")
print(result.sound, result["outputs"]["y"]["sobol_total"], result.report)
```

## Options of every task that makes runs
"""


def render_reference_page() -> str:
    parts = [_INTRODUCTION, _table(option_rows(load_task("run"))[1])]
    for declaration in map(load_task, list_task_names()):
        parts += [f"## {declaration.name}\n", f"{declaration.description}\n"]
        parts += [_table(own)] if (own := option_rows(declaration)[0]) else []
    return "\n".join(parts)


def _table(rows: list[tuple[str, str]]) -> str:
    lines = [f"| `{key}` | {meaning.replace('|', '/')} |\n" for key, meaning in rows]
    return "".join(["| Option and default | Meaning |\n|---|---|\n", *lines])


if __name__ == "__main__":
    print(render_reference_page(), end="")
