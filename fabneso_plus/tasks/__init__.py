"""One module per task: its options, and one call of a workflow.

The module's name is the task's name, and the first line of its docstring is the task's summary.
"""

import os


def list_task_names() -> list[str]:
    """Return the names of the public tasks without importing any."""
    files = os.listdir(__path__[0])  # noqa: PTH208 - importing pathlib would slow every start
    return sorted(file[:-3] for file in files if file.endswith(".py") and file[0] != "_")
