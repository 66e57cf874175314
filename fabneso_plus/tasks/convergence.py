"""Measure the discretisation error from runs at three or more resolutions.

The levels are the values of a choice: parameter, or the config's fidelities. It reports the
observed order, the extrapolated values and the grid convergence index. Other parameters with a
range are held at their medians.
"""

from pydantic import Field

from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.workflows import emulation
from fabneso_plus.workflows.study import Study, StudySpec


class Options(emulation.EmulationOptions):
    spacing: str | None = Field(
        default=None, description="The mesh spacing or time step, as an expression such as 1/cells"
    )
    order: str | None = Field(
        default=None, description="The polynomial order, such as modes, for exponential convergence"
    )
    tolerance: float | None = Field(
        default=None, gt=0, description="Find the cheapest level within this relative error"
    )
    expected_order: float | None = Field(
        default=None, gt=0, description="The scheme's formal order in spacing, to compare with"
    )


def _get_expression(options: Options) -> tuple[str, bool]:
    """Return the expression that orders the levels, and whether it is a polynomial order."""
    if bool(options.spacing) == bool(options.order):
        raise InputError(
            "convergence needs either spacing= or order=, as in cells=choice:8:16:32,"
            "spacing=1/cells or modes=choice:3:4:5:6,order=modes."
        )
    if options.order and options.expected_order:
        raise InputError("expected_order= applies to spacing=, not to order=.")
    return str(options.spacing or options.order), bool(options.order)


def plan(spec: StudySpec, options: Options) -> RunPlan:
    from fabneso_plus.workflows.convergence import list_levels

    levels = list_levels(spec, *_get_expression(options))
    if spec.output_names is not None:
        emulation.check_output_names(options.outputs, spec.output_names)
    return RunPlan(len(levels))


def perform(study: Study, options: Options) -> TaskReport:
    from fabneso_plus.uq.multi_fidelity.convergence import ConvergenceAnalysis
    from fabneso_plus.workflows.convergence import run_convergence_study

    text, is_exponential = _get_expression(options)
    analysis = ConvergenceAnalysis(is_exponential, options.expected_order)
    return run_convergence_study(study, analysis, text, options.outputs, options.tolerance)


convergence = define_study_task(Options, plan, perform, exports_parameters=False)
