"""Task definitions: one options class gives a task's parsing, help and Python function."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, cast, get_args

from fabneso_plus.config.options import PARAMETER_PREFIX, StudyOptions, TaskOptions, list_choices
from fabneso_plus.driver.study_method import StudyMethod
from fabneso_plus.errors import InputError, suggest_name
from fabneso_plus.interop.python_objects.arguments import convert_arguments
from fabneso_plus.io.yaml_config import validate_model
from fabneso_plus.reporting.result import Result

if TYPE_CHECKING:
    from fabneso_plus.execution.allocation import RunPlan
    from fabneso_plus.reporting.task_report import TaskReport
    from fabneso_plus.workflows.study import Study, StudySpec


class TaskFunction[**Keywords, Returned](Protocol):
    def __call__(
        self, config: Any = None, /, *arguments: Keywords.args, **keywords: Keywords.kwargs
    ) -> Returned: ...


@dataclass(frozen=True)
class TaskSpec:
    """A task. `method` is None unless it runs a solver."""

    name: str
    description: str
    options: type[TaskOptions]
    run: Callable[[Any], Any]
    method: StudyMethod | None = None

    def parse(self, positional: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Build the options. For a study task, other keys are solver parameters."""
        fields, order = self.options.model_fields, self.options.positional
        if len(positional) > len(order):
            extra = positional[len(order)]
            raise InputError(f"{self.name}: '{extra}' needs a name, as in key=value.")
        values = dict(zip(order, positional, strict=False))
        parameters = {}
        for key, value in keywords.items():
            if key in values:
                raise InputError(
                    f"{self.name}: {key} is given twice, as {values[key]} and {value}."
                )
            if key in fields:
                values[key] = _normalize_value(value, fields[key].annotation)
            elif "parameters" in fields:
                parameters[key.removeprefix(PARAMETER_PREFIX)] = value
            else:
                raise InputError(f"{self.name} has no option '{key}'. {suggest_name(key, fields)}")
        if parameters and isinstance(values.setdefault("parameters", {}), Mapping):
            values["parameters"] = {**values["parameters"], **parameters}
        return validate_model(self.options, values, self.name)


def define_task[**Keywords, Options: TaskOptions, Returned](
    options: Callable[Keywords, Options], run: Callable[[Options], Returned]
) -> TaskFunction[Keywords, Returned]:
    """Define a task as any function of its options. It is named after the module of `run`."""
    return _create_function(run.__module__, cast(type[TaskOptions], options), run, None)


def define_study_task[**Keywords, Options: StudyOptions](
    options: Callable[Keywords, Options],
    plan: Callable[[StudySpec, Options], RunPlan],
    perform: Callable[[Study, Options], TaskReport],
    *,
    inherits_parameters: bool = True,
    exports_parameters: bool = True,
    uses_observations: bool = False,
) -> TaskFunction[Keywords, Result]:
    """Define a task that runs a solver, on any machine. `StudyMethod` describes the arguments."""
    name, options_type = perform.__module__.rpartition(".")[2], cast(type[StudyOptions], options)
    flags = inherits_parameters, exports_parameters, uses_observations
    method = StudyMethod(name, options_type, plan, perform, *flags)

    def run_study(values: StudyOptions, observations: Any = None) -> Result:
        from fabneso_plus.driver.launch import launch_task
        from fabneso_plus.driver.resolution import resolve_task

        delegation = None
        if observations is not None:
            from fabneso_plus.interop.python_objects.tables import attach_observations

            delegation = attach_observations(name, values, observations)
        return launch_task(resolve_task(method, values, delegation))

    return _create_function(perform.__module__, options_type, run_study, method)


def load_task(name: str) -> TaskSpec:
    module = importlib.import_module(f"fabneso_plus.tasks.{name}")
    return cast(TaskSpec, getattr(module, name).task_spec)


def get_study_method(name: str) -> StudyMethod:
    return cast(StudyMethod, load_task(name).method)


def _create_function(
    module: str, options: type[TaskOptions], run: Callable[..., Any], method: StudyMethod | None
) -> Any:
    description = inspect.cleandoc(sys.modules[module].__doc__ or "")
    task = TaskSpec(module.rpartition(".")[2], description, options, run, method)

    def call_task(*positional: Any, **keywords: Any) -> Any:
        if method is None:
            return run(task.parse(positional, keywords))
        # A filter has an option of this name, which is its table of readings.
        takes_objects = method.uses_observations and "observations" not in options.model_fields
        extra = [keywords.pop("observations", None)] if takes_objects else []
        if positional and "config" not in keywords:
            keywords = convert_arguments(method.options_type, positional[0], keywords)
            positional = (keywords.pop("config", None), *positional[1:])
        else:
            keywords = convert_arguments(method.options_type, keywords.get("config"), keywords)
        return run(task.parse(positional, keywords), *extra)

    parameters, return_type = _list_parameters(options), inspect.signature(run).return_annotation
    call_task.__name__ = call_task.__qualname__ = task.name
    call_task.__module__, call_task.__doc__ = module, description
    call_task.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    call_task.__annotations__["return"] = return_type
    signature = inspect.Signature(parameters, return_annotation=return_type)
    vars(call_task).update(task_spec=task, __signature__=signature)
    return call_task


def _list_parameters(options: type[TaskOptions]) -> list[inspect.Parameter]:
    kinds, fields = inspect.Parameter, options.model_fields
    parameters = [
        inspect.Parameter(
            key,
            kinds.POSITIONAL_OR_KEYWORD if key in options.positional else kinds.KEYWORD_ONLY,
            default=None if fields[key].is_required() else fields[key].get_default(),
            annotation=fields[key].annotation,
        )
        for key in dict.fromkeys([*options.positional, *fields])
    ]
    if "parameters" in fields:
        parameters.append(inspect.Parameter("solver_parameters", kinds.VAR_KEYWORD, annotation=Any))
    return parameters


def _normalize_value(value: Any, annotation: Any) -> Any:
    """Accept a choice in any letter case, and an integer in exponent notation such as 1e5."""
    is_integer = int in (annotation, *get_args(annotation))
    if is_integer and re.fullmatch(r"\d{1,9}(\.\d+)?[eE]\+?\d{1,2}", str(value)):
        return float(value)
    choices = {choice.lower(): choice for choice in list_choices(annotation)}
    return choices.get(str(value).lower(), value)
