"""Make a campaign from a table of earlier runs, with a column for each parameter and output.

Later tasks analyse it by name=. The config needs no solver, and with ranges on the command line no
config is needed. With a solver, later tasks add their own runs to the imported ones.
"""

from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from fabneso_plus.config.options import OutputNames, StudyOptions
from fabneso_plus.driver.task_spec import define_study_task
from fabneso_plus.execution.allocation import RunPlan
from fabneso_plus.reporting.runs.ensemble import build_ensemble_report
from fabneso_plus.reporting.task_report import Check, TaskReport
from fabneso_plus.uq.core.diagnostics import Diagnostic
from fabneso_plus.workflows.run_import import read_imported_table
from fabneso_plus.workflows.study import Study, StudySpec


class Options(StudyOptions):
    imports_runs: ClassVar[bool] = True

    runs: Path = Field(description="A table with a row for each run")
    outputs: OutputNames | None = Field(
        default=None,
        description="The output columns, as A:B; by default the numeric ones that are no parameter",
    )


def plan(spec: StudySpec, options: Options) -> RunPlan:
    table = read_imported_table(spec, options.runs, options.outputs)
    spec.validate_solver_inputs(table.space.names)
    return RunPlan(max_runs=0)


def perform(study: Study, options: Options) -> TaskReport:
    table = read_imported_table(study, options.runs, options.outputs)
    simulator = study.create_simulator(table.space)
    specs = simulator.build_run_specs(table.points, table.number_replicas())
    changed_count = study.import_runs(specs, list(map(table.get_result, range(len(specs)))))
    runs = simulator.load_runs(table.points, specs)
    study.require_successes(runs)
    report = build_ensemble_report(table.space, "table", runs, None, study.coordinates)
    failed_count = int((~runs.ok).sum())
    message = (
        f"Imported the outputs {', '.join(table.outputs)}, against {', '.join(table.space.names)}."
    )
    checks = [Check(Diagnostic("imported_runs", "info", len(runs)), message)]
    warnings = {
        "failed_runs": (failed_count, "lack a value of an output, and count as failed runs"),
        "outside_ranges": (table.outside_count, "are outside the ranges, and analyses omit them"),
    }
    for code, (count, text) in warnings.items():
        if count:
            checks.append(Check(Diagnostic(code, "warning", count, 0), f"{count} row(s) {text}."))
    return replace(
        report,
        answer=f"The campaign has the table's {len(runs)} runs, of which {changed_count} are new "
        f"or changed. Analyse them with name={study.campaign.name}.",
        checks=checks,
        summary={**report.summary, "imported": changed_count},
    )


import_runs = define_study_task(Options, plan, perform, inherits_parameters=False)
