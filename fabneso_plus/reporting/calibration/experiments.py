"""The fit of each experiment of a calibration, and how well the other experiments predict it."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace

from fabneso_plus.reporting.task_report import Check, Table, TaskReport
from fabneso_plus.uq.calibration.held_out_fit import HeldOutFit, assess_held_out_fit
from fabneso_plus.uq.calibration.posterior import Posterior
from fabneso_plus.uq.core.diagnostics import Diagnostic
from fabneso_plus.uq.core.observations import Observations

_MIN_HELD_OUT_P_VALUE = 1e-3


def add_experiment_fits(
    report: TaskReport,
    posterior: Posterior,
    observations: Observations,
    parameter_names: Sequence[str],
    has_stated_errors: bool,
) -> TaskReport:
    """Group the outputs ``<experiment>.<output>``. Chi-squares need `has_stated_errors`."""
    entries, checks = {}, list(report.checks)
    for name in dict.fromkeys(output.partition(".")[0] for output in observations.names):
        block = [observed for observed in observations if observed.output.startswith(f"{name}.")]
        fit = HeldOutFit(sum(observed.size for observed in block), math.nan, math.nan, math.nan)
        if has_stated_errors and posterior.is_pointwise:
            fit = assess_held_out_fit(posterior, parameter_names, block)
        is_good = all(posterior.fits[observed.output].is_good for observed in block)
        entries[name] = asdict(fit) | {"good": is_good}
        if fit.held_out_p_value < _MIN_HELD_OUT_P_VALUE:
            limits = fit.held_out_p_value, _MIN_HELD_OUT_P_VALUE
            message = (
                f"The other experiments do not predict {name}: held-out chi-square "
                f"{fit.held_out_chi_square:.4g} for {fit.value_count} values. Check its conditions "
                "and noise, or make a shared parameter local to it."
            )
            checks.append(
                Check(Diagnostic("experiment_conflict", "warning", *limits, name), message)
            )
    header = ["experiment", "values", "chi-square", "held-out chi-square", "held-out p", "fits"]
    rows = [[name, *entry.values()] for name, entry in entries.items()]
    tables = [*report.tables, Table("Experiments", header, rows)]
    summary = {**report.summary, "experiments": entries}
    return replace(report, checks=checks, tables=tables, summary=summary)
