"""All that the driver knows of a task that runs a solver."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fabneso_plus.config.options import StudyOptions

if TYPE_CHECKING:
    from fabneso_plus.execution.allocation import RunPlan
    from fabneso_plus.reporting.task_report import TaskReport
    from fabneso_plus.workflows.study import Study, StudySpec


@dataclass(frozen=True)
class StudyMethod:
    """A study task's two phases, and how it uses an existing campaign.

    Attributes:
        plan: Validates the request, raising `InputError`, before anything is run or uploaded.
        perform: Executes the task, on the machine that makes the runs.
        inherits_parameters: Whether omitted parameters and resources default to the campaign's.
        exports_parameters: Whether later tasks may inherit this task's parameters.
        uses_observations: Whether a config snapshot with outdated observations is an error.
    """

    name: str
    options_type: type[StudyOptions]
    plan: Callable[[StudySpec, Any], RunPlan]
    perform: Callable[[Study, Any], TaskReport]
    inherits_parameters: bool
    exports_parameters: bool
    uses_observations: bool
