"""The runs and the cost of each fidelity, and the checks on their use."""

from collections.abc import Sequence
from dataclasses import replace

from fabneso_plus.reporting.task_report import Check, Table, TaskReport
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic

_MESSAGES = {
    "unused_fidelity": "The fidelity {subject} does not improve the prediction of the last, and "
    "the answer does not use it. Check its settings, or remove it from config.yml.",
    "coarse_posterior_rejected": "The coarse fidelities did not lead to a confirmed posterior "
    "that fits the data, so the last fidelity was calibrated alone.",
    "fidelities_too_costly": "A budget of {value:.3g} cannot pay for runs of every fidelity, so "
    "the last fidelity was calibrated alone.",
}


def add_fidelity_usage(
    report: TaskReport,
    names: Sequence[str],
    costs: FloatArray,
    run_counts: Sequence[int],
    diagnostics: Sequence[Diagnostic],
) -> TaskReport:
    """`costs` (levels,) are those of one run, in runs of the last fidelity."""
    entries = {
        name: {"runs": count, "cost_per_run": cost, "cost": count * cost}
        for name, cost, count in zip(names, costs.tolist(), run_counts, strict=True)
    }
    summary = {**report.summary, "cost": float(costs @ run_counts)}
    if len(names) == 1:
        return replace(report, summary=summary)
    rows = [[name, *entry.values()] for name, entry in entries.items()]
    checks = [Check(d, _MESSAGES[d.code].format_map(vars(d))) for d in diagnostics]
    return replace(
        report,
        summary=summary | {"fidelities": entries},
        tables=[
            *report.tables,
            Table("Fidelities", ["fidelity", "runs", "cost per run", "cost"], rows),
        ],
        checks=[*report.checks, *checks],
    )
