"""The report on a surrogate's cross-validation, moments and fitted properties."""

import importlib
import importlib.util
import math
from collections.abc import Callable
from itertools import compress
from typing import Any

from fabneso_plus.reporting.emulation.messages import build_checks
from fabneso_plus.reporting.emulation.plots import build_surface_figure, build_validation_figure
from fabneso_plus.reporting.tables import format_percent
from fabneso_plus.reporting.task_report import Figure, Table, TaskReport
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.emulators.diagnostics import SurrogateLimits
from fabneso_plus.uq.emulators.moments import MomentEstimator
from fabneso_plus.uq.emulators.surrogate import FittedOutput, Surrogate

MAX_PLOTTED_OUTPUTS, _MAX_LISTED_ITEMS = 6, 8
_PROPERTY_LABELS = {
    "components": "principal components",
    "lengths": "length scales, relative to the ranges",
    "links": "links, with their components",
    "log_inputs": "log-transformed inputs",
    "nugget": "nugget, relative to the variance",
    "ordinary_share": "weight of the stationary process",
}


def summarise_output(fitted: FittedOutput) -> dict[str, Any]:
    return {
        "nrmse": fitted.validation.nrmse,
        "coverage": fitted.coverage,
        "coverage_before_widening": fitted.validation.compute_coverage(),
        "widening": fitted.std_factor,
        "emulator": fitted.emulator.describe(),
    }


def summarise_surrogate(surrogate: Surrogate, outputs: dict[str, Any]) -> dict[str, Any]:
    fraction = surrogate.failure_fraction
    return {"emulator": surrogate.kind, "failing_share": fraction, "outputs": outputs}


def get_kind_name(surrogate: Surrogate) -> str:
    """Return the kind without its options, or the one that `auto` chose for every output."""
    name = surrogate.kind.partition(":")[0]
    chosen = {fit.emulator.describe().get("chosen", name) for fit in surrogate.outputs.values()}
    return chosen.pop() if len(chosen) == 1 else name


def build_validation_table(surrogate: Surrogate) -> Table:
    keys = ("nrmse", "coverage", "coverage_before_widening", "widening")
    rows = [
        [name, math.prod(fitted.shape), *map(summarise_output(fitted).get, keys)]
        for name, fitted in surrogate.outputs.items()
    ]
    header = ("output", "values", "relative error", "95% coverage", "before widening", "factor")
    return Table("Cross-validation", header, rows)


def build_validation_notes(surrogate: Surrogate, *, with_intervals: bool = True) -> list[str]:
    factors = {name: fit.std_factor for name, fit in surrogate.outputs.items() if with_intervals}
    constant = [name for name, fit in surrogate.outputs.items() if fit.validation.is_constant]
    widened = [
        f"{name} by {factor:.2f}" for name, factor in factors.items() if round(factor, 2) > 1
    ]
    groups = {
        "Constant over all runs, and emulated as constant": constant,
        "Intervals were too narrow, and have been widened": widened,
        "Intervals were too wide, and have been narrowed": [k for k in factors if factors[k] < 1],
    }
    return [f"{text}: {', '.join(names)}." for text, names in groups.items() if names]


def build_kind_figures(surrogate: Surrogate) -> list[Figure]:
    """Return the figures of the module in `kinds` that is named after the kind, if there is one."""
    module_name = f"{__package__}.kinds.{surrogate.kind.partition(':')[0]}"
    if importlib.util.find_spec(module_name) is None:
        return []
    build = importlib.import_module(module_name).build_figures
    names = list(surrogate.nrmse_by_output)[:MAX_PLOTTED_OUTPUTS]
    return [figure for name in names for figure in build(name, surrogate.outputs[name], surrogate)]


def build_validation_figures(surrogate: Surrogate) -> list[Figure]:
    names = list(surrogate.nrmse_by_output)[:MAX_PLOTTED_OUTPUTS]
    return [build_validation_figure(name, surrogate.outputs[name]) for name in names]


def build_emulator_report(
    surrogate: Surrogate, sample_prior: Callable[[int], FloatArray]
) -> TaskReport:
    outputs, moment_rows = {}, []
    for name, fitted in surrogate.outputs.items():
        moments = MomentEstimator().estimate_moments(surrogate, name, sample_prior)
        outputs[name] = summarise_output(fitted) | moments._asdict()
        if not fitted.shape:
            moment_rows.append([name, *map(float, moments[:2]), format_percent(moments.std_error)])
    header = ("output", "mean", "standard deviation", "its sampling error")
    tables = [_build_comparison_table(surrogate), build_validation_table(surrogate)]
    tables += [
        Table("Moments over the prior", header, moment_rows),
        _build_property_table(surrogate),
    ]
    figures = build_validation_figures(surrogate) + build_kind_figures(surrogate)
    if surrogate.space.dimension <= 2:
        scalars = [name for name in surrogate.nrmse_by_output if not surrogate.outputs[name].shape]
        figures += [build_surface_figure(name, surrogate) for name in scalars[:MAX_PLOTTED_OUTPUTS]]
    return TaskReport(
        f"The {get_kind_name(surrogate)} emulator of {', '.join(outputs)} was fitted to "
        f"{len(surrogate.points)} runs, and saved as emulator.h5.",
        checks=build_checks(SurrogateLimits().check_predictions(surrogate)),
        summary=summarise_surrogate(surrogate, outputs),
        notes=build_validation_notes(surrogate),
        tables=[table for table in tables if table.rows],
        figures=figures,
    )


def _build_comparison_table(surrogate: Surrogate) -> Table:
    descriptions = {name: fitted.emulator.describe() for name, fitted in surrogate.outputs.items()}
    rows = [
        [name, *row.values(), "chosen" * (row["kind"] == properties["chosen"])]
        for name, properties in descriptions.items()
        for row in properties.get("comparison", ())
    ]
    header = ("output", "kind", "relative error", "coverage", "score", "")
    return Table("Comparison of kinds (a lower score is better)", header, rows)


def _build_property_table(surrogate: Surrogate) -> Table:
    rows = []
    for name, fitted in surrogate.outputs.items():
        properties = fitted.emulator.describe()
        hidden = {"comparison", "directions", *(() if fitted.shape else ("components",))}
        for index, key in enumerate(key for key in properties if key not in hidden):
            text = _format_property(key, properties[key], surrogate.space.feature_names)
            rows.append(
                ["" if index else name, _PROPERTY_LABELS.get(key, key.replace("_", " ")), text]
            )
    return Table("Fitted properties", ("output", "property", "value"), rows, on_terminal=False)


def _format_property(key: str, value: Any, inputs: tuple[str, ...]) -> str:
    if key == "log_inputs":
        value = list(compress(inputs, value)) or "none"
    elif key.startswith("lengths"):
        value = [f"{name} {length:.3g}" for length, name in sorted(zip(value, inputs, strict=True))]
    if isinstance(value, list):
        items = (_format_property("", item, inputs) for item in value[:_MAX_LISTED_ITEMS])
        return ", ".join(items) + ", ..." * (len(value) > _MAX_LISTED_ITEMS)
    return f"{value:.3g}" if isinstance(value, float) else str(value)
