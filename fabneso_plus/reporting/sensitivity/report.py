"""The reports on sensitivity indices from an emulator."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fabneso_plus.reporting.emulation import report
from fabneso_plus.reporting.emulation.messages import build_checks
from fabneso_plus.reporting.sensitivity import shapley, sobol
from fabneso_plus.reporting.sensitivity.moments import build_moment_table, format_level
from fabneso_plus.reporting.tables import write_csv
from fabneso_plus.reporting.task_report import Figure, Table, TaskReport
from fabneso_plus.uq.core.arrays import FloatArray
from fabneso_plus.uq.core.diagnostics import Diagnostic
from fabneso_plus.uq.core.scale_groups import compute_scale_weights
from fabneso_plus.uq.emulators.diagnostics import SurrogateLimits
from fabneso_plus.uq.emulators.moments import MomentEstimator, estimate_quantiles
from fabneso_plus.uq.emulators.surrogate import Surrogate
from fabneso_plus.uq.sensitivity.shapley import ShapleyEffects
from fabneso_plus.uq.sensitivity.sobol import SobolIndices

# Indices are shown to two decimals, so a smaller sampling error is not mentioned.
_DISPLAY_RESOLUTION = 0.01


@dataclass(frozen=True)
class SensitivityReporter:
    """Writes each method's table of indices into `directory`, and builds its report.

    Attributes:
        sample_prior: Returns a sample of a given size, (size, parameters).
        max_quantile_samples: For a scalar; a larger output gets fewer, down to a 16th.
    """

    directory: Path
    surrogate: Surrogate
    is_stochastic: bool
    sample_prior: Callable[[int], FloatArray]
    quantile_levels: Sequence[float] = ()
    max_quantile_samples: int = 1 << 15

    def build_sobol_report(self, results: Mapping[str, SobolIndices]) -> TaskReport:
        views, outputs = [], {}
        for name, result in results.items():
            arrays = result.variance, result.first, result.total, result.sampling_errors[:, None]
            views.append(view := self._build_view(name, self.surrogate.space.names, *arrays))
            mean, std = result.mean.reshape(view.shape), np.sqrt(result.variance)
            outputs[name] = view.build_summary() | {
                "mean": mean,
                "std": std.reshape(view.shape),
                "mean_error": view.error.compute_mean_error(std, result.mean_error).reshape(
                    view.shape
                ),
                "std_error": view.error.compute_std_error(result.std_error).reshape(view.shape),
                "sampling_error": float(result.sampling_errors.max()),
            }
        sobol.write_sobol_csv(self.directory / "sobol.csv", views)
        answer, table = sobol.describe_sobol_indices(views), sobol.build_sobol_table(views)
        figures = [sobol.build_sobol_figure(view) for view in views if view.is_varying]
        return self._build_report("sobol", answer, outputs, table, figures)

    def build_shapley_report(self, results: Mapping[str, ShapleyEffects]) -> TaskReport:
        views, outputs = [], {}
        for name, result in results.items():
            moments = MomentEstimator().estimate_moments(self.surrogate, name, self.sample_prior)
            arrays = moments.std.ravel() ** 2, result.effects, result.effects, result.sampling_error
            views.append(view := self._build_view(name, result.names, *arrays))
            outputs[name] = shapley.build_shapley_summary(view) | moments._asdict()
            outputs[name] |= {
                "std_error": view.error.compute_std_error(moments.std_error).reshape(view.shape),
                "sampling_error": result.sampling_error,
            }
        shapley.write_shapley_csv(self.directory / "shapley.csv", views)
        answer = f"By Shapley effects, {sobol.describe_sobol_indices(views)}"
        figures = [shapley.build_shapley_figure(view) for view in views if view.is_varying]
        return self._build_report(
            "shapley", answer, outputs, shapley.build_shapley_table(views), figures
        )

    def build_derivative_report(self, results: Mapping[str, FloatArray]) -> TaskReport:
        """`results` are of shape (features, values). Those of one `choice:` are summed."""
        space, outputs, rows, figures, sentences = self.surrogate.space, {}, [], [], []
        names = space.names
        for name, by_feature in results.items():
            fitted = self.surrogate.outputs[name]
            indices = (np.arange(len(names))[:, None] == space.feature_columns) @ by_feature
            shaped = indices.reshape(-1, *fitted.shape)
            outputs[name] = {"derivative_index": dict(zip(names, shaped, strict=True))}
            weights = compute_scale_weights(fitted.example_values)
            if (means := (weights * indices).mean(axis=1)).any():
                ranked = {names[index]: float(means[index]) for index in np.argsort(-means)}
                rows += [
                    [name, key, value, value / float(means.sum())] for key, value in ranked.items()
                ]
                figures.append(_build_ranking_figure(name, ranked))
                leading = [key for key in list(ranked)[:3] if ranked[key] > means.max() / 10]
                sentences.append(f"{name} changes fastest with {', then '.join(leading)}.")
        header = ("output", "parameter", "derivative_index", "share")
        write_csv(self.directory / "derivative_indices.csv", header, rows)
        rows = [row for index, row in enumerate(rows) if index % len(names) < sobol.MAX_BARS]
        table = Table("Mean squared derivatives, across each parameter's range", header, rows, (3,))
        answer = " ".join(sentences[:3]) or "No output varies, so there are no indices."
        return self._build_report("derivative", answer, outputs, table, figures)

    def _build_view(
        self,
        name: str,
        parameters: Sequence[str],
        variance: FloatArray,
        first: FloatArray,
        total: FloatArray,
        sampling_errors: FloatArray | float,
    ) -> sobol.OutputSobolIndices:
        fitted = self.surrogate.outputs[name]
        return sobol.OutputSobolIndices(
            name,
            parameters,
            fitted.shape,
            variance * fitted.scale_groups.compute_weights(variance),
            first,
            total,
            fitted.estimate_surrogate_error(),
            fitted.coordinates,
            sampling_errors=sampling_errors,
        )

    def _estimate_quantiles(self, name: str) -> dict[str, FloatArray]:
        fitted, levels = self.surrogate.outputs[name], self.quantile_levels
        count = self.max_quantile_samples >> min(math.prod(fitted.shape) // 256, 4)
        features = self.surrogate.scale_inputs(self.sample_prior(count))
        quantiles = estimate_quantiles(fitted, levels, features).reshape(-1, *fitted.shape)
        return dict(zip(map(format_level, levels), quantiles, strict=True))

    def _build_report(
        self, method: str, answer: str, outputs: dict[str, Any], table: Table, figures: list[Figure]
    ) -> TaskReport:
        surrogate = self.surrogate
        diagnostics = SurrogateLimits().check_indices(surrogate, method, self.is_stochastic)
        for name, fit in surrogate.outputs.items():
            summary = outputs[name]
            summary |= report.summarise_output(fit) | {"validation_error": fit.validation.nrmse}
            if self.quantile_levels:
                summary["quantiles"] = self._estimate_quantiles(name)
            if (error := summary.get("sampling_error", 0)) > _DISPLAY_RESOLUTION:
                diagnostics.append(Diagnostic("sampling_error", "warning", error, subject=name))
        figures = figures[: report.MAX_PLOTTED_OUTPUTS] + report.build_kind_figures(surrogate)
        return TaskReport(
            answer,
            checks=build_checks(diagnostics),
            summary={"method": method, **report.summarise_surrogate(surrogate, outputs)},
            notes=report.build_validation_notes(surrogate, with_intervals=False),
            tables=[item for item in (table, build_moment_table(outputs)) if item.rows],
            figures=figures + report.build_validation_figures(surrogate),
        )


def _build_ranking_figure(name: str, ranked: dict[str, float]) -> Figure:
    parameters = list(ranked)[: sobol.MAX_BARS][::-1]

    def draw(figure: Any) -> None:
        panel = figure.subplots()
        panel.barh(parameters, [ranked[parameter] for parameter in parameters])
        panel.set(xlabel=f"mean squared derivative of {name}")

    caption = f"The parameters with the largest derivative indices of {name}."
    return Figure(f"ranking_{name}", caption, draw, (7.5, 0.9 + 0.25 * len(parameters)))
