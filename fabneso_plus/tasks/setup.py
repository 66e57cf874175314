"""Install the Python environment that jobs need on a machine.

The first task sent to a machine does this automatically. Python and this computer's library
versions are downloaded here and uploaded, so the machine needs no internet, compiler or root.
"""

from fabneso_plus.config.options import TaskOptions, resolve_machine
from fabneso_plus.driver.task_spec import define_task
from fabneso_plus.execution.installation import install_environment
from fabneso_plus.execution.ssh.connection import Connection
from fabneso_plus.reporting.result import Message


def set_up_machine(options: TaskOptions) -> Message:
    machine = resolve_machine(options)
    if machine.runs_in_process:
        return Message(f"{machine.name} needs no setup: tasks run in this Python.")
    with Connection(machine) as connection:
        return Message(
            f"{machine.name} is ready. Its environment is {install_environment(connection)}."
        )


setup = define_task(TaskOptions, set_up_machine)
