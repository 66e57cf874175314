"""Make the runs of a design, and summarise their outputs.

The design is of a named kind, or a table with a column for each parameter and a row for each run.
It can also be a directory of prepared runs, such as FabSim3's SWEEP or an EasyVVUQ campaign; each
run's outputs then return to its directory.
"""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from fabneso_plus.config.options import SelectedOutputs, StudyOptions
from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.errors import InputError
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.interop.prepared_runs import evaluate_prepared_runs
from fabneso_plus.reporting.runs.ensemble import build_ensemble_report
from fabneso_plus.reporting.tables import write_csv
from fabneso_plus.reporting.task_report import TaskReport
from fabneso_plus.uq.core.parameter_space import ParameterSpace
from fabneso_plus.uq.sampling.designs import DESIGNS, validate_design_size
from fabneso_plus.workflows import designs
from fabneso_plus.workflows.study import Study, StudySpec

Kind = Literal["grid", "random", "lhs", "maximin", "sobol", "halton", "quadrature", "sparse_grid"]


class Options(StudyOptions):
    design: Kind | Path | None = Field(
        default=None,
        description="A table, a directory of runs, or a kind; grid for LO:HI:POINTS or only "
        "choices, else maximin",
    )
    n: int | None = Field(
        default=None,
        ge=1,
        description="Points: 10 for each parameter; of a grid, 5 along each parameter",
    )
    polynomial_order: int | None = Field(
        default=None, ge=0, description="The order of a quadrature or a sparse grid; by default 4"
    )
    replicas: int = Field(
        default=1, ge=1, description="Runs at each point, each with a seed of its own"
    )
    region: str | None = Field(
        default=None,
        description="Where most runs go: inequalities such as a+b<1, joined by and, or",
    )
    region_share: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="The fraction of the runs within the region; by default 2/3",
    )
    outputs: SelectedOutputs = None


def _build_design(spec: StudySpec, options: Options) -> designs.EnsembleDesign:
    kind, is_within = options.design, spec.within_samples is not None
    if options.polynomial_order is not None and kind not in ("quadrature", "sparse_grid"):
        raise InputError("polynomial_order needs design=quadrature or design=sparse_grid.")
    if options.region_share and not options.region:
        raise InputError("region_share needs a region, such as region=a+b<1.")
    if options.region and is_within:
        raise InputError("Give region= or within=, not both.")
    if (options.region or is_within) and kind is not None and kind not in DESIGNS:
        key = "within" if is_within else "region"
        raise InputError(f"design={kind} fixes its own points, so it cannot take {key}=.")
    if options.region:
        return designs.build_region_design(spec, options.region, options.region_share, options.n)
    if is_within:
        return designs.build_sample_design(spec, options.n, is_space_filling=kind != "random")
    if isinstance(kind, Path):
        return designs.build_table_design(spec, kind, options.n)
    if not spec.space.dimension and options.replicas == 1:
        spec.require_ranges()
    return designs.build_named_design(spec, kind, options.n, options.polynomial_order)


def _plan_prepared_runs(spec: StudySpec, options: Options) -> RunPlan:
    keys = ("n", "polynomial_order", "region", "region_share", "within", "prior")
    conflicts = [*options.parameters, *(key for key in keys if getattr(options, key) is not None)]
    if conflicts or options.replicas > 1:
        key = [*conflicts, "replicas"][0]
        raise InputError(f"Prepared runs are executed unmodified, so {key}= cannot be given.")
    return RunPlan(max_runs=len(spec.input_files.prepared), is_shardable=True)


def _perform_prepared_runs(study: Study) -> TaskReport:
    runs, keys = evaluate_prepared_runs(study)
    scalars = {name: values for name, values in runs.outputs.items() if values.ndim == 1}
    header, statuses = ["prepared", "run", "status", *scalars], np.where(runs.ok, "ok", "failed")
    rows = zip(keys, keys.values(), statuses, *scalars.values(), strict=True)
    write_csv(study.output_directory / "prepared.csv", header, rows)
    return build_ensemble_report(
        ParameterSpace((), ()), "prepared runs", runs, None, study.coordinates
    )


def plan(spec: StudySpec, options: Options) -> RunPlan:
    if spec.input_files.prepared:
        return _plan_prepared_runs(spec, options)
    design = _build_design(spec, options)
    validate_design_size(design.point_count * options.replicas, "This ensemble")
    spec.validate_solver_inputs(design.space.names)
    return RunPlan(max_runs=design.point_count * options.replicas, is_shardable=True)


def perform(study: Study, options: Options) -> TaskReport:
    if study.input_files.prepared:
        return _perform_prepared_runs(study)
    design = _build_design(study, options)
    points = np.repeat(design.generate_points(), options.replicas, axis=0)
    replicas = np.tile(np.arange(options.replicas), design.point_count)
    runs = study.create_simulator(design.space).evaluate_points(points, replicas)
    weights = None if design.weights is None else np.repeat(design.weights, options.replicas)
    report = build_ensemble_report(design.space, design.kind, runs, weights, study.coordinates)
    return replace(report, notes=design.notes)


ensemble = define_study_task(Options, plan, perform, inherits_parameters=False)
