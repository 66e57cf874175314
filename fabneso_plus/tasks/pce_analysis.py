"""Find each output's moments, quantiles and Sobol indices by polynomial chaos.

By default a sparse regression adds runs until its validation error is small. Given a campaign
that holds runs already, it analyses those. Dependent parameters get Shapley effects instead.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from fabneso_plus.config.options import SelectedOutputs, StudyOptions
from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.workflows.sensitivity import DependentPceAnalysis, QuantileLevels
from fabneso_plus.workflows.study import Study, StudySpec

if TYPE_CHECKING:
    from fabneso_plus.workflows.pce import PceWorkflow

MAX_PARAMETERS = 500
# Tail quantiles need a more accurate expansion than indices do.
_QUANTILE_ERROR = 1e-3


class Options(StudyOptions):
    method: Literal["sparse", "regression", "projection", "collocation"] = Field(
        default="sparse", description="How the coefficients are found; the last two need a grid"
    )
    n: int | None = Field(
        default=None,
        ge=4,
        le=100_000,
        description="Exactly this many runs; with tolerance, at most",
    )
    polynomial_order: int | None = Field(
        default=None, ge=1, le=40, description="The highest total degree: any if sparse, else 4"
    )
    tolerance: float | None = Field(
        default=None,
        ge=1e-9,
        lt=1,
        description="The largest unexplained fraction of an output's variance",
    )
    design: Literal["quadrature", "sparse_grid"] | None = Field(
        default=None, description="The grid of a projection or collocation; by default quadrature"
    )
    quantiles: QuantileLevels = None
    outputs: SelectedOutputs = None


def select_workflow(options: Options) -> PceWorkflow:
    from fabneso_plus.workflows.pce import GridWorkflow, RegressionWorkflow, SparseWorkflow

    method, order = options.method, options.polynomial_order
    if method in ("projection", "collocation"):
        if options.n:
            raise InputError(
                f"n={options.n}: the runs of method={method} are set by polynomial_order."
            )
        return GridWorkflow(method, options.design, order)
    if options.design:
        raise InputError(f"design={options.design} needs method=projection or collocation.")
    if method == "regression":
        return RegressionWorkflow(options.n, order)
    workflow = SparseWorkflow(options.n, order, options.tolerance)
    return replace(workflow, max_default_error=_QUANTILE_ERROR) if options.quantiles else workflow


def _build_dependent_analysis(options: Options) -> DependentPceAnalysis:
    for name in ("method", "polynomial_order", "tolerance", "design"):
        if (value := getattr(options, name)) != Options.model_fields[name].default:
            raise InputError(
                f"{name}={value} needs independent parameters, and these are dependent. Remove "
                "it: a Gaussian process then gives the moments, quantiles and Shapley effects."
            )
    return DependentPceAnalysis(options.n, None, options.quantiles or ())


def plan(spec: StudySpec, options: Options) -> RunPlan:
    spec.require_ranges()
    if not spec.space.is_independent:
        return _build_dependent_analysis(options).create_plan(spec)
    if spec.within_samples is not None:
        raise InputError(
            "pce_analysis needs independent parameters, and those of within= are not. Narrow "
            "their ranges, or use emulate with within=."
        )
    if spec.space.dimension > MAX_PARAMETERS:
        raise InputError(
            f"pce_analysis takes at most {MAX_PARAMETERS} parameters, not "
            f"{spec.space.dimension}. Fix some of them."
        )
    return select_workflow(options).create_plan(spec)


def perform(study: Study, options: Options) -> TaskReport:
    from fabneso_plus.workflows.pce import run_pce

    if not study.space.is_independent:
        return _build_dependent_analysis(options).run_analysis(study)
    workflow, levels = select_workflow(options), options.quantiles or ()
    return run_pce(study, workflow, options.method, options.tolerance, levels)


pce_analysis = define_study_task(Options, plan, perform)
