"""A filter's output files, summary and report."""

from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.campaign.filter_checkpoints import STATISTIC_FIELDS
from fabneso_plus.io.files import replace_atomically
from fabneso_plus.io.particleda import write_particleda_file
from fabneso_plus.reporting.filtering.figures import FilterFigures
from fabneso_plus.reporting.filtering.filter_run import FilterRun
from fabneso_plus.reporting.filtering.messages import build_checks
from fabneso_plus.reporting.tables import write_csv
from fabneso_plus.reporting.task_report import Table, TaskReport
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.filtering.base import EnsembleFilter
from fabneso_plus.uq.filtering.estimates import PARAMETER_STATISTICS

_MAX_CSV_VALUES, _MAX_TABLE_VALUES = 100, 20  # larger states are left out of steps.csv and the page


def report_filter_run(run: FilterRun, directory: Path) -> TaskReport:
    """Write filter.h5, filter.nc and steps.csv to `directory`, and return the report."""
    history, summary = run.result.history, _build_summary(run)
    statistics = {key: getattr(history, name) for key, name in STATISTIC_FIELDS.items()}
    statistics = {key: x for key, x in statistics.items() if key == "ess" or not np.isnan(x).all()}
    # Before any weighting, every member counts.
    statistics["ess"] = np.append(history.weights.shape[1] or np.nan, history.ess[1:])
    statistics |= {key: run.usage[key] for key in ("runs", "failed")}
    _write_particleda_and_csv(run, statistics, directory)
    _write_netcdf(run, statistics, directory / "filter.nc")
    return TaskReport(
        answer=_format_answer(run, summary),
        checks=build_checks(run),
        summary=summary,
        notes=_build_notes(run, summary["failed"]),
        tables=_build_tables(run, summary["parameters"]),
        figures=FilterFigures(run).list_figures(),
    )


def _write_particleda_and_csv(
    run: FilterRun, statistics: dict[str, FloatArray], directory: Path
) -> None:
    history, size = run.result.history, run.model.state_size
    series = {"state_avg": history.mean, "state_var": history.variance}
    series |= {"weights": history.weights} if history.weights.size else {}
    extras = statistics | {"coordinates": run.layout.points}
    columns = {"step": np.arange(len(history.mean))} | statistics
    for name, arrays in run.parameters.items():
        extras |= {f"parameters/{name}/{key}": values for key, values in arrays.items()}
        columns |= {f"{name}_{key}": values for key, values in arrays.items()}
    write_particleda_file(directory / "filter.h5", series, extras)
    for index in range(size if size <= _MAX_CSV_VALUES else 0):
        columns[f"{run.layout.format_label(index)}_mean"] = history.mean[:, index]
        columns[f"{run.layout.format_label(index)}_std"] = np.sqrt(history.variance[:, index])
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    write_csv(directory / "steps.csv", list(columns), rows)


def _write_netcdf(run: FilterRun, statistics: dict[str, FloatArray], path: Path) -> None:
    import xarray

    history, layout, count = run.result.history, run.layout, len(run.result.history.mean)
    states = {"state_mean": history.mean, "state_variance": history.variance}
    if run.truth is not None:
        states["truth"] = _pad_steps(run.truth[:count], 0, count)
    sensors = {"sensor_mean": history.sensors[:, 0], "sensor_variance": history.sensors[:, 1]}
    sensors["observations"] = _pad_steps(run.observations, 1, count)
    shape = count, len(layout.fields), len(layout.points)
    data: dict[str, Any] = {key: ("step", values) for key, values in statistics.items()}
    data |= {key: (("step", "field", "point"), x.reshape(shape)) for key, x in states.items()}
    data |= {key: (("step", "sensor"), values) for key, values in sensors.items()}
    coordinates: dict[str, Any] = {"step": np.arange(count), "field": list(layout.fields)}
    coordinates |= {"xyz"[axis]: ("point", values) for axis, values in enumerate(layout.points.T)}
    if names := list(run.model.space.names):
        data["parameters"] = (("step", "parameter", "statistic"), history.parameters)
        coordinates |= {"parameter": names, "statistic": list(PARAMETER_STATISTICS)}
    dataset = xarray.Dataset(data, coordinates, {"filter": run.name})
    # A file object avoids HDF5's locking, which some cluster file systems refuse.
    with replace_atomically(path) as temporary, temporary.open("w+b") as file:
        dataset.to_netcdf(file, engine="h5netcdf")  # type: ignore[call-overload]


