"""The table of moments with their errors, and of the requested quantiles."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fabneso_plus.reporting.task_report import Table


def format_level(level: float) -> str:
    """Return a quantile's key in summary.json."""
    return f"{level:g}"


def build_moment_table(outputs: Mapping[str, Mapping[str, Any]]) -> Table:
    """Tabulate the scalars among the `outputs` of summary.json."""
    rows, levels = [], []
    for name, item in outputs.items():
        if "mean" in item and not np.ndim(item["mean"]):
            levels, std_error = list(item.get("quantiles", ())), item["std"] * item["std_error"]
            numbers = [item["mean"], item["mean_error"], item["std"], std_error]
            rows.append([name, *map(float, numbers + [item["quantiles"][key] for key in levels])])
    header = ["output", "mean", "its error", "std", "its error"]
    header += [f"quantile {level}" for level in levels]
    return Table("Moments, with their standard errors", header, rows)
