"""The tables, summary and messages of a history match."""

from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.reporting.choices import build_choice_tables, compute_choice_probabilities
from fabneso_plus.reporting.history_matching import plots
from fabneso_plus.reporting.tables import format_percent, write_csv
from fabneso_plus.reporting.task_report import Check, Table, TaskReport
from fabneso_plus.uq.core.truncation import compute_spanned_fractions
from fabneso_plus.uq.history_matching.discrepancy import OutputMismatch
from fabneso_plus.uq.history_matching.waves import HistoryMatchResult, HistoryMatchState
from fabneso_plus.uq.sampling.failure_region import is_nearest_run_failed

_MESSAGES = {
    "nroy_converged": "Converged: about {value:.0%} of this space would remain with exact "
    "emulators (threshold {threshold:.0%}).",
    "nroy_not_shrinking": "The space has stopped shrinking, although only about {value:.0%} of it "
    "would remain with exact emulators. The solver is noisy, or an output is hard to emulate.",
    "nroy_stalled": "Only about {value:.0%} of this space would remain with exact emulators "
    "(threshold {threshold:.0%}), so it is far larger than the observations allow. It should still "
    "contain every match. Raise n= or waves=, or narrow the ranges. If the solver is noisy, add "
    "that noise to discrepancy_std.",
    "nroy_wave_limit": "The wave limit was reached. About {value:.0%} of this space would remain "
    "with exact emulators, so more waves may shrink it.",
    "nroy_empty": "Further runs around the closest point confirm that the space is empty.",
    "nroy_too_small": "The space contains the point in closest.csv, but is too small to measure. "
    "Check that the errors of the observations are realistic.",
    "nroy_unconfirmed": "The wave limit was reached before runs confirmed that the space is empty. "
    "Raise waves=.",
    "emulator_validation": "The last emulator of {subject} failed validation and was not used.",
}
_QUANTILES = {"min": 0, "q05": 0.05, "q50": 0.5, "q95": 0.95, "max": 1}
_MISMATCH_KEYS = ("output", "implausibility", "discrepancy_std")


def build_history_match_report(
    directory: Path, result: HistoryMatchResult, prior_fraction: float
) -> TaskReport:
    """Write the CSV files. `prior_fraction` scales the volumes to the untruncated prior."""
    state, space = result.state, result.state.model.space
    write_csv(directory / "nroy.csv", space.names, space.decode_rows(state.nroy_samples))
    waves = [_summarise_wave(state, index, prior_fraction) for index in range(len(state.waves))]
    summary: dict[str, Any] = {
        "nroy_fraction": waves[-1]["nroy_fraction"],
        "nroy_relative_error": state.waves[-1].relative_error,
        "stopped_because": state.stop_reason,
        "waves": waves,
        "matching_runs": _write_implausibility(directory / "implausibility.csv", state),
    }
    choice_tables = []
    if (point := state.closest_point) is None:
        quantiles = np.quantile(state.samples, list(_QUANTILES.values()), axis=0).T
        spans = compute_spanned_fractions(space, state.samples)
        rows = [
            (name, *quantiles[index], spans[index])
            for index, name in enumerate(space.names)
            if index not in space.choices
        ]
        probabilities = compute_choice_probabilities(space, state.samples)
        choice_tables = build_choice_tables(probabilities)
        summary["parameters"] = {
            row[0]: dict(zip(_QUANTILES, row[1:-1], strict=True)) for row in rows
        } | {name: {"probabilities": values} for name, values in probabilities.items()}
        header = ("parameter", "min", "5%", "median", "95%", "max", "fraction of range")
        answer, table = _describe_space(summary), Table("NROY space", header, rows, bars=(6,))
    else:
        write_csv(directory / "closest.csv", space.names, space.decode_rows(point[None]))
        rows = [astuple(mismatch) for mismatch in result.mismatches]
        summary["closest_implausibility"] = state.model.compute_implausibility(point[None])[0]
        summary["closest"] = dict(zip(space.names, space.decode_rows(point[None])[0], strict=True))
        summary["blame"] = [dict(zip(_MISMATCH_KEYS, row, strict=True)) for row in rows]
        answer = _describe_mismatches(result.mismatches, state.model.cutoff)
        table = Table("Closest point", (*_MISMATCH_KEYS[:2], "required discrepancy_std"), rows)
    volume_figure = plots.build_volume_figure([wave["nroy_fraction"] for wave in waves])
    return TaskReport(
        answer,
        checks=[
            Check(item, _MESSAGES[item.code].format_map(vars(item))) for item in result.diagnostics
        ],
        summary=summary,
        notes=_list_notes(state, prior_fraction),
        tables=[_build_wave_table(waves), table, *choice_tables, _build_emulator_table(state)],
        figures=[plots.build_lattice_figure(state), volume_figure, plots.build_runs_figure(state)],
    )


