"""Writing a task's report as summary.json, outcome.json, figures and the HTML report."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from fabneso_plus.campaign.request import Request
from fabneso_plus.campaign.task_directory import get_staging_directory, replace_task_directory
from fabneso_plus.io.files import write_json
from fabneso_plus.reporting.figures.labels import collect_output_labels
from fabneso_plus.reporting.html_report import write_html_report
from fabneso_plus.reporting.methods import build_methods_paragraph
from fabneso_plus.reporting.plots import save_figures
from fabneso_plus.reporting.result import OUTCOME_FILE, format_run_counts
from fabneso_plus.reporting.runs.run_table import RunTable
from fabneso_plus.reporting.summary_file import SUMMARY_FILE, write_summary
from fabneso_plus.reporting.tables import to_json_value
from fabneso_plus.reporting.task_report import Check, Table, TaskReport
from fabneso_plus.runner.runner import Runner
from fabneso_plus.runner.simulator import RunUsage
from fabneso_plus.uq.core.parameter_space import ParameterSpace

_MAX_FAILURE_REASONS = 3


def write_results(
    report: TaskReport,
    request: Request,
    space: ParameterSpace,
    fixed_parameters: Mapping[str, Any],
    runner: Runner,
    usage: RunUsage,
    *,
    has_summary: bool,
) -> None:
    """Complete a task's staged files, and move them into place. The JSON keys are stored names.

    Without `has_summary` the task has failed, and any earlier result of it stays.
    """
    resource_usage, run_table = runner.progress.sum_usage(), RunTable.from_runner(runner)
    directory, stages = runner.campaign.directory, request.config.stages
    run_table.write_files(directory)
    task_directory = get_staging_directory(directory / request.task)
    if not has_summary and (directory / request.task / SUMMARY_FILE).exists():
        write_html_report(directory)
        return
    task_directory.mkdir(parents=True, exist_ok=True)
    new_count = sum(r.call_id == request.call_id for r in runner.store.records.values())
    summary = {
        "task": request.task,
        "seed": request.options.seed,
        "runs": sum(usage.runs.values()) + runner.mapped_count,
        "new_runs": new_count + runner.mapped_count,
        "failed": len(usage.runs) - sum(usage.runs.values()),
        "rounds": usage.round_count,
        "sound": report.is_sound,
        "diagnostics": list(map(_encode_check, report.checks)),
        **report.summary,
    }
    if has_summary:
        write_summary(task_directory, summary)
    logs_command = f"fabsim {request.machine.name} logs:name={directory.name}"
    run_notes = _build_run_notes(run_table, runner, usage, logs_command)
    outcome: dict[str, Any] = {
        "task": request.task,
        "time": time.time(),
        "request": request.identity,
        "setup": runner.scenario.solver.setup_digest,
        "command": request.command,
        "machine": request.machine.name,
        "answer": report.answer,
        "verdict": report.verdict,
        "sound": report.is_sound,
        "notes": [*report.warnings, *report.notes, *run_notes],
        "counts": format_run_counts(summary, resource_usage),
        "usage": resource_usage,
        "varied": _describe_prior(space, request),
        "fixed": fixed_parameters,
        "seed": request.options.seed,
        "solver": " > ".join(stage.label for stage in stages),
        "tables": list(map(_encode_table, report.tables)),
        "figures": save_figures(
            report.figures, task_directory, collect_output_labels(request.config)
        ),
    }
    outcome["methods"] = build_methods_paragraph(summary, outcome["solver"], outcome["varied"])
    write_json(task_directory / OUTCOME_FILE, to_json_value(outcome))
    replace_task_directory(task_directory, directory / request.task)
    write_html_report(directory)


def _describe_prior(space: ParameterSpace, request: Request) -> dict[str, str]:
    texts = dict(zip(space.names, map(str, space.distributions), strict=True))
    for field in space.fields:
        size = len([texts.pop(name) for name in space.names[field.columns]])
        texts[field.name] = f"random field of {size} values"
    pairs = (
        f"{first} and {second}: {value:g}" for first, second, value in request.config.correlation
    )
    settings = {
        "(correlation)": "; ".join(pairs),
        "(constraints)": "; ".join(constraint.text for constraint in space.constraints),
        "(joint prior)": request.options.prior.name if request.options.prior else "",
    }
    return texts | {key: text for key, text in settings.items() if text}


def _encode_check(check: Check) -> dict[str, Any]:
    diagnostic = check.diagnostic
    entry = {
        "code": diagnostic.code,
        "severity": diagnostic.severity,
        "subject": diagnostic.subject,
    }
    return entry | {"value": diagnostic.value, "threshold": diagnostic.threshold}


def _encode_table(table: Table) -> dict[str, Any]:
    content = {"title": table.title, "header": table.header, "rows": table.rows}
    return content | {"bars": table.bars, "on_terminal": table.on_terminal}


def _build_run_notes(
    table: RunTable, runner: Runner, usage: RunUsage, logs_command: str
) -> list[str]:
    rows = zip(table.records, table.failure_reasons, strict=True)
    failures = [(record, reason) for record, reason in rows if reason and record.key in usage.runs]
    notes = []
    for reason, count in Counter(text for _, text in failures).most_common(_MAX_FAILURE_REASONS):
        example = next(record.key for record, text in failures if text == reason)
        notes.append(f"{count} run{'s' * (count > 1)} failed, such as {example}: {reason}")
    if failures:
        retries = max(record.attempt for record, _ in failures)
        notes.append(f"'{logs_command}' shows why. Add retries={retries} to retry the failed runs.")
    for name in sorted(runner.output_schema.varying_coordinates):
        points = runner.output_schema.coordinates[name]
        notes.append(
            f"The coordinates of {name} differ between runs, so results.h5 and any statistics "
            f"interpolate it to {len(points)} points from {points[0]:g} to {points[-1]:g}. To "
            f"choose them, set outputs.{name}.resample."
        )
    if len({record.build_digest for record in table.records if record.key in usage.runs}) > 1:
        notes.append("The runs come from the solver as built on more than one machine.")
    return notes
