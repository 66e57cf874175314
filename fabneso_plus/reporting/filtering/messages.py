"""The message of each diagnostic of a filter."""

import numpy as np

from fabneso_plus.reporting.filtering.filter_run import FilterRun
from fabneso_plus.reporting.task_report import Check
from fabneso_plus.uq.core.arrays import IntArray
from fabneso_plus.uq.core.diagnostics import Diagnostic


def build_checks(run: FilterRun) -> list[Check]:
    """Describe every diagnostic. The remedy follows the last error only."""
    diagnostics = run.result.assessment.diagnostics
    messages = [_describe_diagnostic(diagnostic, run) for diagnostic in diagnostics]
    if errors := [index for index, diagnostic in enumerate(diagnostics) if diagnostic.is_error]:
        if diagnostics[errors[0]].code != "weight_collapse":
            messages[errors[-1]] += " Check the model and noise_std, or raise state_noise."
        messages[errors[-1]] += _suggest_filter(run)
    return list(map(Check, diagnostics, messages, strict=True))


def _describe_diagnostic(diagnostic: Diagnostic, run: FilterRun) -> str:
    assessment, history = run.result.assessment, run.result.history
    value, limit = diagnostic.value or 0, diagnostic.threshold

    def describe_steps(steps: IntArray) -> str:
        return f"at {len(steps)} of {len(assessment.steps)} steps, from {steps[0]} to {steps[-1]}"

    match diagnostic.code:
        case "forecast_misfit":
            return f"The median forecast misfit is {value:.2f} standard deviations (expected: 1)."
        case "effective_sample_size":
            text = f"The minimum effective sample size (ESS) is {value:.0f}, above {limit:g}."
            if run.name == "tempered" and (count := np.sum(history.stage_count > 1)):
                text += f" The likelihood was tempered at {count} step(s)."
            if not np.isnan(fraction := history.particle_fraction[assessment.steps].mean()):
                text += (
                    f" Weights took {fraction:.0%} of the likelihood, and Kalman updates the rest."
                )
            return text
        case "weight_collapse":
            return (
                f"THE FILTER COLLAPSED {describe_steps(assessment.collapsed_steps)}: its ESS fell "
                f"to {value:.1f} of {assessment.member_count}, below {limit:g}. Its intervals "
                "are too narrow, and the log likelihood is inaccurate."
            ) + ("" if diagnostic.is_error else f" The ESS recovered.{_suggest_filter(run)}")
        case "filter_divergence":
            subject = (
                "THE MODEL DOES NOT FIT" if run.name == "kalman" else "THE FILTER DIVERGED FROM"
            )
            return (
                f"{subject} THE DATA {describe_steps(assessment.diverged_steps)}: the forecast "
                f"misfit is {value:.3g} standard deviations (expected: 1)."
            ) + ("" if diagnostic.is_error else " It recovered; those estimates are unreliable.")
        case "truth_wide_coverage":
            return (
                f"THE FILTER DIVERGED FROM THE TRUTH: {1 - value:.0%} of the true values are over "
                "3 standard deviations from the estimate."
            )
        case "truth_coverage":
            return f"The 95% intervals may be too narrow: they cover {value:.0%} of the truth."
    return f"The intervals may be too narrow: misfits often exceed {limit} standard deviations."


def _suggest_filter(run: FilterRun) -> str:
    if run.name == "kalman":
        return ""
    return (
        " Try more particles."
        if run.name == run.default_name
        else f" Try filter={run.default_name}."
    )
