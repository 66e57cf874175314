"""The report on a screening by elementary effects."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.reporting.emulation.messages import build_checks
from fabneso_plus.reporting.emulation.report import MAX_PLOTTED_OUTPUTS
from fabneso_plus.reporting.sensitivity.sobol import MAX_BARS
from fabneso_plus.reporting.tables import write_csv
from fabneso_plus.reporting.task_report import Figure, Table, TaskReport
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic
from fabneso_plus.uq.core.scale_groups import compute_scale_weights
from fabneso_plus.uq.core.simulator import Runs
from fabneso_plus.uq.sensitivity.morris import ElementaryEffects

_HEADER = ("output", "parameter", "mu_star", "mu_star_error", "sigma")
# A parameter below this fraction of the largest mu_star is reported as negligible.
_NEGLIGIBLE_FRACTION = 0.05


def build_morris_report(
    directory: Path,
    parameters: Sequence[str],
    runs: Runs,
    effects: Mapping[str, ElementaryEffects],
    diagnostic: Diagnostic,
) -> TaskReport:
    """Write morris.csv, where an array's statistics are root mean squares over its values."""
    outputs, rows, table_rows, figures, sentences = {}, [], [], [], []
    for name, result in effects.items():
        shape = runs.outputs[name].shape[1:]
        outputs[name] = {
            key: dict(zip(parameters, values.reshape(-1, *shape), strict=True))
            for key, values in result._asdict().items()
        }
        weights = compute_scale_weights(runs.successful.stack_outputs([name]))
        arrays = np.array([result.mu_star, result.mu_star_error, result.sigma])
        pooled = np.sqrt(np.mean(arrays**2 * weights, axis=2))
        order = np.argsort(-np.nan_to_num(pooled[0]), kind="stable")
        ranked = [[name, parameters[index], *pooled[:, index].tolist()] for index in order]
        rows += ranked
        if (largest := pooled[0, order[0]]) > 0:
            table_rows += ranked[:MAX_BARS]
            labels = [parameters[index] for index in order]
            figures.append(_build_figure(name, labels, pooled[:, order]))
            count = int(np.sum(pooled[0] >= _NEGLIGIBLE_FRACTION * largest))
            sentences.append(
                f"{name} depends most on {', then '.join(labels[: min(count, 3)])}; "
                f"{np.sum(pooled[0] < _NEGLIGIBLE_FRACTION * largest)} of {len(labels)} parameters "
                f"have under {_NEGLIGIBLE_FRACTION:.0%} of the largest effect."
            )
    write_csv(directory / "morris.csv", _HEADER, rows)
    return TaskReport(
        " ".join(sentences[:3]) or "No output varies, so there are no effects.",
        checks=build_checks([diagnostic]),
        summary={"method": "morris", "outputs": outputs},
        tables=[Table("Elementary effects, across each parameter's range", _HEADER, table_rows)],
        figures=figures[:MAX_PLOTTED_OUTPUTS],
    )


def _build_figure(name: str, labels: Sequence[str], statistics: FloatArray) -> Figure:
    def draw(figure: Any) -> None:
        axes, (mu_star, error, sigma) = figure.subplots(), statistics
        axes.errorbar(mu_star, sigma, xerr=error, fmt="o", elinewidth=0.8)
        for label, x, y in zip(labels[:MAX_BARS], mu_star, sigma, strict=False):
            if x >= _NEGLIGIBLE_FRACTION * mu_star[0]:
                axes.annotate(label, (x, y), xytext=(4, 4), textcoords="offset points")
        axes.update_datalim([(0, 0)])
        axes.autoscale_view()
        axes.set(xlabel=f"mu_star: mean absolute effect on {name}", ylabel="sigma")

    caption = (
        f"The elementary effects on {name}, with standard errors. A large sigma means a nonlinear "
        "effect or an interaction."
    )
    return Figure(f"morris_{name}", caption, draw)