def _write_implausibility(path: Path, state: HistoryMatchState) -> int:
    """Write the implausibility of each run's own outputs, and return the matching run count."""
    model, runs = state.model, state.runs.successful
    columns = [
        target.compute_maximum(runs.stack_outputs([target.output])[:, target.columns])
        for target in model.targets
    ]
    overall = model.combine_outputs(np.column_stack(columns))
    header = ["wave", *model.space.names, "implausibility"]
    header += [f"{name}_implausibility" for name in model.output_names]
    values = np.column_stack([overall, *columns]).tolist()
    rows = zip(state.run_waves.tolist(), model.space.decode_rows(runs.points), values, strict=True)
    write_csv(path, header, ([wave, *point, *row] for wave, point, row in rows))
    return int((overall <= model.cutoff).sum())


def _summarise_wave(state: HistoryMatchState, index: int, prior_fraction: float) -> dict[str, Any]:
    by_output = {
        item.target.output: item for item in state.model.constraints if item.wave == index + 1
    }
    return {
        "runs": state.waves[index].run_count,
        "nroy_fraction": state.waves[index].volume * prior_fraction,
        "set_aside": [name for name, constraint in by_output.items() if not constraint.is_valid],
        "outputs": {
            name: {
                "emulator": constraint.label,
                "nrmse": constraint.nrmse,
                "widening": constraint.widening,
            }
            for name, constraint in by_output.items()
        },
    }


def _describe_space(summary: dict[str, Any]) -> str:
    fraction, wave_count = summary["nroy_fraction"], len(summary["waves"])
    text = f"{100 * fraction:.3g}%" if fraction >= 1e-4 else f"A fraction {fraction:.2g}"
    return (
        f"{text} of the prior is not ruled out after {wave_count} wave{'s' * (wave_count > 1)}, "
        f"with a relative standard error of {format_percent(summary['nroy_relative_error'])}. "
        f"nroy.csv samples that space, and {summary['matching_runs']} runs match the observations."
    )


def _describe_mismatches(mismatches: list[OutputMismatch], cutoff: float) -> str:
    if not mismatches:
        return "The space that is not ruled out is too small to sample."
    stds = " and ".join(f"{item.discrepancy_std:.3g} on {item.output}" for item in mismatches)
    return (
        f"No parameters match the observations. At the closest point, {mismatches[0].output} has "
        f"an implausibility of {mismatches[0].implausibility:.3g} (cutoff {cutoff:g}). "
        f"A discrepancy_std of {stds} would reconcile them."
    )


def _build_wave_table(waves: list[dict[str, Any]]) -> Table:
    rows = [
        [number, wave["runs"], wave["nroy_fraction"], ", ".join(wave["set_aside"]) or None]
        for number, wave in enumerate(waves, 1)
    ]
    return Table("Waves", ("wave", "runs", "NROY fraction", "failed validation"), rows)


def _build_emulator_table(state: HistoryMatchState) -> Table:
    rows = [
        [item.wave, item.target.output, item.label, item.nrmse, item.widening, item.is_valid]
        for item in state.model.constraints
    ]
    header = ("wave", "output", "emulator", "NRMSE in the NROY space", "widening factor", "used")
    return Table("Emulators by wave", header, rows, on_terminal=False)


def _list_notes(state: HistoryMatchState, prior_fraction: float) -> list[str]:
    model, notes = state.model, []
    if cutoffs := [
        f"{target.bonferroni_factor * model.cutoff:.2f} for {target.output}"
        for target in model.targets
        if target.bonferroni_factor > 1.001
    ]:
        notes.append(f"The Bonferroni correction raises the cutoff to {', '.join(cutoffs[:5])}.")
    if state.closest_point is None:
        fraction = is_nearest_run_failed(model.space, state.samples, state.runs).mean()
        if fraction >= 0.005:
            notes.append(
                f"Failed runs rule nothing out. About {fraction:.0%} of the NROY space is nearest "
                "to a failed run, and later waves avoided that region."
            )
    if prior_fraction * model.prior.feasible_fraction < 1 - 1e-9:
        notes.append("Only the region of the samples of within= was searched.")
    return notes
