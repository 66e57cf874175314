"""Execution of a study task on behalf of another task, such as one of FabNESO's."""

from fabneso_plus.config.options import Delegation
from fabneso_plus.driver.launch import launch_task
from fabneso_plus.driver.resolution import ResolvedTask, resolve_task
from fabneso_plus.driver.task_spec import get_study_method
from fabneso_plus.io.yaml_config import validate_model
from fabneso_plus.reporting.result import Result


def resolve_delegation(delegation: Delegation) -> ResolvedTask:
    method = get_study_method(delegation.task)
    options = validate_model(method.options_type, dict(delegation.arguments), delegation.task)
    return resolve_task(method, options, delegation)


def run_delegation(delegation: Delegation) -> Result:
    return launch_task(resolve_delegation(delegation))
