"""Shell completion of machines, tasks, configs, options and their choices."""

from collections.abc import Iterable, Sequence

from fabneso_plus.cli.help import HIDDEN_OPTIONS
from fabneso_plus.errors import InputError
from fabneso_plus.tasks import list_task_names

# Bash splits words at : and =, so its function sends the whole line and trims the candidates.
_SCRIPTS = {
    "bash": r"""
_fabsim() {
  local line=${COMP_LINE:0:COMP_POINT} IFS=$'\n'
  local word=${line##* }
  local prefix=${word%"${word##*[:=]}"}
  COMPREPLY=($(fabneso --complete "$line" 2>/dev/null))
  COMPREPLY=("${COMPREPLY[@]#"$prefix"}")
}
complete -o nospace -o default -F _fabsim fabsim fabneso
""",
    "zsh": r"""
_fabsim() { compadd -Q -S '' -- ${(f)"$(fabneso --complete "$LBUFFER" 2>/dev/null)"} }
compdef _fabsim fabsim fabneso
""",
}


def get_completion_script(shell: str) -> str:
    if shell not in _SCRIPTS:
        raise InputError(f"There is completion for bash and zsh, not for '{shell}'.")
    return _SCRIPTS[shell].strip()


def complete_line(line: str) -> list[str]:
    """Return the words that could replace the last word of a command line."""
    *previous_words, word = f"{line}.".split()
    word = word[:-1]
    candidates = _list_candidates(previous_words[1:], word)
    return sorted(candidate for candidate in candidates if candidate.startswith(word))


def _list_candidates(previous_words: Sequence[str], word: str) -> Iterable[str]:
    if not previous_words:
        from fabneso_plus.config.machines import list_machine_names

        return [f"{name} " for name in (*list_machine_names(), "--help", "--version", "-l")]
    if previous_words[0] == "-l":
        return ("tasks", "machines", "configs")
    task, colon, arguments = word.partition(":")
    if not colon:
        return list_task_names()
    last_argument = arguments.rpartition(",")[2]
    candidates = _list_arguments(task, last_argument, is_first="," not in arguments)
    return [word.removesuffix(last_argument) + candidate for candidate in candidates]


def _list_arguments(task: str, prefix: str, *, is_first: bool) -> list[str]:
    from fabneso_plus.config.model import find_named_configs
    from fabneso_plus.config.options import list_choices
    from fabneso_plus.driver.task_spec import load_task

    if task not in list_task_names():
        return []
    options = load_task(task).options
    key, equals, _ = prefix.partition("=")
    if equals:
        annotation = options.model_fields[key].annotation if key in options.model_fields else None
        choices = ["true", "false"] if annotation is bool else list_choices(annotation)
        return [f"{key}={choice}" for choice in choices]
    if is_first and options.positional[:1] == ("config",):
        return list(find_named_configs())
    return [f"{key}=" for key in options.model_fields if key not in HIDDEN_OPTIONS]