def _pad_steps(rows: FloatArray, first: int, count: int) -> FloatArray:
    return np.pad(rows, ((first, count - first - len(rows)), (0, 0)), constant_values=np.nan)


def _build_summary(run: FilterRun) -> dict[str, Any]:
    history, assessment, step_count = (
        run.result.history,
        run.result.assessment,
        len(run.observations),
    )
    ess, totals = history.ess[assessment.steps], {key: int(x.sum()) for key, x in run.usage.items()}
    summary = {
        "filter": run.name,
        "particles": run.algorithm.member_count
        if isinstance(run.algorithm, EnsembleFilter)
        else None,
        "steps": step_count,
        "forecast_steps": len(history.mean) - 1 - step_count,
        "dimension": run.model.state_size,
        **totals,
        "runs": totals["runs"] - totals["failed"],
        "log_likelihood": history.log_likelihood.sum(),
        "ess": {"min": ess.min(), "median": np.median(ess)},
        "collapsed": bool(len(assessment.collapsed_steps)),
        "collapsed_steps": assessment.collapsed_steps,
        "misfit": float(np.median(assessment.misfits)),
        "lost_steps": assessment.diverged_steps,
        "parameters": {
            name: {key: values[step_count] for key, values in arrays.items()}
            for name, arrays in run.parameters.items()
        },
    }
    if run.true_parameters is not None:
        summary["true_parameters"] = run.true_parameters
    if run.truth is not None:
        summary |= {"rmse": assessment.rmse, "coverage": assessment.coverage}
    return summary


def _format_answer(run: FilterRun, summary: dict[str, Any]) -> str:
    noun = "particles" if run.algorithm.is_weighted else "members"
    size = f" with {summary['particles']} {noun}" if summary["particles"] else ""
    forecast = f", and forecast {count} more" if (count := summary["forecast_steps"]) else ""
    answer = (
        f"The {run.name} filter{size} assimilated {summary['steps']} steps{forecast}. "
        f"The log likelihood is {summary['log_likelihood']:.2f}."
    )
    if run.truth is not None:
        answer += f" Its RMSE is {summary['rmse']:.3g}, and its 95% intervals cover "
        answer += f"{summary['coverage']:.0%} of the truth."
    return answer


def _build_notes(run: FilterRun, failed_count: int) -> list[str]:
    notes = []
    if failed_count:
        effect = "got weight zero" if run.algorithm.is_weighted else "were excluded"
        logs = f" The logs of the first {run.max_failure_logs} are in RUNS." * bool(
            run.max_failure_logs
        )
        notes.append(f"{failed_count} runs failed, and their particles {effect}.{logs}")
    if missing_count := int(np.isnan(run.observations).sum()):
        notes.append(f"{missing_count} of {run.observations.size} observations are missing.")
    if run.true_parameters is not None:
        notes.append("The data are simulated, at one more run per step; see observations.h5.")
    return notes


def _build_tables(run: FilterRun, parameters: dict[str, dict[str, float]]) -> list[Table]:
    history, step, tables = run.result.history, len(run.observations), []
    if run.model.state_size <= _MAX_TABLE_VALUES:
        columns = {"mean": history.mean[step], "std": history.variance[step] ** 0.5}
        columns |= {} if run.truth is None else {"truth": run.truth[step]}
        values = np.column_stack(list(columns.values()))
        rows = [[run.layout.format_label(index), *row] for index, row in enumerate(values)]
        tables.append(Table(f"The state at step {step}", ["value", *columns], rows))
    if parameters:
        truth = run.true_parameters
        rows = [
            [name, *x.values(), *([truth[name]] if truth else [])] for name, x in parameters.items()
        ]
        header = ["parameter", *PARAMETER_STATISTICS, *(["truth"] if truth else [])]
        tables.append(Table("Parameters", header, rows))
    return tables
