"""The ``fabsim`` and ``fabneso`` commands."""

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fabneso_plus import __version__
from fabneso_plus.cli import completion
from fabneso_plus.cli.help import USAGE, format_listing, format_task_help
from fabneso_plus.driver.process_exit import INTERRUPTED_EXIT_STATUS, run_and_exit
from fabneso_plus.errors import FabNESOError, InputError, suggest_name
from fabneso_plus.interop.fabsim3 import exec_fabsim3
from fabneso_plus.tasks import list_task_names

if TYPE_CHECKING:
    from fabneso_plus.driver.task_spec import TaskSpec


def fabsim() -> None:
    try:
        exec_fabsim3(sys.argv[1:])
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(InputError.exit_status)
    fabneso()


def fabneso() -> None:
    # The methods' matrices are small, and BLAS threads would compete with the solvers for cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    run_and_exit(lambda: main(sys.argv[1:]))


def main(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit status."""
    try:
        return _dispatch_command(list(arguments))
    except FabNESOError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("\nInterrupted. Finished runs are stored; the same command resumes.", file=sys.stderr)
        return INTERRUPTED_EXIT_STATUS
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1


def _dispatch_command(arguments: list[str]) -> int:
    match arguments:
        case [] | ["-h" | "--help"]:
            print(USAGE)
        case ["--version" | "-V"]:
            print(f"fabneso_plus {__version__}")
        case ["-l" | "--list", *kind]:
            print(format_listing(" ".join(kind) or "tasks"))
        case ["--completion", shell]:
            print(completion.get_completion_script(shell))
        case ["--complete", line]:
            print(*completion.complete_line(line), sep="\n")
        case [*_, task, "-h" | "--help"] | ["-h" | "--help", task]:
            print(format_task_help(_load_known_task(task.partition(":")[0])))
        case [option, *_] if option.startswith("-"):
            raise InputError(f"'{option}' is not an option.\n\n{USAGE}")
        case [call] if call.partition(":")[0] in list_task_names():
            raise InputError(f"Name the machine first: fabsim localhost {call}")
        case [machine]:
            raise InputError(f"Name a task after '{machine}'. 'fabsim -l tasks' lists them.")
        case [machine, *words]:
            return _run_task(machine, words)
    return 0


def _load_known_task(name: str) -> TaskSpec:
    if name not in list_task_names():
        raise InputError(f"There is no task '{name}'. {suggest_name(name, list_task_names())}")
    from fabneso_plus.driver.task_spec import load_task

    return load_task(name)


def _run_task(machine: str, words: list[str]) -> int:
    from fabneso_plus.cli.grammar import parse_call

    call = parse_call(words)
    task = _load_known_task(call.task)
    if "machine" in call.keywords:
        raise InputError("The machine is the first argument. For a parameter, use set.machine=.")
    result = task.run(task.parse(call.positional, {**call.keywords, "machine": machine}))
    result.show()
    return int(result.exit_status)
